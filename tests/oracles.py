"""float64 references that the suites share, and the rule that judges against them."""

import numpy as np

from pytest_hwparity import assert_psnr

# One bit is 6 dB. float32 must keep 18 of its 24 bits, which TF32 cannot; bfloat16 must keep 7 of its 8.
MIN_DB = {"float32": 108.0, "bfloat16": 42.0}


def rowwise_psnr(dtype):
    """PSNR with each row scaled to its own peak, so that large rows cannot hide a fault in small ones."""

    def accept(actual, expected):
        assert actual.dtype.name == dtype
        peaks = np.abs(expected).max(axis=-1, keepdims=True)
        peaks[peaks == 0] = 1
        return assert_psnr(actual.astype(np.float64) / peaks, expected / peaks, MIN_DB[dtype])

    return accept


def wide(array):
    return array.astype(np.float64)


def matmul(a, b):
    return wide(a) @ wide(b)


def softmax(x):
    weights = np.exp(wide(x) - wide(x).max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def layer_norm(x, gain, bias, eps=1e-5):
    centred = wide(x) - wide(x).mean(axis=-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(axis=-1, keepdims=True) + eps) * wide(gain) + wide(bias)


def attention(q, k, v, causal=False):
    scores = matmul(q, k.swapaxes(-1, -2)) / np.sqrt(q.shape[-1])
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    return softmax(scores) @ wide(v)
