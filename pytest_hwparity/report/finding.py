"""One tensor's comparison as plain data, with its pictures, for JSON and for the page's `finding` macro."""

from __future__ import annotations

import base64
import math
import sys
import zlib
from collections.abc import Collection
from typing import Any

import numpy as np

from pytest_hwparity.numerics.causes.sample import take
from pytest_hwparity.numerics.comparison import TensorComparison
from pytest_hwparity.numerics.differences import Differences
from pytest_hwparity.numerics.metrics import scan
from pytest_hwparity.tensors.blocks import as_float, exact_float
from pytest_hwparity.tensors.formats import Array, format_of

#: A cell holds two values, so this many come to about 0.7 MB of a page in float32.
MOST_CELLS = 1 << 16
_MOST_ROWS, _MOST_COLUMNS = 256, 384
#: The cells of a picture that is worth having, and of one that is kept only for its slice's sake.
_FAIR_PICTURE, _LEAST_PICTURE = 1024, 16

# A cell's level: the same, different but within the limit, other bits but no error, a shade of error,
# or an unmatched NaN or infinity.
SAME, WITHIN_LIMIT, OTHER_BITS, FIRST_SHADE, SHADES = 0, 1, 2, 3, 24
NON_FINITE = FIRST_SHADE + SHADES
_FEWEST_DECADES, _MOST_DECADES = 2, 8
_BEYOND = np.uint64(1 << 63)

_EDGES = (1, 2, 4, 8, 16, 256, 4096, 65536, 1 << 20)
_LABELS = ("0", "1", "2", "3-4", "5-8", "9-16", "17-256", "257-4K", "4K-64K", "64K-1M", "over 1M")


def finding(name: str, pair: TensorComparison, *, draw: bool) -> dict[str, Any]:
    """The metrics and causes, and if `draw`, a heatmap and a ULP histogram from one reading of the pair."""
    causes, verdict, index = [] if pair.passed else pair.explanations, pair.verdict, pair.worst_index
    found = {
        "name": name,
        "metrics": pair.metrics(),
        "explanations": [{"id": cause.id, "evidence": cause.evidence} for cause in causes],
        "beyond": verdict.beyond if verdict else None,
        "worst": None
        if index is None
        else dict(zip(("got", "expected"), pair.values_at(index), strict=True)),
    }
    if draw and pair.size:
        heatmap, histogram = Heatmap(pair, [axis for cause in causes for axis in cause.axes]), UlpHistogram()
        scan(pair.actual, pair.expected, heatmap.add, histogram.add)
        found |= {"heatmap": heatmap.data(), "histogram": histogram.data()}
    return found


def without_heatmaps(data: Any) -> Any:
    """A copy of `data` for programs, which have the tensors themselves."""
    if isinstance(data, dict):
        return {
            key: without_heatmaps(value)
            for key, value in data.items()
            if not (key == "heatmap" and isinstance(value, dict))
        }
    return list(map(without_heatmaps, data)) if isinstance(data, list) else data


class Heatmap:
    """Where two tensors differ, as a small stack of pictures. Give `add` every block of the pair.

    The cells are a grid with the tensor's own axes. Two axes are a picture's rows and columns, and the
    others choose the slice. A cell stands for the worst element that it covers, so none is averaged away.
    `named` has the axes on which a cause names single indices.
    """

    def __init__(self, pair: TensorComparison, named: Collection[int] = ()) -> None:
        self._pair, self._shape = pair, pair.shape or (1,)
        self._offenders = pair.verdict.offenders if pair.verdict else None
        self._axes = _picture_axes(self._shape, named)
        self._steps = _steps(self._shape, self._axes, named)
        self._grid = _grid(self._shape, self._steps)
        #: Of each cell's worst element: its error's bits plus one, under a flag for being beyond the limit.
        self._ranks = np.zeros(math.prod(self._grid), np.uint64)
        corners = np.indices(self._grid).reshape(len(self._grid), -1) * np.array(self._steps)[:, None]
        self._offsets = np.ravel_multi_index(tuple(corners), self._shape)
        self._mismatches = 0

    def add(self, block: Differences) -> None:
        differ = block.mismatched()
        self._mismatches += int(np.count_nonzero(differ))
        beyond = differ if self._offenders is None else self._beyond_limit(block)
        places = np.flatnonzero(differ | beyond)
        if not places.size:
            return
        errors = np.minimum(block.error[places], sys.float_info.max, dtype=np.float64)
        if block.unmatched is not None:
            errors[block.unmatched[places]] = np.inf
        ranks = errors.view(np.uint64) + np.uint64(1) + beyond[places] * _BEYOND
        cells = self._cell_of(places + block.offset)
        np.maximum.at(self._ranks, cells, ranks)
        worst = ranks == self._ranks[cells]
        self._offsets[cells[worst]] = places[worst] + block.offset

    def _beyond_limit(self, block: Differences) -> Array:
        assert self._offenders is not None
        if isinstance(self._offenders, np.ndarray):
            return self._offenders[block.offset : block.offset + block.actual.size]
        beyond = np.zeros(block.actual.size, bool) if block.unmatched is None else block.unmatched.copy()
        beyond[self._offenders.offenders(self._pair, block)[0]] = True
        return beyond

    def data(self) -> dict[str, Any]:
        """Plain JSON. `levels` is deflated: each cell's level, then its element's place, value and due."""
        levels, low, high = _levels(self._ranks)
        worst = 0
        if index := self._pair.worst_index:
            offset = np.ravel_multi_index(index, self._shape)
            worst = int(self._cell_of(offset))
            self._offsets[worst] = offset
        position = np.unravel_index(self._offsets, self._shape)
        in_cell = np.ravel_multi_index(tuple(map(np.remainder, position, self._steps)), self._steps)
        sides = [_for_scripts(take(side, self._offsets)) for side in (self._pair.actual, self._pair.expected)]
        columns = [levels, in_cell.astype(np.uint32), *sides]
        return {
            "shape": list(self._shape),
            "mismatches": self._mismatches,
            "limited": self._offenders is not None,
            "axes": self._axes,
            "steps": self._steps,
            "grid": self._grid,
            "slices": levels.size // math.prod(self._grid[axis] for axis in self._axes),
            "shades": SHADES,
            "low": low,
            "high": high,
            "worst": worst,
            "types": [column.dtype.name for column in columns],
            "levels": base64.b64encode(zlib.compress(b"".join(map(_by_byte, columns)))).decode(),
        }

    def _cell_of(self, offsets: Any) -> Any:
        position = np.unravel_index(offsets, self._shape)
        return np.ravel_multi_index(tuple(map(np.floor_divide, position, self._steps)), self._grid)


