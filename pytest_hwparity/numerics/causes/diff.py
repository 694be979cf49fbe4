"""What the detectors share about one mismatch, and what they return."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pytest_hwparity.numerics.causes.noise import (
    Grid,
    Magnitudes,
    Tolerance,
    carried_grid,
    measured,
    same_special,
    strictest,
)
from pytest_hwparity.numerics.causes.sample import RealPair, Sample, Values, spread_over
from pytest_hwparity.tensors.blocks import bits_of, hex_bits
from pytest_hwparity.tensors.formats import FORMATS, Array, Format

TILE = 32
KEPT_POSITIONS = 1 << 16
FEW_INDICES = 8
PROBES = 32


@dataclass(frozen=True)
class Cause:
    """One explanation of a mismatch, with a sentence that gives the figures behind it."""

    id: str
    evidence: str
    #: The axes on which it names single indices, such as a channel. A heatmap is sliced along them.
    axes: tuple[int, ...] = field(default=(), repr=False, compare=False)


@dataclass
class Span:
    """The indices along one axis at which something is wrong. `members` lists them while they are few."""

    first: int
    last: int = -1
    members: set[int] | None = field(default_factory=set)

    @property
    def indices(self) -> range:
        return range(self.first, self.last + 1)

    def add(self, indices: Array) -> None:
        self.first = min(self.first, int(indices.min()))
        self.last = max(self.last, int(indices.max()))
        if self.members is not None:
            self.members.update(indices.tolist())
            if len(self.members) > FEW_INDICES:
                self.members = None


class Census:
    """One pass over the whole of both tensors: how many elements are wrong, where, and holding what."""

    def __init__(self, pair: RealPair, tolerance: Tolerance, magnitudes: Magnitudes) -> None:
        self.pair = pair
        self.tolerance = tolerance
        self.unequal = 0  # in value: signed zeros and NaN payloads are counted apart
        self.largest_error = 0.0  # among finite values
        self.wrong = 0  # beyond the tolerance
        self.first = self.last = -1  # row-major positions of wrong elements
        self.spans = [Span(length) for length in pair.shape]
        self.wrong_in_full_tiles = False
        self.held: list[float] | None = []  # the wrong elements' values, while there are at most two
        self.signed_zeros = 0
        self.negative_zeros = 0  # those of them that are negative in the actual tensor
        self.nan_payloads = 0
        self.payload_example = ("", "")
        self.non_finite: Counter[str] = Counter()
        self.first_non_finite = -1
        self.flushed: Counter[Format] = Counter()  # zeros in place of values that are subnormal in the key
        self.flushed_and_wrong: Counter[Format] = Counter()

        self._magnitudes = magnitudes
        self._kept = [np.empty(0, np.intp)]
        for offset, actual, expected in pair.pieces():
            if pair.format != pair.expected_format or (bits_of(actual) != bits_of(expected)).any():
                self._read(offset, actual, expected)
        self.positions = np.concatenate(self._kept)  # of the first wrong elements
        self.complete = self.positions.size == self.wrong

    def _read(self, offset: int, actual: Array, expected: Array) -> None:
        values = self.pair.values(actual, expected, self.pair.narrowest_float)
        error, magnitude = np.abs(values.error), np.abs(values.expected)
        unequal, largest, special = error != 0, error.max(), None
        if not np.isfinite(largest):
            same = same_special(values)
            self._count_payloads(actual, expected, same)
            unequal &= ~same
            special = ~np.isfinite(error)
            largest = np.fmax.reduce(error * ~special, axis=None, initial=0)
            special &= unequal
        if unequal.any():
            scale = self._magnitudes.around(magnitude) if self.tolerance.noise else 0.0
            wrong = error > self.tolerance.allowed(magnitude, scale)
            if special is not None and special.any():
                wrong |= special
                self._count_non_finite(offset, values, special)
        else:
            wrong = unequal
        self.largest_error = max(self.largest_error, float(largest))
        self.unequal += int(np.count_nonzero(unequal))
        if self.pair.format.inexact and (zero := values.actual == 0).any():
            self._count_signed_zeros(values, zero & ~unequal)
            self._count_flushed(magnitude, zero & unequal, wrong)
        if count := int(np.count_nonzero(wrong)):
            self._note_positions(offset, wrong)
            self._note_spans(offset, wrong)
            self._note_held(values.actual, wrong, count)
            self.wrong += count

    def _count_non_finite(self, offset: int, values: Values, special: Array) -> None:
        nan, infinite = special & np.isnan(values.actual), special & np.isinf(values.actual)
        finite = special & ~nan & ~infinite & ~np.isfinite(values.expected)
        for kind, mask in (("NaN", nan), ("infinite", infinite), ("finite", finite)):
            self.non_finite[kind] += int(np.count_nonzero(mask))
        if self.first_non_finite < 0 and self.non_finite.total():
            self.first_non_finite = offset + int((nan | infinite | finite).argmax())

    def _count_payloads(self, actual: Array, expected: Array, same: Array) -> None:
        if self.pair.format != self.pair.expected_format:
            return
        got, want = bits_of(actual), bits_of(expected)
        changed = same & (got != want)
        if changed.any() and not self.nan_payloads:
            self.payload_example = hex_bits(got[changed][:1]), hex_bits(want[changed][:1])
        self.nan_payloads += int(np.count_nonzero(changed))

    def _count_signed_zeros(self, values: Values, zeros: Array) -> None:
        if self.pair.format.has_negative_zero and self.pair.expected_format.inexact:
            negative = np.signbit(values.actual)
            flipped = zeros & (negative != np.signbit(values.expected))
            self.signed_zeros += int(np.count_nonzero(flipped))
            self.negative_zeros += int(np.count_nonzero(flipped & negative))

    def _count_flushed(self, magnitude: Array, lost: Array, wrong: Array) -> None:
        if not lost.any():
            return
        own = self.pair.format
        lost = lost & (magnitude > Grid.of(own).least_step / 2)
        for fmt in {own, FORMATS["float32"], FORMATS["float16"]}:
            if fmt is own or fmt.min_exponent > own.min_exponent:
                flushed = lost & (magnitude < fmt.smallest_normal)
                self.flushed[fmt] += int(np.count_nonzero(flushed))
                self.flushed_and_wrong[fmt] += int(np.count_nonzero(flushed & wrong))

    def _note_positions(self, offset: int, wrong: Array) -> None:
        flat = wrong.reshape(-1)
        if self.first < 0:
            self.first = offset + int(flat.argmax())
        self.last = offset + flat.tobytes().rfind(1)
        if self.wrong < KEPT_POSITIONS:
            self._kept.append(offset + np.flatnonzero(flat)[: KEPT_POSITIONS - self.wrong])

    def _note_spans(self, offset: int, wrong: Array) -> None:
        shape, width = self.pair.shape, self.pair.width
        if len(shape) == 1:
            self.spans[0] = Span(self.first, self.last, None)
            return
        # numpy reduces short rows slowly.
        lines = wrong if wrong.shape[1] >= 32 else np.asfortranarray(wrong)
        self.spans[-1].add(offset % width + np.flatnonzero(lines.any(axis=0)))
        rows = np.flatnonzero(lines.any(axis=1))
        indices = np.unravel_index(offset // width + rows, shape[:-1])
        for span, along in zip(self.spans, indices, strict=False):
            span.add(along)
        if not self.wrong_in_full_tiles:
            full_rows = rows[indices[-1] < shape[-2] // TILE * TILE]
            full_columns = max(0, width // TILE * TILE - offset % width)
            self.wrong_in_full_tiles = bool(wrong[full_rows, :full_columns].any())

    def _note_held(self, actual: Array, wrong: Array, count: int) -> None:
        while self.held is not None and count:
            value = float(actual.flat[wrong.argmax()])
            if not any(equals(np.array(known), value) for known in self.held):
                self.held = [*self.held, value] if len(self.held) < 2 else None
            wrong = wrong & ~equals(actual, value)
            count = int(np.count_nonzero(wrong))


def equals(values: Array, constant: float) -> Array:
    """Like `==`, but NaN equals NaN."""
    equal: Array = np.isnan(values) if np.isnan(constant) else values == constant
    return equal


class Diff:
    """Each costly fact is found when a detector first asks for it."""

    def __init__(self, pair: RealPair) -> None:
        self.pair = pair
        self.sample = Sample(pair)
        self.magnitudes = Magnitudes(self.sample)
        self.scale = np.broadcast_to(self.magnitudes.in_sample, self.sample.positions.shape)
        self.grid = carried_grid(self.sample.values, pair.format)

    def tolerance_for(self, values: Values, scale: Array) -> Tolerance:
        return measured(self.pair, self.grid, values, scale)

    @cached_property
    def tolerance(self) -> Tolerance:
        return self.tolerance_for(self.sample.values, self.scale)

    @cached_property
    def wrong_in_sample(self) -> Array:
        return self.tolerance.wrong(self.sample.values, self.scale)

    @cached_property
    def significant(self) -> Array:
        """The sampled elements that are large enough to show a fault."""
        magnitude = np.abs(self.sample.values.expected)
        significant: Array = (magnitude > self.scale / 4) & np.isfinite(magnitude)
        return significant

    @cached_property
    def probes(self) -> Array:
        """Indices into the flattened sample of a few clearly different elements."""
        distance = np.where(self.significant, self.sample.values.distance, 0).reshape(-1)
        if not distance.any():
            return np.empty(0, np.intp)
        clear = np.flatnonzero(distance >= np.quantile(distance[distance > 0], 0.9) / 4)
        probes: Array = clear[spread_over(clear.size, PROBES)]
        return probes

    @cached_property
    def scrambled(self) -> bool:
        """Whether the sample shows that a census of a large tensor would find no pattern."""
        wrong = self.wrong_in_sample
        if self.sample.whole or wrong.mean() < 0.1 or not _everywhere(wrong):
            return False
        held = self.sample.values.actual[wrong]
        return bool(np.isfinite(held).mean() > 0.6 and np.unique(held).size > 2)

    @cached_property
    def census(self) -> Census:
        """The elements that are wrong beyond rounding noise."""
        return Census(self.pair, self.tolerance, self.magnitudes)

    @cached_property
    def faults(self) -> Census:
        """The same; but if there are none, every difference, since even the last bit can have a pattern."""
        strict = strictest(self.pair)
        if self.census.wrong or not self.census.unequal or _everywhere(strict.wrong(self.sample.values, 0.0)):
            return self.census
        return Census(self.pair, strict, self.magnitudes)


def _everywhere(mask: Array) -> bool:
    """Whether nearly every eighth of the rows has marks in nearly every eighth of the columns."""
    rows, columns = (np.unique(np.arange(8) * length // 8) for length in mask.shape)
    cells = np.logical_or.reduceat(np.logical_or.reduceat(mask, rows, axis=0), columns, axis=1)
    return bool(cells.size >= 8 and cells.mean() > 0.9)
