"""What blame found, as text, as a page and as an assertion."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pytest_hwparity.blame.judging import Layer
from pytest_hwparity.blame.options import Options
from pytest_hwparity.blame.outputs import OutputCheck
from pytest_hwparity.files.versions import FORMAT_VERSION
from pytest_hwparity.numerics.comparison import Comparison, json_number
from pytest_hwparity.numerics.errors import ParityError, WeakCheckWarning
from pytest_hwparity.numerics.listeners import announce_result
from pytest_hwparity.report.finding import without_heatmaps
from pytest_hwparity.report.page import write_page
from pytest_hwparity.report.tables import table_lines
from pytest_hwparity.words import counted, some

_FEWEST_ROWS, _MOST_ROWS, _MOST_LISTED = 5, 20, 8
_FIGURES = ("local", "limit", "accumulated")
_WIDTH, _HEIGHT, _LEFT, _TOP, _FLOOR = 1100, 240, 50, 14, 1e-8

_SUMMARIES = {
    "layer": "mismatch: blamed {names}",
    "rounding": "mismatch: no layer is off by more than rounding explains; the worst is {first}",
    "fusion": "mismatch: fusion fault at {first}, which is right when tapped and wrong when fused",
    "accumulated": "mismatch: no layer is wrong alone; the error first grows too large at {first}",
    "shape": "mismatch: {first} is the first layer whose shape or type is not the reference's",
    "outputs": "mismatch: the two sides do not have the same outputs; those that both have match",
    "crash": "mismatch: {runtime} crashed or hung on the untapped model",
    None: "mismatch: no layer could be blamed",
}


class LayerError(ParityError):
    """`blamed` has the guilty layers' names, worst first, and `report` all that was found."""

    def __init__(
        self, message: str, comparison: Comparison | None = None, report: dict[str, Any] | None = None
    ) -> None:
        super().__init__(message, comparison)
        self.report = report or {}
        self.blamed: list[str] = self.report.get("blamed", [])


def new_report(tested: dict[str, Any], crashes: list[str], notes: list[str]) -> dict[str, Any]:
    return {
        "format": "hwparity-layers",
        "version": FORMAT_VERSION,
        "passed": False,
        "fault": None,
        "blamed": [],
        "tested": tested,
        "reference": None,
        "outputs": [],
        "layers": [],
        "unmatched": [],
        "not_tapped": [],
        "unjudged": 0,
        "batches": 0,
        "saved": None,
        "crashes": crashes,
        "notes": notes,
    }


def verdict_fields(layers: Sequence[Layer], blamed: Sequence[Layer]) -> dict[str, Any]:
    """The report's `blamed` and `layers`: the blamed ones first, and then the rest, worst first."""
    rank = {id(layer): place for place, layer in enumerate(blamed)}
    ranked = sorted(layers, key=lambda layer: (rank.get(id(layer), len(rank)), -layer.local, layer.port))
    return {
        "blamed": list(dict.fromkeys(layer.name for layer in blamed)),
        "layers": [_entry(layer, id(layer) in rank) for layer in ranked],
    }


def _entry(layer: Layer, blamed: bool) -> dict[str, Any]:
    return {
        "name": layer.name,
        "type": layer.kind,
        "index": layer.port[0],
        "port": layer.port[1],
        "blamed": blamed,
        "local": json_number(layer.local),
        "accumulated": json_number(layer.accumulated),
        "limit": layer.limit,
        "includes": layer.includes,
        **({} if layer.prefix_error is None else {"prefix_error": json_number(layer.prefix_error)}),
        **({"detail": layer.detail} if layer.detail else {}),
        **layer.finding,
    }


def assert_passed(drawn: dict[str, Any], check: OutputCheck, options: Options) -> dict[str, Any]:
    """The report of a match. A mismatch is raised."""
    __tracebackhide__ = True
    if options.html:
        write_layers_page(Path(options.html), drawn)
    report: dict[str, Any] = without_heatmaps(drawn)
    if not report["passed"]:
        *details, summary = layer_lines(report)
        wrong = check.comparison if check.comparison is not None and not check.comparison.passed else None
        raise LayerError("\n".join([summary, *details]), None if wrong is None else wrong.freeze(), report)
    announce_result("the reference", check.feeds, *check.sides)
    for weakness in check.weaknesses:
        warnings.warn(weakness, WeakCheckWarning, stacklevel=4)
    return report


def summary_of(report: dict[str, Any], runtime: str = "") -> str:
    """`runtime` is named in a crash."""
    if report["passed"]:
        tested, outputs = report["tested"], report["outputs"]
        count, noun = (len(outputs), "output") if outputs else (len(report["layers"]), "layer")
        unjudged = ", but not every layer could be judged" * bool(report["unjudged"] or not report["layers"])
        where = f"on {tested['device']} in {tested['precision']}"
        return f"match: {counted(count, noun)} {where}{unjudged}"
    summary = _SUMMARIES[report["fault"]].format(
        names=_some(report["blamed"], 3), first=_some(report["blamed"][:1]), runtime=runtime
    )
    unseen = report["outputs"] and all(output["passed"] for output in report["outputs"])
    return summary + ", though the outputs are within their limit" * bool(unseen)


