"""Walking large arrays in pieces, so that extra memory does not grow with their size."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from pytest_hwparity.numerics.formats import Array

BLOCK_ELEMENTS = 1 << 15


def block_slices(shape: tuple[int, ...], elements: int = BLOCK_ELEMENTS) -> Iterator[tuple[Any, ...]]:
    """Indices that cut `shape` into runs of at most `elements`, consecutive in row-major order."""
    axis, inner = len(shape), 1
    while axis and inner * shape[axis - 1] <= elements:
        axis -= 1
        inner *= shape[axis]
    if axis == 0:
        yield (...,)
        return
    step = elements // inner
    for outer in np.ndindex(*shape[: axis - 1]):
        for start in range(0, shape[axis - 1], step):
            yield (*outer, slice(start, start + step))


def blocks(*arrays: Array, elements: int = BLOCK_ELEMENTS) -> Iterator[tuple[int, list[Array]]]:
    """Matching pieces of arrays of one shape, each with its row-major offset.

    The pieces are flat, contiguous and in native byte order. They may be views: do not write to them.
    """
    if arrays[0].size == 0:
        return
    if all(array.flags.c_contiguous for array in arrays):
        arrays = tuple(array.reshape(-1) for array in arrays)
    offset = 0
    for index in block_slices(arrays[0].shape, elements):
        pieces = [native(array[index]).reshape(-1) for array in arrays]
        yield offset, pieces
        offset += pieces[0].size


def element_at(array: Array, index: tuple[int, ...]) -> Array:
    """One element as a block. Reading a scalar can quieten a signalling NaN, or ignore the byte order."""
    where: tuple[Any, ...] = (*index, ...)
    return native(array[where])


def native(piece: Array) -> Array:
    """`piece`, contiguous, in native byte order and with at least one axis. No bit of a NaN changes."""
    if piece.dtype.isnative:
        return np.ascontiguousarray(piece)
    return np.ascontiguousarray(piece).byteswap().view(piece.dtype.newbyteorder("="))