def _picture_axes(shape: tuple[int, ...], named: Collection[int]) -> list[int]:
    """The last two axes longer than 1, passing over those that a cause names while two others remain."""
    axes = [axis for axis, side in enumerate(shape) if side > 1] or [len(shape) - 1]
    for axis in sorted(set(named) & set(axes)):
        if len(axes) > 2:
            axes.remove(axis)
    return axes[-2:]


def _grid(shape: tuple[int, ...], steps: list[int]) -> list[int]:
    return [-(-side // step) for side, step in zip(shape, steps, strict=True)]


def _steps(shape: tuple[int, ...], picture: list[int], named: Collection[int]) -> list[int]:
    """Elements to a cell along each axis. Powers of two keep the edges of tiles sharp.

    Slices are merged from the outermost axis inwards, and those that a cause names last of all.
    """
    steps = [1] * len(shape)
    for axis, most in zip(reversed(picture), (_MOST_COLUMNS, _MOST_ROWS), strict=False):
        steps[axis] = 1 << ((shape[axis] - 1) // most).bit_length()
    while math.prod(grid := _grid(shape, steps)) > MOST_CELLS:
        slices = [axis for axis, cells in enumerate(grid) if cells > 1 and axis not in picture]
        unnamed = [axis for axis in slices if axis not in named]
        if math.prod(grid[axis] for axis in picture) > (_FAIR_PICTURE if unnamed else _LEAST_PICTURE):
            steps[max(picture, key=grid.__getitem__)] *= 2
        else:
            steps[(unnamed or slices)[0]] *= 2
    return steps


def _levels(ranks: Array) -> tuple[Array, float, float]:
    """Each cell's level, and the errors at the two ends of the logarithmic scale."""
    beyond = ranks >= _BEYOND
    errors = np.where(beyond, ranks - _BEYOND - np.uint64(1), np.uint64(0)).view(np.float64)
    levels = np.select([np.isinf(errors), beyond, ranks > 0], [NON_FINITE, OTHER_BITS, WITHIN_LIMIT], SAME)
    low = high = 0.0
    if (sized := (errors > 0) & np.isfinite(errors)).any():
        high = float(errors[sized].max())
        below = math.log10(high) - np.log10(errors[sized])
        # The few smallest errors would use up most of the shades.
        decades = min(max(float(np.quantile(below, 0.98)), _FEWEST_DECADES), _MOST_DECADES)
        levels[sized] = FIRST_SHADE + np.rint((1 - below / decades).clip(0, 1) * (SHADES - 1))
        low = high / 10**decades
    return levels.astype(np.uint8), low, high


def _for_scripts(values: Array) -> Array:
    """The same values in a type that JavaScript can read."""
    fmt = format_of(values.dtype)
    if fmt.kind == "complex" or fmt.bits == 64:
        return values
    with np.errstate(all="ignore"):
        return as_float(values, fmt, exact_float(fmt) if fmt.inexact else np.float64)


def _by_byte(column: Array) -> bytes:
    """Every first byte, then every second and so on, which deflates far better."""
    little = column.astype(column.dtype.newbyteorder("<"), copy=False)
    return little.view(np.uint8).reshape(column.size, -1).T.tobytes()


class UlpHistogram:
    """Give `add` every block of a pair. Each element lands in one bar; a fraction of a step is rounded up."""

    def __init__(self) -> None:
        self._distant = np.zeros(len(_EDGES) + 1, np.int64)
        self._size = self._non_finite = 0

    def add(self, block: Differences) -> None:
        self._size += block.actual.size
        if block.unmatched is not None:
            self._non_finite += int(np.count_nonzero(block.unmatched))
        if block.largest:
            bars = np.searchsorted(_EDGES, block.ulps(above=0)[1].astype(np.float64))
            self._distant += np.bincount(bars, minlength=self._distant.size)

    def data(self) -> list[dict[str, Any]]:
        """The bars, from 0 ULP to the last that is not empty."""
        counts = [self._size - self._non_finite - int(self._distant.sum()), *self._distant.tolist()]
        while len(counts) > 1 and not counts[-1]:
            counts.pop()
        bars = [{"ulp": label, "count": count} for label, count in zip(_LABELS, counts, strict=False)]
        return bars + [{"ulp": "NaN or inf", "count": self._non_finite}] * bool(self._non_finite)
