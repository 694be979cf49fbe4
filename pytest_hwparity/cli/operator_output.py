"""What `hwparity ops` lists and draws."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pytest_hwparity.checks.operators.cases import Case
from pytest_hwparity.checks.operators.table import OPERATORS
from pytest_hwparity.checks.operators.tally import axis_position
from pytest_hwparity.cli.output import show
from pytest_hwparity.files.versions import FORMAT_VERSION
from pytest_hwparity.numerics.formats import FORMATS
from pytest_hwparity.report import operators
from pytest_hwparity.report.page import write_page
from pytest_hwparity.report.tables import table_lines


def list_operators(cases: Sequence[Case], as_json: bool) -> int:
    listed = [
        {
            "op": operator.name,
            "bound": operator.bound.text,
            "source": operator.bound.source,
            "special_cases": operator.specials,
            "formats": " ".join(case.dtype for case in cases if case.op == operator.name),
        }
        for operator in (OPERATORS[name] for name in dict.fromkeys(case.op for case in cases))
    ]
    lines = table_lines(list(listed[0]), [list(row.values()) for row in listed], text_columns=5)
    show({"format": "hwparity-operators", "version": FORMAT_VERSION, "operators": listed}, lines, as_json)
    return 0


def _ticks(dtype: str) -> list[tuple[float, str]]:
    fmt = FORMATS[dtype]
    sizes = np.array(
        [size for size in ([1, 100] if fmt.kind == "float" else [16, 1e4]) if size < fmt.max / 4]
    )
    marks = np.concatenate([-sizes, [0], sizes])
    inner = zip(axis_position(marks, fmt).tolist(), (f"{mark:g}" for mark in marks), strict=True)
    return [(-1, "-max"), *inner, (1, "max")]


def write_operator_page(path: Path, report: dict[str, Any]) -> None:
    ticks = {row["dtype"]: _ticks(row["dtype"]) for row in report["results"]}
    write_page(path, "operators.html", report=report, ticks=ticks, words=operators)
