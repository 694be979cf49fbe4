"""Softmax and the norms."""

from __future__ import annotations

import numpy as np
import torch

from benchmarks.catch_rate.corpus import Operand, Operation, right, wrong
from benchmarks.catch_rate.kernels.tiles import F16, F32, Array, alike, column_tiles, padded

EPSILON = 1e-5


def _softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def _log_softmax(x: Array) -> Array:
    shifted = x - x.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def _layer_norm(x: Array, epsilon: float = EPSILON) -> Array:
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + epsilon)


def _rms_norm(x: Array, weight: Array) -> Array:
    return x / np.sqrt((x * x).mean(1, keepdims=True) + EPSILON) * weight


def _weighted(m: int, n: int) -> list[Operand]:
    return [((m, n), "float16"), ((1, n), "float16")]


SOFTMAX = Operation("softmax", alike(), _softmax, exact=False)
LOG_SOFTMAX = Operation("log-softmax", alike(), _log_softmax, exact=False)
LAYER_NORM = Operation("layer norm", alike(), _layer_norm, exact=False)
RMS_NORM = Operation("RMS norm", _weighted, _rms_norm, exact=False)


@wrong(SOFTMAX, "formula")
def softmax_without_the_maximum(x: Array) -> Array:
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


@wrong(SOFTMAX, "padding")
def softmax_over_zero_padding(x: Array) -> Array:
    return _softmax(padded(x))[:, : x.shape[1]]


@wrong(SOFTMAX, "padding")
def softmax_padded_with_minus_10000(x: Array) -> Array:
    return _softmax(padded(x, -1e4))[:, : x.shape[1]]


def _online_softmax(x: Array, start: float) -> Array:
    top, total = np.full((len(x), 1), start, F32), F32(0)
    for tile in column_tiles(x):
        higher = np.maximum(top, tile.max(1, keepdims=True))
        total = total * np.exp(top - higher) + np.exp(tile - higher).sum(1, keepdims=True)
        top = higher
    return np.exp(x - top) / total


@right(SOFTMAX)
def softmax_online(x: Array) -> Array:
    return _online_softmax(x, float(np.finfo(F32).min))


@wrong(SOFTMAX, "special")
def softmax_online_meets_a_masked_first_tile(x: Array) -> Array:
    return _online_softmax(x, -np.inf)


@right(SOFTMAX)
def softmax_of_torch(x: Array) -> Array:
    return torch.from_numpy(x).softmax(1).numpy()


@wrong(LOG_SOFTMAX, "formula")
def log_softmax_in_two_steps(x: Array) -> Array:
    return np.log(_softmax(x))


@right(LOG_SOFTMAX)
def log_softmax_of_torch(x: Array) -> Array:
    return torch.from_numpy(x).log_softmax(1).numpy()


@right(LAYER_NORM)
def layer_norm_of_torch(x: Array) -> Array:
    return torch.nn.functional.layer_norm(torch.from_numpy(x), x.shape[1:], eps=EPSILON).numpy()


@wrong(LAYER_NORM, "formula")
def layer_norm_with_another_epsilon(x: Array) -> Array:
    return _layer_norm(x, 1e-6)


@wrong(LAYER_NORM, "formula")
def layer_norm_with_epsilon_outside_the_root(x: Array) -> Array:
    return (x - x.mean(1, keepdims=True)) / (x.std(1, keepdims=True) + F32(EPSILON / 2))


@wrong(LAYER_NORM, "padding")
def layer_norm_centres_its_padding(x: Array) -> Array:
    centred = padded(x) - x.mean(1, keepdims=True)
    variance = (centred * centred).sum(1, keepdims=True) / x.shape[1]
    return centred[:, : x.shape[1]] / np.sqrt(variance + EPSILON)


@right(RMS_NORM)
def rms_norm_rounds_before_its_weight(x: Array, weight: Array) -> Array:
    return _rms_norm(x.astype(F32), F32(1)).astype(F16) * weight


@wrong(RMS_NORM, "accumulator")
def rms_norm_squares_in_float16(x: Array, weight: Array) -> Array:
    mean_square = (x * x).astype(F32).mean(1, keepdims=True)
    return (x.astype(F32) / np.sqrt(mean_square + EPSILON) * weight).astype(F16)
