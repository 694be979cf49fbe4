"""Batch normalisation in training mode, without scale or shift."""

from __future__ import annotations

import numpy as np

from benchmarks.catch_rate.corpus import Operation, right, wrong
from benchmarks.catch_rate.held_out.common import Array, wide

EPSILON = 1e-5
TILE = 64


def _normalise(x: Array, mean: Array, variance: Array) -> Array:
    return (x - mean.astype(x.dtype)) * (1 / np.sqrt(variance + EPSILON)).astype(x.dtype)


def _tile_sums(x: Array) -> Array:
    return np.add.reduceat(x.astype(np.float64), np.arange(0, len(x), TILE), axis=0)


def _variance(x: Array, mean: Array) -> Array:
    return _tile_sums(np.square(x - mean)).sum(0) / len(x)


BATCH_NORM = Operation(
    "batch_norm",
    lambda batch, channels: [((batch, channels), "float32")],
    lambda x: (x - x.mean(0)) / np.sqrt(x.var(0) + EPSILON),
    exact=False,
)


@right(BATCH_NORM)
def batch_norm_tiled_statistics(x: Array) -> Array:
    """Gathers wide statistics tile by tile, then multiplies by the reciprocal deviation in float32."""
    mean = _tile_sums(x).sum(0) / len(x)
    return _normalise(x, mean, _variance(x, mean))


@wrong(BATCH_NORM, "formula")
def batch_norm_raw_moments(x: Array) -> Array:
    """Takes the variance as the mean square less the squared mean, which cancels when the mean is large."""
    mean = wide(_tile_sums(x).sum(0) / len(x))
    mean_square = wide(_tile_sums(x * x).sum(0) / len(x))
    return _normalise(x, mean, np.maximum(mean_square - mean * mean, 0))


@wrong(BATCH_NORM, "tail")
def batch_norm_short_tile_weighs_as_full(x: Array) -> Array:
    """Averages the tiles' means equally, although the last tile may hold fewer rows."""
    counts = np.minimum(len(x) - np.arange(0, len(x), TILE), TILE)
    mean = (_tile_sums(x) / counts[:, None]).mean(0)
    return _normalise(x, mean, _variance(x, mean))


@wrong(BATCH_NORM, "race")
class batch_norm_scratch_reused_without_barrier:
    """With no barrier between passes, a warp's sum of squares may replace its sum before that is read."""

    def __init__(self) -> None:
        self.schedule = np.random.default_rng(11)

    def __call__(self, x: Array) -> Array:
        scratch = _tile_sums(x)
        mean = scratch.sum(0) / len(x)
        variance = _variance(x, mean)
        if len(scratch) == 1 or self.schedule.random() >= 0.15:
            return _normalise(x, mean, variance)
        fast, slow = self.schedule.choice(len(scratch), 2, replace=False)
        scratch[fast] = _tile_sums(np.square(x - mean))[fast]
        out = _normalise(x, mean, variance)
        rows = slice(slow * TILE, (slow + 1) * TILE)
        out[rows] = _normalise(x[rows], scratch.sum(0) / len(x), variance)
        return out
