"""Operations whose result is defined to the bit."""

from __future__ import annotations

import numpy as np

from benchmarks.catch_rate.corpus import Operation, right, wrong
from benchmarks.catch_rate.kernels.tiles import BF16, F16, F32, TILE, Array, alike, truncated

ADD = Operation("add", alike(count=2), lambda x, y: x + y, exact=True)
BIAS = Operation("bias", lambda m, n: [((m, n), "float32"), ((1, n), "float32")], np.add, exact=True)
NEGATE = Operation("negate", alike(), np.negative, exact=True)
CLAMP = Operation("clamp", alike(), lambda x: np.where(x > 1, 1, np.where(x < -1, -1, x)), exact=True)
AT_LEAST = Operation("at least", alike(count=2), np.greater_equal, exact=True)
TRANSPOSE = Operation("transpose", alike(), np.transpose, exact=True)
TO_BF16 = Operation("to bfloat16", alike(), lambda x: x.astype(BF16), exact=True)
TO_F16 = Operation("to float16", alike(), lambda x: x.astype(F16), exact=True)
QUANTISE = Operation(
    "quantise", alike(), lambda x: np.rint(np.nan_to_num(x * 2)).clip(-128, 127).astype(np.int8), exact=True
)
INTEGER_ADD = Operation("integer add", alike("int32", 2), np.add, exact=True)


@wrong(ADD, "tail")
def add_skips_the_last_partial_tile(x: Array, y: Array) -> Array:
    out, rows = np.zeros_like(x), max(len(x) // TILE * TILE, min(len(x), TILE))
    out[:rows] = x[:rows] + y[:rows]
    return out


@wrong(ADD, "tail")
def add_in_vectors_of_four_without_a_remainder(x: Array, y: Array) -> Array:
    out = x + y
    out.reshape(-1)[x.size // 4 * 4 :] = 0
    return out


@wrong(ADD, "indexing")
def add_with_a_grid_of_at_most_65535_rows(x: Array, y: Array) -> Array:
    out = x + y
    out[65535:] = 0
    return out


@wrong(ADD, "special")
def add_flushes_subnormals(x: Array, y: Array) -> Array:
    out = x + y
    return np.where(np.abs(out) < np.finfo(F32).tiny, np.copysign(F32(0), out), out)


@wrong(ADD, "rounding")
def add_through_a_19_bit_register(x: Array, y: Array) -> Array:
    return truncated(x, 13) + truncated(y, 13)


@right(ADD)
def add_with_the_devices_own_nan(x: Array, y: Array) -> Array:
    out = y + x
    out.view(np.uint32)[np.isnan(out)] = 0x7FFFFFFF
    return out


@wrong(BIAS, "indexing")
def bias_indexed_by_a_mask_that_suits_powers_of_two(x: Array, bias: Array) -> Array:
    return x + bias[0, np.arange(x.size) & (x.shape[1] - 1)].reshape(x.shape)


@wrong(BIAS, "indexing")
def bias_with_a_16_bit_column_index(x: Array, bias: Array) -> Array:
    return x + bias[:, np.arange(x.shape[1]).astype(np.uint16)]


@wrong(NEGATE, "special")
def negate_by_subtracting_from_zero(x: Array) -> Array:
    return 0 - x


@right(NEGATE)
def negate_by_multiplying(x: Array) -> Array:
    """A NaN keeps its sign."""
    return x * F32(-1)


@wrong(CLAMP, "special")
def clamp_swallows_nan(x: Array) -> Array:
    return np.fmin(np.fmax(x, -1), 1)


@wrong(AT_LEAST, "special")
def at_least_by_the_sign_of_the_difference(x: Array, y: Array) -> Array:
    return ~np.signbit(x - y)


@wrong(AT_LEAST, "formula")
def at_least_is_strict(x: Array, y: Array) -> Array:
    return x > y


@wrong(TRANSPOSE, "indexing")
def transpose_with_the_strides_swapped(x: Array) -> Array:
    return x.reshape(x.shape[::-1]).T.reshape(x.shape[::-1])


@wrong(TO_BF16, "rounding")
def cast_truncates(x: Array) -> Array:
    return truncated(x, 16).astype(BF16)


@wrong(TO_BF16, "rounding")
def cast_rounds_ties_away(x: Array) -> Array:
    rounded = ((x.view(np.uint32) + 0x8000) >> 16).astype(np.uint16).view(BF16)
    return np.where(np.isnan(x), x.astype(BF16), rounded)


def _nearest_even(x: Array) -> Array:
    bits = x.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


@wrong(TO_BF16, "special")
def cast_carries_out_of_a_nans_payload(x: Array) -> Array:
    return _nearest_even(x).view(BF16)


@right(TO_BF16)
def cast_by_adding_to_the_bits(x: Array) -> Array:
    return np.where(np.isnan(x), np.uint16(0x7FFF), _nearest_even(x)).view(BF16)


@wrong(TO_F16, "special")
def cast_saturates(x: Array) -> Array:
    return x.clip(-65504, 65504).astype(F16)


@wrong(TO_F16, "rounding")
def cast_rounds_twice(x: Array) -> Array:
    """To 12 bits, then to 11."""
    bits = x.view(np.uint32)
    longer = ((bits + 0x7FF + (bits >> 12 & 1)) >> 12 << 12).view(F32)
    return np.where(np.isnan(x), x, longer).astype(F16)


@wrong(QUANTISE, "rounding")
def quantise_rounds_ties_up(x: Array) -> Array:
    return np.floor(np.nan_to_num(x * 2) + F32(0.5)).clip(-128, 127).astype(np.int8)


@wrong(QUANTISE, "formula")
def quantise_wraps_around(x: Array) -> Array:
    return np.rint(np.nan_to_num(x * 2)).clip(-(2**30), 2**30).astype(np.int32).astype(np.int8)


@wrong(INTEGER_ADD, "accumulator")
def integer_add_through_float32(x: Array, y: Array) -> Array:
    return (x.astype(F32) + y.astype(F32)).astype(np.int64).astype(np.int32)
