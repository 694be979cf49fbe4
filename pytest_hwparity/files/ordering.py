"""The order in which tensors are listed: that of saving, wherever a file keeps it."""

from __future__ import annotations

import re
from collections.abc import Collection


def natural_order(name: str) -> tuple[str, str]:
    """layer2 before layer10, and a module after its parts, as they are computed."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name) + ".\U0010ffff", name


def is_natural(names: Collection[str]) -> bool:
    return list(names) == sorted(names, key=natural_order)


def merged_order(*sides: Collection[str]) -> list[str]:
    """Every name, led by the first side that has an order of its own."""
    names = [name for side in sorted(sides, key=is_natural) for name in side]
    return sorted({*names}, key=natural_order) if all(map(is_natural, sides)) else list(dict.fromkeys(names))
