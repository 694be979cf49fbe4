"""Shapes as test cases: valid, named, and smallest first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

Shape = tuple[int, ...]
ShapeLike = int | Sequence[int]

_MOST_AXES = 6


def _is_side(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0


def edge_shapes(rank: int = 2, *, tile: int = 32, max_side: int = 65537) -> list[Shape]:
    """Fixed shapes at which kernels go wrong, smallest first. No side exceeds `max_side`."""
    for name, value in (("rank", rank), ("tile", tile), ("max_side", max_side)):
        if not _is_side(value) or value < 1:
            raise ValueError(f"{name} must be a whole number, 1 or more, not {value!r}")
    if rank > _MOST_AXES:
        raise ValueError(f"rank is {rank}, but edge_shapes makes at most {_MOST_AXES} dimensions")
    # The last three sides of each. Two have one volume, for caches keyed on size.
    endings = [
        (1, 1, 1),
        (3, 2, 6),
        (tile + 2, tile - 1, tile + 1),
        (tile, tile, tile),
        (tile - 2, tile + 1, tile - 1),
        (tile + 8, tile, 2 * tile + 8),
        (tile, 2 * tile, 3 * tile),
        (tile, 3 * tile, 2 * tile),
        (2, 4 * tile, 8 * tile),
        (3, 8 * tile + 1, 4 * tile + 3),
    ]
    found = [((1 if ending == (1, 1, 1) else 2,) * rank + ending)[-rank:] for ending in endings]
    # Each axis in turn is 1, then longer than a block of threads, then longer than 16 bits can count.
    for length, others in ((1, tile + 1), (4099, 3), (65537, 2)):
        for axis in range(rank):
            sides = [others if other >= rank - 3 else 1 for other in range(rank)]
            found.append((*sides[:axis], length, *sides[axis + 1 :]))
    shapes = {tuple(min(max(side, 1), max_side) for side in shape) for shape in found}
    return sorted(shapes, key=lambda shape: (math.prod(shape), shape))


def as_shape(value: Any) -> Shape:
    """A bare number is one dimension, as in numpy."""
    sides = value.tolist() if hasattr(value, "tolist") else value
    sides = sides if isinstance(sides, tuple | list) else [sides]
    remedy = "give whole numbers of 0 or more, such as (32, 96)"
    if not all(isinstance(side, Integral) and not isinstance(side, bool) for side in sides):
        raise TypeError(f"{value!r} is not a shape; {remedy}")
    if not all(map(_is_side, sides)):
        raise ValueError(f"shape {value!r} has a negative side; {remedy}")
    return tuple(map(int, sides))


def shape_id(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def size_order(value: object) -> tuple[int, Shape] | None:
    """A key that sorts by element count, or None if `value` has no size.

    A plain `parametrize("shape", ...)` may also hold lengths, or one shape for each operand.
    """
    if isinstance(value, tuple | list) and not all(map(_is_side, value)):
        keys = [key for part in value if (key := size_order(part))]
        if len(keys) < len(value):
            return None
        return sum(size for size, _ in keys), tuple(side for _, sides in keys for side in sides)
    if isinstance(value, tuple | list) or _is_side(value):
        shape = as_shape(value)
        return math.prod(shape), shape
    return None
