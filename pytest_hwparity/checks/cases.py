"""What a check asks for, and the inputs and right answers that it gives to each stage."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pytest_hwparity.checks.buffers import Buffers, UploadOptions, host_copies
from pytest_hwparity.checks.judging import Accept
from pytest_hwparity.checks.poison import decoy
from pytest_hwparity.checks.within_rounding import WithinRounding, within_rounding
from pytest_hwparity.device import Device, NotTraceable
from pytest_hwparity.numerics.assertions import assert_bitwise
from pytest_hwparity.numerics.trees import map_leaves, named_leaves

Inputs = Callable[[np.random.Generator], Any]


@dataclass(frozen=True)
class Check:
    """What a kernel should equal. The fields down to `upload` are the arguments of `hw.check`."""

    kernel: Any
    inputs: Inputs
    reference: Callable[..., Any] | None = None
    baseline: Any = None
    accept: Accept = assert_bitwise
    inplace: bool | str | int | Collection[str | int] = False
    deterministic: bool = True
    upload: UploadOptions | None = None
    #: Gives the values on which the trace's second call is recorded, in place of `inputs`.
    capture_inputs: Inputs | None = None
    #: Whether `eager-2` ends with one more call, on other values in the same buffers.
    refill: bool = False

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
        if self.accept is within_rounding:  # type: ignore[comparison-overlap]
            raise TypeError("within_rounding makes the judge; call it, as in accept=within_rounding()")
        if isinstance(self.accept, WithinRounding) and self.baseline is not None:
            raise TypeError(
                "within_rounding needs exact results, which a `baseline` does not give; "
                "pass a `reference` alone, or another `accept`"
            )


class Answer(NamedTuple):
    """What one oracle gives, and how a kernel's result is held to it."""

    tensors: Any
    accept: Accept


@dataclass(frozen=True)
class Case:
    """Host inputs, and each oracle's answer. A decoy has none."""

    values: Any
    answers: dict[str, Answer] = field(default_factory=dict)


class Cases:
    """The cases of one run of a check. `seed` decides every input."""

    def __init__(self, device: Device, check: Check, seed: int, buffers: Buffers) -> None:
        self._device, self._check, self._seed, self._buffers = device, check, seed, buffers
        # While these live, no later output can be allocated on top of a right answer.
        self._held: list[Any] = []

    def release(self) -> None:
        self._held.clear()

    def draw(self, number: int, inputs: Inputs | None = None) -> Any:
        __tracebackhide__ = True
        values = (inputs or self._check.inputs)(np.random.default_rng([self._seed, number]))
        if not isinstance(values, tuple | list | Mapping):
            values = (values,)
        return host_copies(values, "`inputs`", "return a tuple or dict of numpy arrays")

    def answered(self, values: Any) -> Case:
        __tracebackhide__ = True
        answers, accept = {}, self._check.accept
        if isinstance(accept, WithinRounding):
            answers["the reference"] = Answer(*accept.expect(self._run_reference, values))
        elif self._check.reference is not None:
            answers["the reference"] = Answer(self._run_reference(values, self._held), accept)
        if self._check.baseline is not None:
            result = call(self._baseline, self._buffers.upload(values))
            answers["the baseline"] = Answer(self._buffers.download(result, "the baseline"), accept)
            self._held.append(result)
        return Case(values, answers)

    def for_refill(self, first: Case) -> Case | None:
        """Other values that fit the buffers of `first`, if `inputs` gives any."""
        __tracebackhide__ = True
        values = self.draw(6)
        return self.answered(values) if _layout(values) == _layout(first.values) else None

    def for_trace(self, first: Case) -> list[list[Case]]:
        """The two calls' inputs for the capture and for each replay."""
        __tracebackhide__ = True

        def draw(number: int, inputs: Inputs | None = None) -> Any:
            values = self.draw(number, inputs)
            if _layout(values) != _layout(first.values):
                raise NotTraceable(
                    "`inputs` gives other shapes or formats each time, and a trace has fixed ones"
                )
            return values

        other = draw(1, self._check.capture_inputs)
        if not identical(other, first.values):
            fresh = [self.answered(draw(number)) for number in range(2, 6)]
            return [[Case(first.values), Case(other)], fresh[:2], fresh[2:]]
        # `inputs` ignores its generator, as under @given. Only the test's own values can be judged
        # fairly, so they take turns with decoys: each buffer still changes every time.
        half, quarter = (Case(map_leaves(lambda x, n=n: decoy(x, n), other)) for n in (1, 2))  # type: ignore[misc]
        return [[half, quarter], [first, half], [quarter, first]]

    @cached_property
    def _baseline(self) -> Callable[..., Any]:
        return self._device.prepare(self._check.baseline)

    def _run_reference(self, values: Any, held: list[Any] | None = None) -> Any:
        __tracebackhide__ = True
        assert self._check.reference is not None
        result = call(self._check.reference, map_leaves(lambda array: array.copy(), values))
        if held is not None:
            held.append(result)
        return host_copies(result, "the reference", "return numpy arrays")


def call(function: Callable[..., Any], arguments: Any) -> Any:
    __tracebackhide__ = True
    return function(**arguments) if isinstance(arguments, Mapping) else function(*arguments)


def identical(one: Any, other: Any) -> bool:
    pairs = zip(named_leaves(one).values(), named_leaves(other).values(), strict=False)
    return all(a.tobytes() == b.tobytes() for a, b in pairs)


def _layout(tree: Any) -> dict[str, object]:
    return {name: (array.shape, array.dtype) for name, array in named_leaves(tree).items()}
