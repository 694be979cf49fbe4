"""How far a known deviation may grow before it is news: an entry's `at_most`."""

from __future__ import annotations

import math
from collections.abc import Mapping, MutableMapping
from typing import Any

from pytest_hwparity.checks.operators.batches import can_be_exhaustive
from pytest_hwparity.checks.operators.cases import Row
from pytest_hwparity.checks.operators.judging import KINDS
from pytest_hwparity.checks.operators.table import OPERATORS

#: For each kind of deviation, the most wrong results (`count`) and the largest error (`ulp`).
Ceilings = Mapping[str, Mapping[str, float]]

_HEADROOM = 2
_UNITS = {"count": "wrong results", "ulp": "ULP"}


def require_valid(ceilings: Mapping[str, Any]) -> None:
    for kind, limits in ceilings.items():
        if kind not in KINDS:
            raise ValueError(f"unknown kind {kind!r} in at_most; choose from {', '.join(KINDS)}")
        if not isinstance(limits, dict) or not all(
            name in _UNITS and type(limit) in (int, float) and limit >= 0 for name, limit in limits.items()
        ):
            raise ValueError(f"write at_most with numbers, as in {{{kind} = {{count = 100, ulp = 8}}}}")


def _sizes(row: Row, deviation: Mapping[str, Any]) -> dict[str, float]:
    # Counts are those of the default sweep, which holds the quick one.
    longer = row["sweep"] == "exhaustive" and can_be_exhaustive(OPERATORS[row["op"]], row["dtype"])
    count = {} if longer else {"count": deviation["count"]}
    return count | {"ulp": float(deviation["worst"]["ulp"])}


def ceiling_for(row: Row, deviation: Mapping[str, Any]) -> dict[str, int]:
    """An error too large for a TOML integer, such as an infinite one, gets no limit."""
    sizes = _sizes(row, deviation).items()
    return {name: math.ceil(_HEADROOM * size) for name, size in sizes if _HEADROOM * size < 2**63}


def excess(ceilings: Ceilings, row: Row, deviation: Mapping[str, Any]) -> str:
    """How the deviation passes its ceiling, or nothing."""
    limits = ceilings.get(deviation["kind"], {})
    return "; ".join(
        f"{size:,.7g} {_UNITS[name]}, at most {limits[name]:,} expected"
        for name, size in _sizes_above(limits, row, deviation).items()
    )


def raise_passed(limits: MutableMapping[str, float], row: Row, deviation: Mapping[str, Any]) -> None:
    """Make room for the deviation. A limit that it keeps within stays as it is."""
    wanted = ceiling_for(row, deviation)
    for name in _sizes_above(limits, row, deviation):
        if name in wanted:
            limits[name] = wanted[name]
        else:
            del limits[name]


def _sizes_above(limits: Mapping[str, float], row: Row, deviation: Mapping[str, Any]) -> dict[str, float]:
    return {name: size for name, size in _sizes(row, deviation).items() if size > limits.get(name, math.inf)}
