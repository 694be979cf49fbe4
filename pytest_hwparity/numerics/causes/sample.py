"""Reading two real tensors of one shape: by position, piece by piece, or through a fixed sample."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pytest_hwparity.tensors.blocks import BLOCK_ELEMENTS, block_slices, exact_float, native
from pytest_hwparity.tensors.formats import Array, format_of

WHOLE_UP_TO = 1 << 16
SAMPLE_ELEMENTS = 1 << 14
SAMPLE_COLUMNS = 128


@dataclass(frozen=True)
class Values:
    """Matching elements in one floating format. `error` is exact even where 64-bit integers were rounded."""

    actual: Array
    expected: Array
    error: Array

    def __getitem__(self, index: Any) -> Values:
        return Values(self.actual[index], self.expected[index], self.error[index])

    @property
    def differing(self) -> Values:
        """Those with a finite error other than zero."""
        return self[np.isfinite(self.error) & (self.error != 0)]

    @property
    def distance(self) -> Array:
        """A relative error that needs no scale: 0 for equal values, at most 1."""
        relative = np.abs(self.error) / (np.abs(self.actual) + np.abs(self.expected))
        return np.where(self.error == 0, 0.0, np.fmin(relative, 1.0))


class RealPair:
    """Axes of length 1 are dropped; `axes` holds the user's numbers for those that remain."""

    def __init__(self, actual: Array, expected: Array) -> None:
        self.full_shape: tuple[int, ...] = actual.shape
        self.axes = [axis for axis, length in enumerate(actual.shape) if length > 1] or [0]
        self.actual = np.atleast_1d(actual.squeeze())
        self.expected = np.atleast_1d(expected.squeeze())
        self.shape: tuple[int, ...] = self.actual.shape
        self.size: int = actual.size
        self.width = self.shape[-1]
        self.format = format_of(actual.dtype)
        self.expected_format = format_of(expected.dtype)
        self.integral = not (self.format.inexact or self.expected_format.inexact)
        self.narrowest_float: type[Any] = exact_float(self.format, self.expected_format) or np.float64

    def values(self, actual: Array, expected: Array, dtype: type[Any] = np.float64) -> Values:
        got, want = actual.astype(dtype, copy=False), expected.astype(dtype, copy=False)
        error = got - want
        if self.integral and max(self.format.bits, self.expected_format.bits) == 64:
            wrapped = actual.astype(np.int64, copy=False) - expected.astype(np.int64, copy=False)
            error = np.where(np.abs(error) < 2.0**62, wrapped, error)
        return Values(got, want, error)

    def as_float(self, piece: Array) -> Array:
        return piece.astype(self.narrowest_float, copy=False)

    def values_at(self, positions: Array) -> Values:
        return self.values(take(self.actual, positions), take(self.expected, positions))

    def pieces(self) -> Iterator[tuple[int, Array, Array]]:
        """Row-major offsets with 2-D pieces of both sides: whole rows, or a part of one long row."""
        offset = 0
        for index in block_slices(self.shape, 2 * BLOCK_ELEMENTS):
            actual, expected = self.actual[index], self.expected[index]
            rows = (-1, actual.shape[-1])
            yield offset, native(actual).reshape(rows), native(expected).reshape(rows)
            offset += actual.size

    def index(self, position: int) -> tuple[int, ...]:
        """A row-major position as an index into the user's tensor."""
        return tuple(int(i) for i in np.unravel_index(position, self.full_shape))

    def unit(self, axis: int) -> str | None:
        """What one step along `axis` is called, if it has a name."""
        if len(self.full_shape) < 2:
            return "element"
        return {1: "column", 2: "row"}.get(len(self.full_shape) - self.axes[axis])

    def name(self, axis: int, indices: str, plural: bool) -> str:
        """For example "rows 192..199" or "index 3 of axis 1"."""
        if unit := self.unit(axis):
            # The last axis of an image may as well be its channels.
            which = f" (axis {self.axes[axis]})" * (len(self.full_shape) > 3)
            return f"{unit}{'s' * plural} {indices}{which}"
        return f"{'indices' if plural else 'index'} {indices} of axis {self.axes[axis]}"

    def name_range(self, axis: int, indices: range) -> str:
        plural = len(indices) > 1
        return self.name(axis, f"{indices[0]}..{indices[-1]}" if plural else str(indices[0]), plural)


def take(array: Array, positions: Array) -> Array:
    """The elements at row-major `positions`, in native byte order."""
    flat = positions.reshape(-1)
    if array.flags.c_contiguous:
        return native(array.reshape(-1)[flat]).reshape(positions.shape)
    return native(array[np.unravel_index(flat, array.shape)]).reshape(positions.shape)


class Sample:
    """Some columns of some rows, as a matrix; all of them where the tensor is small."""

    def __init__(self, pair: RealPair) -> None:
        self.pair = pair
        self.whole = pair.size <= WHOLE_UP_TO
        #: Goes before the noun in a claim that was tested on the sample.
        self.qualifier = "" if self.whole else " sampled"
        budget = WHOLE_UP_TO if self.whole else SAMPLE_ELEMENTS
        height = pair.size // pair.width
        self.columns = spread_over(pair.width, max(SAMPLE_COLUMNS, budget // height))
        rows = spread_over(height, budget // len(self.columns))
        self.positions = rows[:, None] * pair.width + self.columns
        self.actual = take(pair.actual, self.positions)
        self.expected = take(pair.expected, self.positions)
        self.values = pair.values(self.actual, self.expected)

    def scope(self, count: int, misses: int = 0) -> str:
        """The elements that a claim was tested on, in words."""
        if count == 1:
            return f"the one{self.qualifier} element"
        return f"all {f'but {misses:,} of ' if misses else ''}{count:,}{self.qualifier} elements"

    @cached_property
    def indices(self) -> tuple[Array, ...]:
        """Where each element lies along each axis."""
        return np.unravel_index(self.positions, self.pair.shape)

    @cached_property
    def bits_per_match(self) -> float:
        """How unlikely it is that an unrelated value equals an expected one, in bits."""
        fmt = self.pair.format
        _, counts = np.unique(self.values.expected, return_counts=True)
        total = self.positions.size
        repeats = float(np.sum(counts * (counts - 1.0))) / max(total * (total - 1), 1)
        resolution = min(fmt.precision, 16) if fmt.inexact else min(fmt.bits, 8)
        return min(resolution, -math.log2(repeats)) if repeats else resolution


def spread_over(length: int, count: int) -> Array:
    """Up to `count` rising indices, one from each equal part, jittered to stay out of step with tiles."""
    if count >= length:
        return np.arange(length)
    edges = np.arange(count + 1) * length // count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])
