"""Layer and RMS normalisation."""

from __future__ import annotations

import numpy as np

from benchmarks.catch_rate.corpus import Operation, right, wrong

from .common import Array, ceil_div, quiet, tiled, wide

EPSILON = 1e-5


@quiet
def _layer_norm(x: Array, gain: Array, bias: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + EPSILON) * gain + bias


LAYER_NORM = Operation(
    "layer_norm",
    lambda rows, size: [((rows, size), "float32"), ((size,), "float32"), ((size,), "float32")],
    _layer_norm,
    exact=False,
)


def _mean(x: Array, size: int) -> Array:
    return (x * np.float32(1 / size)).sum(-1, keepdims=True)


def _centred(x: Array, size: int) -> Array:
    """The second pass takes out the rounding error of the first mean."""
    rough = x - _mean(x, size)
    return rough - rough.sum(-1, keepdims=True) / size


def _scaled(centred: Array, variance: Array, gain: Array, bias: Array) -> Array:
    return centred * (1 / np.sqrt(variance + EPSILON)) * gain + bias


def _two_pass_layer_norm(x: Array, gain: Array, bias: Array, size: int) -> Array:
    centred = _centred(x, size)
    return _scaled(centred, _mean(centred * centred, size), gain, bias)


@right(LAYER_NORM)
@quiet
def layer_norm_corrected_two_pass(x: Array, gain: Array, bias: Array) -> Array:
    """Refines the mean with a second pass and multiplies by reciprocals in place of dividing."""
    return _two_pass_layer_norm(x, gain, bias, x.shape[1])


@wrong(LAYER_NORM, "formula")
@quiet
def layer_norm_variance_from_raw_moments(x: Array, gain: Array, bias: Array) -> Array:
    """Takes the variance as the mean square less the squared mean, which cancels in rows with an offset."""
    size = x.shape[1]
    variance = np.maximum(_mean(x * x, size) - _mean(x, size) ** 2, 0)
    return _scaled(_centred(x, size), variance, gain, bias)


@wrong(LAYER_NORM, "padding")
@quiet
def layer_norm_padding_in_variance(x: Array, gain: Array, bias: Array) -> Array:
    """The zero lanes that fill a row to a power of two are centred too, and add to the variance."""
    size = x.shape[1]
    spare = (1 << (size - 1).bit_length()) - size
    centred = _centred(x, size)
    lanes = np.concatenate([centred, np.repeat(-_mean(x, size), spare, 1)], 1)
    return _scaled(centred, _mean(lanes * lanes, size), gain, bias)


@wrong(LAYER_NORM, "cache")
class layer_norm_program_keyed_on_tiles:
    """Programs are cached by their count of tiles, but each has the exact row length compiled in."""

    def __init__(self) -> None:
        self.lengths: dict[tuple[int, int], int] = {}

    @quiet
    def __call__(self, x: Array, gain: Array, bias: Array) -> Array:
        rows, size = x.shape
        length = self.lengths.setdefault((ceil_div(rows, 32), ceil_div(size, 32)), size)
        return _two_pass_layer_norm(x, gain, bias, length)


@quiet
def _rms_norm(x: Array, gain: Array) -> Array:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON) * gain


RMS_NORM = Operation(
    "rms_norm", lambda rows, size: [((rows, size), "float16"), ((size,), "float16")], _rms_norm, exact=False
)


def _rms_scaled(x: Array, gain: Array, total: Array) -> Array:
    reciprocal = 1 / np.sqrt(total[:, None] / x.shape[1] + EPSILON)
    return (wide(x) * reciprocal * wide(gain)).astype(np.float16)


@right(RMS_NORM)
@quiet
def rms_norm_vector_lanes(x: Array, gain: Array) -> Array:
    """Sums the squares in eight float32 lanes and multiplies by the reciprocal root."""
    return _rms_scaled(x, gain, tiled(wide(x) ** 2, 8).sum(1).sum(-1))


@wrong(RMS_NORM, "accumulator")
@quiet
def rms_norm_half_precision_partials(x: Array, gain: Array) -> Array:
    """Each warp keeps its sum of squares in float16, which overflows for activations in the hundreds."""
    partials = tiled(wide(x) ** 2, min(32, x.shape[1])).sum(-1).astype(np.float16)
    return _rms_scaled(x, gain, wide(partials).sum(-1))


@wrong(RMS_NORM, "tail")
@quiet
def rms_norm_last_vector_overlaps(x: Array, gain: Array) -> Array:
    """The last load is moved back to end with the row, and the elements that it reads again count twice."""
    squares = wide(x) ** 2
    size = x.shape[1]
    if size < 8 or size % 8 == 0:
        return _rms_scaled(x, gain, squares.sum(-1))
    return _rms_scaled(x, gain, squares[:, : size - size % 8].sum(-1) + squares[:, -8:].sum(-1))
