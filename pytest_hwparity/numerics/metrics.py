"""Figures for a whole pair of tensors, gathered block by block."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from pytest_hwparity.numerics.blocks import blocks
from pytest_hwparity.numerics.differences import Differences, differences
from pytest_hwparity.numerics.formats import Array, format_of
from pytest_hwparity.numerics.values import as_float, exact_float, widen


@dataclass
class Tally:
    """How many elements have some property, and the row-major offset of the first."""

    count: int = 0
    first: int | None = None

    def add(self, offset: int, mask: Array | None) -> None:
        if mask is not None and (found := int(np.count_nonzero(mask))):
            self.count += found
            if self.first is None:
                self.first = offset + int(mask.argmax())


@dataclass
class Errors:
    """The sizes of the errors where both sides are finite, and counts of the other places."""

    size: int
    mismatched: Tally = field(default_factory=Tally)
    non_finite: Tally = field(default_factory=Tally)
    unmatched: Tally = field(default_factory=Tally)
    max_abs: float = 0.0
    max_rel: float = 0.0
    max_ulp: float = 0.0
    squares: Fraction = Fraction(0)
    largest_at: int | None = None

    def add(self, block: Differences) -> None:
        self.mismatched.add(block.offset, block.mismatched())
        self.non_finite.add(block.offset, block.non_finite)
        self.unmatched.add(block.offset, block.unmatched)
        if block.largest == 0:
            return
        if block.largest > self.max_abs:
            self.max_abs, self.largest_at = block.largest, block.offset + block.worst
        self.max_rel = max(self.max_rel, float(np.fmax.reduce(block.relative)))
        self.max_ulp = max(self.max_ulp, float(block.ulps(above=self.max_ulp)[1].max(initial=0)))
        self.squares += block.squares()

    def if_measured(self, figure: float) -> float:
        """`figure`, or NaN if the tensors differ and no place is finite on both sides."""
        return math.nan if self.unmatched.count and self.non_finite.count == self.size else figure

    @property
    def mean_square(self) -> Fraction:
        return self.squares / max(1, self.size - self.non_finite.count)

    @property
    def worst_at(self) -> int | None:
        """The largest finite error, or else the first unmatched NaN or infinity, or the first other bits."""
        candidates = (self.largest_at, self.unmatched.first, self.mismatched.first)
        return next((offset for offset in candidates if offset is not None), None)


def survey(actual: Array, expected: Array, *watchers: Callable[[Differences], None]) -> None:
    """Show every block to each watcher, so that they share the widening and the subtraction."""
    with np.errstate(all="ignore"):
        for block in differences(actual, expected):
            for watch in watchers:
                watch(block)


def finite_peak(array: Array) -> Fraction:
    """The largest finite magnitude. That of a complex128 need not fit a float."""
    fmt = format_of(array.dtype)
    dtype = exact_float(fmt)
    peak = Fraction(0)
    with np.errstate(all="ignore"):
        for _, (block,) in blocks(array):
            values = as_float(block, fmt, dtype) if dtype else widen(block, fmt)[0]
            largest = float(np.abs(values).max())
            if not math.isfinite(largest):
                values = np.where(np.isfinite(values), values, 0)
                largest = float(np.abs(values).max())
            exact = Fraction(largest) if math.isfinite(largest) else 2 * Fraction(np.abs(values / 2).max())
            peak = max(peak, exact)
    return peak


def psnr_db(peak: Fraction, mean_square: Fraction) -> float:
    if mean_square == 0:
        return math.inf
    if peak == 0:
        return -math.inf
    fraction, exponent = _split(peak * peak / mean_square)
    if abs(exponent) < 1000:
        return 10 * math.log10(math.ldexp(fraction, exponent))
    return 10 * (math.log10(fraction) + exponent * math.log10(2))


def square_root(value: Fraction) -> float:
    """The root of a value that may be outside float64's range. Infinite if the root is too large as well."""
    fraction, exponent = _split(value)
    try:
        return math.ldexp(math.sqrt(fraction * 2 ** (exponent % 2)), exponent // 2)
    except OverflowError:
        return math.inf


def binary_exponent(value: Fraction) -> int:
    """The base-2 logarithm of a positive `value`, to within one."""
    return value.numerator.bit_length() - value.denominator.bit_length()


def _split(value: Fraction) -> tuple[float, int]:
    exponent = binary_exponent(value)
    return float(value / Fraction(2) ** exponent), exponent
