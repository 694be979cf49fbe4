"""A limit that follows the problem: how far the reference itself moves when its inputs are rounded.

A fixed tolerance cannot serve both easy and ill-conditioned inputs. Loose enough for a sum that cancels, it
misses a narrow accumulator; tight enough for that, it fails right kernels.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_hwparity.checks.judging import Accept
from pytest_hwparity.checks.sensitivity import change, spreads
from pytest_hwparity.numerics.allowance import Allowance
from pytest_hwparity.numerics.assertions import judge_each, optional_limit
from pytest_hwparity.numerics.comparison import Comparison
from pytest_hwparity.numerics.errors import ParityError, WeakCheckWarning
from pytest_hwparity.numerics.formats import FORMATS, Array, Format, format_of
from pytest_hwparity.numerics.messages import subject
from pytest_hwparity.numerics.rounding import round_to
from pytest_hwparity.numerics.trees import map_leaves, named_leaves

# What a short formula with a library function or two may lose, in roundings.
_FORMULA_ROUNDINGS = 16
# Stock formulas such as x * (1 + erf(x)) are accurate only beside 1: torch's gelu errs by 17 roundings of 1.
_ROUNDINGS_OF_ONE = 64
# No right kernel adds more than this one after another, and allowing for it would pass errors of a percent.
_MOST_TERMS = 2**16


class TieWarning(WeakCheckWarning):
    """A kernel and its reference took different sides of a tie, which rounding may or may not explain."""


def within_rounding(
    *, intermediates: Any = None, result: Any = None, terms: int | None = None, atol: float | None = None
) -> WithinRounding:
    """An `accept` for `hw.check` and `hw.sweep`: the kernel may err as float32 arithmetic does, and no more.

    The reference is given float64 in place of every float input, and must compute in it.

    Args:
        intermediates: a narrower format to which the kernel rounds operands or partial results, though
            not its sums; "float16" for TF32.
        result: the least precise format that an output may have. By default, the least precise input's.
        terms: the length of the kernel's longest sum. By default, the longest last axis of an input, or the
            elements of an input for each element of the output if that is more.
        atol: an error allowed everywhere. By default about 4e-6, and less if every input is below 1.
    """
    whole = isinstance(terms, int | np.integer) and not isinstance(terms, bool)
    if terms is not None and not (whole and 1 <= terms <= _MOST_TERMS):
        raise ValueError(f"terms must be a whole number from 1 to {_MOST_TERMS:,}, not {terms!r}")
    formats = _float_format("intermediates", intermediates), _float_format("result", result)
    return WithinRounding(*formats, terms, optional_limit("atol", atol))


def _float_format(name: str, spec: Any) -> Format | None:
    fmt = None if spec is None else format_of(spec)
    if fmt and not fmt.inexact:
        raise ValueError(f"{name} must be a float format such as bfloat16, not {fmt}")
    return fmt


@dataclass(frozen=True)
class WithinRounding:
    intermediates: Format | None
    result: Format | None
    terms: int | None
    atol: float | None

    def __call__(self, actual: Any, expected: Any) -> None:
        raise TypeError(
            "within_rounding() needs inputs and a reference; pass it as `accept` to hw.check or hw.sweep"
        )

    def expect(self, reference: Callable[[Any], Any], values: Any) -> tuple[Any, Accept]:
        """What `reference(values)` gives, and the judge of a kernel's result beside it."""
        __tracebackhide__ = True
        with np.errstate(all="ignore"):
            limits = _Limits(self, reference, values)
        return limits.expected, limits.judge


