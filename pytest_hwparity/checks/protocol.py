"""The hang protocol: eager twice, then one trace replayed twice, each stage only if the last one passed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pytest_hwparity.checks.buffers import Buffers, UploadOptions, host_copies
from pytest_hwparity.checks.judging import Accept, Judge, same_bits
from pytest_hwparity.checks.poison import decoy, input_poison
from pytest_hwparity.device import Device, DeviceUnavailable, NotTraceable, Trace
from pytest_hwparity.numerics.assertions import assert_bitwise
from pytest_hwparity.numerics.errors import ParityError
from pytest_hwparity.numerics.trees import map_leaves, named_leaves
from pytest_hwparity.stages import TRACE_STAGES


@dataclass(frozen=True)
class Check:
    """What a kernel should equal. The fields are the arguments of `hw.check`."""

    kernel: Any
    inputs: Callable[[np.random.Generator], Any]
    reference: Callable[..., Any] | None = None
    baseline: Any = None
    accept: Accept = assert_bitwise
    inplace: bool | str | int | Collection[str | int] = False
    deterministic: bool = True
    upload: UploadOptions | None = None

    def __post_init__(self) -> None:
        __tracebackhide__ = True
        if self.reference is None and self.baseline is None:
            raise TypeError("there is nothing to compare with; give hw.check a `reference` or a `baseline`")
        for name, example in (
            ("inputs", "rng: (x, y)"),
            ("reference", "x, y: x + y"),
            ("accept", "a, e: ..."),
        ):
            value = getattr(self, name)
            if not callable(value) and (value is not None or name != "reference"):
                raise TypeError(
                    f"`{name}` is a {type(value).__name__}; pass a function, as in {name}=lambda {example}"
                )


@dataclass(frozen=True)
class _Case:
    """Host inputs, and what they should give by each oracle. A decoy has no oracle."""

    values: Any
    expected: dict[str, Any]


class Protocol:
    """One run of a check on a device. `seed` decides every input."""

    def __init__(self, device: Device, check: Check, seed: int, judge: Judge) -> None:
        self._device, self._check, self._seed, self._judge = device, check, seed, judge
        self._buffers = Buffers(device, check.upload)
        # While these live, no later output can be allocated on top of a right answer.
        self._held: list[Any] = []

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
            self._held.clear()

    def _eager(self) -> tuple[_Case, Any]:
        __tracebackhide__ = True
        with self._stage("eager-1"):
            values = self._draw(0)
            buffers = self._buffers.upload(values)
            outputs, first = self._call_eagerly("eager-1", buffers)
            case = _Case(values, self._expect(values))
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
        return case, first

    def _call_eagerly(self, stage: str, buffers: Any) -> tuple[Any, Any]:
        __tracebackhide__ = True
        before = self._read_only_inputs(buffers)
        outputs = _call(self._kernel, buffers)
        downloaded = self._buffers.download(outputs, "the kernel")
        self._require_unchanged(stage, buffers, before)
        return outputs, downloaded

    def _traced(self, first: _Case) -> None:
        __tracebackhide__ = True
        if type(self._device).capture is Device.capture:
            raise NotTraceable("the device has no trace")
        if reason := self._device.no_trace_reason:
            raise NotTraceable(reason)
        trace = None
        try:
            with self._stage("capture"):
                # Some devices forbid allocation after a capture, so baselines run before it.
                recorded, *replays = self._trace_cases(first)
                buffers = [self._buffers.upload(case.values) for case in recorded]

                def record(*tensors: Any) -> list[Any]:
                    remaining = iter(tensors)
                    calls = map_leaves(lambda _: next(remaining), buffers)
                    return [_call(self._kernel, call) for call in calls]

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

    def _trace_cases(self, first: _Case) -> list[list[_Case]]:
        """The two calls' inputs for the capture and for each replay."""
        __tracebackhide__ = True

        def draw(number: int) -> Any:
            values = self._draw(number)
            if _layout(values) != _layout(first.values):
                raise NotTraceable(
                    "`inputs` gives other shapes or formats each time, and a trace has fixed ones"
                )
            return values

        other = draw(1)
        if not _identical(other, first.values):
            fresh = [_Case(values, self._expect(values)) for values in map(draw, range(2, 6))]
            return [[_Case(first.values, {}), _Case(other, {})], fresh[:2], fresh[2:]]
        # `inputs` ignores its generator, as under @given. Only the test's own values can be judged
        # fairly, so they take turns with decoys: each buffer still changes every time.
        half, quarter = (_Case(map_leaves(lambda x, n=n: decoy(x, n), other), {}) for n in (1, 2))  # type: ignore[misc]
        return [[half, quarter], [first, half], [quarter, first]]

    def _replay(self, stage: str, trace: Trace, buffers: list[Any], cases: list[_Case]) -> None:
        __tracebackhide__ = True
        # Outputs first: an output may be an input.
        for outputs, case in zip(trace.outputs, cases, strict=True):
            left_over = self._buffers.download(outputs, "the kernel")
            self._buffers.poison(outputs, left_over, next(iter(case.expected.values()), left_over))
        for call, case in zip(buffers, cases, strict=True):
            self._buffers.write(call, case.values)
        before = [self._read_only_inputs(call) for call in buffers]
        trace.replay()
        results = [self._buffers.download(outputs, "the kernel") for outputs in trace.outputs]
        for number, (result, case) in enumerate(zip(results, cases, strict=True), 1):
            hint = f"this is call {number} of the 2 in the trace, and the eager calls passed: " + (
                "both calls hold one result, so the replay wrote nothing or they share a buffer"
                if _identical(*results)
                else "look for a value or an address fixed at capture, or state kept between calls"
            )
            self._accept(stage, result, case, hint)
        for call, snapshot in zip(buffers, before, strict=True):
            self._require_unchanged(stage, call, snapshot)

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

    @cached_property
    def _baseline(self) -> Callable[..., Any]:
        return self._device.prepare(self._check.baseline)

    def _draw(self, number: int) -> Any:
        __tracebackhide__ = True
        values = self._check.inputs(np.random.default_rng([self._seed, number]))
        if not isinstance(values, tuple | list | Mapping):
            values = (values,)
        return host_copies(values, "`inputs`", "return a tuple or dict of numpy arrays")

    def _expect(self, values: Any) -> dict[str, Any]:
        __tracebackhide__ = True
        expected = {}
        if self._check.reference is not None:
            result = _call(self._check.reference, map_leaves(np.copy, values))
            expected["the reference"] = host_copies(result, "the reference", "return numpy arrays")
            self._held.append(result)
        if self._check.baseline is not None:
            result = _call(self._baseline, self._buffers.upload(values))
            expected["the baseline"] = self._buffers.download(result, "the baseline")
            self._held.append(result)
        return expected

    def _accept(self, stage: str, actual: Any, case: _Case, hint: str = "") -> None:
        __tracebackhide__ = True
        for against, expected in case.expected.items():
            self._judge.outputs(
                stage, self._check.accept, actual, expected, against=against, inputs=case.values, hint=hint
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


def _call(function: Callable[..., Any], arguments: Any) -> Any:
    __tracebackhide__ = True
    return function(**arguments) if isinstance(arguments, Mapping) else function(*arguments)


def _layout(tree: Any) -> dict[str, object]:
    return {name: (array.shape, array.dtype) for name, array in named_leaves(tree).items()}


def _identical(one: Any, other: Any) -> bool:
    pairs = zip(named_leaves(one).values(), named_leaves(other).values(), strict=False)
    return all(a.tobytes() == b.tobytes() for a, b in pairs)
