"""Reductions of rows: logsumexp and cosine similarity."""

from __future__ import annotations

import numpy as np

from benchmarks.catch_rate.corpus import Operation, right, wrong
from benchmarks.catch_rate.held_out.common import BF16, Array, wide

LANES = 32
EPSILON = 1e-8


def _shift(x: Array) -> Array:
    """The maximum of each row, or zero where that is not finite."""
    top = x.max(1)
    return np.where(np.isfinite(top), top, 0)


def _logsumexp(x: Array, shift: Array) -> Array:
    return np.log(np.exp(x - shift[:, None]).sum(1)) + shift


def _by_lane(x: Array, fill: float) -> Array:
    """Rows as (step, lane), with the last step filled up."""
    lanes = min(LANES, 1 << (x.shape[1] - 1).bit_length())
    return np.pad(x, ((0, 0), (0, -x.shape[1] % lanes)), constant_values=fill).reshape(len(x), -1, lanes)


LOGSUMEXP = Operation(
    "logsumexp",
    lambda rows, columns: [((rows, columns), "bfloat16")],
    lambda x: _logsumexp(x, _shift(x)),
    exact=False,
)


@right(LOGSUMEXP)
def logsumexp_base_two(x: Array) -> Array:
    """Works in base two, with one float32 partial sum for each lane."""
    values = wide(x)
    shift = _shift(values)
    terms = np.exp2((values - shift[:, None]) * np.float32(np.log2(np.e)))
    total = _by_lane(terms, 0).sum(1).sum(1)
    return (np.log2(total) * np.float32(np.log(2)) + shift).astype(BF16)


@wrong(LOGSUMEXP, "special")
def logsumexp_subtracts_infinite_maximum(x: Array) -> Array:
    """Subtracts the maximum even if it is infinite, so a fully masked row, or one with +inf, gives NaN."""
    values = wide(x)
    return _logsumexp(values, values.max(1)).astype(BF16)


@wrong(LOGSUMEXP, "padding")
def logsumexp_maximum_sees_zero_fill(x: Array) -> Array:
    """Idle lanes load zero for the maximum, so a ragged row of very negative values underflows to -inf."""
    values = wide(x)
    return _logsumexp(values, _shift(_by_lane(values, 0).max(1))).astype(BF16)


@wrong(LOGSUMEXP, "accumulator")
def logsumexp_lane_sums_in_bfloat16(x: Array) -> Array:
    """Each lane keeps its running sum in bfloat16, which stalls on long rows."""
    values = wide(x)
    shift = _shift(values)
    terms = _by_lane(np.exp(values - shift[:, None]), 0).astype(BF16)
    lanes = np.add.accumulate(terms, axis=1, dtype=BF16)[:, -1]
    return (np.log(wide(lanes).sum(1)) + shift).astype(BF16)


def _dot(a: Array, b: Array) -> Array:
    return (a * b).sum(1)


def _norm(squares: Array) -> Array:
    return np.maximum(np.sqrt(squares), EPSILON)


COSINE = Operation(
    "cosine",
    lambda rows, columns: [((rows, columns), "float16")] * 2,
    lambda a, b: _dot(a, b) / (_norm(_dot(a, a)) * _norm(_dot(b, b))),
    exact=False,
)


@right(COSINE)
def cosine_of_unit_vectors(a: Array, b: Array) -> Array:
    """Scales both rows to unit length in float32 before their dot product."""
    u, v = (x / _norm(_dot(x, x))[:, None] for x in (wide(a), wide(b)))
    return _dot(u, v).astype(a.dtype)


@wrong(COSINE, "accumulator")
def cosine_squared_norms_in_half(a: Array, b: Array) -> Array:
    """Holds the squared norms in float16, where they overflow for a norm of 256 or more."""
    u, v = wide(a), wide(b)
    uu, vv = (wide(_dot(x, x).astype(np.float16)) for x in (u, v))
    return (_dot(u, v) / (_norm(uu) * _norm(vv))).astype(a.dtype)


@wrong(COSINE, "formula")
def cosine_clamps_squared_product(a: Array, b: Array) -> Array:
    """Clamps the product of the squared norms by epsilon, not each norm, so small rows score too low."""
    u, v = wide(a), wide(b)
    return (_dot(u, v) / np.sqrt(np.maximum(_dot(u, u) * _dot(v, v), EPSILON))).astype(a.dtype)