class _Limits:
    """The limits for one set of inputs."""

    def __init__(self, options: WithinRounding, reference: Callable[[Any], Any], values: Any) -> None:
        __tracebackhide__ = True
        inputs = list(named_leaves(values).values())
        floats = [array for array in inputs if format_of(array.dtype).inexact]
        coarsest = min((format_of(x.dtype) for x in floats), key=lambda fmt: fmt.precision, default=None)
        self._atol, self._coarsest_result = options.atol, options.result or coarsest
        self._working = FORMATS["float64" if coarsest and coarsest.precision == 53 else "float32"]
        sizes = [np.abs(_widened(array)) for array in floats]
        self._largest = max(
            (float(size.max(initial=0, where=np.isfinite(size))) for size in sizes), default=0
        )
        self._has_infinity = any(np.isinf(size).any() for size in sizes)

        self._reference, self._wide = reference, map_leaves(_widened, values)
        self.expected = reference(self._wide)
        self._outputs = named_leaves(self.expected)
        _require_float64(self._outputs)
        terms = options.terms or min(_longest_sum(inputs, list(self._outputs.values())), _MOST_TERMS)
        # n terms, added one after another, are wrong by at most n roundings. Half of that is rare.
        self._relative = (_FORMULA_ROUNDINGS + terms / 2) * 2.0**-self._working.precision
        self._words = (
            f"the rounding of {self._working} arithmetic on these inputs, in sums of up to {terms:,} terms"
        )
        if options.intermediates:
            self._relative += 4 * 2.0**-options.intermediates.precision
            self._words += f", with {options.intermediates} intermediates"
        if len(floats) < len(inputs):
            self._words += ", with integer inputs taken as exact"
        self._spreads = spreads(reference, self._wide, self._outputs, self._relative)

    def judge(self, actual: Any, expected: Any) -> Comparison:
        __tracebackhide__ = True
        results, targets, rules = named_leaves(actual), [], {}
        with np.errstate(all="ignore"):
            for name, want in self._outputs.items():
                fmt = format_of(results[name].dtype)
                inside = self._inside(name, fmt)
                targets.append(_with_licensed_specials(results[name], want, inside, self._has_infinity))
                rules[name] = Allowance(targets[-1], inside, fmt, self._words)
            remaining = iter(targets)
            comparison = judge_each(
                actual, map_leaves(lambda _: next(remaining), expected), rules.__getitem__
            )
            self._warn_of_ties(results)
        return comparison

    def _inside(self, name: str, fmt: Format) -> Array:
        """The error that each element may have before it is rounded to `fmt`."""
        __tracebackhide__ = True
        spread = self._spreads[name]
        if not fmt.inexact:
            return spread
        if self._coarsest_result and fmt.precision < self._coarsest_result.precision:
            raise ParityError(
                f"{subject(name)} is {fmt}, which is less precise than {self._coarsest_result}; "
                f'if it is meant to be, pass within_rounding(result="{fmt}")'
            )
        size = np.nan_to_num(np.abs(self._outputs[name]), posinf=0)
        # Where not even the first digit is known, a few trials understate the spread.
        return np.asarray(
            np.where(spread > size / 2, 4, 1) * spread + self._floor(fmt) + self._relative * size
        )

    def _floor(self, result: Format) -> float:
        """The error that is allowed however small the result."""
        if self._atol is not None:
            return self._atol
        beside_one = 2.0**-self._working.precision * min(1.0, self._largest)
        # Devices flush subnormals, and then may add up several.
        floor = _ROUNDINGS_OF_ONE * max(beside_one, self._working.smallest_normal)
        if result.name == "float16":
            # A factor that was rounded to a subnormal can then be multiplied by a large input.
            floor += result.smallest_subnormal / 2 * self._largest
        return float(floor)

    def _warn_of_ties(self, results: dict[str, Array]) -> None:
        """At a tie the spread is the whole jump, and stays so however small the nudge."""
        __tracebackhide__ = True
        suspects = {}
        for name, want in self._outputs.items():
            spread, fmt = self._spreads[name], format_of(results[name].dtype)
            # Rounding to the result's format explains the rest, and need not cost more runs of the reference.
            explained = self._floor(fmt) + 2 * fmt.epsilon * np.abs(want) if fmt.inexact else 0
            suspects[name] = change(_widened(results[name]), want) > np.maximum(spread / 8, explained)
        if not any(places.any() for places in suspects.values()):
            return
        jumps = spreads(self._reference, self._wide, self._outputs, self._relative * 2.0**-20)
        for name, places in suspects.items():
            if count := int((places & (jumps[name] > self._spreads[name] / 8)).sum()):
                warnings.warn(
                    f"{subject(name)} passed, but {count:,} of its elements lie exactly on a tie "
                    "or threshold and took the other side; if that side is defined, check it bit for bit",
                    TieWarning,
                    stacklevel=2,
                )


def _widened(array: Array) -> Array:
    wide = {"float": np.float64, "complex": np.complex128}.get(format_of(array.dtype).kind)
    return array.astype(wide or array.dtype)


def _require_float64(outputs: dict[str, Array]) -> None:
    __tracebackhide__ = True
    for output in outputs.values():
        if (fmt := format_of(output.dtype)).inexact and fmt.precision < 53:
            raise TypeError(
                f"the reference returned {fmt}, but within_rounding needs the exact result; "
                "it passes float64, so leave out the casts"
            )


def _longest_sum(inputs: list[Array], outputs: list[Array]) -> int:
    fewest = max(min((output.size for output in outputs), default=1), 1)
    last_axes = (array.shape[-1] for array in inputs if array.ndim)
    return max([1, *last_axes, *(math.ceil(array.size / fewest) for array in inputs)])


def _with_licensed_specials(got: Array, want: Array, inside: Array, has_infinity: bool) -> Array:
    """`want`, but with the kernel's NaN or infinity wherever rounding explains it."""
    fmt = format_of(got.dtype)
    if fmt.kind != "float" or want.dtype != np.float64 or np.isfinite(got).all():
        return want
    value = got.astype(np.float64)
    farthest = round_to(want + np.copysign(inside, want), fmt).astype(np.float64)
    licensed = np.isinf(farthest) & (value == farthest)
    if not fmt.has_inf:
        licensed = np.isnan(farthest) & np.isnan(value)
    if has_infinity:
        # Whether an infinity meets a zero or its opposite depends on the order of the arithmetic.
        # But -inf is how a mask is written, so it is ordinary data and must come through.
        licensed |= np.isposinf(want) & np.isnan(value)
    return np.where(licensed, value, want)
