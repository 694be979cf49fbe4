"""What the held-out kernels share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

Array = Any
Tensor = Any
BF16 = ml_dtypes.bfloat16


def quiet(function: Callable[..., Array]) -> Callable[..., Array]:
    """Lets overflow and invalid arithmetic pass without a warning, as a device does."""

    @functools.wraps(function)
    def run(*operands: Any) -> Array:
        with np.errstate(all="ignore"):
            return function(*operands)

    return run


def wide(x: Array) -> Array:
    """A float32 copy."""
    return x.astype(np.float32)


def ceil_div(size: int, block: int) -> int:
    return -(-size // block)


def tiled(x: Array, block: int, fill: float = 0) -> Array:
    """A copy of a matrix as (rows, blocks, block), with `fill` after the end of each row."""
    rows, size = x.shape
    padded = np.full((rows, ceil_div(size, block) * block), fill, x.dtype)
    padded[:, :size] = x
    return padded.reshape(rows, -1, block)


def untiled(x: Array, size: int) -> Array:
    """The matrix that `tiled` was given."""
    return np.ascontiguousarray(x.reshape(len(x), -1)[:, :size])
