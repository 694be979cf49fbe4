"""What a check asks for, and the inputs and right answers that it gives to each stage."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from pytest_hwparity.checks.buffers import Buffers, UploadOptions, harmless_variant, host_copies
from pytest_hwparity.checks.buffers import identical as identical
from pytest_hwparity.checks.within_rounding import within_rounding
from pytest_hwparity.device import Device, NotTraceable
from pytest_hwparity.numerics.assertions import Accept, as_criterion, assert_bitwise
from pytest_hwparity.numerics.criteria import Criterion
from pytest_hwparity.tensors.formats import Array, format_of
from pytest_hwparity.tensors.trees import map_leaves, named_leaves

__tracebackhide__ = True

Inputs = Callable[[np.random.Generator], Any]

REFERENCE, BASELINE = "the reference", "the baseline"


@dataclass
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
    #: Whether integers must keep their places even in the calls of a trace that are not judged.
    keep_integers: bool = False

    def __post_init__(self) -> None:
        if self.reference is None and self.baseline is None:
            raise TypeError("there is nothing to compare with; give hw.check a `reference` or a `baseline`")
        for name, example in (("inputs", "rng: (x, y)"), ("reference", "x, y: x + y")):
            value = getattr(self, name)
            if not callable(value) and (value is not None or name != "reference"):
                raise TypeError(
                    f"`{name}` is a {type(value).__name__}; pass a function, as in {name}=lambda {example}"
                )
        if self.accept is within_rounding:  # type: ignore[comparison-overlap]
            raise TypeError("within_rounding makes the judge; call it, as in accept=within_rounding()")
        # Kept in `accept`, so that the copies which a sweep makes share what it has learnt.
        self.accept = self.criterion = as_criterion(self.accept)
        if self.criterion.needs_reference and self.baseline is not None:
            raise TypeError(
                "within_rounding needs exact results, which a `baseline` does not give; "
                "pass a `reference` alone, or another `accept`"
            )


class Answer(NamedTuple):
    """What one oracle gives, and how a kernel's result is held to it."""

    tensors: Any
    criterion: Criterion


@dataclass(frozen=True)
class Case:
    """One call's inputs on the host, and each oracle's answer. A case that is not judged has none."""

    #: As `inputs` nested them. Python's scalars and None in it are passed on as they are.
    arguments: Any
    #: The other arguments, by name.
    tensors: Mapping[str, Array]
    answers: Mapping[str, Answer] = field(default_factory=dict)

    def call(self, function: Callable[..., Any], tensors: Mapping[str, Any]) -> Any:
        arguments = self._with(tensors)
        return function(**arguments) if isinstance(arguments, Mapping) else function(*arguments)

    @property
    def evidence(self) -> Any:
        """The inputs as a report keeps them, which has no place for None."""
        leaves = named_leaves(self._with(self.tensors))
        given = {name: leaf for name, leaf in leaves.items() if leaf is not None}
        return self._with(self.tensors) if len(given) == len(leaves) else given

    def fits(self, other: Case) -> bool:
        """Whether the two can share buffers and a trace."""
        return self._fixed_parts() == other._fixed_parts()

    def _fixed_parts(self) -> dict[str, object]:
        formats = {name: (array.shape, array.dtype) for name, array in self.tensors.items()}
        return {name: formats.get(name) or repr(leaf) for name, leaf in named_leaves(self.arguments).items()}

    def _with(self, tensors: Mapping[str, Any]) -> Any:
        leaves = (tensors.get(name, leaf) for name, leaf in named_leaves(self.arguments).items())
        return map_leaves(lambda _: next(leaves), self.arguments)


class Cases:
    """The cases of one run of a check. `seed` decides every input."""

    def __init__(self, device: Device, check: Check, seed: int, buffers: Buffers) -> None:
        self._device, self._check, self._seed, self._buffers = device, check, seed, buffers
        #: While these live, no later output can be allocated on top of a right answer.
        self.held: list[Any] = []

    def draw(self, number: int, inputs: Inputs | None = None) -> Case:
        values = (inputs or self._check.inputs)(np.random.default_rng([self._seed, number]))
        if values is None:
            raise TypeError("`inputs` returned None; return a tuple or dict of numpy arrays")
        if not isinstance(values, tuple | list | Mapping):
            values = (values,)
        tensors = {name: leaf for name, leaf in named_leaves(values).items() if not _is_plain(leaf)}
        copies = host_copies(tensors, "`inputs`", "return a tuple or dict of numpy arrays")
        return Case(values, self._flushed(copies))

    def _flushed(self, copies: Any) -> Any:
        """With zeros for the subnormals that the device flushes. Limits from a reference allow for those."""
        for array in () if self._check.criterion.needs_reference else named_leaves(copies).values():
            if array.dtype.name in self._device.flushed_formats:
                with np.errstate(invalid="ignore"):
                    array[abs(array) < format_of(array.dtype).smallest_normal] *= 0
        return copies

    def answered(self, case: Case) -> Case:
        answers, reference, criterion = {}, self._check.reference, self._check.criterion

        def run_reference(tensors: Mapping[str, Array]) -> Any:
            assert reference is not None
            result = case.call(reference, {name: array.copy() for name, array in tensors.items()})
            if criterion.needs_reference:  # it follows the reference's own tensors
                return result
            self.held.append(result)
            return self._flushed(host_copies(result, REFERENCE, "return numpy arrays"))

        if reference is not None:
            answers[REFERENCE] = Answer(*criterion.expect(run_reference, case.tensors))
        if self._check.baseline is not None:
            result = case.call(self._baseline, self._buffers.upload(case.tensors))
            answers[BASELINE] = Answer(self._buffers.download(result, BASELINE), criterion)
            self._buffers.remember(result, answers[BASELINE].tensors)
            self.held.append(result)
        return replace(case, answers=answers)

    def for_refill(self, first: Case) -> Case | None:
        """Other values that fit the buffers of `first`, if `inputs` gives any."""
        case = self.draw(6)
        return self.answered(case) if case.fits(first) else None

    def for_trace(self, first: Case) -> list[list[Case]]:
        """The two calls' inputs for the capture and for each replay."""

        def draw(number: int, inputs: Inputs | None = None) -> Case:
            if not (case := self.draw(number, inputs)).fits(first):
                raise NotTraceable(
                    "`inputs` gives other shapes, formats or scalars each time, and a trace has fixed ones"
                )
            return case

        other = draw(1, self._check.capture_inputs)
        if not identical(other.tensors, first.tensors):
            fresh = [self.answered(draw(number)) for number in range(2, 6)]
            return [[first, other], fresh[:2], fresh[2:]]
        # `inputs` ignores its generator, as under @given. Only the test's own values can be judged
        # fairly, so they take turns with variants that are not: each buffer still changes every time.
        kept = self._check.keep_integers
        varied = {name: x for name, x in other.tensors.items() if format_of(x.dtype).inexact or not kept}
        half, quarter = (
            replace(
                other, tensors={**other.tensors, **map_leaves(partial(harmless_variant, variant=n), varied)}
            )
            for n in (1, 2)
        )
        return [[half, quarter], [first, half], [quarter, first]]

    @cached_property
    def _baseline(self) -> Callable[..., Any]:
        return self._device.prepare(self._check.baseline)


def _is_plain(value: Any) -> bool:
    return value is None or (isinstance(value, int | float | complex) and not isinstance(value, np.generic))
