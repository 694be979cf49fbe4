"""Blame as an assertion, for `hw.check_layers`."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Any

from pytest_hwparity.families.openvino.layers.blame import blame
from pytest_hwparity.families.openvino.layers.job import Job
from pytest_hwparity.families.openvino.running import Target
from pytest_hwparity.families.openvino.steps import Steps
from pytest_hwparity.numerics.assertions import compare
from pytest_hwparity.numerics.comparison import Comparison
from pytest_hwparity.numerics.errors import ParityError, WeakCheckWarning
from pytest_hwparity.numerics.listeners import announce_result
from pytest_hwparity.report.extras import require_extra
from pytest_hwparity.report.finding import without_heatmaps
from pytest_hwparity.report.layers import layer_lines, summary_of, write_layers_page

__tracebackhide__ = True


class LayerError(ParityError):
    """`blamed` has the guilty layers' friendly names, worst first, and `report` all that was found."""

    def __init__(
        self, message: str, comparison: Comparison | None = None, report: dict[str, Any] | None = None
    ) -> None:
        super().__init__(message, comparison)
        self.report = report or {}
        self.blamed: list[str] = self.report.get("blamed", [])


def check_layers(
    target: Target, model: Any, reference: Any, *, html: str | os.PathLike[str] | None = None, **options: Any
) -> dict[str, Any]:
    """Runs in this process: the supervisor of `hw` tests reports a crash or a hang."""
    if html:
        require_extra("html", "jinja2")
    drawn, verdict = blame(Job(model, reference, draw=bool(html), **options), target, Steps())
    assert verdict
    drawn["summary"] = summary_of(drawn)
    if html:
        write_layers_page(Path(html), drawn)
    report: dict[str, Any] = without_heatmaps(drawn)
    if verdict.passed:
        actual, expected = (
            {name: side[index] for index, name in enumerate(verdict.names)}
            for side in (verdict.actual, verdict.expected)
        )
        announce_result("the reference", verdict.feeds, actual, expected)
        for weakness in verdict.weaknesses:
            warnings.warn(weakness, WeakCheckWarning, stacklevel=3)
        return report
    got, want = verdict.actual, verdict.expected
    wrong = {verdict.names[i]: i for i in verdict.errors if i in want and got[i].shape == want[i].shape}
    sides = ({name: side[index] for name, index in wrong.items()} for side in (got, want))
    *details, summary = layer_lines(report)
    raise LayerError("\n".join([summary, *details]), compare(*sides).freeze() if wrong else None, report)
