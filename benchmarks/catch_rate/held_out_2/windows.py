"""Sliding windows: a causal depthwise convolution and average pooling."""

from __future__ import annotations

import numpy as np

from benchmarks.catch_rate.corpus import Operation, right, wrong
from benchmarks.catch_rate.held_out.common import Array, ceil_div, wide

TAPS = 4


def _convolve(padded: Array, weight: Array) -> Array:
    length = padded.shape[1] - TAPS + 1
    out = padded[:, :length] * weight[:, :1]
    for tap in range(1, TAPS):
        out += padded[:, tap : tap + length] * weight[:, tap : tap + 1]
    return out


def _with_history(x: Array) -> Array:
    return np.pad(x, ((0, 0), (TAPS - 1, 0)))


CAUSAL_CONV = Operation(
    "causal_conv",
    lambda channels, length: [((channels, length), "float16"), ((channels, TAPS), "float16")],
    lambda x, weight: _convolve(_with_history(x), weight),
    exact=False,
)


@right(CAUSAL_CONV)
def causal_conv_paired_taps(x: Array, weight: Array) -> Array:
    """Sums the even and the odd taps apart, in float32."""
    padded, taps = _with_history(wide(x)), wide(weight)
    terms = [padded[:, tap : tap + x.shape[1]] * taps[:, tap : tap + 1] for tap in range(TAPS)]
    return ((terms[0] + terms[2]) + (terms[1] + terms[3])).astype(x.dtype)


@wrong(CAUSAL_CONV, "padding")
def causal_conv_halo_from_previous_channel(x: Array, weight: Array) -> Array:
    """Masks the left halo by flat offset, so a channel starts with the end of the one before."""
    channels, length = x.shape
    flat = np.pad(wide(x).ravel(), (TAPS - 1, 0))
    offsets = np.arange(channels)[:, None] * length + np.arange(length + TAPS - 1)
    return _convolve(flat[offsets], wide(weight)).astype(x.dtype)


@wrong(CAUSAL_CONV, "tail")
def causal_conv_short_chunk_loses_halo(x: Array, weight: Array) -> Array:
    """The epilogue for a last chunk shorter than 128 starts from zeros, not from the chunk before."""
    values, taps = wide(x), wide(weight)
    out = _convolve(_with_history(values), taps)
    start = x.shape[1] // 128 * 128
    out[:, start:] = _convolve(_with_history(values[:, start:]), taps)
    return out.astype(x.dtype)


@wrong(CAUSAL_CONV, "cache")
class causal_conv_stale_packed_weight:
    """Repacks the weight only when it is another object, and so misses an update in place."""

    def __init__(self) -> None:
        self.source: Array | None = None
        self.packed: Array = np.empty((0, TAPS), np.float32)

    def __call__(self, x: Array, weight: Array) -> Array:
        if weight is not self.source:
            self.source, self.packed = weight, wide(weight)
        return _convolve(_with_history(wide(x)), self.packed).astype(x.dtype)


def _window_sums(x: Array) -> Array:
    """Sums of 3 by 3 windows, at a stride of 2 and with a border of one zero."""
    height, width = x.shape
    padded = np.pad(x, 1)
    return np.sum([padded[i : i + height : 2, j : j + width : 2] for i in range(3) for j in range(3)], axis=0)


def _window_counts(x: Array) -> Array:
    return _window_sums(np.ones_like(x))


#: The border does not count towards the divisor.
AVG_POOL = Operation(
    "avg_pool",
    lambda height, width: [((height, width), "float32")],
    lambda x: _window_sums(x) / _window_counts(x),
    exact=False,
)


@right(AVG_POOL)
def avg_pool_separable(x: Array) -> Array:
    """Sums down and then across, and multiplies by the reciprocal of the count."""
    height, width = x.shape
    padded = np.pad(x, 1)
    down = padded[0:height:2] + padded[1 : height + 1 : 2] + padded[2 : height + 2 : 2]
    across = down[:, 0:width:2] + down[:, 1 : width + 1 : 2] + down[:, 2 : width + 2 : 2]
    return across * np.reciprocal(_window_counts(x))


@wrong(AVG_POOL, "padding")
def avg_pool_counts_trailing_border(x: Array) -> Array:
    """Clips the window's start but not its end for the divisor, so the bottom and right borders count."""
    rows, columns = (np.minimum(np.arange(0, side, 2) + 2, 3) for side in x.shape)
    return _window_sums(x) / np.outer(rows, columns).astype(np.float32)


@wrong(AVG_POOL, "indexing")
def avg_pool_pitch_from_output(x: Array) -> Array:
    """Takes the input's row pitch to be twice the output's width, which is one too many for odd widths."""
    height, width = x.shape
    offsets = np.arange(height)[:, None] * (2 * ceil_div(width, 2)) + np.arange(width)
    return _window_sums(x.ravel().take(offsets, mode="clip")) / _window_counts(x)
