"""One tensor's comparison as plain data, for JSON and for the page's `finding` macro."""

from __future__ import annotations

from typing import Any

from pytest_hwparity.numerics.metrics import survey
from pytest_hwparity.numerics.pair import TensorComparison
from pytest_hwparity.report.heatmap import Heatmap
from pytest_hwparity.report.histogram import UlpHistogram


def finding(name: str, pair: TensorComparison, *, draw: bool) -> dict[str, Any]:
    """The metrics and causes, and if `draw`, a heatmap and a ULP histogram from one reading of the pair."""
    causes = [] if pair.passed else pair.explanations
    found = {
        "name": name,
        "metrics": pair.metrics(),
        "explanations": [{"id": cause.id, "evidence": cause.evidence} for cause in causes],
    }
    if draw and pair.size:
        heatmap, histogram = Heatmap(pair.shape), UlpHistogram()
        survey(pair.actual, pair.expected, heatmap.add, histogram.add)
        found |= {"heatmap": heatmap.data(pair.worst_index), "histogram": histogram.data()}
    return found


def without_heatmaps(data: Any) -> Any:
    """A copy of `data` for programs, which have the tensors themselves."""
    if isinstance(data, dict):
        return {
            key: without_heatmaps(value)
            for key, value in data.items()
            if not (key == "heatmap" and isinstance(value, dict))
        }
    return list(map(without_heatmaps, data)) if isinstance(data, list) else data
