"""Where two tensors differ, as a small stack of images.

The last two axes longer than 1 are the rows and columns, and the others together are the channels.
A cell takes the worst element that it covers, so no wrong element is averaged away.
"""

from __future__ import annotations

import base64
import math
import sys
import zlib
from typing import Any

import numpy as np

from pytest_hwparity.numerics.differences import Differences
from pytest_hwparity.numerics.formats import Array

MOST_CELLS = 1 << 19
_LARGEST_GRID = (1024, 256, 384)  # channels, rows, columns

# A cell's level: the same, other bits but no error, a shade of error, or an unmatched NaN or infinity.
SAME, OTHER_BITS, FIRST_SHADE, SHADES = 0, 1, 2, 24
NON_FINITE = FIRST_SHADE + SHADES
_FEWEST_DECADES, _MOST_DECADES = 2, 8


class Heatmap:
    """Give `add` every block of a pair, then take `data` to the page's `heatmap` macro."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape
        self._axes = [axis for axis, side in enumerate(shape) if side != 1][-2:]
        rows, columns = [1, 1, *(shape[axis] for axis in self._axes)][-2:]
        self._extent = (math.prod(shape) // max(1, rows * columns), rows, columns)
        self._steps = _steps(self._extent)
        self._grid = _grid(self._extent, self._steps)
        self._cells = np.full(math.prod(self._grid), -1.0)
        self._mismatches = 0

    def add(self, block: Differences) -> None:
        places = np.flatnonzero(block.mismatched())
        if not places.size:
            return
        self._mismatches += places.size
        errors = np.minimum(block.error[places], sys.float_info.max, dtype=np.float64)
        if block.unmatched is not None:
            errors[block.unmatched[places]] = np.inf
        np.maximum.at(self._cells, self._cell_of(places + block.offset), errors)

    def data(self, worst_index: tuple[int, ...] | None = None) -> dict[str, Any]:
        """Plain JSON. `worst_index` is the element to ring; by default, the worst cell is."""
        levels, low, high = _levels(self._cells)
        if worst_index:
            worst = int(self._cell_of(np.ravel_multi_index(worst_index, self._shape)))
        else:
            worst = int(self._cells.argmax()) if self._cells.size else 0
        return {
            "shape": list(self._shape),
            "mismatches": self._mismatches,
            "axes": self._axes,
            "extent": list(self._extent),
            "steps": list(self._steps),
            "grid": list(self._grid),
            "shades": SHADES,
            "low": low,
            "high": high,
            "worst": worst,
            "levels": base64.b64encode(zlib.compress(levels.tobytes())).decode(),
        }

    def _cell_of(self, offsets: Any) -> Any:
        position = np.unravel_index(offsets, self._extent)
        channel, row, column = (index // step for index, step in zip(position, self._steps, strict=True))
        return (channel * self._grid[1] + row) * self._grid[2] + column


def _grid(extent: tuple[int, ...], steps: list[int]) -> list[int]:
    return [-(-side // step) for side, step in zip(extent, steps, strict=True)]


def _steps(extent: tuple[int, ...]) -> list[int]:
    """Elements to a cell along each axis. Powers of two keep the edges of tiles sharp."""
    steps = [
        1 << (max(0, side - 1) // most).bit_length() for side, most in zip(extent, _LARGEST_GRID, strict=True)
    ]
    while math.prod(grid := _grid(extent, steps)) > MOST_CELLS:
        steps[1 if grid[1] > grid[2] else 2] *= 2
    return steps


def _levels(cells: Array) -> tuple[Array, float, float]:
    """Each cell's level, and the errors at the two ends of the logarithmic scale."""
    levels = np.where(cells < 0, SAME, OTHER_BITS).astype(np.uint8)
    levels[np.isinf(cells)] = NON_FINITE
    sized = (cells > 0) & np.isfinite(cells)
    if not sized.any():
        return levels, 0.0, 0.0
    high = float(cells[sized].max())
    below = math.log10(high) - np.log10(cells[sized])
    # The few smallest errors would use up most of the shades.
    decades = min(max(float(np.quantile(below, 0.98)), _FEWEST_DECADES), _MOST_DECADES)
    levels[sized] = FIRST_SHADE + np.rint((1 - below / decades).clip(0, 1) * (SHADES - 1))
    return levels, high / 10**decades, high
