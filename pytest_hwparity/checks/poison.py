"""Values to overwrite buffers with, so that nothing is right by being left over."""

from __future__ import annotations

import numpy as np

from pytest_hwparity.numerics.formats import Array, format_of


def output_poison(like: Array, right: Array) -> Array:
    """Values of `like`'s shape and format that no check can mistake for `right`."""
    fmt = format_of(like.dtype)
    if right.shape != like.shape:
        right = like
    with np.errstate(all="ignore"):
        if fmt.has_nan:
            return np.where(right != right, np.ones((), fmt.dtype), np.array(np.nan).astype(fmt.dtype))
        low, high = np.array(fmt.min).astype(fmt.dtype), np.array(fmt.max).astype(fmt.dtype)
        return np.where(right.real.astype(np.float64) > (fmt.min + fmt.max) / 2, low, high)


def input_poison(values: Array) -> Array:
    """Values that differ from `values` everywhere. Integers stay in their range: they may be indices."""
    fmt = format_of(values.dtype)
    if fmt.kind != "int" or values.size == 0:
        return output_poison(values, values)
    low, high = int(values.min()), int(values.max())
    if low == high:
        return np.full_like(values, low - 1 if low > 1 or low == fmt.max else low + 1)
    poison: Array = np.where(values == values.min(), values.max(), values.min())
    return poison.astype(fmt.dtype)


def decoy(values: Array, variant: int) -> Array:
    """Other values that are as safe to run as `values`: floats keep their signs, zeros and order."""
    fmt = format_of(values.dtype)
    if not fmt.inexact:
        return np.roll(values, variant) if values.ndim else values
    with np.errstate(all="ignore"):
        return np.asarray(values * np.array(0.5**variant).astype(fmt.dtype), dtype=fmt.dtype)
