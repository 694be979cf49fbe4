"""Functions of one element."""

from __future__ import annotations

import numpy as np
import torch

from benchmarks.catch_rate.corpus import Operation, right, wrong
from benchmarks.catch_rate.kernels.tiles import BF16, F32, Array, alike, truncated


def _erfc(x: Array) -> Array:
    return torch.special.erfc(torch.from_numpy(x)).numpy()


TANH = Operation("tanh", alike(), np.tanh, exact=False)
EXPM1 = Operation("expm1", alike(), np.expm1, exact=False)
SIGMOID = Operation("sigmoid", alike(), lambda x: 1 / (1 + np.exp(-x)), exact=False)
SOFTPLUS = Operation("softplus", alike(), lambda x: np.logaddexp(x, 0), exact=False)
GELU = Operation("gelu", alike(), lambda x: x * _erfc(-x * 0.5**0.5) / 2, exact=False)
SWIGLU = Operation("swiglu", alike("bfloat16", 2), lambda g, u: g / (1 + np.exp(-g)) * u, exact=False)
MULTIPLY_ADD = Operation("multiply-add", alike(count=3), lambda x, y, z: x * y + z, exact=False)


@wrong(TANH, "formula")
def tanh_overflows(x: Array) -> Array:
    grown = np.expm1(2 * x)
    return grown / (grown + 2)


@right(TANH)
def tanh_of_the_magnitude(x: Array) -> Array:
    shrunk = np.expm1(-2 * np.abs(x))
    return np.copysign(-shrunk / (shrunk + 2), x)


@wrong(EXPM1, "formula")
def expm1_by_subtracting(x: Array) -> Array:
    return np.exp(x) - 1


@wrong(SIGMOID, "formula")
def sigmoid_divides_two_infinities(x: Array) -> Array:
    return np.exp(x) / (1 + np.exp(x))


@right(SIGMOID)
def sigmoid_through_exp2(x: Array) -> Array:
    return 1 / (1 + np.exp2(x * F32(-np.log2(np.e))))


@right(SIGMOID)
def sigmoid_flushes_subnormals(x: Array) -> Array:
    out = 1 / (1 + np.exp(-x))
    return np.where(out < np.finfo(F32).tiny, F32(0), out)


@wrong(SOFTPLUS, "formula")
def softplus_overflows(x: Array) -> Array:
    return np.log1p(np.exp(x))


@right(SOFTPLUS)
def softplus_with_a_threshold(x: Array) -> Array:
    return np.where(x > 20, x, np.log1p(np.exp(x)))


@wrong(GELU, "formula")
def gelu_is_the_tanh_approximation(x: Array) -> Array:
    return torch.nn.functional.gelu(torch.from_numpy(x), approximate="tanh").numpy()


@right(GELU)
def gelu_of_torch(x: Array) -> Array:
    return torch.nn.functional.gelu(torch.from_numpy(x)).numpy()


def _silu(gate: Array) -> Array:
    return gate.astype(F32) / (1 + np.exp(-gate.astype(F32)))


@wrong(SWIGLU, "rounding")
def swiglu_truncates_its_result(gate: Array, up: Array) -> Array:
    return truncated(_silu(gate) * up.astype(F32), 16).astype(BF16)


@right(SWIGLU)
def swiglu_rounds_between_its_steps(gate: Array, up: Array) -> Array:
    return _silu(gate).astype(BF16) * up


@right(MULTIPLY_ADD)
def multiply_add_fused(x: Array, y: Array, z: Array) -> Array:
    return (x.astype(np.float64) * y + z).astype(F32)


@right(MULTIPLY_ADD)
def multiply_add_in_two_steps(x: Array, y: Array, z: Array) -> Array:
    return x * y + z


@wrong(MULTIPLY_ADD, "special")
def multiply_add_skips_a_zero_factor(x: Array, y: Array, z: Array) -> Array:
    """So zero times NaN is zero."""
    return np.where(y == 0, z, x * y + z)
