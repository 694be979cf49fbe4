"""The one engine: a check goes through stages, and each stage runs only if the last one passed.

`hw.check`, `hw.sweep`, `verify` and the operator suite all call `run_check`. It needs no pytest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from pytest_hwparity.checks.attempt import Attempt, Invocation, KernelRun
from pytest_hwparity.checks.buffers import Buffers, identical
from pytest_hwparity.checks.cases import Case, Cases, Check
from pytest_hwparity.checks.judging import Judge, same_bits
from pytest_hwparity.device import Device, DeviceUnavailable, NotTraceable, Trace
from pytest_hwparity.numerics.errors import ParityError
from pytest_hwparity.results import STAGES
from pytest_hwparity.tensors.trees import map_leaves, named_leaves

__tracebackhide__ = True


class Stage(NamedTuple):
    """`run` is given the state of the check, and the stage's name."""

    name: str
    run: Callable[[_Run, str], None]
    needs_trace: bool = False


class _Run:
    """What the stages of one check share."""

    def __init__(self, device: Device, check: Check, seed: int, judge: Judge, buffers: Buffers) -> None:
        self.device, self.check, self.judge, self.buffers = device, check, judge, buffers
        self.cases = Cases(device, check, seed, self.buffers)
        self.trace: Trace | None = None
        self.attempt = Attempt(device, check, judge.launches, self.cases.answered)
        #: Stays set if the kernel raises, as against the reference or the test's other code.
        self.in_kernel = False

    @cached_property
    def kernel(self) -> Callable[..., Any]:
        return self.device.prepare(self.check.kernel)

    def first_call(self, stage: str) -> None:
        case = self.cases.draw(0)
        self.attempt.steps.append(step := KernelRun("first", [case]))
        self.first_inputs = self.buffers.upload(case.tensors)
        self.first_outputs, self.result = self._call(stage, case, self.first_inputs)
        self.buffers.remember(self.first_outputs, self.result)
        self.first = step.cases[0] = self.cases.answered(case)
        self._accept(stage, self.result, self.first)

    def second_call(self, stage: str) -> None:
        """The same values in new buffers, once the old ones hold poison."""
        case = self.first
        self.attempt.steps.append(KernelRun("again", [case]))
        inputs = self.buffers.upload(case.tensors)
        self.buffers.poison_outputs(self.first_outputs, self.result, self.result)
        self.buffers.poison_inputs(self.first_inputs, case.tensors)
        before = self._read_only(inputs)  # now, or its copies would use up the poisoned memory
        self.buffers.poison_free_memory(self.result)
        with self.device.repeating_call():
            _, again = self._call(stage, case, inputs, before)
        hint = "same values, new buffers: look for a stale address, kept state or a race."
        if self.check.deterministic:
            hint += "\nIf the kernel may vary from run to run, pass deterministic=False"
            against = "its own first call"
            self.judge.outputs(
                stage, same_bits, again, self.result, against=against, inputs=case.evidence, hint=hint
            )
        else:
            self._accept(stage, again, case, hint)
        if self.check.refill and (other := self.cases.for_refill(case)):
            self.attempt.steps.append(KernelRun("refill", [other]))
            _, result = self._call(stage, other, self.buffers.write(inputs, other.tensors))
            hint = "other values in the last call's buffers: look for something cached by address or by shape"
            self._accept(stage, result, other, hint)
        # Some devices have little memory, and forbid allocation once a trace is live.
        del self.first_inputs, self.first_outputs

    def capture(self, stage: str) -> None:
        """Two calls on separate buffers, recorded as one trace."""
        recorded, *self.replays = self.cases.for_trace(self.first)
        self.traced_inputs: list[Mapping[str, Any]] = [self.buffers.upload(case.tensors) for case in recorded]

        def record(*tensors: Any) -> list[Any]:
            remaining = iter(tensors)
            calls = map_leaves(lambda _: next(remaining), self.traced_inputs)
            return [self.first.call(self.kernel, inputs) for inputs in calls]

        # With the first replay, which is what shows a faulty recording.
        self.attempt.steps += [KernelRun("capture", recorded), KernelRun("replay", self.replays[0])]
        with self._calling():
            self.trace = self.device.capture(record, list(named_leaves(self.traced_inputs).values()))
        if self.trace.empty:
            hint = "the kernel did no work, or used another stream. To opt out, pass trace=False"
            raise self.judge.failure(stage, "the recording is empty", hint)

    def replay(self, stage: str) -> None:
        assert self.trace
        trace, cases = self.trace, self.replays.pop(0)
        if self.attempt.steps[-1].cases is not cases:
            self.attempt.steps.append(KernelRun("replay", cases))
        # Outputs first: an output may be an input.
        for outputs, case in zip(trace.outputs, cases, strict=True):
            left_over = self.buffers.download(outputs)
            right = next((answer.tensors for answer in case.answers.values()), left_over)
            self.buffers.poison_outputs(outputs, left_over, right)
        calls = list(map(self.buffers.write, self.traced_inputs, (case.tensors for case in cases)))
        if self.device.immutable:
            trace.bind(list(named_leaves(calls).values()))
        before = list(map(self._read_only, calls))

        with self._calling():
            trace.replay()
            results = list(map(self.buffers.download, trace.outputs))
        for number, (result, case) in enumerate(zip(results, cases, strict=True), 1):

            def hint(number: int = number, case: Case = case) -> str:
                return self._explain_replay(stage, case, number, identical(*results))

            self._accept(stage, result, case, hint)
        for inputs, snapshot in zip(calls, before, strict=True):
            self._require_unchanged(stage, inputs, snapshot)

    def release(self) -> None:
        trace, self.trace = self.trace, None
        if trace is not None:
            trace.release()

    def _explain_replay(self, stage: str, case: Case, number: int, alike: bool) -> str:
        """A replay has values of its own, so it may only be the first to meet a fault that needs them."""
        self.release()
        _, eager = self._call(stage, case, self.buffers.upload(case.tensors))
        if not all(criterion.evaluate(eager, right).passed for right, criterion in case.answers.values()):
            return "an eager call on the same values fails too, so the values expose this, and not the trace"
        return f"this is call {number} of the 2 in the trace, and an eager call on its values passes: " + (
            "both calls hold one result, so the replay wrote nothing or they share a buffer"
            if alike
            else "look for a value or an address fixed at capture, or state kept between calls"
        )

    def _call(
        self, stage: str, case: Case, inputs: Mapping[str, Any], before: dict[str, Any] | None = None
    ) -> tuple[Any, Any]:
        """The outputs of an eager call, on the device and on the host."""
        before = before or self._read_only(inputs)
        kernel = self.kernel
        with self._calling():
            outputs = case.call(kernel, inputs)
            downloaded = self.buffers.download(outputs)
        self._require_unchanged(stage, inputs, before)
        return outputs, downloaded

    @contextmanager
    def _calling(self) -> Iterator[None]:
        self.in_kernel = True
        with self.judge.observer.calling(self.attempt):
            yield
        self.in_kernel = False

    def _accept(self, stage: str, actual: Any, case: Case, hint: str | Callable[[], str] = "") -> None:
        self.attempt.actual = actual
        for against, (expected, criterion) in case.answers.items():
            self.judge.outputs(
                stage, criterion, actual, expected, against=against, inputs=case.evidence, hint=hint
            )

    def _read_only(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """What the device holds in each input that the kernel must leave alone."""
        writable = self.attempt.writable()
        return {name: self.buffers.snapshot(leaf) for name, leaf in inputs.items() if name not in writable}

    def _require_unchanged(self, stage: str, inputs: Mapping[str, Any], before: dict[str, Any]) -> None:
        for name, after in self._read_only(inputs).items():
            try:
                if not identical(after, before[name]):
                    same_bits(after, before[name])
            except ParityError as error:
                hint = f"if it is meant to, pass inplace=[{name if name.isdecimal() else repr(name)}]"
                raise self.judge.failure(
                    stage, f'the kernel changed input "{name}"', str(error), hint, comparison=error.comparison
                ) from None


#: Eager twice, then one trace replayed twice.
HANG_PROTOCOL = (
    Stage(STAGES[0], _Run.first_call),
    Stage(STAGES[1], _Run.second_call),
    Stage(STAGES[2], _Run.capture, needs_trace=True),
    *(Stage(name, _Run.replay, needs_trace=True) for name in STAGES[3:]),
)
ONE_CALL, EAGER = HANG_PROTOCOL[:1], HANG_PROTOCOL[:2]


def run_check(
    device: Device,
    check: Check,
    seed: int,
    judge: Judge,
    *,
    stages: Sequence[Stage] = HANG_PROTOCOL,
    no_trace: str = "",
    buffers: Buffers | None = None,
    invocation: Invocation | None = None,
) -> Any:
    """Return the first call's outputs, on the host. `no_trace` is a reason to leave out the trace."""
    judge = replace(judge, deterministic=check.deterministic)
    run = _Run(device, check, seed, judge, buffers or Buffers(device, check.upload))
    observer, run.attempt.given_invocation = judge.observer, invocation
    has_trace = type(device).capture is not Device.capture
    no_trace = no_trace or (device.no_trace_reason if has_trace else "the device has no trace")
    try:
        for stage in stages:
            if not (stage.needs_trace and no_trace):
                observer.started(stage.name)
                try:
                    with device.launching(judge.launches):
                        stage.run(run, stage.name)
                except NotTraceable as reason:
                    if not stage.needs_trace:
                        raise
                    no_trace = str(reason)
                except DeviceUnavailable:
                    raise
                except Exception as error:
                    if run.in_kernel or isinstance(error, ParityError):
                        observer.failed_on(run.attempt)
                    observer.finished(stage.name, "failed")
                    raise
            if stage.needs_trace and no_trace:
                observer.finished(stage.name, "not run", no_trace)
            else:
                observer.finished(stage.name, "passed")
        return run.result
    finally:
        run.cases.held.clear()
        run.release()
