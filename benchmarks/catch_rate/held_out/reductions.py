"""Pooling, prefix sums and argmax."""

from __future__ import annotations

import numpy as np

from benchmarks.catch_rate.corpus import Operation, right, wrong

from .common import Array, quiet, tiled, untiled, wide


def _bordered(x: Array, fill: float) -> Array:
    return np.pad(wide(x), ((0, 0), (1, 1), (1, 1)), constant_values=fill)


@quiet
def _max_pool(x: Array) -> Array:
    """Windows of three by three, with a stride of two and a border of one. A zero comes out positive."""
    padded = _bordered(x, -np.inf)
    _, height, width = x.shape
    taps = [padded[:, i : i + height : 2, j : j + width : 2] for i in range(3) for j in range(3)]
    return (np.max(taps, 0) + 0).astype(x.dtype)


MAX_POOL = Operation(
    "max_pool",
    lambda height, width: [((2, height, width), "bfloat16")],
    _max_pool,
    exact=True,
)


def _separable_pool(x: Array, fill: float, larger: np.ufunc) -> Array:
    padded = _bordered(x, fill)
    rows = larger(larger(padded[:, :-2:2], padded[:, 1:-1:2]), padded[:, 2::2])
    return (larger(larger(rows[..., :-2:2], rows[..., 1:-1:2]), rows[..., 2::2]) + 0).astype(x.dtype)


@right(MAX_POOL)
@quiet
def max_pool_separable(x: Array) -> Array:
    """Pools down the columns and then along the rows."""
    return _separable_pool(x, -np.inf, np.maximum)


@wrong(MAX_POOL, "padding")
@quiet
def max_pool_zero_border(x: Array) -> Array:
    """The border is filled with zeros, which win in every edge window of negative values."""
    return _separable_pool(x, 0, np.maximum)


@wrong(MAX_POOL, "special")
@quiet
def max_pool_drops_nan(x: Array) -> Array:
    """Uses the maximum instruction that prefers a number to a NaN, so NaN does not reach the result."""
    return _separable_pool(x, -np.inf, np.fmax)


@quiet
def _cumsum(x: Array) -> Array:
    return np.cumsum(x, -1)


CUMSUM = Operation("cumsum", lambda rows, size: [((rows, size), "float16")], _cumsum, exact=False)


def _block_scans(x: Array) -> Array:
    return np.cumsum(tiled(wide(x), min(128, x.shape[1])), -1)


def _with_carries(scans: Array, prefixes: Array, size: int) -> Array:
    """Adds to each block the inclusive prefix of the block before it."""
    scans[:, 1:] += prefixes[:, :-1, None]
    return untiled(scans, size).astype(np.float16)


@right(CUMSUM)
@quiet
def cumsum_two_levels(x: Array) -> Array:
    """Scans each block and then the totals of the blocks, in float32."""
    scans = _block_scans(x)
    return _with_carries(scans, np.cumsum(scans[..., -1], -1), x.shape[1])


@wrong(CUMSUM, "tail")
@quiet
def cumsum_totals_past_one_block(x: Array) -> Array:
    """One block scans the totals, so those past its 128 lanes are used as they were left, unscanned."""
    scans = _block_scans(x)
    prefixes = scans[..., -1].copy()
    prefixes[:, :128] = np.cumsum(prefixes[:, :128], -1)
    return _with_carries(scans, prefixes, x.shape[1])


@wrong(CUMSUM, "race")
class cumsum_flag_before_prefix:
    """A block raises its flag with no fence, so the next may read the bare total in place of the prefix."""

    def __init__(self) -> None:
        self.scheduler = np.random.default_rng(23)

    @quiet
    def __call__(self, x: Array) -> Array:
        scans = _block_scans(x)
        totals = scans[..., -1]
        prefixes = np.cumsum(totals, -1)
        for row, block in np.argwhere(self.scheduler.random(totals[:, 1:-1].shape) < 0.004):
            prefixes[row, block + 1 :] = np.cumsum(totals[row, block + 1 :])
        return _with_carries(scans, prefixes, x.shape[1])


def _argmax(x: Array) -> Array:
    """The first place of the largest value in each row. A NaN is larger than any number."""
    return np.argmax(x, -1).astype(np.int32)


ARGMAX = Operation("argmax", lambda rows, size: [((rows, size), "float32")], _argmax, exact=True)


def _sortable(x: Array, nan: Array) -> Array:
    """Integers in the order of the floats, with both zeros equal and the places in `nan` on top."""
    bits = x.view(np.int32).astype(np.int64)
    magnitude = bits & 0x7FFFFFFF
    return np.where(nan, 0x7FFFFFFF, np.where(bits < 0, -magnitude, magnitude))


def _packed_argmax(keys: Array, index_bits: int) -> Array:
    mask = (1 << index_bits) - 1
    packed = (keys << index_bits) | (~np.arange(keys.shape[1]) & mask)
    return (~packed.max(-1) & mask).astype(np.int32)


@right(ARGMAX)
@quiet
def argmax_packed_keys(x: Array) -> Array:
    """Packs each value with its inverted index into one integer and takes a plain maximum."""
    return _packed_argmax(_sortable(x, np.isnan(x)), 32)


@wrong(ARGMAX, "indexing")
@quiet
def argmax_sixteen_bit_index(x: Array) -> Array:
    """The index travels in sixteen bits and wraps in rows as long as a large vocabulary."""
    return _packed_argmax(_sortable(x, np.isnan(x)), 16)


@wrong(ARGMAX, "special")
@quiet
def argmax_misses_negative_nan(x: Array) -> Array:
    """Its test for NaN does not clear the sign bit, so a NaN with that bit set ranks lowest."""
    return _packed_argmax(_sortable(x, x.view(np.int32) > 0x7F800000), 32)
