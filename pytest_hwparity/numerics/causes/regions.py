"""Faults confined to a part of the tensor: a tail, a tile, a row, what was never written, or an outlier."""

from __future__ import annotations

import math

import numpy as np

from pytest_hwparity.numerics.causes.diff import TILE, Cause, Diff, Span, equals
from pytest_hwparity.numerics.causes.sample import RealPair, spread_over, take
from pytest_hwparity.tensors.blocks import blocks, hex_bits
from pytest_hwparity.tensors.formats import Array
from pytest_hwparity.words import counted

OTHER_TILES = (16, 8, 64, 128, 256, 512, 1024)
RUN = 8


def tail(diff: Diff) -> Cause | None:
    pair, census = diff.pair, diff.faults
    if not census.wrong:
        return None
    for axis in reversed(range(len(pair.shape))):
        length = pair.shape[axis]
        tile = _partial_tile(census.spans[axis], length)
        if tile and _spans_other_axes(diff, axis):
            indices = range(length - length % tile, length)
            if _confined(diff, pair.size // length * len(indices), diff.sample.indices[axis] >= indices[0]):
                size = f"{tile}-{unit} tile" if (unit := pair.unit(axis)) else f"tile of {tile}"
                verb = "are" if len(indices) > 1 else "is"
                return _only(
                    "tail", diff, f"{pair.name_range(axis, indices)}, the last partial {size}, {verb}"
                )
    return _both_tails(diff) or _flat_tail(diff)


def _partial_tile(span: Span, length: int) -> int | None:
    """The tile size whose last, partial tile is what `span` covers."""
    rest = length % TILE
    if length > TILE and span.first >= length - rest and 2 * len(span.indices) > rest:
        return TILE
    for tile in OTHER_TILES:
        last = range(length - length % tile, length)
        if length > tile and len(last) not in (1, TILE) and span.indices == last:
            return tile
    return None


def _spans_other_axes(diff: Diff, axis: int) -> bool:
    """A single row that crosses a tail is a row; the corner where two tails meet is still a tail."""
    spans = zip(diff.faults.spans, diff.pair.shape, strict=True)
    return all(
        2 * len(span.indices) > length
        or _partial_tile(span, length) == TILE
        or other < len(diff.pair.shape) - 2
        for other, (span, length) in enumerate(spans)
        if other != axis
    )


def _both_tails(diff: Diff) -> Cause | None:
    pair, census, where = diff.pair, diff.faults, diff.sample.indices
    if len(pair.shape) < 2 or census.wrong_in_full_tiles:
        return None
    rows, columns = (range(length // TILE * TILE, length) for length in pair.shape[-2:])
    if not (rows and columns and rows[0] > census.spans[-2].first and columns[0] > census.spans[-1].first):
        return None
    size = pair.size - math.prod(pair.shape[:-2]) * rows[0] * columns[0]
    if census.wrong < TILE or not _confined(diff, size, (where[-2] >= rows[0]) | (where[-1] >= columns[0])):
        return None
    names = f"{pair.name_range(-2, rows)} and {pair.name_range(-1, columns)}"
    return _only("tail", diff, f"{names}, the partial {TILE}x{TILE} tiles, are")


def _flat_tail(diff: Diff) -> Cause | None:
    """An elementwise kernel sees one long vector, whatever the shape."""
    pair, census = diff.pair, diff.faults
    tile = _partial_tile(Span(census.first, census.last), pair.size)
    if not tile or len(pair.shape) == 1 or census.wrong < 2:
        return None
    rest = pair.size % tile
    if rest % pair.width == 0 or not _confined(diff, rest, diff.sample.positions >= pair.size - rest):
        return None
    return _only("tail", diff, f"the last {rest} elements in row-major order, a partial tile of {tile}, are")


def single_block(diff: Diff) -> Cause | None:
    """One tile, row, column or channel."""
    ranges = _aligned_box(diff, tiles=1)
    if ranges is None or (len(ranges) == 1 and len(diff.pair.shape) > 1 and _is_band(diff, ranges)):
        return None
    return _box_cause(diff, ranges)


def is_tile(diff: Diff) -> bool:
    """Whether the `single_block` is a tile, and not a row, a column or a channel."""
    return any(len(indices) > 1 for indices in (_aligned_box(diff, tiles=1) or {}).values())


def _is_band(diff: Diff, ranges: dict[int, range]) -> bool:
    ((axis, indices),) = ranges.items()
    return len(indices) > 1 and diff.pair.size // diff.pair.shape[axis] > TILE


def several_blocks(diff: Diff) -> Cause | None:
    """An aligned run of tiles, or a few rows, columns, channels or tiles apart from one another."""
    ranges = _aligned_box(diff, tiles=None)
    box = _box_cause(diff, ranges) if ranges else None
    if box and ranges and 2 * diff.faults.wrong > _box_size(diff, ranges) * _visible_share(diff):
        return box
    return _few_lines(diff) or _few_tiles(diff) or box


def _aligned_box(diff: Diff, tiles: int | None) -> dict[int, range] | None:
    """For each axis that the fault does not span, the one index or the whole tiles that it covers."""
    if diff.faults.wrong < 2:
        return None
    ranges = {}
    for axis, (span, length) in enumerate(zip(diff.faults.spans, diff.pair.shape, strict=True)):
        if len(span.indices) == length:
            continue
        aligned = span.indices if len(span.indices) == 1 else _aligned(span, length, tiles)
        if aligned is None and 2 * len(span.indices) <= length:
            return None
        if aligned is not None and len(aligned) < length:
            ranges[axis] = aligned
    return ranges or None


def _aligned(span: Span, length: int, tiles: int | None) -> range | None:
    for exact in (True, False):
        for tile in (TILE, *OTHER_TILES):
            cover = range(span.first // tile * tile, min(length, (span.last // tile + 1) * tile))
            most = tile * (tiles or (length if tile >= TILE else 1))
            # Elements at the edge of a tile can be right by chance, as zeros often are.
            slack = 0 if exact or not 16 <= len(cover) <= tile else min(len(cover), TILE) // 4
            if len(cover) <= most and len(cover) - len(span.indices) <= slack:
                return cover
    return None


def _box_cause(diff: Diff, ranges: dict[int, range]) -> Cause | None:
    pair, where = diff.pair, diff.sample.indices
    inside = np.all([(where[axis] >= r.start) & (where[axis] < r.stop) for axis, r in ranges.items()], axis=0)
    if not _confined(diff, _box_size(diff, ranges), inside):
        return None
    names = ", ".join(pair.name_range(axis, indices) for axis, indices in ranges.items())
    sides = [str(len(indices)) for indices in ranges.values() if len(indices) > 1]
    what = f", an aligned block of {'x'.join(sides)}, are" if sides else " is"
    single = [axis for axis, indices in ranges.items() if len(indices) == 1]
    return _only("block", diff, names + what, *single)


def _box_size(diff: Diff, ranges: dict[int, range]) -> int:
    return math.prod(len(ranges.get(axis, range(length))) for axis, length in enumerate(diff.pair.shape))


def _few_lines(diff: Diff) -> Cause | None:
    pair, where = diff.pair, diff.sample.indices
    for axis, (span, length) in enumerate(zip(diff.faults.spans, pair.shape, strict=True)):
        members = sorted(span.members or ())
        size = pair.size // length * len(members)
        dense = diff.faults.wrong >= max(4 * len(members), size * _visible_share(diff) / 2)
        if 1 < len(members) <= length // 2 and dense and _confined(diff, size, np.isin(where[axis], members)):
            names = pair.name(axis, ", ".join(map(str, members)), plural=True)
            return _only("block", diff, f"{names} are", axis)
    return None


def _few_tiles(diff: Diff) -> Cause | None:
    pair, census = diff.pair, diff.faults
    if len(pair.shape) < 2 or not census.complete or census.wrong < 4 * TILE:
        return None

    def corners(positions: Array) -> Array:
        rows, columns = np.divmod(positions, pair.width)
        corner: Array = positions - rows % pair.shape[-2] % TILE * pair.width - columns % TILE
        return corner

    tiles = np.unique(corners(census.positions))
    size = tiles.size * TILE * TILE
    if tiles.size < 2 or 2 * size > pair.size or census.wrong < 0.7 * size * _visible_share(diff):
        return None
    if not _confined(diff, size, np.isin(corners(diff.sample.positions), tiles)):
        return None
    first = pair.index(int(tiles[0]))
    return _only("block", diff, f"{tiles.size} aligned {TILE}x{TILE} tiles, the first at {first}, are")


def _visible_share(diff: Diff) -> float:
    return float(diff.significant.mean()) or 1.0


def _confined(diff: Diff, size: int, inside: Array) -> bool:
    """Whether it means something that all faults lie in a region of `size`, sampled where `inside`."""
    wrong = diff.faults.wrong
    dense = wrong >= 0.4 * size * _visible_share(diff) and wrong >= min(size, 3)
    improbable = wrong >= 8 and wrong * math.log2(diff.pair.size / size) >= 40
    # Being right elsewhere counts only where there was something to get wrong.
    vouched = np.count_nonzero(diff.significant & ~inside) * diff.sample.bits_per_match >= 16
    constant = diff.sample.bits_per_match == 0 and not inside.all()
    return (dense or improbable) and bool(vouched or constant)


def _only(name: str, diff: Diff, subject: str, *axes: int) -> Cause:
    census = diff.faults
    noise = "" if census.unequal == census.wrong else " beyond rounding noise"
    return Cause(name, f"only {subject} wrong{noise}", tuple(diff.pair.axes[axis] for axis in axes))


def unwritten(diff: Diff) -> Cause | None:
    pair, census = diff.pair, diff.faults
    if (
        census.held is None
        or len(census.held) != 1
        or census.wrong < min(4, max(2, pair.size // 2), pair.size)
    ):
        return None
    (value,) = census.held
    if pair.size == 1:
        return None
    # A few flags are all alike by chance.
    if pair.format.kind == "bool" and census.wrong < min(RUN, pair.size):
        return None
    raw = take(pair.actual, census.positions[:1])
    fill = f"{value:g}" if value == 0 else f"{value:g} ({hex_bits(raw)})"
    region = _filled_region(diff, value)
    if region:
        return Cause("unwritten", f"{region} holds {fill}")
    if census.wrong >= 2 * RUN and _in_runs(diff, value):
        return Cause(
            "unwritten", f"all {census.wrong:,} wrong elements hold {fill}, those sampled in solid runs"
        )
    return None


def _filled_region(diff: Diff, value: float) -> str | None:
    """The box or the row-major run around the faults, in words, if it holds nothing but `value`."""
    pair, census = diff.pair, diff.faults
    everything = tuple(slice(None) for _ in pair.shape)
    if equals(diff.sample.values.actual, value).all() and _filled(pair, everything, value):
        return "the whole output"
    if _filled(pair, tuple(slice(span.first, span.last + 1) for span in census.spans), value):
        spans = enumerate(zip(census.spans, pair.shape, strict=True))
        names = [pair.name_range(axis, span.indices) for axis, (span, n) in spans if len(span.indices) < n]
        return f"every element of {', '.join(names)}"
    for offset, actual, _ in pair.pieces():
        run = actual.reshape(-1)[max(0, census.first - offset) : max(0, census.last + 1 - offset)]
        if not equals(pair.as_float(run), value).all():
            return None
    return f"every element from {pair.index(census.first)} to {pair.index(census.last)}"


def _filled(pair: RealPair, box: tuple[slice, ...], value: float) -> bool:
    pieces = (pair.as_float(piece) for _, (piece,) in blocks(pair.actual[box]))
    return all(equals(piece, value).all() for piece in pieces)


def _in_runs(diff: Diff, value: float) -> bool:
    """Whether the faults lie in aligned runs of `value` along some axis, as missing rows or tiles do."""
    pair, positions = diff.pair, diff.faults.positions
    positions = positions[spread_over(positions.size, 256), None]
    stride = 1
    for length in reversed(pair.shape):
        along = positions // stride % length
        run = np.minimum(along // RUN * RUN + np.arange(RUN), length - 1)
        values = pair.values_at(positions + (run - along) * stride)
        solid = equals(values.actual, value).all(axis=1).mean()
        # In sparse data a lost element lies in a run of zeros anyway.
        if length >= RUN and solid >= 0.9 and (values.error != 0).mean() > 2 / RUN:
            return True
        stride *= length
    return False


def outlier(diff: Diff) -> Cause | None:
    pair, census = diff.pair, diff.faults
    live = pair.size * _visible_share(diff)
    few = max(1, min(16, live / 6), live / 500)
    if not census.complete or not 0 < census.wrong <= few or pair.size < 3:
        return None
    alone = census.unequal == census.wrong
    if not (alone or diff.census.wrong) or not _enough_is_right(diff):
        return None
    positions = census.positions
    touching = np.isin(positions + 1, positions) | np.isin(positions + pair.width, positions)
    if census.wrong > 3 and touching.mean() > 0.5:
        return None
    error = np.abs(pair.values_at(positions).error)
    worst = int(np.where(np.isnan(error), np.inf, error).argmax())
    size = f"by up to {error[worst]:.3g}" if np.isfinite(error[worst]) else "with a NaN or an infinity"
    return Cause(
        "outlier",
        f"only {counted(census.wrong, 'isolated element')} of {pair.size:,} "
        f"{'is' if census.wrong == 1 else 'are'} wrong{'' if alone else ' beyond rounding noise'}, "
        f"{size} at {pair.index(int(positions[worst]))}",
    )


def _enough_is_right(diff: Diff) -> bool:
    """Unrelated tensors also agree nearly everywhere if they are small, or nearly all zero."""
    right = int(np.count_nonzero(diff.significant & ~diff.wrong_in_sample))
    constant = diff.sample.bits_per_match == 0
    return constant or right * max(diff.sample.bits_per_match, 0.5) >= 8 * min(diff.faults.wrong, 2)
