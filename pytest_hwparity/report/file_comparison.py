"""Judging the tensors of two files or folders, one pair at a time."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from pytest_hwparity.files.matching import Match, squeezed
from pytest_hwparity.files.stored import Stored
from pytest_hwparity.files.text import Text
from pytest_hwparity.numerics.criteria import Bitwise, Criterion
from pytest_hwparity.report.finding import finding
from pytest_hwparity.report.page import figure
from pytest_hwparity.report.tables import table_lines

MOST_DRAWN = 100
_MOST_HEATMAP_BYTES = 32 << 20
# The assertions' remedies, as this command spells them.
_REMEDIES = {
    "use assert_ulp or assert_close": "give --ulp or --rtol",
    "use assert_close or assert_ulp": "give --rtol or --ulp",
    "use assert_psnr or assert_close": "give --psnr or --rtol",
}
_COLUMNS = ("mismatches", "non_finite", "max_abs", "max_ulp", "psnr_db", "pcc")


def judge_stored(
    name: str,
    actual: Stored | None,
    expected: Stored | None,
    criteria: Sequence[Criterion],
    *,
    measure_equal: bool = False,
    draw: bool = False,
) -> dict[str, Any]:
    """One tensor's result. Every criterion must hold. Equal bits get metrics only if `measure_equal`."""
    result: dict[str, Any] = {
        "name": name,
        "actual": actual and actual.where,
        "expected": expected and expected.where,
        "metrics": None,
        "explanations": [],
        "warnings": [],
    }
    if actual is None or expected is None:
        side, other = ("actual", "expected") if actual else ("expected", "actual")
        message = f'"{name}" is only in {side} ({result[side]}), and is missing from {other}'
        return result | {"passed": False, "status": f"only in {side}", "message": message}
    if isinstance(actual, Text) or isinstance(expected, Text):  # printing loses a NaN's sign and payload
        criteria = [Bitwise(any_nan=True) if isinstance(each, Bitwise) else each for each in criteria]
    sides = {name: actual.load()}, {name: expected.load()}
    judged = [criterion.evaluate(*sides) for criterion in criteria]
    failed = [comparison for comparison in judged if not comparison.passed]
    message = "\n".join(dict.fromkeys(comparison.message for comparison in failed))
    if squeezed((actual, expected)) != (actual, expected):
        message += "\nthe shapes differ only in axes of length one; give --squeeze to ignore those"
    result |= {
        "passed": not failed,
        "status": "mismatch" if failed else "match",
        "message": _reworded(message),
    }
    if not failed:
        result["warnings"] = list(
            dict.fromkeys(_reworded(text) for each in judged for text in each.weaknesses)
        )
    pair = (failed or judged)[0].outputs.get(name)
    if pair is not None and (failed or measure_equal or pair.mismatches):
        result |= finding(name, pair, draw=draw and bool(failed))
        if not failed:
            result["metrics"]["limit"] = "; ".join(str(comparison.limit) for comparison in judged)
    return result


def _reworded(message: str) -> str:
    for theirs, ours in _REMEDIES.items():
        message = message.replace(theirs, ours)
    return message


def worst_first(results: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The failures: those with a stray NaN or infinity, the other wrong ones, and those without figures."""

    def badness(result: dict[str, Any]) -> tuple[int, float]:
        if not (metrics := result["metrics"]):
            return 0, 0
        if metrics["non_finite"]:
            return 2, metrics["non_finite"] / metrics["size"]
        # Beside the tensor's own size, or the largest activations would always come first.
        error, peak = float(metrics["max_abs"] or 0), float(metrics["peak"] or 0)
        return 1, error / peak if 0 < peak < math.inf else min(error, 1)

    return sorted((result for result in results if not result["passed"]), key=badness, reverse=True)


def add_heatmaps(
    failed: Sequence[dict[str, Any]], matches: Mapping[str, Match], criteria: Sequence[Criterion]
) -> None:
    """To as many as a page can hold. Each pair is read again, since the worst is only known at the end."""
    room = _MOST_HEATMAP_BYTES
    for result in [result for result in failed if result["metrics"]][:MOST_DRAWN]:
        result |= judge_stored(result["name"], *matches[result["name"]], criteria, draw=True)
        if (room := room - len(json.dumps(result))) < 0:
            break


def result_lines(results: Sequence[dict[str, Any]]) -> list[str]:
    """The first and the worst failure, a table of every tensor, then each other failure and warning."""
    failed = [result for result in results if not result["passed"]]
    leading = {}
    if failed and len(results) > 1:
        first, worst = failed[0], worst_first(results)[0]
        leading = {"first and worst": first} if first is worst else {"first": first, "worst": worst}
    lines = []
    for title, result in leading.items():
        lines += [f"{title} mismatch: {result['name']}", result["message"], ""]
    measured = [result["metrics"] for result in results if result["metrics"]]
    shown = {
        "non_finite": any(each["non_finite"] for each in measured),
        "pcc": any("PCC" in each["limit"] for each in measured),
    }
    columns = [name for name in _COLUMNS if shown.get(name, bool(measured))]
    rows = []
    for result in results:
        metrics = result["metrics"]
        same = result["passed"] and not (metrics and metrics["mismatches"])
        figures = [_cell(metrics, column) for column in columns] if metrics else []
        rows.append([result["name"], "match, no difference" if same else result["status"], *figures])
    lines += table_lines(["tensor", "result", *columns], rows, text_columns=2)
    for result in failed:
        lines += [] if any(result is led for led in leading.values()) else ["", result["message"]]
    return [*lines, "", *(f"warning: {warning}" for result in results for warning in result["warnings"])]


def _cell(metrics: dict[str, Any], column: str) -> str:
    """Error sizes leave out a NaN or an infinity, and must not read as if there were no error."""
    if metrics["non_finite"] and column.startswith("max_") and not metrics[column]:
        return "NaN or inf"
    return figure(metrics[column])
