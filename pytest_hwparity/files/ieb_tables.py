"""What the precision byte of an IEB file means. It is a C++ enum's value, and the enum has changed."""

from __future__ import annotations

import re

from pytest_hwparity.numerics.formats import Format, format_of

# Tables A (to 2023.2), B (2023.3 and 2024.0), C (to 2025.0) and D. Types below a byte have no fixed layout.
_CODES = {
    "float32": (10, 5, 5, 4),
    "float16": (11, 4, 4, 3),
    "bfloat16": (12, 3, 3, 2),
    "float64": (13, 6, 6, 5),
    "bool": (41, 2, 2, 1),
    "int8": (50, 8, 8, 7),
    "int16": (30, 9, 9, 8),
    "int32": (70, 10, 10, 9),
    "int64": (72, 11, 11, 10),
    "uint8": (40, 14, 17, 16),
    "uint16": (60, 15, 18, 17),
    "uint32": (74, 16, 19, 18),
    "uint64": (73, 17, 20, 19),
    "float8_e4m3fn": (None, 19, 22, 21),
    "float8_e5m2": (None, 20, 23, 22),
    "float8_e8m0fnu": (None, None, 26, 25),
}

TABLES: dict[str, dict[int, Format]] = {
    table: {code: format_of(name) for name, codes in _CODES.items() if (code := codes[column]) is not None}
    for column, table in enumerate("ABCD")
}
#: cpu_dump_check.py writes the model's outputs with a table of its own. From 2024 it is B, but for uint32.
SCRIPT_2024 = "script"
TABLES[SCRIPT_2024] = {**TABLES["B"], 15: format_of("uint32")}
NEWEST = "D"


def tables_of(version: str, *, output: bool) -> list[str]:
    """The tables that this release may have used, likeliest first. `output` is for a model's outputs."""
    found = re.match(r"\s*(20\d\d)\.(\d+)", version)
    if not found:
        raise ValueError(f"{version!r:.40} is not an OpenVINO version; write it as in 2024.6")
    release = int(found[1]), int(found[2])
    table = "ABCD"[sum(release >= first for first in ((2023, 3), (2024, 1), (2025, 1)))]
    if not output:
        return [table]
    return ["A", table] if release[0] < 2024 else [table, SCRIPT_2024, "A"]


def fitting(code: int, item_size: int | None) -> dict[str, Format]:
    """The format in each table that has this code at this size. An empty tensor has no size to go by."""
    return {
        name: table[code]
        for name, table in TABLES.items()
        if code in table and item_size in (None, table[code].dtype.itemsize)
    }
