"""Causal attention and rotary embedding."""

from __future__ import annotations

import math

import numpy as np

from benchmarks.catch_rate.corpus import Operation, right, wrong

from .common import BF16, Array, ceil_div, quiet, wide


def _history(q: Array, k: Array) -> int:
    """How many keys come before the first query."""
    return max(len(k) - len(q), 0)


def _scores(q: Array, k: Array, history: int) -> Array:
    visible = np.arange(len(k)) <= np.arange(len(q))[:, None] + history
    return np.where(visible, q @ k.T * (1 / math.sqrt(q.shape[1])), -np.inf)


def _attend(q: Array, k: Array, v: Array, history: int) -> Array:
    scores = _scores(q, k, history)
    e = np.exp(scores - scores.max(-1, keepdims=True))
    return (e / e.sum(-1, keepdims=True)) @ v


@quiet
def _causal_attention(q: Array, k: Array, v: Array) -> Array:
    """Surplus keys are history that every query sees, and surplus queries see every key."""
    return _attend(q, k, v, _history(q, k))


CAUSAL_ATTENTION = Operation(
    "causal_attention",
    lambda queries, keys, size: [
        ((queries, size), "float16"),
        ((keys, size), "float16"),
        ((keys, size), "float16"),
    ],
    _causal_attention,
    exact=False,
    rank=3,
)


@right(CAUSAL_ATTENTION)
@quiet
def causal_attention_online(q: Array, k: Array, v: Array) -> Array:
    """Walks the keys in blocks with a running maximum, and divides once at the end."""
    scores, values = _scores(wide(q), wide(k), _history(q, k)), wide(v)
    peak = np.full((len(q), 1), np.finfo(np.float32).min, np.float32)
    total, result = np.zeros_like(peak), np.zeros(q.shape, np.float32)
    step = max(64, ceil_div(len(k), 32))
    for start in range(0, len(k), step):
        block = scores[:, start : start + step]
        raised = np.maximum(peak, block.max(-1, keepdims=True))
        e, rescale = np.exp(block - raised), np.exp(peak - raised)
        total = total * rescale + e.sum(-1, keepdims=True)
        result = result * rescale + e @ values[start : start + step]
        peak = raised
    return (result / total).astype(np.float16)


@wrong(CAUSAL_ATTENTION, "indexing")
@quiet
def causal_attention_mask_ignores_history(q: Array, k: Array, v: Array) -> Array:
    """The diagonal of the mask starts at the first key even when there are more keys than queries."""
    return _attend(wide(q), wide(k), wide(v), 0).astype(np.float16)


@wrong(CAUSAL_ATTENTION, "padding")
@quiet
def causal_attention_sees_padded_keys(q: Array, k: Array, v: Array) -> Array:
    """Leaves it to the causal mask to hide the zero keys of the last tile, which surplus queries see."""
    padding = ((0, -len(k) % 8), (0, 0))
    return _attend(wide(q), np.pad(wide(k), padding), np.pad(wide(v), padding), _history(q, k)).astype(
        np.float16
    )


def _angles(positions: Array, pairs: int) -> Array:
    return positions[:, None] * 10000.0 ** (-np.arange(pairs) / pairs)


def _rotate(x: Array, cos: Array, sin: Array) -> Array:
    first, second = np.split(x, 2, -1)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


@quiet
def _rotary(x: Array) -> Array:
    """Turns the two halves of each head against each other, by angles that grow with the position."""
    angles = _angles(np.arange(x.shape[1]), x.shape[2] // 2)
    return _rotate(x, np.cos(angles), np.sin(angles))


ROTARY = Operation(
    "rotary", lambda length, pairs: [((2, length, 2 * pairs), "bfloat16")], _rotary, exact=False
)


def _table(positions: Array, pairs: int) -> Array:
    """Cosines and sines, worked out on the host and stored as float32."""
    angles = _angles(positions, pairs)
    return wide(np.stack([np.cos(angles), np.sin(angles)]))


def _rotate_by(x: Array, table: Array) -> Array:
    return _rotate(wide(x), table[0], table[1]).astype(BF16)


@right(ROTARY)
class rotary_growing_tables:
    """Keeps a float32 table for each head size, and makes it anew for a longer sequence."""

    def __init__(self) -> None:
        self.tables: dict[int, Array] = {}

    @quiet
    def __call__(self, x: Array) -> Array:
        length, pairs = x.shape[1], x.shape[2] // 2
        if pairs not in self.tables or self.tables[pairs].shape[1] < length:
            self.tables[pairs] = _table(np.arange(length), pairs)
        return _rotate_by(x, self.tables[pairs][:, :length])


@wrong(ROTARY, "cache")
class rotary_table_of_another_head_size:
    """Slices its one table whenever that is large enough, though the frequencies depend on the head size."""

    def __init__(self) -> None:
        self.table: Array = np.empty((2, 0, 0), np.float32)

    @quiet
    def __call__(self, x: Array) -> Array:
        length, pairs = x.shape[1], x.shape[2] // 2
        if self.table.shape[1] < length or self.table.shape[2] < pairs:
            self.table = _table(np.arange(length), pairs)
        return _rotate_by(x, self.table[:, :length, :pairs])


@wrong(ROTARY, "rounding")
@quiet
def rotary_positions_in_bfloat16(x: Array) -> Array:
    """Positions are cast to the format of the input, so neighbours past 256 share an angle."""
    positions = wide(np.arange(x.shape[1], dtype=np.float32).astype(BF16))
    return _rotate_by(x, _table(positions, x.shape[2] // 2))
