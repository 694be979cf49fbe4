"""The references that numpy lacks. Each computes in its argument's own type: float64 or long double."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pytest_hwparity.device import DeviceUnavailable
from pytest_hwparity.numerics.formats import Array, Format

_SERIES_BELOW = 1.5


def working_type(*formats: Format) -> Any:
    """A float type with at least 11 bits more than these formats have."""
    if all(fmt.bits <= 32 for fmt in formats):
        return np.float64
    if np.finfo(np.longdouble).nmant < 63:
        raise DeviceUnavailable("this host's long double is too narrow to be a reference for 64-bit formats")
    return np.longdouble


def _from_math(function: Any, x: Array) -> Array:
    return np.fromiter(map(function, x.tolist()), np.float64, x.size)


def _gaussian(x: Array) -> Any:
    return np.exp(-x * x) / np.sqrt(4 * np.arctan(x.dtype.type(1)))


def _erf_series(x: Array) -> Any:
    total, twice_square = np.ones_like(x), 2 * x * x
    for n in range(36, 0, -1):
        total = 1 + total * twice_square / (2 * n + 1)
    return 2 * x * total * _gaussian(x)


def _erfc_fraction(x: Array) -> Any:
    """Laplace's continued fraction, for x of 1.5 or more."""
    tail = x
    for n in range(160, 0, -1):
        tail = x + (n / 2) / tail
    return _gaussian(x) / tail


def _erf_and_erfc(x: Array) -> tuple[Array, Array]:
    size = np.abs(x)
    near, far = size < _SERIES_BELOW, (size >= _SERIES_BELOW) & (size < 100)
    inside, outside = np.where(np.isnan(x), x, 1), np.where(np.isnan(x), x, 0)
    inside[near], outside[far] = _erf_series(size[near]), _erfc_fraction(size[far])
    outside[near], inside[far] = 1 - inside[near], 1 - outside[far]
    return np.copysign(inside, x), np.where(x < 0, 1 + inside, outside)


def erf(x: Array) -> Any:
    return _from_math(math.erf, x) if x.dtype == np.float64 else _erf_and_erfc(x)[0]


def erfc(x: Array) -> Any:
    return _from_math(math.erfc, x) if x.dtype == np.float64 else _erf_and_erfc(x)[1]


def sigmoid(x: Array) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def softplus(x: Array) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def silu(x: Array) -> Any:
    return np.where(x == -np.inf, -0.0, x * sigmoid(x))


def gelu(x: Array) -> Any:
    return np.where(x == -np.inf, -0.0, x / 2 * erfc(-x / np.sqrt(x.dtype.type(2))))


def elu(x: Array) -> Any:
    return np.where(x > 0, x, np.expm1(x))


def fmod(x: Array, y: Array) -> Any:
    """The remainder with the sign of `x`. numpy has none for Python's integers."""
    return np.sign(x) * (abs(x) % abs(y)) if x.dtype == object else np.fmod(x, y)


def first_of_softmax(rows: Array) -> Any:
    weights = np.exp(rows - rows.max(-1, keepdims=True))
    return weights[:, 0] / weights.sum(-1)
