"""A fingerprint as a table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pytest_hwparity.report.tables import table_lines


def fingerprint_lines(report: Mapping[str, Any]) -> list[str]:
    formats = list(dict.fromkeys(row["dtype"] for row in report["results"]))
    cells: dict[str, list[str]] = {}
    notes = []
    for row in report["results"]:
        answer, _, seen = row["answer"].partition(": ")
        cells.setdefault(row["probe"], []).append("-" if answer == "unsupported" else answer)
        if detail := row.get("fault", seen):
            notes.append(f"{row['probe']} {row['dtype']}: {detail}")
    table = table_lines(
        ["", *formats], [[probe, *answers] for probe, answers in cells.items()], len(formats) + 1
    )
    return [*table, "-: unsupported", *notes, f"ran on {report['ran_on']}"]
