"""Tests down, devices across."""

from __future__ import annotations

import re
from typing import Any


def without_device(test: str, device: str) -> str:
    """A test's id without the parameter that a matrix of devices added."""
    part = re.escape(device)
    name, bracket, parameters = test.partition("[")
    return name + re.sub(rf"^\[{part}\]$|(?<=^\[){part}-|-{part}(?=[-\]])", "", bracket + parameters, count=1)


def matrix(tests: list[dict[str, Any]]) -> dict[str, Any]:
    """`rows` has, by file and name, a cell for each of `devices`. A cell lists positions in `tests`."""
    devices = sorted({(test["device"], test["kind"]) for test in tests})
    rows: dict[str, dict[str, list[list[int]]]] = {}
    for position, test in enumerate(tests):
        file, _, name = test["name"].partition("::")
        cells = rows.setdefault(file, {}).setdefault(name, [[] for _ in devices])
        cells[devices.index((test["device"], test["kind"]))].append(position)
    return {"devices": devices, "rows": rows}
