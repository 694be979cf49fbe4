"""Judging the tensors of two files or folders, one pair at a time."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from pytest_hwparity.files.matching import Match
from pytest_hwparity.files.stored import Stored
from pytest_hwparity.numerics.comparison import Comparison
from pytest_hwparity.numerics.errors import ParityError, WeakCheckWarning
from pytest_hwparity.report.finding import finding
from pytest_hwparity.report.page import figure
from pytest_hwparity.report.tables import table_lines

Assertion = Callable[[Any, Any], Comparison]

MOST_DRAWN = 100
_COLUMNS = ("mismatches", "max_abs", "max_ulp", "psnr_db")


def judge_files(
    matches: Mapping[str, Match], assertions: Sequence[Assertion], *, measure_equal: bool, draw: bool
) -> Iterator[dict[str, Any]]:
    """A result for each name. Every assertion must hold. Equal bits get metrics only if `measure_equal`."""
    drawn = 0
    for name, (actual, expected) in matches.items():
        result: dict[str, Any] = {
            "name": name,
            "actual": actual and actual.where,
            "expected": expected and expected.where,
            "metrics": None,
            "explanations": [],
            "warnings": [],
        }
        if actual and expected:
            result |= _judge(name, actual, expected, assertions, measure_equal, draw and drawn < MOST_DRAWN)
            drawn += "heatmap" in result
        else:
            side, other = ("actual", "expected") if actual else ("expected", "actual")
            message = f'"{name}" is only in {side} ({result[side]}), and is missing from {other}'
            result |= {"passed": False, "status": f"only in {side}", "message": message}
        yield result


def _judge(
    name: str,
    actual: Stored,
    expected: Stored,
    assertions: Sequence[Assertion],
    measure_equal: bool,
    draw: bool,
) -> dict[str, Any]:
    sides = {name: actual.load()}, {name: expected.load()}
    passes, errors = [], []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", WeakCheckWarning)
        for assertion in assertions:
            try:
                passes.append(assertion(*sides))
            except ParityError as error:
                # The traceback would keep the files mapped until the next garbage collection.
                errors.append(error.with_traceback(None))
    weak = [str(warning.message) for warning in caught if warning.category is WeakCheckWarning]
    result: dict[str, Any] = {
        "passed": not errors,
        "status": "mismatch" if errors else "match",
        "message": "\n".join(map(str, errors)),
        "warnings": [] if errors else list(dict.fromkeys(weak)),
    }
    comparison = errors[0].comparison if errors else passes[0]
    if comparison and (errors or measure_equal or comparison.mismatches):
        result |= finding(name, comparison.outputs[name], draw=draw and bool(errors))
        if not errors:
            result["metrics"]["limit"] = "; ".join(str(passed.limit) for passed in passes)
    return result


def result_lines(results: Sequence[dict[str, Any]]) -> list[str]:
    """A table of every tensor, then each failure and warning."""
    rows = []
    for result in results:
        metrics = result["metrics"]
        figures = [figure(metrics[column]) for column in _COLUMNS] if metrics else []
        same = result["passed"] and not (metrics and metrics["mismatches"])
        rows.append([result["name"], "match, no difference" if same else result["status"], *figures])
    columns = _COLUMNS if any(result["metrics"] for result in results) else ()
    lines = table_lines(["tensor", "result", *columns], rows, text_columns=2)
    for result in results:
        lines += ["", result["message"]] if result["message"] else []
    return [*lines, "", *(f"warning: {warning}" for result in results for warning in result["warnings"])]
