"""From a wrong output to the layer that is to blame."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_hwparity.blame.interface import LayerGraph, Port, Probe, Reference, Tested
from pytest_hwparity.blame.judging import RUNNING, ErrorLimits, OutputCheck
from pytest_hwparity.blame.measuring import Layer, LayerErrors, first_wrong, smallest_group
from pytest_hwparity.blame.options import Options
from pytest_hwparity.blame.report import assert_passed, summary_of, write_layers_page
from pytest_hwparity.blame.steps import StepFailed, Steps
from pytest_hwparity.files.versions import FORMAT_VERSION
from pytest_hwparity.numerics.comparison import json_number
from pytest_hwparity.report.page import require_extra
from pytest_hwparity.tensors.formats import Array

#: Gets a layer, the tensors from which it shows the fault, and the report. Gives the report's "saved".
Save = Callable[[Layer, set[Port], dict[str, Any]], dict[str, Any]]

#: Rounding a layer's weights to float16 moves it by less than this: four times the rounding of one weight.
WEIGHT_NOISE = 2.0**-9
#: So many layers within that are rounded weights too, whatever format they are stored in.
_NOISY_LAYERS = 8
_GROWN_NOISE = 4 * WEIGHT_NOISE


@dataclass
class _Blame:
    fault: str | None = None
    ports: list[Port] = field(default_factory=list)
    #: The tensors from which the first of them shows the fault.
    edge: set[Port] | None = None
    prefix_error: float | None = None


def assert_layers(
    graph: LayerGraph, tested: Tested, reference: Reference, feeds: Sequence[Array], options: Options
) -> dict[str, Any]:
    """The report of a match. A mismatch is raised."""
    __tracebackhide__ = True
    if options.html:
        require_extra("html", "jinja2")
    probe = Probe(graph, tested, reference, list(feeds), Steps(), draw=bool(options.html))
    limits = ErrorLimits(options.tolerance, options.rtol, options.atol)
    report, check = blame(probe, limits, options.memory, None)
    if options.html:
        write_layers_page(Path(options.html), report)
    assert check
    return assert_passed(report, check)


def blame(
    probe: Probe, limits: ErrorLimits, memory: float, save: Save | None
) -> tuple[dict[str, Any], OutputCheck | None]:
    """The report, and the check of the outputs unless the model crashed before it."""
    report: dict[str, Any] = {
        "format": "hwparity-layers",
        "version": FORMAT_VERSION,
        "passed": False,
        "fault": None,
        "blamed": [],
        "tested": probe.tested.about,
        "reference": None,
        "outputs": [],
        "layers": [],
        "unmatched": [],
        "not_tapped": [],
        "batches": 0,
        "saved": None,
        "crashes": probe.steps.crashes(),
        "notes": probe.reference.notes,
    }
    try:
        check = OutputCheck(probe, limits)
    except StepFailed as failure:
        if not (failure.fatal and RUNNING in probe.steps.crashed):
            raise
        report["fault"] = "crash"
        return report | {"summary": summary_of(report, probe.tested.runtime)}, None
    report |= {"passed": check.passed, "reference": probe.reference.about, "outputs": check.results}
    report["notes"] += check.weaknesses
    if not check.passed and check.errors.keys().isdisjoint(check.expected):
        report["fault"] = "outputs"
    elif not check.passed:
        try:
            _investigate(probe, check, LayerErrors(probe, check.limits, memory), report, save)
        except StepFailed as failure:
            report["notes"].append(f"the search stopped at {failure}")
    return report | {"summary": summary_of(report, probe.tested.runtime)}, check


def _investigate(
    probe: Probe, check: OutputCheck, measured: LayerErrors, report: dict[str, Any], save: Save | None
) -> None:
    graph, notes = probe.graph, report["notes"]
    probe.steps.done = 0.95
    found = _by_local_error(probe, measured, notes)
    try:
        found = _by_prefixes(probe, check, measured, found, notes)
    except StepFailed as failure:
        notes.append(f"the search of prefixes stopped at {failure}")
    if not found.ports and measured.misfits:
        found = _Blame("shape", [min(measured.misfits)])

    rank = {port: place for place, port in enumerate(found.ports)}
    layers = sorted(measured.ranked(), key=lambda layer: rank.get(layer.port, len(rank)))
    report |= {
        "fault": found.fault,
        "blamed": list(dict.fromkeys(graph.names[index] for index, _ in found.ports)),
        "layers": [_entry(probe, layer, layer.port in rank) for layer in layers],
        "unmatched": graph.left_out(measured.unmatched | measured.misfits),
        "not_tapped": graph.not_tapped(measured.not_tapped),
        "batches": measured.batches,
    }
    if found.prefix_error is not None:
        report["layers"][0]["prefix_error"] = json_number(found.prefix_error)
    if save and found.ports and (port := found.ports[0]) in measured.layers:
        edge = probe.operands(port) if found.edge is None else found.edge
        report["saved"] = save(measured.layers[port], edge, report)


def _by_local_error(probe: Probe, measured: LayerErrors, notes: list[str]) -> _Blame:
    over = measured.over_limit()
    noisy = sum(0 < layer.rounding < layer.local <= WEIGHT_NOISE for layer in over) >= _NOISY_LAYERS
    noise = WEIGHT_NOISE if noisy or probe.graph.narrow_weights != probe.reference.narrow_weights else 0
    slight = [layer for layer in over if layer.rounding and layer.local <= max(layer.rounding, noise)]
    if len(slight) == len(over):
        return _Blame("rounding" if over else None, [layer.port for layer in over])
    if slight:
        notes.append(
            f"not blamed, as rounding explains them: {len(slight):,} more over the limit, "
            f"by up to {slight[0].local:.1e}"
        )
    return _Blame("layer", [layer.port for layer in over if layer not in slight])


def _by_prefixes(
    probe: Probe, check: OutputCheck, measured: LayerErrors, found: _Blame, notes: list[str]
) -> _Blame:
    """Used where tapping hides the fault, or no layer is wrong by itself."""
    layers = measured.layers
    wrong = {port: error for i, error in check.errors.items() if (port := probe.graph.outputs[i]) in layers}
    hidden = [port for port, error in wrong.items() if layers[port].accumulated < error / 2]
    # Each batch leaves the fusions before it in place, so there a fusion fault can pass for rounding.
    masked = (
        found.fault == "rounding" and measured.batches > 1 and max(wrong.values(), default=0) > _GROWN_NOISE
    )
    if not wrong or not probe.graph.fuses or (found.ports and not hidden and not masked):
        return found
    output = max(hidden or wrong, key=wrong.__getitem__)

    def is_wrong(layer: Layer, error: float) -> bool:
        floor = 2 * layer.accumulated if hidden else _GROWN_NOISE * masked
        return error > max(min(layer.limit, wrong[output] / 2), floor)

    onset = first_wrong(probe, layers, output, is_wrong)
    if onset is None:
        notes.append(
            "the outputs differ, but not when compiled alone and compared with the tapped reference: the "
            "reference may have a fusion fault (swap the sides), or the result may vary from run to run"
        )
        return found
    layer = layers[onset.port]
    fused = layer.accumulated < onset.error / 2
    if found.ports and not fused:
        return found
    layer.finding = onset.finding
    others = [port for port in found.ports if port != onset.port and found.fault == "layer"]
    if not fused:
        return _Blame("accumulated", [onset.port], probe.graph.upstream(onset.port)[1], onset.error)
    edge = smallest_group(probe, onset)
    layer.includes = sorted(probe.graph.upstream(onset.port, edge)[0] - {onset.port[0]})
    return _Blame("fusion", [onset.port, *others], edge, onset.error)


def _entry(probe: Probe, layer: Layer, blamed: bool) -> dict[str, Any]:
    return {
        **probe.graph.describe(layer.port),
        "blamed": blamed,
        "local": json_number(layer.local),
        "accumulated": json_number(layer.accumulated),
        "limit": layer.limit,
        "includes": [probe.graph.names[index] for index in layer.includes],
        **layer.finding,
    }
