"""Measures of error that rank layers of any scale, and the limits that each format is held to."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pytest_hwparity.blame.options import Options
from pytest_hwparity.numerics.criteria import Close, CloseToPeak, Rule
from pytest_hwparity.tensors.blocks import blocks, same_value
from pytest_hwparity.tensors.formats import Array, format_of


class Precision(NamedTuple):
    #: What a whole model, and what one layer, may be off by.
    of_output: float
    of_layer: float
    #: How far operands are moved, to learn what their rounding does to a layer.
    nudge: float


_PRECISIONS = {
    "f32": Precision(1e-4, 1e-4, 2.0**-20),
    "f16": Precision(1e-2, 3e-3, 2.0**-10),
    "bf16": Precision(5e-2, 2e-2, 2.0**-7),
}
_SHORT_NAMES = {"float16": "f16", "bfloat16": "bf16"}
#: Attention masks hold values near the largest float. As a peak, they would hide every other error.
_SENTINEL = 1e30
#: So would masks of -10000 or -1e9. They are told from data by the gap between them and all other values.
_MASK_BELOW, _MASK_GAP = -9e3, 100
_LOWEST_FLOAT16 = -65504


def is_float(array: Array) -> bool:
    return format_of(array.dtype).inexact


def has_signal(array: Array) -> bool:
    """Whether it holds a finite value other than zero."""
    return any((np.isfinite(block) & (block != 0)).any() for _, (block,) in blocks(array))


def misfit(got: Array, want: Array) -> str:
    """Why two tensors cannot be compared element by element, if they cannot."""
    if got.shape != want.shape:
        return f"its shape is {got.shape}, and the reference's is {want.shape}"
    if is_float(got) != is_float(want):
        return f"it is {got.dtype.name}, and the reference's is {want.dtype.name}"
    return ""


class Error(NamedTuple):
    #: The largest error, over the largest magnitude.
    worst: float
    #: The mean error, over the mean magnitude. A few huge activations cannot hide a fault from this one.
    mean: float


def error_of(got: Array, want: Array) -> Error:
    """Another shape, or a lone NaN or infinity, is infinitely far."""
    if got.shape != want.shape:
        return Error(math.inf, math.inf)
    if np.array_equal(got, want):
        return Error(0.0, 0.0)
    peak, worst, total, size = peak_of(want) or 1.0, 0.0, 0.0, 0.0
    for _, pieces in blocks(got, want):
        left, right = map(widened, pieces)
        with np.errstate(all="ignore"):
            errors, sizes = np.abs(left - right), np.abs(right)
            largest = float(errors.max())
            if not (math.isfinite(largest) and sizes.max() <= peak):
                # A narrower format cannot hold a mask, and gives its own lowest value or -inf.
                masked = (right < min(-peak, _LOWEST_FLOAT16)) & (left.real <= _LOWEST_FLOAT16)
                errors = np.where(same_value(left, right) | masked, 0, errors)
                shares = np.where(errors == 0, 0, errors / np.maximum(sizes, peak))
                largest = peak * float(np.where(np.isnan(shares), math.inf, shares).max())
                counted = (sizes <= peak) & np.isfinite(errors)
                errors, sizes = errors[counted], sizes[counted]
        worst = max(worst, largest / peak)
        total, size = total + float(errors.sum(dtype=float)), size + float(sizes.sum(dtype=float))
    # Integers beyond 2**53 can differ by less than a float shows.
    return Error(worst if is_float(want) else max(worst, 2.0**-64), total / size if size else 0.0)


def relative_error(got: Array, want: Array) -> float:
    return max(error_of(got, want))


def widened(block: Array) -> Array:
    """The difference of two close float32 values is exact, so only other formats are widened."""
    if block.dtype == np.float32:
        return block
    return block.astype(np.complex128 if np.iscomplexobj(block) else np.float64)


def peak_of(array: Array) -> float:
    """The largest magnitude, masks aside."""
    peak, low_peak, low_least = 0.0, 0.0, math.inf
    for _, (values,) in blocks(array):
        block = widened(values)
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


@dataclass(frozen=True)
class ErrorLimits:
    """An output may be off by `tolerance * peak + atol + rtol * abs(expected)`. Integers are exact."""

    tolerance: float | None = None
    rtol: float | None = None
    atol: float | None = None
    #: What the two sides computed in.
    precisions: tuple[str, ...] = ()

    @classmethod
    def of(cls, options: Options, *sides: Mapping[str, Any]) -> ErrorLimits:
        precisions = tuple(side.get("precision", "") for side in sides)
        return cls(options.tolerance, options.rtol, options.atol, precisions)

    @property
    def given(self) -> bool:
        """Whether the user set any."""
        return (self.tolerance, self.rtol, self.atol) != (None, None, None)

    def precision(self, *arrays: Array) -> Precision:
        """The coarsest of the two sides' and of these arrays'."""
        names = ("f32", *self.precisions, *(_SHORT_NAMES.get(array.dtype.name, "") for array in arrays))
        return max(_PRECISIONS[name] for name in names if name in _PRECISIONS)

    def is_narrow(self, *arrays: Array) -> bool:
        return self.precision(*arrays) != _PRECISIONS["f32"]

    def of_output(self, *arrays: Array) -> float:
        if self.tolerance is not None:
            return self.tolerance
        return 0.0 if self.given else self.precision(*arrays).of_output

    def rounding(self, *arrays: Array) -> float:
        """What the precision alone may cost one layer."""
        return self.precision(*arrays).of_layer if all(map(is_float, arrays)) else 0.0

    def rule(self, got: Array, want: Array) -> Rule:
        if not is_float(want):
            return Close(0, 0)
        return CloseToPeak(self.of_output(got, want), self.rtol or 0, self.atol or 0, peak_of(want))

    def in_words(self, got: Array, want: Array) -> str:
        if not is_float(want):
            return "exact"
        terms = {
            "{:g} of the peak": self.of_output(got, want),
            "atol {:g}": self.atol,
            "rtol {:g}": self.rtol,
        }
        return " + ".join(words.format(value) for words, value in terms.items() if value) or "exact"
