"""Matrix products, in floats with an epilogue and in integers."""

from __future__ import annotations

import numpy as np

from benchmarks.catch_rate.corpus import Operation, right, wrong

from .common import BF16, Array, ceil_div, quiet, tiled, wide


@quiet
def _linear_relu(x: Array, weight: Array, bias: Array) -> Array:
    return np.maximum(x @ weight.T + bias, 0)


LINEAR_RELU = Operation(
    "linear_relu",
    lambda m, n, k: [((m, k), "bfloat16"), ((n, k), "bfloat16"), ((n,), "bfloat16")],
    _linear_relu,
    exact=False,
    rank=3,
)


def _partial_products(x: Array, weight: Array) -> Array:
    """One float32 product for each stretch of 128 along the inner side."""
    block = min(128, x.shape[1])
    return tiled(wide(x), block).transpose(1, 0, 2) @ tiled(wide(weight), block).transpose(1, 2, 0)


def _epilogue(product: Array, bias: Array) -> Array:
    return np.maximum(product + wide(bias), 0).astype(BF16)


@right(LINEAR_RELU)
@quiet
def linear_relu_split_k(x: Array, weight: Array, bias: Array) -> Array:
    """Splits the inner side and adds the partial products in float32."""
    return _epilogue(_partial_products(x, weight).sum(0), bias)


@wrong(LINEAR_RELU, "accumulator")
@quiet
def linear_relu_spills_to_bfloat16(x: Array, weight: Array, bias: Array) -> Array:
    """The running sum is spilled to a bfloat16 buffer between stretches of the inner side."""
    partials = _partial_products(x, weight)
    total = partials[0]
    for partial in partials[1:]:
        total = wide(total.astype(BF16)) + partial
    return _epilogue(total, bias)


@wrong(LINEAR_RELU, "indexing")
@quiet
def linear_relu_short_last_group(x: Array, weight: Array, bias: Array) -> Array:
    """The grouped order of tiles takes the last group for a full one, so some tiles are never written."""
    result = _epilogue(wide(x) @ wide(weight).T, bias)
    m, n = result.shape
    down, across = ceil_div(m, 32), ceil_div(n, 32)
    height = min(4, down)
    group, place = np.divmod(np.arange(down * across), height * across)
    row, column = group * height + place % height, place // height
    written = np.zeros((down, across), bool)
    written[row[row < down], column[row < down]] = True
    result[~written[np.arange(m) // 32][:, np.arange(n) // 32]] = 0
    return result


@wrong(LINEAR_RELU, "cache")
class linear_relu_stale_packed_weight:
    """Packs the weight once for each tensor, and misses a later update of that tensor in place."""

    def __init__(self) -> None:
        self.weight: Array = None
        self.packed: Array = None

    @quiet
    def __call__(self, x: Array, weight: Array, bias: Array) -> Array:
        if weight is not self.weight:
            self.weight, self.packed = weight, np.ascontiguousarray(wide(weight).T)
        return _epilogue(wide(x) @ self.packed, bias)


def _int8_matvec(weight: Array, x: Array) -> Array:
    return (weight.astype(np.int64) @ x.astype(np.int64)).astype(np.int32)


INT8_MATVEC = Operation(
    "int8_matvec", lambda n, k: [((n, k), "int8"), ((k,), "int8")], _int8_matvec, exact=True
)


def _unsigned_products(weight: Array, x: Array) -> tuple[Array, Array]:
    """Products with the vector moved into the unsigned range, and what the move adds to each row."""
    weight = weight.astype(np.int32)
    return weight * (x.astype(np.int32) + 128), 128 * weight.sum(-1, dtype=np.int32)


@right(INT8_MATVEC)
def int8_matvec_unsigned_with_compensation(weight: Array, x: Array) -> Array:
    """Multiplies by an unsigned vector and takes the offset out afterwards, in wrapping int32."""
    products, excess = _unsigned_products(weight, x)
    return products.sum(-1, dtype=np.int32) - excess


@wrong(INT8_MATVEC, "accumulator")
def int8_matvec_saturating_pairs(weight: Array, x: Array) -> Array:
    """Adds neighbouring products in saturating int16 before it widens them."""
    products, excess = _unsigned_products(weight, x)
    pairs = np.clip(tiled(products, 2).sum(-1), -32768, 32767)
    return pairs.sum(-1, dtype=np.int32) - excess


@wrong(INT8_MATVEC, "tail")
def int8_matvec_split_drops_remainder(weight: Array, x: Array) -> Array:
    """Long rows are shared among workers by floor division, and nobody takes the remainder."""
    size = len(x)
    workers = min(8, ceil_div(size, 256))
    covered = size // workers * workers
    return _int8_matvec(weight[:, :covered], x[:covered])
