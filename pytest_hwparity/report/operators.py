"""The operator suite's results and a fingerprint, as a report and in words."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pytest_hwparity.device import DeviceInfo
from pytest_hwparity.files.versions import FORMAT_VERSION
from pytest_hwparity.report.tables import table_lines

Row = dict[str, Any]

_SWEEPS = {
    "smallest": "a quick subset of the inputs (--smallest): what conforms here may deviate in a full run",
    "default": "the default sweep",
    "exhaustive": "the default sweep, with every float32 for unary operators and casts",
}
_VALUES_SHOWN = 4
_LETTERS = {"accuracy": "A", "specials": "S", "subnormals": "U"}
KEY = "ok: conforms; -: unsupported; deviates in A: accuracy, S: special values, U: subnormals; (known)"


def about_device(info: DeviceInfo) -> dict[str, Any]:
    return {"device": info.id, "kind": info.kind, "versions": dict(info.versions), "ran_on": str(info)}


def operator_report(
    info: DeviceInfo, depth: str, rows: Sequence[Row], not_run: Sequence[str]
) -> dict[str, Any]:
    counts = {v: sum(row["verdict"] == v for row in rows) for v in ("conforms", "deviates", "unsupported")}
    known, stale = sum(row["expected"] for row in rows), sum(len(row["stale"]) for row in rows)
    parts = [
        f"{counts['conforms']} conform",
        f"{counts['deviates']} deviate" + f" ({known} known)" * bool(known),
        f"{counts['unsupported']} unsupported",
        *[f"{len(not_run)} not run"] * bool(not_run),
        *[f"{stale} stale {'entry' if stale == 1 else 'entries'}"] * bool(stale),
    ]
    ran = counts["conforms"] + counts["deviates"]
    return {
        "format": "hwparity-ops",
        "version": FORMAT_VERSION,
        **about_device(info),
        "sweep": depth,
        "sweep_note": _SWEEPS[depth],
        "passed": bool(ran) and counts["deviates"] == known and not stale and not not_run,
        "summary": ", ".join(parts),
        "counts": counts | {"known": known, "stale": stale},
        "not_run": list(not_run),
        "results": list(rows),
    }


def number(value: Any, dtype: str = "") -> str:
    """With enough digits to tell it from its neighbours."""
    if isinstance(value, list):
        shown = ", ".join(number(element, dtype) for element in value[:_VALUES_SHOWN])
        return f"[{shown}{f', ... {len(value)} values' * (len(value) > _VALUES_SHOWN)}]"
    if isinstance(value, float) and dtype != "float64" and abs(value) < 3.5e38:
        with np.errstate(all="ignore"):
            return str(np.float32(value)) if float(np.float32(value)) == value else repr(value)
    return str(value)


def example(row: Row, deviation: Mapping[str, Any]) -> str:
    worst, result = deviation["worst"], row["op"].partition("astype_")[2] or row["dtype"]
    inputs = [number(value, row["dtype"]) for value in worst["inputs"]]
    if inputs == ["nan"]:
        inputs = [f"nan {worst['input_bits'][0]}"]
    text = f"{row['op']}({', '.join(inputs)}) = {number(worst['got'], result)}"
    text += f", expected {number(worst['expected'], result)}"
    if deviation["kind"] in ("inexact", "subnormal") and "float" in result and worst["ulp"] != "inf":
        allowed = "not the nearest" if worst["limit_ulp"] == 0.5 else f"{worst['limit_ulp']:.3g} allowed"
        text += f" ({worst['ulp']:.4g} ULP, {allowed})"
    return text


def whole_inputs(row: Row, deviation: Mapping[str, Any]) -> dict[str, str]:
    """By name, each operand of the example that `number` cuts short, with every value."""
    return {
        name: f"[{', '.join(number(element, row['dtype']) for element in operand)}]"
        for name, operand in zip("xy", deviation["worst"]["inputs"], strict=False)
        if isinstance(operand, list) and len(operand) > _VALUES_SHOWN
    }


def extent(row: Row, deviation: Mapping[str, Any]) -> str:
    def span(low: Any, high: Any) -> str:
        ends = [f"{end:.6g}" if isinstance(end, float) else str(end) for end in (low, high)]
        return " to ".join(dict.fromkeys(ends))

    spans = [
        f"{name} {' and '.join(span(*ends) for ends in ranges)}"
        for name, ranges in zip("xy", deviation["ranges"], strict=False)
        if ranges
    ]
    tested = row["aspects"][deviation["aspect"]]["tested"]
    return "; ".join([f"{deviation['count']:,} of {tested:,}", *spans])


def worst_of(row: Row) -> str:
    return "; ".join(example(row, deviation) for deviation in row["deviations"])


def row_lines(row: Row) -> list[str]:
    lines = [f"  {row['fault']}"] if "fault" in row else []
    for deviation in row["deviations"]:
        known = " (known)" if deviation.get("known") else ""
        lines.append(f"  {deviation['aspect']}, {deviation['kind']}{known}: {example(row, deviation)}")
        lines.append(f"    {extent(row, deviation)}")
        if deviation.get("worse"):
            lines.append(f"    WORSE than its entry: {deviation['worse']}")
    lines += [f"  likely cause: {cause['id']} - {cause['evidence']}" for cause in row.get("causes", ())[:1]]
    lines += [f"  weak: it conforms, but {row['weakness']}"] if "weakness" in row else []
    lines += [f"  STALE: {complaint}" for complaint in row.get("stale", ())]
    lines += [f"  note: {row['note']}"] if "note" in row else []
    return [f"{row['op']} {row['dtype']}", *lines] if lines else []


def cell(row: Row) -> str:
    if "fault" in row:
        return str(row["fault"].partition(":")[0])
    if row["verdict"] != "deviates":
        return "ok" if row["verdict"] == "conforms" else "-"
    letters = "".join(_LETTERS[name] for name, aspect in row["aspects"].items() if aspect["wrong"])
    return f"({letters})" if row["expected"] else letters


def standing(row: Row) -> str:
    """The verdict, or what the file of known deviations makes of it."""
    if any(deviation.get("worse") for deviation in row["deviations"]):
        return "worse"
    if row["verdict"] == "deviates" and not row["expected"]:
        return "deviates"
    return "stale" if row["stale"] else "known" if row["expected"] else str(row["verdict"])


def tone(row: Row) -> str:
    return {"conforms": "good", "known": "notice", "unsupported": "idle"}.get(standing(row), "bad")


def with_tone(rows: Sequence[Row], wanted: str) -> list[Row]:
    return [row for row in rows if tone(row) == wanted]


def grid(rows: Sequence[Row]) -> tuple[list[str], dict[str, dict[str, Row]]]:
    """The formats, and each operator's rows by format."""
    by_operator: dict[str, dict[str, Row]] = {}
    for row in rows:
        by_operator.setdefault(row["op"], {})[row["dtype"]] = row
    return list(dict.fromkeys(row["dtype"] for row in rows)), by_operator


def short_name(dtype: str) -> str:
    return dtype.removeprefix("float8_").replace("float", "f").replace("uint", "u").replace("int", "i")


def height(ulp: float) -> float:
    """From 0 to 1: logarithmic from 1/16 ULP to 2^24, where it is cut off."""
    return min(max((math.log2(ulp) + 4) / 28, 0), 1) if ulp else 0


def operator_lines(report: Mapping[str, Any]) -> list[str]:
    rows = report["results"]
    details = [line for row in rows if row["stale"] or not row["expected"] for line in row_lines(row)]
    formats, by_operator = grid(rows)
    cells = [[op, *(cell(own[f]) if f in own else "" for f in formats)] for op, own in by_operator.items()]
    return [
        *details,
        *[""] * bool(details),
        *table_lines(["", *map(short_name, formats)], cells),
        KEY,
        "",
        f"ran on {report['ran_on']}",
        f"with {report['sweep_note']}",
        report["summary"],
    ]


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
