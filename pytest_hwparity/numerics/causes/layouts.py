"""The right values in the wrong places: other axes, tiles, bytes reversed, shifted or permuted."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pytest_hwparity.numerics.causes.diff import TILE, Cause, Diff
from pytest_hwparity.numerics.causes.noise import same_special
from pytest_hwparity.numerics.causes.sample import SAMPLE_ELEMENTS, RealPair, Values, spread_over, take
from pytest_hwparity.tensors.blocks import bits_of
from pytest_hwparity.tensors.formats import Array

# From row-major positions in the expected tensor to positions in the actual one; -1 where an element is lost.
Move = Callable[[Array], Array]

CONVINCING_BITS = 20
FACE = TILE // 2
Guesses = Iterator[tuple[str, Move]]
REACH = 1 << 12
ANCHORS_A_ROUND = 3
FINALISTS = 3
LEVELS = 1 << 12
SOFT_BINS = 24
# Independent changes give about 1.
MOST_DRIFT = 0.2


@dataclass(frozen=True)
class Agreement:
    count: int
    misses: int
    scope: str


def _match_moved(diff: Diff, move: Move) -> Agreement | None:
    """The match after `move`, if there is one. A few probes reject most guesses."""
    pair, sample = diff.pair, diff.sample
    targets = move(sample.positions.reshape(-1)[diff.probes])
    probes, targets = diff.probes[targets >= 0], targets[targets >= 0]
    if not probes.size:
        return None
    expected = sample.expected.reshape(-1)[probes]
    before = pair.values(sample.actual.reshape(-1)[probes], expected).distance
    after = pair.values(take(pair.actual, targets), expected).distance
    if 2 * np.count_nonzero(after <= before / 3) <= probes.size:
        return None
    targets = move(sample.positions)
    return _match_restored(diff, take(pair.actual, np.maximum(targets, 0)), targets >= 0)


def _match_restored(diff: Diff, restored: Array, kept: Array) -> Agreement | None:
    """Whether `restored`, a rival to the sample's actual side, is right where the actual side is not."""
    sample, scale = diff.sample, diff.scale[kept]
    values = diff.pair.values(restored[kept], sample.expected[kept])
    tolerance = diff.tolerance_for(values, scale)
    misses = int(np.count_nonzero(tolerance.wrong(values, scale)))
    mended = int(np.count_nonzero(tolerance.wrong(sample.values[kept], scale))) - misses
    if mended < max(min(2, diff.pair.size), 200 * misses):
        return None
    if scale.size * sample.bits_per_match < min(CONVINCING_BITS, 8 * diff.pair.size):
        return None
    return Agreement(scale.size, misses, sample.scope(scale.size, misses))


def byte_swapped(diff: Diff) -> Cause | None:
    actual = diff.sample.actual
    if actual.itemsize == 1:
        return None
    restored = bits_of(actual).byteswap().view(actual.dtype)
    probes = diff.pair.values(
        restored.reshape(-1)[diff.probes], diff.sample.expected.reshape(-1)[diff.probes]
    )
    if not diff.probes.size or np.median(probes.distance) > 0.25:
        return None
    match = _match_restored(diff, restored, np.ones(actual.shape, bool))
    if not match:
        return None
    return Cause("byte-swapped", f"reversing each value's {actual.itemsize} bytes mends {match.scope}")


def transposed(diff: Diff) -> Cause | None:
    return _first_match("transposed", diff, _transpositions(diff.pair))


def tilized(diff: Diff) -> Cause | None:
    return _first_match("tilized", diff, _tilings(diff.pair))


def _first_match(name: str, diff: Diff, guesses: Guesses) -> Cause | None:
    for description, move in guesses:
        if match := _match_moved(diff, move):
            return Cause(name, f"{description}: {match.scope} match once that is undone")
    return None


def _reorder(shape: Sequence[int], order: Sequence[int]) -> Move:
    """What `x.reshape(shape).transpose(order).ravel()` does."""

    def move(positions: Array) -> Array:
        indices = np.unravel_index(positions, shape)
        return np.asarray(
            np.ravel_multi_index([indices[axis] for axis in order], [shape[axis] for axis in order])
        )

    return move


def _restore(shape: Sequence[int], order: Sequence[int]) -> Move:
    """The inverse of `_reorder`."""
    return _reorder([shape[axis] for axis in order], np.argsort(order).tolist())


