"""Shapes as test cases: valid, named, and smallest first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

Shape = tuple[int, ...]
ShapeLike = int | Sequence[int]


class LateShape(tuple[int, ...]):
    """A shape that runs after a larger one, so that it meets the tables and workspaces which that left."""

    after: Shape


def _is_side(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0


def as_shape(value: Any) -> Shape:
    """A bare number is one dimension, as in numpy."""
    if isinstance(value, LateShape):
        return value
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
    if isinstance(value, LateShape):
        return math.prod(value.after), (*value.after, *value)
    if isinstance(value, tuple | list) and not all(map(_is_side, value)):
        keys = [key for part in value if (key := size_order(part))]
        if len(keys) < len(value):
            return None
        return sum(size for size, _ in keys), tuple(side for _, sides in keys for side in sides)
    if isinstance(value, tuple | list) or _is_side(value):
        shape = as_shape(value)
        return math.prod(shape), shape
    return None
