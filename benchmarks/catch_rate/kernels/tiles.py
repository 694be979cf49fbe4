"""What the kernels share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.catch_rate.corpus import Operand

Array = Any
TILE = 32
F32, F16, BF16 = np.float32, np.float16, ml_dtypes.bfloat16


def alike(dtype: str = "float32", count: int = 1) -> Callable[..., list[Operand]]:
    return lambda *shape: [(shape, dtype)] * count


def padded(x: Array, fill: float = 0.0, multiple: int = TILE) -> Array:
    """With whole tiles of columns."""
    return np.pad(x, [(0, 0), (0, -x.shape[1] % multiple)], constant_values=fill)


def column_tiles(x: Array, width: int = TILE) -> list[Array]:
    """Wider tiles where there would be more than 64, to keep Python's loops short."""
    width *= -(-x.shape[1] // (64 * width))
    return [x[:, start : start + width] for start in range(0, x.shape[1], width)]


def truncated(x: Array, bits: int) -> Array:
    """float32 without its lowest bits."""
    return (x.view(np.uint32) >> bits << bits).view(F32)