def _transpositions(pair: RealPair) -> Guesses:
    shape, axes = pair.shape, range(len(pair.shape))
    for order in _axis_orders(len(shape)):
        moved = [pair.axes[axis] for axis in axes if order[axis] != axis]
        full_order = list(range(len(pair.full_shape)))
        for axis in axes:
            full_order[pair.axes[axis]] = pair.axes[order[axis]]
        what = (
            f"axes {moved[0]} and {moved[1]} swapped"
            if len(moved) == 2
            else f"axes in order {(*full_order,)}"
        )
        if all(shape[order[axis]] == shape[axis] for axis in axes):
            yield f"actual is expected with {what}", _reorder(shape, order)
        else:
            yield f"actual was written with {what} but kept its shape", _reorder(shape, order)
            yield f"row-major data was read as if stored with {what}", _restore(shape, order)
    for tile in (TILE, FACE):
        if len(shape) >= 2 and shape[-2] % tile == shape[-1] % tile == 0:
            tiles = (pair.size // pair.width // tile, tile, pair.width // tile, tile)
            yield f"each {tile}x{tile} tile is transposed in its place", _reorder(tiles, (0, 3, 2, 1))


def _axis_orders(rank: int) -> list[tuple[int, ...]]:
    """Every order of up to four axes; beyond that, swaps, single moves and the reversal."""
    identity = tuple(range(rank))
    if rank <= 4:
        return list(itertools.permutations(identity))[1:]
    orders = [identity[::-1]]
    for first, second in itertools.combinations(identity[-8:], 2):
        swapped, moved = list(identity), list(identity)
        swapped[first], swapped[second] = second, first
        moved.insert(second, moved.pop(first))
        orders += [tuple(swapped), tuple(moved), tuple(np.argsort(moved).tolist())]
    return list(dict.fromkeys(orders))


def _tilings(pair: RealPair) -> Guesses:
    width = pair.width if len(pair.shape) > 1 else TILE
    if pair.size % width or pair.size < TILE * TILE // 2:
        return
    stacked = pair.size // width
    heights = {stacked, pair.shape[-2]} if len(pair.shape) > 2 and pair.shape[-2] % TILE else {stacked}
    for height in sorted(heights):
        down, across = math.ceil(height / TILE), math.ceil(width / TILE)
        bands = stacked // height * down
        layouts = {
            f"{TILE}x{TILE} tiles": ((bands, TILE, across, TILE), (0, 2, 1, 3)),
            f"{TILE}x{TILE} tiles of {FACE}x{FACE} faces": (
                (bands, 2, FACE, across, 2, FACE),
                (0, 3, 1, 4, 2, 5),
            ),
        }
        padding = _Padding(pair.size, height, width)
        for name, (shape, order) in layouts.items():
            for move in padding.around(_reorder(shape, order)):
                yield f"actual is laid out in {name}, not row by row", move
            for move in padding.around(_restore(shape, order)):
                yield f"row-major data was read as {name}", move


class _Padding:
    """Matrices padded to whole tiles. A buffer of them is cut back by rows and columns, or at its end."""

    def __init__(self, size: int, height: int, width: int) -> None:
        self.size = size
        self.shape = (size // (height * width), height, width)
        self.padded = (self.shape[0], height + -height % TILE, width + -width % TILE)

    def around(self, move: Move) -> Iterator[Move]:
        yield lambda positions: self._cropped(move(self._padded(positions)))
        if self.padded != self.shape:
            yield lambda positions: self._cut(move(self._padded(positions)))
            yield lambda positions: self._cropped(move(positions))

    def _padded(self, positions: Array) -> Array:
        return np.asarray(np.ravel_multi_index(np.unravel_index(positions, self.shape), self.padded))

    def _cropped(self, positions: Array) -> Array:
        indices = np.unravel_index(positions, self.padded)
        inside = (indices[1] < self.shape[1]) & (indices[2] < self.shape[2])
        return np.where(inside, np.ravel_multi_index(indices, self.shape, mode="clip"), -1)

    def _cut(self, positions: Array) -> Array:
        return np.where(positions < self.size, positions, -1)


@dataclass(frozen=True)
class Shift:
    name: str
    length: int
    stride: int
    distance: int = 0
    wraps: bool = True

    def __call__(self, positions: Array) -> Array:
        along = self.along(positions)
        target = along + self.distance
        moved: Array = positions + (target % self.length - along) * self.stride
        if not self.wraps:
            moved[(target < 0) | (target >= self.length)] = -1
        return moved

    def along(self, positions: Array) -> Array:
        along: Array = positions // self.stride % self.length
        return along

    def by(self, distance: int, wraps: bool) -> Shift:
        return replace(self, distance=distance, wraps=wraps)


def shifted(diff: Diff) -> Cause | None:
    """Moved along one axis, or along the flat buffer."""
    pair = diff.pair
    if diff.probes.size < 2:
        return None
    lines = [
        Shift(f"along axis {pair.axes[axis]}", length, math.prod(pair.shape[axis + 1 :]))
        for axis, length in enumerate(pair.shape)
    ]
    if len(lines) > 1:
        lines.append(Shift("in row-major order", pair.size, 1))
    found = [result for line in lines if (result := _best_shift(diff, line))]
    if not found:
        return None
    # A flat shift also moves each row, but accounts for the ends of the rows too.
    shift, match = max(found, key=lambda result: result[1].count - 2 * result[1].misses)
    return Cause(
        "shifted",
        f"the values moved by {shift.distance:+,} {shift.name}, {_edge(diff, shift)}: "
        f"{match.scope} match once moved back",
    )


def _best_shift(diff: Diff, line: Shift) -> tuple[Shift, Agreement] | None:
    for distance in _likely_distances(diff, line):
        other_way = distance - line.length if distance > 0 else distance + line.length
        shifts = [line.by(distance, wraps=True), line.by(distance, wraps=False)]
        if 4 * abs(other_way) <= 3 * line.length:
            shifts.append(line.by(other_way, wraps=False))
        for shift in shifts:
            if (match := _match_moved(diff, shift)) and (not shift.wraps or _comes_around(diff, shift)):
                return shift, match
    return None


def _likely_distances(diff: Diff, line: Shift) -> list[int]:
    """A knockout among all distances: each round looks up a few more probes and drops the worst."""
    pair, half = diff.pair, line.length // 2
    near = np.arange(1, min(half, REACH) + 1)
    aligned = np.arange(2 * REACH, 64 * REACH, 256)[: max(0, half // 256)]
    lengths = np.unique(np.concatenate([near, np.arange(REACH, 2 * REACH, 32), aligned, [half]]))
    lengths = lengths[lengths <= half]
    distances = np.stack([lengths, -lengths], axis=1).reshape(-1)[: line.length - 1]
    anchors = diff.sample.positions.reshape(-1)[diff.probes]
    # Those in the middle are the last to be pushed off an end.
    anchors = anchors[np.argsort(np.abs(line.along(anchors) - half), kind="stable")]
    cost = np.zeros(distances.size)
    while anchors.size and distances.size > FINALISTS:
        count = ANCHORS_A_ROUND if distances.size > 256 else anchors.size
        cost += _mismatch(pair, line, anchors[:count, None], distances)
        best = np.argsort(cost, kind="stable")[: max(FINALISTS, distances.size // 3)]
        anchors, distances, cost = anchors[count:], distances[best], cost[best]
    return [int(distance) for distance in distances[:FINALISTS]]


def _mismatch(pair: RealPair, line: Shift, anchors: Array, distances: Array) -> Array:
    along = line.along(anchors)
    found = take(pair.actual, anchors + ((along + distances) % line.length - along) * line.stride)
    distance = pair.values(found, take(pair.expected, anchors)).distance
    # The root makes one exact hit outweigh several rough ones.
    total: Array = np.sqrt(distance).sum(axis=0)
    return total


def _some_positions(diff: Diff) -> Array:
    some: Array = diff.sample.positions.reshape(-1)[:: 1 + diff.sample.positions.size // 256]
    return some


def _gap(diff: Diff, shift: Shift) -> Array:
    """Some of the positions that the values moved away from."""
    positions = _some_positions(diff)
    edge = np.arange(positions.size) % abs(shift.distance)
    edge = edge if shift.distance > 0 else shift.length - 1 - edge
    gap: Array = positions + (edge - shift.along(positions)) * shift.stride
    return gap


def _comes_around(diff: Diff, shift: Shift) -> bool:
    """Whether the gap matches as the rest does. A narrow one passes for a few misses, or is not sampled."""
    pair, back = diff.pair, shift.by(-shift.distance, wraps=True)

    def distances(positions: Array) -> Array:
        values = pair.values(take(pair.actual, positions), take(pair.expected, back(positions)))
        return values[((values.actual != 0) | (values.expected != 0)) & ~same_special(values)].distance

    gap, anywhere = distances(_gap(diff, shift)), distances(_some_positions(diff))
    usual = float(np.quantile(anywhere, 0.9)) if anywhere.size else 0.0
    limit = min(max(16 * usual, 2 * diff.grid.epsilon), 0.5)
    return not gap.size or bool(np.median(gap) <= limit)


def _edge(diff: Diff, shift: Shift) -> str:
    if shift.wraps:
        return "wrapping around"
    fill = np.unique(diff.pair.values_at(_gap(diff, shift)).actual)
    return f"with {fill[0]:g} in the gap where sampled" if fill.size == 1 else "with other values in the gap"


def permuted(diff: Diff) -> Cause | None:
    """The right values in some other order.

    Sorting would need a copy of each tensor and, under noise, could not tell a permutation from fresh values
    of the same distribution. Instead both sides are counted into soft bins. Values that change independently
    move a bin's count like a random walk; values that only trade places leave it where it was.
    """
    pair, sample = diff.pair, diff.sample
    if not diff.scrambled and (diff.census.wrong < 2 or (diff.census.held and diff.census.wrong > 2)):
        return None
    if not diff.scrambled and diff.census.complete and diff.census.wrong < pair.size // 16:
        positions = diff.census.positions
        actual, expected = take(pair.actual, positions), take(pair.expected, positions)
        subject = f"the {positions.size:,} wrong elements hold one another's values"
        same = _same_values(pair, actual, expected, [(actual, expected)], positions.size)
    else:
        pieces = ((actual, expected) for _, actual, expected in pair.pieces())
        subject = f"the {pair.size:,} values are the expected ones in another order"
        same = _same_values(pair, sample.actual, sample.expected, pieces, pair.size)
    return Cause("permuted", f"{subject}, judging by their histograms") if same else None


def _same_values(
    pair: RealPair, actual: Array, expected: Array, pieces: Iterable[tuple[Array, Array]], total: int
) -> bool:
    """Whether the `total` elements in `pieces`, of which `actual` and `expected` are a sample, agree."""
    values = pair.values(actual.reshape(-1), _as_stored(pair, expected).reshape(-1))
    distinct = np.unique(values.expected[np.isfinite(values.expected)])
    # Two masks, or two lists of a few labels, have the same counts by chance.
    if distinct.size < max(2, min(6, total)) or (total < 4 and pair.format.bits < 8):
        return False
    if total == actual.size and np.array_equal(values.actual, values.expected):
        return False  # integers that differ by less than a float64 shows
    if total == actual.size and np.array_equal(
        np.sort(values.actual), np.sort(values.expected), equal_nan=True
    ):
        return True
    levels = _Levels(distinct)
    values = values[spread_over(actual.size, SAMPLE_ELEMENTS)]
    walk = levels.random_walk(values) * total / values.error.size
    busy = walk >= 0.5
    if np.count_nonzero(busy) < 8 or not _similar(values):
        return False
    surplus = np.zeros(LEVELS, np.int64)
    for got, want in pieces:
        surplus += levels.histogram(pair.as_float(got))
        surplus -= levels.histogram(pair.as_float(_as_stored(pair, want)))
    return bool(np.sqrt(np.mean(levels.softened(surplus)[busy] ** 2 / walk[busy])) < MOST_DRIFT)


def _as_stored(pair: RealPair, expected: Array) -> Array:
    """Rounding to a coarse format reshapes a histogram, so both sides must have had it."""
    if pair.format == pair.expected_format or pair.format.precision > 11 or pair.integral:
        return expected
    wide = expected.astype(np.float32)
    return wide.astype(pair.format.dtype) if pair.format.inexact else np.rint(wide)


def _similar(values: Values) -> bool:
    """A quick look at the sample that spares the full count when the distributions plainly differ."""
    got, want = (np.abs(side[np.isfinite(side)]).sum() for side in (values.actual, values.expected))
    return bool(got / 4 <= want <= got * 4)


class _Levels:
    """Fine, equal levels across the values' range, and overlapping triangular bins made of them."""

    def __init__(self, distinct: Array) -> None:
        self.low = float(distinct[0])
        self.per_unit = float((LEVELS - 1) / (distinct[-1] - distinct[0]))
        quantiles = self.of(np.quantile(distinct, np.linspace(0, 1, SOFT_BINS)))
        knots = [0]
        for level in np.union1d(quantiles, np.linspace(0, LEVELS - 1, SOFT_BINS // 2).astype(int)):
            if level - knots[-1] >= 32:
                knots.append(int(level))
        self.bins = np.array([np.interp(np.arange(LEVELS), knots, peak) for peak in np.eye(len(knots))])

    def of(self, values: Array) -> Array:
        level = values.reshape(-1) - self.low
        level *= self.per_unit
        # NaN converts to an arbitrary integer, so the range is enforced afterwards.
        levels: Array = np.clip(level.astype(np.int32), 0, LEVELS - 1)
        return levels

    def histogram(self, values: Array) -> Array:
        return np.bincount(self.of(values), minlength=LEVELS)

    def softened(self, histogram: Array) -> Array:
        soft: Array = (self.bins * histogram).sum(axis=1)
        return soft

    def random_walk(self, values: Values) -> Array:
        """The variance of each soft bin's count, had the values changed independently."""
        got, want = self.of(values.actual), self.of(values.expected)
        return np.array([np.sum((weights[got] - weights[want]) ** 2) for weights in self.bins])
