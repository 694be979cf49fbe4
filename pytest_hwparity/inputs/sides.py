"""The lengths and shapes at which tiled kernels go wrong.

Hypothesis draws a plain length and an aim, and the aim lowers the length to the nearest edge of its kind.
A longer draw never gives a shorter side and the first aim changes nothing, so shrinking stops at the
exact boundary of a fault. A choice between separate strategies would stop at the nearest edge instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from pytest_hwparity.inputs.shapes import Shape

Aim = Callable[[int, int], int]  # (length, tile) -> the longest such edge; too long if there is none


def _prime_up_to(length: int, tile: int) -> int:
    candidates = range(length, 1, -1)
    return next((n for n in candidates if all(n % factor for factor in range(2, math.isqrt(n) + 1))), 2)


AIMS: dict[str, Aim] = {
    "any": lambda length, tile: length,
    "multiple": lambda length, tile: max(length - length % tile, tile),
    "multiple+1": lambda length, tile: length - (length - 1) % tile,
    "multiple-1": lambda length, tile: max(length - (length + 1) % tile, tile - 1),
    "prime": _prime_up_to,
    "tile": lambda length, tile: tile,
    "tile+1": lambda length, tile: tile + 1,
    "tile-1": lambda length, tile: tile - 1,
    "one": lambda length, tile: 1,
}


def aimed(length: int, aim: str, tile: int, min_side: int) -> int:
    edge = AIMS[aim](length, tile)
    return edge if min_side <= edge <= length else length


def equal_volumes(rank: int, min_side: int, max_side: int, tile: int, max_elements: int) -> list[Shape]:
    """Shapes with one element count, which a program cache keyed on size confuses. Whole tiles if any fit."""
    if rank < 2:
        return []
    leading = (max(min_side, 1),) * (rank - 2)
    for unit in (tile, *range(min(tile, max_side // 2), 0, -1)):
        for factors in ((1, 2, 3, 6), (1, 2)):
            family = [
                (*leading, rows * unit, columns * unit)
                for rows, columns in zip(factors, reversed(factors), strict=True)
                if min_side <= min(rows, columns) * unit and max(rows, columns) * unit <= max_side
            ]
            if family and math.prod(family[0]) <= max_elements:
                return family
    return []
