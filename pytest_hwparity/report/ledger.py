"""The metrics of one test's comparisons, in a size that does not grow with their number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pytest_hwparity.numerics.comparison import Comparison

MOST_ROWS = 100

Row = dict[str, Any]

_WORST: dict[str, Any] = {
    **dict.fromkeys(("mismatches", "non_finite", "max_abs", "max_rel", "max_ulp", "rms"), max),
    **dict.fromkeys(("psnr_db", "pcc"), min),
}


class Ledger:
    """A row for each stage, oracle, output and verdict: a count, and each figure's worst value."""

    def __init__(self) -> None:
        self.comparisons = 0
        self._rows: dict[tuple[object, ...], Row] = {}

    def add(self, stage: str | None, against: str, passed: bool, comparison: Comparison | None) -> None:
        """`comparison` is None where the verdict came without figures."""
        self.comparisons += 1
        for output, pair in (comparison.outputs if comparison else {"": None}).items():
            verdict = passed if pair is None or pair.passed is None else pair.passed
            key: tuple[object, ...] = (stage, against, output, verdict)
            if key not in self._rows and len(self._rows) >= MOST_ROWS:
                key = (None, "other comparisons", "", verdict)
            labels = dict(zip(("stage", "against", "output", "passed"), key, strict=True))
            row = self._rows.setdefault(key, {**labels, "count": 0, "metrics": None})
            row["count"] += 1
            # Equal bits cannot worsen a row, and are far quicker to establish than the figures.
            if pair is not None and (row["metrics"] is None or pair.mismatches):
                row["metrics"] = worst_of([found for found in (row["metrics"], pair.metrics()) if found])

    def rows(self) -> list[Row]:
        return [dict(row) for row in self._rows.values()]


def worst_of(metrics: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Each figure's worst value. The shape, limit and the like are those beside the largest error."""
    # A tensor that is constant and right has no correlation, and should not hide that of the others.
    telling = [found for found in metrics if found["mismatches"]] or list(metrics)
    merged = dict(max(telling, key=lambda found: float(found["max_abs"] or 0)))
    for name, pick in _WORST.items():
        values = [found[name] for found in telling]
        merged[name] = None if None in values else pick(values, key=float)
    return merged


def junit_properties(metrics: Sequence[dict[str, Any]]) -> dict[str, object]:
    if not metrics:
        return {}
    worst = worst_of(metrics)
    properties = {f"hw_{name}": "undefined" if worst[name] is None else worst[name] for name in _WORST}
    if causes := dict.fromkeys(cause for found in metrics for cause in found["causes"]):
        properties["hw_causes"] = ",".join(causes)
    return properties
