"""GELU, softmax and cross entropy."""

from __future__ import annotations

import math

import numpy as np
import torch

from benchmarks.catch_rate.corpus import Operation, right, wrong

from .common import BF16, Array, Tensor, quiet, tiled, untiled, wide


def _gelu_argument(x: Array) -> Array:
    return math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)


@quiet
def _gelu(x: Array) -> Array:
    """The tanh form of GELU, written so that it does not cancel for negative inputs."""
    return x / (1 + np.exp(-2 * _gelu_argument(x)))


GELU = Operation("gelu_tanh", lambda rows, size: [((rows, size), "bfloat16")], _gelu, exact=False)


@right(GELU)
@quiet
def gelu_tanh_stock(x: Array) -> Array:
    """Torch's own operator, which evaluates the hyperbolic tangent in float32."""
    return torch.nn.functional.gelu(torch.from_numpy(wide(x)), approximate="tanh").numpy().astype(BF16)


@wrong(GELU, "formula")
@quiet
def gelu_tanh_ratio_of_exponentials(x: Array) -> Array:
    """Takes tanh as (e - 1) / (e + 1), which is NaN once the exponential overflows."""
    x = wide(x)
    e = np.exp(2 * _gelu_argument(x))
    return (0.5 * x * (1 + (e - 1) / (e + 1))).astype(BF16)


@wrong(GELU, "rounding")
@quiet
def gelu_tanh_truncating_store(x: Array) -> Array:
    """Stores the upper half of each float32 result, so every value is rounded toward zero."""
    return (_gelu(wide(x)).view(np.uint32) >> 16).astype(np.uint16).view(BF16)


@quiet
def _softmax(x: Array) -> Array:
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


SOFTMAX = Operation("softmax", lambda rows, size: [((rows, size), "float32")], _softmax, exact=False)


def _split_softmax(x: Array, guard_empty_blocks: bool) -> Array:
    blocks = tiled(x, min(64, x.shape[1]), -np.inf)
    peaks = blocks.max(-1, keepdims=True)
    e = np.exp(blocks - (np.where(peaks == -np.inf, 0, peaks) if guard_empty_blocks else peaks))
    rescale = np.exp(peaks - peaks.max(1, keepdims=True))
    total = (e.sum(-1, keepdims=True) * rescale).sum(1, keepdims=True)
    return untiled(e * (rescale / total), x.shape[1])


@right(SOFTMAX)
@quiet
def softmax_split_blocks(x: Array) -> Array:
    """Shifts each block by its own maximum and rescales the blocks when it merges them."""
    return _split_softmax(x, guard_empty_blocks=True)


@wrong(SOFTMAX, "special")
@quiet
def softmax_masked_block_poisons_row(x: Array) -> Array:
    """A block of nothing but minus infinity is shifted by itself, which turns its whole row to NaN."""
    return _split_softmax(x, guard_empty_blocks=False)


@wrong(SOFTMAX, "race")
class softmax_scratch_reused_without_barrier:
    """The sum goes to the shared slot of the maximum, so a slow warp may shift by the sum."""

    def __init__(self) -> None:
        self.scheduler = np.random.default_rng(11)

    @quiet
    def __call__(self, x: Array) -> Array:
        rows, size = x.shape
        peak = x.max(-1, keepdims=True)
        e = np.exp(x - peak)
        total = e.sum(-1, keepdims=True)
        warps = min(4, (size + 31) // 32)
        if warps > 1:
            late = np.flatnonzero(self.scheduler.random(rows) < 0.002)
            lanes = np.arange(size) // 32 % warps == self.scheduler.integers(1, warps)
            e[late] = np.where(lanes, np.exp(x[late] - total[late]), e[late])
        return e / total


@quiet
def _cross_entropy(logits: Array, labels: Array) -> Array:
    """The loss of each row. Labels are taken modulo the number of classes."""
    shifted = logits - logits.max(-1, keepdims=True)
    chosen = shifted[np.arange(len(logits)), labels.astype(np.int64) % logits.shape[1]]
    return np.log(np.exp(shifted).sum(-1)) - chosen


CROSS_ENTROPY = Operation(
    "cross_entropy",
    lambda rows, classes: [((rows, classes), "float32"), ((rows,), "int32")],
    _cross_entropy,
    exact=False,
    family="torch",
)


def _at_labels(values: Tensor, labels: Tensor) -> Tensor:
    return values.gather(1, (labels.long() % values.shape[1])[:, None])[:, 0]


@right(CROSS_ENTROPY)
def cross_entropy_stock(logits: Tensor, labels: Tensor) -> Tensor:
    """Torch's own operator, which sums in float32 vector lanes."""
    return torch.nn.functional.cross_entropy(logits, labels.long() % logits.shape[1], reduction="none")


@wrong(CROSS_ENTROPY, "formula")
def cross_entropy_log_of_probability(logits: Tensor, labels: Tensor) -> Tensor:
    """Takes the logarithm after the softmax, so a label whose probability underflows costs infinity."""
    return -_at_labels(logits.softmax(-1), labels).log()


@wrong(CROSS_ENTROPY, "trace")
def cross_entropy_fast_path_chosen_on_host(logits: Tensor, labels: Tensor) -> Tensor:
    """The host skips the shift when the logits are small, and a trace keeps that choice for large ones."""
    (largest,) = logits.abs().amax().reshape(1).tolist()
    if largest < 30:
        e = logits.exp()
        return (e.sum(-1) / _at_labels(e, labels)).log()
    return -_at_labels(logits.log_softmax(-1), labels)
