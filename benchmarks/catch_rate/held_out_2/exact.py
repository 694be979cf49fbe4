"""Operations defined to the bit: a saturating cast to float8, and integer division."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from benchmarks.catch_rate.corpus import Operation, right, wrong
from benchmarks.catch_rate.held_out.common import Array, wide

E4M3 = ml_dtypes.float8_e4m3fn
LARGEST = 448.0


def _saturate(x: Array) -> Array:
    return np.clip(x, -LARGEST, LARGEST)


FP8_CAST = Operation(
    "fp8_cast", lambda size: [((size,), "float32")], lambda x: _saturate(x).astype(E4M3), exact=True, rank=1
)


def _spacing(x: Array) -> Array:
    """The distance between neighbouring float8 values around each element."""
    return np.ldexp(np.float32(1), np.maximum(np.frexp(x)[1] - 4, -9))


@right(FP8_CAST)
def fp8_cast_rounds_on_grid(x: Array) -> Array:
    """Rounds to the float8 grid in float32 arithmetic, so that the conversion itself is exact."""
    x = _saturate(x)
    spacing = _spacing(x)
    return (np.rint(x / spacing) * spacing).astype(E4M3)


@wrong(FP8_CAST, "rounding")
def fp8_cast_through_half(x: Array) -> Array:
    """Converts through float16, and so rounds twice just beside a tie."""
    return _saturate(x).astype(np.float16).astype(E4M3)


@wrong(FP8_CAST, "rounding")
def fp8_cast_ties_away(x: Array) -> Array:
    """Adds half a step and truncates, so ties go away from zero instead of to even."""
    x = _saturate(x)
    spacing = _spacing(x)
    steps = np.floor(np.abs(x / spacing).astype(np.float64) + 0.5)
    return np.copysign(steps * spacing, x).astype(E4M3)


@wrong(FP8_CAST, "special")
def fp8_cast_saturates_nan(x: Array) -> Array:
    """Saturates with fmin and fmax, which turn NaN into a finite value."""
    return np.fmin(np.fmax(x, -LARGEST), LARGEST).astype(E4M3)


def _divisor(b: Array) -> Array:
    return np.where(b == 0, 1, b).astype(np.int64)


#: A divisor of zero counts as one, and the one quotient that does not fit wraps.
FLOOR_DIVIDE = Operation(
    "floor_divide",
    lambda size: [((size,), "int32")] * 2,
    lambda a, b: (a // _divisor(b)).astype(np.int32),
    exact=True,
    rank=1,
)


@right(FLOOR_DIVIDE)
def floor_divide_truncates_and_corrects(a: Array, b: Array) -> Array:
    """Divides towards zero, then steps down where the signs differ and there is a remainder."""
    divisor = _divisor(b)
    remainder = np.fmod(a, divisor)
    return ((a - remainder) // divisor - (remainder * divisor < 0)).astype(np.int32)


@wrong(FLOOR_DIVIDE, "rounding")
def floor_divide_in_float32(a: Array, b: Array) -> Array:
    """Divides in float32, which rounds operands and quotients of more than 24 bits."""
    return np.floor(wide(a) / wide(_divisor(b))).astype(np.int64).astype(np.int32)
