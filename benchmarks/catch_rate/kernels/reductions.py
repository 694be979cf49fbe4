"""Sums, maxima and matrix products."""

from __future__ import annotations

import numpy as np

from benchmarks.catch_rate.corpus import Operand, Operation, right, wrong
from benchmarks.catch_rate.kernels.tiles import (
    BF16,
    F16,
    F32,
    TILE,
    Array,
    alike,
    column_tiles,
    padded,
    truncated,
)


def _factors(m: int, k: int, n: int, dtype: str = "float32") -> list[Operand]:
    return [((m, k), dtype), ((k, n), dtype)]


SUM = Operation("sum", alike(), lambda x: x.sum(1), exact=False)
SUM_BF16 = Operation("bfloat16 sum", alike("bfloat16"), lambda x: x.sum(1), exact=False)
MEAN = Operation("mean", alike(), lambda x: x.mean(1), exact=False)
VARIANCE = Operation("variance", alike(), lambda x: x.var(1), exact=False)
SCAN = Operation("cumulative sum", alike(), lambda x: x.cumsum(1), exact=False)
MAX = Operation("max", alike(), lambda x: x.max(1) + F32(0), exact=True)  # + 0: either zero may win
MIN = Operation("min", alike(), lambda x: x.min(1) + F32(0), exact=True)
ARGMAX = Operation("argmax", alike(), lambda x: x.argmax(1), exact=True)
MATMUL = Operation("matmul", _factors, np.matmul, exact=False, rank=3)
MATMUL_F16 = Operation("float16 matmul", lambda *s: _factors(*s, "float16"), np.matmul, exact=False, rank=3)
MATMUL_INT8 = Operation(
    "int8 matmul", lambda *s: _factors(*s, "int8"), lambda a, b: a.astype(np.int32) @ b, exact=True, rank=3
)


@right(SUM)
def sum_in_sequence(x: Array) -> Array:
    return x.cumsum(1)[:, -1]


@right(SUM)
def sum_in_lanes(x: Array) -> Array:
    return padded(x).reshape(len(x), -1, TILE).sum(1).sum(1)


@wrong(SUM, "tail")
def sum_by_a_tree_that_drops_an_odd_term(x: Array) -> Array:
    while x.shape[1] > 1:
        half = x.shape[1] // 2
        x = x[:, :half] + x[:, half : 2 * half]
    return x[:, 0].copy()


@wrong(SUM, "indexing")
def sum_of_one_block_of_1024_threads(x: Array) -> Array:
    return x[:, :1024].sum(1)


