"""The hang protocol: eager twice, then one trace replayed twice, each stage only if the last one passed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from pytest_hwparity.checks.buffers import Buffers
from pytest_hwparity.checks.cases import Case, Cases, call, identical
from pytest_hwparity.checks.cases import Check as Check
from pytest_hwparity.checks.judging import Judge, same_bits
from pytest_hwparity.checks.poison import input_poison
from pytest_hwparity.device import Device, DeviceUnavailable, NotTraceable, Trace
from pytest_hwparity.numerics.errors import ParityError
from pytest_hwparity.numerics.trees import map_leaves, named_leaves
from pytest_hwparity.stages import TRACE_STAGES


class Protocol:
    """One run of a check on a device. `seed` decides every input."""

    def __init__(self, device: Device, check: Check, seed: int, judge: Judge) -> None:
        self._device, self._check, self._judge = device, check, judge
        self._buffers = Buffers(device, check.upload)
        self._cases = Cases(device, check, seed, self._buffers)

    def run(self, skip_trace: str = "") -> Any:
        """Return the outputs of `eager-1`, on the host. `skip_trace` is a reason to stop after `eager-2`."""
        __tracebackhide__ = True
        try:
            first, outputs = self._eager()
            try:
                if skip_trace:
                    raise NotTraceable(skip_trace)
                self._traced(first)
            except NotTraceable as reason:
                for stage in TRACE_STAGES:
                    self._judge.observer.finished(stage, "not run", str(reason))
            return outputs
        finally:
            self._cases.release()

    def _eager(self) -> tuple[Case, Any]:
        __tracebackhide__ = True
        with self._stage("eager-1"):
            values = self._cases.draw(0)
            buffers = self._buffers.upload(values)
            outputs, first = self._call_eagerly("eager-1", buffers)
            case = self._cases.answered(values)
            self._accept("eager-1", first, case)

        with self._stage("eager-2"):
            new_buffers = self._buffers.upload(values)
            self._buffers.poison(outputs, first, first)
            self._buffers.write(buffers, map_leaves(input_poison, values))
            self._buffers.soil_free_memory(first)
            with self._device.repeating_call():
                _, second = self._call_eagerly("eager-2", new_buffers)
            if self._check.deterministic:
                hint = (
                    "same values, new buffers: look for a stale address, kept state or a race.\n"
                    "If the kernel may vary from run to run, pass deterministic=False"
                )
                self._judge.outputs(
                    "eager-2",
                    same_bits,
                    second,
                    first,
                    against="its own first call",
                    inputs=values,
                    hint=hint,
                )
            else:
                self._accept("eager-2", second, case)
            if self._check.refill:
                self._refill(new_buffers, case)
        return case, first

    def _refill(self, buffers: Any, first: Case) -> None:
        __tracebackhide__ = True
        if case := self._cases.for_refill(first):
            self._buffers.write(buffers, case.values)
            _, result = self._call_eagerly("eager-2", buffers)
            hint = "other values in the last call's buffers: look for something cached by address or by shape"
            self._accept("eager-2", result, case, hint)

    def _call_eagerly(self, stage: str, buffers: Any) -> tuple[Any, Any]:
        __tracebackhide__ = True
        before = self._read_only_inputs(buffers)
        outputs = call(self._kernel, buffers)
        downloaded = self._buffers.download(outputs, "the kernel")
        self._require_unchanged(stage, buffers, before)
        return outputs, downloaded

    def _traced(self, first: Case) -> None:
        __tracebackhide__ = True
        if type(self._device).capture is Device.capture:
            raise NotTraceable("the device has no trace")
        if reason := self._device.no_trace_reason:
            raise NotTraceable(reason)
        trace = None
        try:
            with self._stage("capture"):
                # Some devices forbid allocation after a capture, so baselines run before it.
                recorded, *replays = self._cases.for_trace(first)
                buffers = [self._buffers.upload(case.values) for case in recorded]

                def record(*tensors: Any) -> list[Any]:
                    remaining = iter(tensors)
                    calls = map_leaves(lambda _: next(remaining), buffers)
                    return [call(self._kernel, arguments) for arguments in calls]

                trace = self._device.capture(record, list(named_leaves(buffers).values()))
                if trace.empty:
                    hint = "the kernel did no work, or used another stream. To opt out, pass trace=False"
                    raise self._judge.failure("capture", "the recording is empty", hint)
            for stage, cases in zip(TRACE_STAGES[1:], replays, strict=True):
                with self._stage(stage):
                    self._replay(stage, trace, buffers, cases)
        finally:
            if trace is not None:
                trace.release()

    def _replay(self, stage: str, trace: Trace, buffers: list[Any], cases: list[Case]) -> None:
        __tracebackhide__ = True
        # Outputs first: an output may be an input.
        for outputs, case in zip(trace.outputs, cases, strict=True):
            left_over = self._buffers.download(outputs, "the kernel")
            right = next((answer.tensors for answer in case.answers.values()), left_over)
            self._buffers.poison(outputs, left_over, right)
        for arguments, case in zip(buffers, cases, strict=True):
            self._buffers.write(arguments, case.values)
        before = [self._read_only_inputs(arguments) for arguments in buffers]
        trace.replay()
        results = [self._buffers.download(outputs, "the kernel") for outputs in trace.outputs]
        for number, (result, case) in enumerate(zip(results, cases, strict=True), 1):
            hint = f"this is call {number} of the 2 in the trace, and the eager calls passed: " + (
                "both calls hold one result, so the replay wrote nothing or they share a buffer"
                if identical(*results)
                else "look for a value or an address fixed at capture, or state kept between calls"
            )
            self._accept(stage, result, case, hint)
        for arguments, snapshot in zip(buffers, before, strict=True):
            self._require_unchanged(stage, arguments, snapshot)

    @contextmanager
    def _stage(self, stage: str) -> Iterator[None]:
        __tracebackhide__ = True
        observer = self._judge.observer
        observer.started(stage)
        try:
            yield
        except (NotTraceable, DeviceUnavailable):
            raise
        except Exception:
            observer.finished(stage, "failed")
            raise
        observer.finished(stage, "passed")

    @cached_property
    def _kernel(self) -> Callable[..., Any]:
        return self._device.prepare(self._check.kernel)

    def _accept(self, stage: str, actual: Any, case: Case, hint: str = "") -> None:
        __tracebackhide__ = True
        for against, (expected, accept) in case.answers.items():
            self._judge.outputs(
                stage, accept, actual, expected, against=against, inputs=case.values, hint=hint
            )

    def _read_only_inputs(self, buffers: Any) -> dict[str, Any]:
        """What the device holds in each input that the kernel must leave alone."""
        __tracebackhide__ = True
        leaves, inplace = named_leaves(buffers), self._check.inplace
        if isinstance(inplace, bool):
            writable = set(leaves) if inplace else set()
        else:
            writable = {str(name) for name in ([inplace] if isinstance(inplace, str | int) else inplace)}
        if unknown := writable - leaves.keys():
            raise ValueError(f"`inplace` names {sorted(unknown)}; choose from the inputs, {list(leaves)}")
        return {name: self._device.download(leaf) for name, leaf in leaves.items() if name not in writable}

    def _require_unchanged(self, stage: str, buffers: Any, before: dict[str, Any]) -> None:
        __tracebackhide__ = True
        for name, after in self._read_only_inputs(buffers).items():
            try:
                same_bits(after, before[name])
            except ParityError as error:
                hint = f"if it is meant to, pass inplace=[{name if name.isdecimal() else repr(name)}]"
                raise self._judge.failure(
                    stage, f'the kernel changed input "{name}"', str(error), hint, comparison=error.comparison
                ) from None