def _shown(name: str) -> str:
    return name or "(the model)"


def _some(names: Sequence[str], most: int = _MOST_LISTED) -> str:
    return some([_shown(name) for name in names], most)


def ran_on(side: dict[str, Any]) -> str:
    """One side of the comparison, as it really ran."""
    if "device" not in side:
        return f"{side['model']} ({side['asked']})"
    hardware = f" ({side['hardware']})" if "hardware" in side else ""
    counts = ", ".join(f"{count} {name}" for name, count in side.get("layer_precisions", {}).items())
    layers = f" (runtime layers: {counts})" if counts else ""
    if left := side.get("left_to_cpu"):
        layers += f" (left to the CPU: {_some(list(left), 3)})"
    return f"{side['model']} on {side['device']}{hardware}, {side['runtime']}, in {side['precision']}{layers}"


def _error(value: float | str) -> str:
    return f"{float(value):.1e}" if value else "0"


def layer_lines(report: dict[str, Any]) -> list[str]:
    """The last line is the summary."""
    lines = [f"{side + ':':<11}{ran_on(report[side])}" for side in ("tested", "reference") if report[side]]
    lines += [f'output "{output["name"]}": {output["message"]}' for output in report["outputs"]]
    layers = report["layers"]
    if any(layer["local"] or layer["blamed"] for layer in layers):
        shown = layers[: min(max(sum(layer["blamed"] for layer in layers) + 2, _FEWEST_ROWS), _MOST_ROWS)]
        rows = [
            ["*" * row["blamed"], _shown(row["name"]), row["type"], *(_error(row[key]) for key in _FIGURES)]
            for row in shown
        ]
        lines += ["", *table_lines(["", "layer", "type", *_FIGURES], rows, text_columns=3), ""]
        for layer in (layer for layer in shown[:3] if layer["blamed"]):
            causes = [f"likely cause: {c['id']} - {c['evidence']}" for c in layer.get("explanations", [])]
            lines += [f"{_shown(layer['name'])}: {detail}" for detail in (*_details(layer), *causes[:1])]
    if report["batches"] or report["unmatched"] or report["not_tapped"]:
        counts = len(layers), len(report["unmatched"]), len(report["not_tapped"])
        lines.append("layers: {:,} compared, {:,} unmatched, {:,} not tapped".format(*counts))
    lines += [
        *left_out_lines("unmatched", report["unmatched"]),
        *left_out_lines("not tapped", report["not_tapped"]),
    ]
    if saved := report["saved"]:
        outcome = "shows the fault" if saved["reproduces"] else "does not show the fault by itself"
        lines += [f"saved in {saved['folder']}: the model {outcome}. Run there:", f"  {saved['command']}"]
    return [*lines, *report["crashes"], *(f"note: {note}" for note in report["notes"]), report["summary"]]


def left_out_lines(title: str, layers: Sequence[dict[str, Any]]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for layer in layers:
        by_reason.setdefault(layer["reason"], []).append(layer["name"])
    lines = [f"  {title} ({reason}): {_some(names)}" for reason, names in by_reason.items()]
    return lines[:_MOST_LISTED] + ["  --json lists the rest"] * (len(lines) > _MOST_LISTED)


def _details(layer: dict[str, Any]) -> Iterator[str]:
    if "detail" in layer:
        yield layer["detail"]
    if "prefix_error" in layer:
        yield f"off by {_error(layer['prefix_error'])} as the only output of a prefix"
    if layer["includes"]:
        yield f"runs together with {_some(layer['includes'][::-1])}"  # the nearest first


def write_layers_page(path: Path, report: dict[str, Any]) -> None:
    write_page(
        path,
        "layers.html",
        report=report,
        plot=_plot(report["layers"]),
        ran_on=ran_on,
        details=_details,
        error=_error,
        shown=_shown,
    )


def _plot(layers: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Errors along the graph on a log scale. Zero lies on the floor, and infinity on the ceiling."""
    errors = [float(layer[key]) for layer in layers for key in ("local", "accumulated")]
    low = round(math.log10(_FLOOR))
    high = min(6, math.ceil(math.log10(max([1e-2, *(min(error, 1e6) for error in errors)]))))

    def height(error: float | str) -> float:
        exponent = math.log10(min(max(float(error), _FLOOR), 10.0**high))
        return round(_TOP + _HEIGHT * (high - exponent) / (high - low), 1)

    order = sorted(range(len(layers)), key=lambda rank: (layers[rank]["index"], layers[rank]["port"]))
    points = [
        {
            "rank": rank,
            "x": round(_LEFT + (_WIDTH - _LEFT) * (place + 0.5) / len(order), 1),
            **{key: height(layers[rank][key]) for key in ("local", "accumulated")},
        }
        for place, rank in enumerate(order)
    ]
    ticks = [(height(10.0**exponent), f"1e{exponent}") for exponent in range(low, high + 1)]
    return {"points": points, "ticks": ticks, "left": _LEFT, "width": _WIDTH, "height": _HEIGHT + 2 * _TOP}
