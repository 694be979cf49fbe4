"""A fixed list of the shapes at which kernels go wrong. It needs neither numpy nor Hypothesis."""

from __future__ import annotations

from numbers import Integral

from pytest_hwparity.inputs.shapes import LateShape, Shape, size_order

_MOST_AXES = 6


def edge_shapes(rank: int = 2, *, tile: int = 32, max_side: int = 65537) -> list[Shape]:
    """Shapes for `@pytest.mark.shapes(*edge_shapes())`, in the order in which they run."""
    for name, value in (("rank", rank), ("tile", tile), ("max_side", max_side)):
        if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
            raise ValueError(f"{name} must be a whole number, 1 or more, not {value!r}")
    if rank > _MOST_AXES:
        raise ValueError(f"rank is {rank}, but edge_shapes makes at most {_MOST_AXES} dimensions")

    def ending_in(*sides: int) -> Shape:
        return tuple(int(min(max(side, 1), max_side)) for side in ((2,) * rank + sides)[-rank:])

    wide, many_tiles = ending_in(tile, 2 * tile, 3 * tile), ending_in(3, 8 * tile + 1, 4 * tile + 3)
    found = {
        (1,) * rank,
        ending_in(3, 2, 6),
        ending_in(tile + 2, tile - 1, tile + 1),
        ending_in(tile, tile, tile),
        ending_in(tile - 2, tile + 1, tile - 1),
        ending_in(tile + 8, tile, 2 * tile + 8),
        wide,
        ending_in(tile, 3 * tile, 2 * tile),  # the same volume, for a cache keyed on size
        ending_in(2, 4 * tile, 8 * tile),
        many_tiles,
    }
    if rank > 2:
        found |= {ending_in(8 * tile + 1, 4 * tile + 3, 3), ending_in(4 * tile + 3, 3, 8 * tile + 1)}
    # Each axis in turn is 1, then longer than a block of threads, then longer than 16 bits can count.
    for length, others in ((1, tile + 1), (4099, 3), (65537, 2)):
        for axis in range(rank):
            sides = [others if other >= rank - 3 else 1 for other in range(rank)]
            found.add(ending_in(*sides[:axis], length, *sides[axis + 1 :]))
    for after, smaller in (
        (wide, (tile - 5, 2 * tile - 3, 3 * tile - 6)),
        (many_tiles, (2, tile + 5, tile + 13)),
    ):
        late = LateShape(ending_in(*smaller))
        late.after = after
        found.add(late)  # unless it is there already
    return sorted(found, key=lambda shape: size_order(shape) or ())
