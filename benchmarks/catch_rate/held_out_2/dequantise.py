"""A product of float16 activations and int8 weights that have one scale for each group of rows."""

from __future__ import annotations

import numpy as np

from benchmarks.catch_rate.corpus import Operation, right, wrong
from benchmarks.catch_rate.held_out.common import Array, ceil_div, wide

GROUP = 64


def _weights(codes: Array, scales: Array, group: int = GROUP) -> Array:
    return codes * scales[np.arange(len(codes)) // group]


def _partials(x: Array, weights: Array, tile: int) -> Array:
    """The float32 product over each tile of the inner side."""
    tile = min(tile, len(weights))
    spare = -len(weights) % tile
    left = np.pad(wide(x), ((0, 0), (0, spare))).reshape(len(x), -1, tile).swapaxes(0, 1)
    return left @ np.pad(weights, ((0, spare), (0, 0))).reshape(-1, tile, weights.shape[1])


DEQUANT_MATMUL = Operation(
    "dequant_matmul",
    lambda m, k, n: [((m, k), "float16"), ((k, n), "int8"), ((ceil_div(k, GROUP), n), "float16")],
    lambda x, codes, scales: x @ _weights(codes, scales),
    exact=False,
    rank=3,
)


@right(DEQUANT_MATMUL)
def dequant_matmul_split_k(x: Array, codes: Array, scales: Array) -> Array:
    """Splits the inner side into tiles of 128 and sums their float32 products."""
    return _partials(x, _weights(codes, wide(scales)), 128).sum(0).astype(x.dtype)


@wrong(DEQUANT_MATMUL, "indexing")
def dequant_matmul_infers_group_size(x: Array, codes: Array, scales: Array) -> Array:
    """Infers the group size from the number of scales, which shifts the groups when the last is short."""
    return (wide(x) @ _weights(codes, wide(scales), ceil_div(len(codes), len(scales)))).astype(x.dtype)


@wrong(DEQUANT_MATMUL, "tail")
def dequant_matmul_drops_odd_tile(x: Array, codes: Array, scales: Array) -> Array:
    """After a prologue of one tile, its double-buffered loop takes tiles in pairs and drops one left over."""
    partials = _partials(x, _weights(codes, wide(scales)), GROUP)
    return partials[: 1 + (len(partials) - 1) // 2 * 2].sum(0).astype(x.dtype)


@wrong(DEQUANT_MATMUL, "accumulator")
def dequant_matmul_accumulates_in_output(x: Array, codes: Array, scales: Array) -> Array:
    """Adds each tile's product into the float16 output instead of a float32 accumulator."""
    partials = _partials(x, _weights(codes, wide(scales)), 256)
    out = np.zeros(partials.shape[1:], x.dtype)
    for partial in partials:
        out = (out + partial).astype(x.dtype)
    return out


@wrong(DEQUANT_MATMUL, "race")
class dequant_matmul_zeroing_races_with_splits:
    """The first split zeroes the accumulator itself, and wipes a tile that another split reached sooner."""

    def __init__(self) -> None:
        self.schedule = np.random.default_rng(37)

    def __call__(self, x: Array, codes: Array, scales: Array) -> Array:
        partials = _partials(x, _weights(codes, wide(scales)), 128)
        if len(partials) > 1 and self.schedule.random() < 0.25:
            early = self.schedule.integers(1, len(partials))
            row, column = (16 * self.schedule.integers(ceil_div(side, 16)) for side in partials.shape[1:])
            partials[early, row : row + 16, column : column + 16] = 0
        return partials.sum(0).astype(x.dtype)
