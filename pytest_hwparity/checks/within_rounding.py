"""A limit that follows the problem: how far the reference itself moves when its inputs are rounded.

A fixed tolerance cannot serve both easy and ill-conditioned inputs. Loose enough for a sum that cancels, it
misses a narrow accumulator; tight enough for that, it fails right kernels.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_hwparity.checks.judging import Accept
from pytest_hwparity.checks.sensitivity import spreads
from pytest_hwparity.numerics.allowance import Allowance
from pytest_hwparity.numerics.assertions import judge_each, optional_limit
from pytest_hwparity.numerics.comparison import Comparison
from pytest_hwparity.numerics.formats import FORMATS, Array, Format, format_of
from pytest_hwparity.numerics.rounding import round_to
from pytest_hwparity.numerics.trees import map_leaves, named_leaves

# What a short formula with a library function or two may lose, in roundings.
_FORMULA_ROUNDINGS = 16
# Stock formulas such as x * (1 + erf(x)) are accurate only beside 1: torch's gelu errs by 17 roundings of 1.
_ROUNDINGS_OF_ONE = 64


def within_rounding(
    *, intermediates: Any = None, terms: int | None = None, atol: float | None = None
) -> WithinRounding:
    """An `accept` for `hw.check` and `hw.sweep`: the kernel may err as float32 arithmetic does, and no more.

    The reference is given float64 in place of every float input, and must compute in it.

    Args:
        intermediates: a narrower format to which the kernel rounds operands or partial results, though
            not its sums; "float16" for TF32.
        terms: the length of the kernel's longest sum. By default, the longest last axis of an input, or the
            elements of an input for each element of the output if that is more.
        atol: an error allowed everywhere. By default about 4e-6, and less if every input is below 1.
    """
    narrow = None if intermediates is None else format_of(intermediates)
    if narrow and narrow.kind != "float":
        raise ValueError(f"intermediates must be a float format such as bfloat16, not {narrow}")
    if terms is not None and (
        isinstance(terms, bool) or not isinstance(terms, int | np.integer) or terms < 1
    ):
        raise ValueError(f"terms must be a whole number, 1 or more, not {terms!r}")
    return WithinRounding(narrow, terms, optional_limit("atol", atol))


@dataclass(frozen=True)
class WithinRounding:
    intermediates: Format | None
    terms: int | None
    atol: float | None

    def __call__(self, actual: Any, expected: Any) -> None:
        raise TypeError(
            "within_rounding() needs inputs and a reference; pass it as `accept` to hw.check or hw.sweep"
        )

    def expect(self, reference: Callable[[Any], Any], values: Any) -> tuple[Any, Accept]:
        """What `reference(values)` gives, and the judge of a kernel's result beside it."""
        __tracebackhide__ = True
        inputs = list(named_leaves(values).values())
        floats = [array for array in inputs if format_of(array.dtype).inexact]
        all_double = floats and all(format_of(array.dtype).precision == 53 for array in floats)
        working = FORMATS["float64" if all_double else "float32"]
        with np.errstate(all="ignore"):
            wide = map_leaves(_widened, values)
            expected = reference(wide)
            outputs = named_leaves(expected)
            _require_float64(outputs)
            terms = self.terms or _longest_sum(inputs, list(outputs.values()))
            # n terms, added one after another, are wrong by at most n roundings. Half of that is rare.
            relative = (_FORMULA_ROUNDINGS + terms / 2) * 2.0**-working.precision
            if self.intermediates:
                relative += 4 * 2.0**-self.intermediates.precision
            spread_of = spreads(reference, wide, outputs, relative)
            sizes = [np.abs(_widened(array)) for array in floats]
            largest = max((float(size.max(initial=0, where=np.isfinite(size))) for size in sizes), default=0)
            has_infinity = any(np.isinf(size).any() for size in sizes)
        limit = f"the rounding of {working} arithmetic on these inputs, in sums of up to {terms:,} terms"
        limit += f", with {self.intermediates} intermediates" if self.intermediates else ""

        def accept(actual: Any, expected: Any) -> Comparison:
            __tracebackhide__ = True
            results, targets, rules = named_leaves(actual), [], {}
            with np.errstate(all="ignore"):
                for name, want in named_leaves(expected).items():
                    fmt, inside = format_of(results[name].dtype), spread_of[name]
                    if fmt.inexact:
                        floor = _floor(working, fmt, largest) if self.atol is None else self.atol
                        size = np.nan_to_num(np.abs(want), posinf=0)
                        # Where not even the first digit is known, a few trials understate the spread.
                        inside = np.where(inside > size / 2, 4 * inside, inside) + floor + relative * size
                    targets.append(_with_licensed_specials(results[name], want, inside, has_infinity))
                    rules[name] = Allowance(targets[-1], inside, fmt, limit)
            remaining = iter(targets)
            return judge_each(actual, map_leaves(lambda _: next(remaining), expected), rules.__getitem__)

        return expected, accept


def _floor(working: Format, result: Format, largest_input: float) -> float:
    """The error that is allowed however small the result."""
    # Devices flush subnormals, and then may add up several.
    floor = _ROUNDINGS_OF_ONE * max(
        2.0**-working.precision * min(1.0, largest_input), 2.0**working.min_exponent
    )
    if result.name == "float16":
        # A factor that was rounded to a subnormal can then be multiplied by a large input.
        floor += 2.0 ** (result.min_exponent - result.precision) * largest_input
    return float(floor)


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
