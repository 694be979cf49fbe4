"""How far a tensor is from the reference's, as one number that layers of any scale can be ranked by."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pytest_hwparity.numerics.formats import Array, format_of

#: What a whole model, and what one layer, may be off by in each precision.
_DEFAULTS = {"f32": (1e-4, 1e-4), "f16": (1e-2, 3e-3), "bf16": (5e-2, 2e-2)}
_PRECISIONS = {"float16": "f16", "bfloat16": "bf16"}
#: Attention masks hold values near the largest float. As a peak, they would hide every other error.
_SENTINEL = 1e30
#: So would masks of -10000 or -1e9. They are told from data by the gap between them and all other values.
_MASK_BELOW, _MASK_GAP = -9e3, 100
_BLOCK = 1 << 16


def relative_error(got: Array, want: Array) -> float:
    """The largest error over `want`'s peak. Another shape, or a lone NaN or infinity, is infinitely far."""
    if got.shape != want.shape:
        return math.inf
    if np.array_equal(got, want):
        return 0.0
    peak = peak_of(want) or 1.0
    worst = max(float((error / np.maximum(size, peak)).max()) for error, size in _errors(got, want))
    # Integers beyond 2**53 can differ by less than a float shows.
    return worst if is_float(want) else max(worst, 2.0**-64)


def is_float(array: Array) -> bool:
    return format_of(array.dtype).inexact


def peak_of(array: Array) -> float:
    """The largest magnitude, masks aside."""
    peak, low_peak, low_least = 0.0, 0.0, math.inf
    for block in _blocks(array):
        size = np.abs(block)
        if (largest := float(size.max())) < -_MASK_BELOW:
            peak = max(peak, largest)
            continue
        counted, low = size < _SENTINEL, block < _MASK_BELOW
        peak = max(peak, float(size[counted & ~low].max(initial=0)))
        lows = size[counted & low]
        low_peak = max(low_peak, float(lows.max(initial=0)))
        low_least = min(low_least, float(lows.min(initial=math.inf)))
    masked = is_float(array) and low_least > _MASK_GAP * peak
    return peak if masked else max(peak, low_peak)


def _blocks(array: Array) -> Iterator[Array]:
    """The difference of two close float32 values is exact, so only other formats are widened."""
    flat, wide = array.reshape(-1), np.float32 if array.dtype == np.float32 else np.float64
    return (flat[start : start + _BLOCK].astype(wide, copy=False) for start in range(0, flat.size, _BLOCK))


def _errors(got: Array, want: Array) -> Iterator[tuple[Array, Array]]:
    """Each element's error, and the magnitude that it should have."""
    for left, right in zip(_blocks(got), _blocks(want), strict=True):
        with np.errstate(all="ignore"):
            error, size = np.abs(left - right), np.abs(right)
        if not np.isfinite(error).all():
            error[np.isnan(error)] = math.inf
            error[(left == right) | (np.isnan(left) & np.isnan(right))] = 0
            size[~np.isfinite(size)] = 0
        yield error, size


@dataclass(frozen=True)
class Limits:
    """An output may be off by `tolerance * peak + atol + rtol * abs(expected)`. Integers are exact."""

    precisions: tuple[str, ...]
    tolerance: float | None = None
    rtol: float | None = None
    atol: float | None = None

    def _default(self, arrays: tuple[Array, ...]) -> tuple[float, float]:
        names = ("f32", *self.precisions, *(_PRECISIONS.get(array.dtype.name, "") for array in arrays))
        return max(_DEFAULTS[name] for name in names if name in _DEFAULTS)

    def of_output(self, *arrays: Array) -> float:
        if self.tolerance is not None:
            return self.tolerance
        return self._default(arrays)[0] if self.rtol is None and self.atol is None else 0.0

    def rounding(self, *arrays: Array) -> float:
        """What the precision alone may cost one layer."""
        return self._default(arrays)[1] if all(map(is_float, arrays)) else 0.0

    def of_layer(self, *arrays: Array) -> float:
        """A loose verdict does not excuse a layer, whose error may grow on its way to the outputs."""
        return min(self.rounding(*arrays), math.inf if self.tolerance is None else self.tolerance)

    def accepts(self, got: Array, want: Array) -> bool:
        if got.shape != want.shape or is_float(got) != is_float(want):
            return False
        if not is_float(want):
            return bool(np.array_equal(got, want))
        peak, tolerance = peak_of(want), self.of_output(got, want)
        return all(
            (error <= tolerance * np.maximum(size, peak) + (self.atol or 0) + (self.rtol or 0) * size).all()
            for error, size in _errors(got, want)
        )

    def in_words(self, got: Array, want: Array) -> str:
        if not is_float(want):
            return "exact"
        terms = {
            "{:g} of the peak": self.of_output(got, want),
            "atol {:g}": self.atol,
            "rtol {:g}": self.rtol,
        }
        return " + ".join(words.format(value) for words, value in terms.items() if value) or "exact"