@wrong(SUM, "padding")
def sum_reads_into_the_next_row(x: Array) -> Array:
    width = -(-x.shape[1] // 8) * 8
    flat = np.pad(x.reshape(-1), (0, width))
    return flat[np.arange(len(x))[:, None] * x.shape[1] + np.arange(width)].sum(1)


@wrong(SUM, "special")
def sum_masks_its_padding_by_multiplying(x: Array) -> Array:
    """The padding repeats the next row, and zero times its NaN is NaN."""
    spill = np.roll(x, -1, 0)[:, : -x.shape[1] % TILE]
    return x.sum(1) + (spill * 0).sum(1)


@right(SUM_BF16)
def bfloat16_sum_in_float32(x: Array) -> Array:
    return x.astype(F32).sum(1).astype(BF16)


@wrong(SUM_BF16, "accumulator")
def bfloat16_sum_rounds_after_each_tile(x: Array) -> Array:
    total = np.zeros(len(x), BF16)
    for tile in column_tiles(x):
        total = (total.astype(F32) + tile.astype(F32).sum(1)).astype(BF16)
    return total


@right(MEAN)
def mean_by_a_reciprocal(x: Array) -> Array:
    return x.sum(1) * F32(1 / x.shape[1])


@wrong(MEAN, "padding")
def mean_counts_its_padding(x: Array) -> Array:
    return padded(x).mean(1)


@wrong(MEAN, "rounding")
def mean_by_a_bfloat16_reciprocal(x: Array) -> Array:
    return x.sum(1) * F32(BF16(1 / x.shape[1]))


@wrong(VARIANCE, "formula")
def variance_in_one_pass(x: Array) -> Array:
    return (x * x).mean(1) - x.mean(1) ** 2


@right(VARIANCE)
def variance_by_merging_tiles(x: Array) -> Array:
    count, mean, squares = 0, F32(0), F32(0)
    for tile in column_tiles(x):
        width, step = tile.shape[1], tile.mean(1) - mean
        squares = squares + tile.var(1) * width + step * step * F32(count * width / (count + width))
        mean, count = mean + step * F32(width / (count + width)), count + width
    return squares / count


@right(SCAN)
def scan_by_doubling(x: Array) -> Array:
    out, reach = x.copy(), 1
    while reach < x.shape[1]:
        out[:, reach:] += out[:, :-reach].copy()
        reach *= 2
    return out


@wrong(SCAN, "indexing")
def scan_carries_only_the_last_blocks_own_sum(x: Array) -> Array:
    blocks = padded(x, multiple=256).reshape(len(x), -1, 256).cumsum(2)
    blocks[:, 1:] += blocks[:, :-1, -1:].copy()
    return blocks.reshape(len(x), -1)[:, : x.shape[1]]


@wrong(MAX, "padding")
def max_over_zero_padding(x: Array) -> Array:
    return padded(x).max(1) + F32(0)


@wrong(MAX, "formula")
def max_starts_from_minus_1e9(x: Array) -> Array:
    return x.max(1, initial=-1e9) + F32(0)


@wrong(MAX, "special")
def max_ignores_nan(x: Array) -> Array:
    return np.fmax.reduce(x, axis=1) + F32(0)


@wrong(MIN, "padding")
def min_over_zero_padding(x: Array) -> Array:
    return padded(x).min(1) + F32(0)


@wrong(ARGMAX, "formula")
def argmax_takes_the_last_of_equals(x: Array) -> Array:
    return x.shape[1] - 1 - x[:, ::-1].argmax(1)


@right(MATMUL)
def matmul_split_along_k(a: Array, b: Array) -> Array:
    return sum(left @ top.T for left, top in zip(column_tiles(a), column_tiles(b.T), strict=True))


@wrong(MATMUL, "tail")
def matmul_drops_the_last_partial_step_of_k(a: Array, b: Array) -> Array:
    depth = max(len(b) // 16 * 16, min(len(b), 16))
    return a[:, :depth] @ b[:depth]


@wrong(MATMUL, "rounding")
def matmul_in_tf32(a: Array, b: Array) -> Array:
    return truncated(a, 13) @ truncated(b, 13)


@wrong(MATMUL, "rounding")
def matmul_of_two_bfloat16_halves(a: Array, b: Array) -> Array:
    """Three products keep about 16 bits."""
    high = [x.astype(BF16).astype(F32) for x in (a, b)]
    low = [(x - part).astype(BF16).astype(F32) for x, part in zip((a, b), high, strict=True)]
    return np.where(np.isfinite(a @ b), high[0] @ high[1] + high[0] @ low[1] + low[0] @ high[1], a @ b)


@right(MATMUL_F16)
def float16_matmul_in_float32(a: Array, b: Array) -> Array:
    return (a.astype(F32) @ b.astype(F32)).astype(F16)


@wrong(MATMUL_F16, "accumulator")
def float16_matmul_with_float16_partial_sums(a: Array, b: Array) -> Array:
    tiles = zip(column_tiles(a.astype(F32), 64), column_tiles(b.T.astype(F32), 64), strict=True)
    return sum((left @ top.T).astype(F16) for left, top in tiles)


@wrong(MATMUL_INT8, "accumulator")
def int8_matmul_accumulates_in_16_bits(a: Array, b: Array) -> Array:
    return (a.astype(np.int16) @ b).astype(np.int32)


@wrong(MATMUL_INT8, "accumulator")
def int8_matmul_accumulates_in_float32(a: Array, b: Array) -> Array:
    return (a.astype(F32) @ b.astype(F32)).astype(np.int32)
