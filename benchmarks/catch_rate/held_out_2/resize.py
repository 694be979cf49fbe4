"""Bilinear upsampling by two, with half-pixel centres."""

from __future__ import annotations

import numpy as np

from benchmarks.catch_rate.corpus import Operation, right, wrong
from benchmarks.catch_rate.held_out.common import Array

Neighbours = tuple[Array, Array]


def _neighbours(size: int, lowest: int = 0) -> Neighbours:
    """For each output position, the source that weighs three quarters and the one that weighs a quarter."""
    position = np.arange(2 * size)
    near = position // 2
    return near, np.clip(near + 2 * (position % 2) - 1, lowest, size - 1)


def _blend(x: Array, neighbours: Neighbours, axis: int) -> Array:
    near, far = neighbours
    return (0.75 * x).take(near, axis) + (0.25 * x).take(far, axis)


def _upsample(x: Array, rows: Neighbours, columns: Neighbours) -> Array:
    return _blend(_blend(x, columns, 1), rows, 0)


UPSAMPLE = Operation(
    "upsample",
    lambda height, width: [((height, width), "float32")],
    lambda x: _upsample(x, _neighbours(x.shape[0]), _neighbours(x.shape[1])),
    exact=False,
)


@right(UPSAMPLE)
def upsample_rows_first(x: Array) -> Array:
    """Interpolates between rows before columns, in float32."""
    return _blend(_blend(x, _neighbours(x.shape[0]), 0), _neighbours(x.shape[1]), 1)


@wrong(UPSAMPLE, "indexing")
def upsample_negative_source_column(x: Array) -> Array:
    """Does not clamp source column -1, so the first output column blends in the opposite edge."""
    return _upsample(x, _neighbours(x.shape[0]), _neighbours(x.shape[1], lowest=-1))


@wrong(UPSAMPLE, "cache")
class upsample_plan_keyed_by_volume:
    """Keys its plans by the number of elements, so another shape of that volume gets the wrong one."""

    def __init__(self) -> None:
        self.plans: dict[int, tuple[int, ...]] = {}

    def __call__(self, x: Array) -> Array:
        height, width = self.plans.setdefault(x.size, x.shape)
        out = _upsample(x.reshape(height, width), _neighbours(height), _neighbours(width))
        return out.reshape(2 * x.shape[0], 2 * x.shape[1])
