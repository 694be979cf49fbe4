"""From a wrong output to the layer that is to blame."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_hwparity.families.openvino.device import target_named
from pytest_hwparity.families.openvino.graph import Port
from pytest_hwparity.families.openvino.layers.case import Case
from pytest_hwparity.families.openvino.layers.job import Job
from pytest_hwparity.families.openvino.layers.prefixes import first_wrong, smallest_group
from pytest_hwparity.families.openvino.layers.saving import make_way, save_layer
from pytest_hwparity.families.openvino.layers.survey import Layer, Survey
from pytest_hwparity.families.openvino.layers.verdict import Verdict
from pytest_hwparity.families.openvino.running import Target, label_of
from pytest_hwparity.families.openvino.runtime import ov
from pytest_hwparity.families.openvino.steps import StepFailed, Steps
from pytest_hwparity.files.versions import FORMAT_VERSION
from pytest_hwparity.numerics.pair import json_number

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


def blame_on(job: Job, device: str, steps: Steps) -> dict[str, Any]:
    return blame(job, target_named(ov.Core(), device), steps)[0]


def blame(job: Job, target: Target, steps: Steps) -> tuple[dict[str, Any], Verdict | None]:
    """The report, and the verdict unless the model crashed before there was one."""
    if job.save:
        make_way(Path(job.save))
    case = Case(job, target, steps)
    report: dict[str, Any] = {
        "format": "hwparity-layers",
        "version": FORMAT_VERSION,
        "passed": False,
        "fault": None,
        "blamed": [],
        "tested": {"model": label_of(job.model), "asked": str(target)},
        "reference": None,
        "outputs": [],
        "layers": [],
        "unmatched": [],
        "not_tapped": [],
        "batches": 0,
        "saved": None,
        "crashes": [f"{step}: {reason}" for step, reason in steps.crashed.items()],
        "notes": case.reference.notes,
    }
    try:
        verdict = Verdict(case)
    except StepFailed as failure:
        if not (failure.fatal and "running the model" in steps.crashed):
            raise
        return report | {"fault": "crash"}, None
    report |= {"passed": verdict.passed, "tested": verdict.about, "reference": case.reference.about}
    report["outputs"] = verdict.outputs
    report["notes"] += verdict.weaknesses
    if verdict.passed and verdict.about == case.reference.about:
        report["notes"].append(
            "both sides are one model in one configuration: this shows only that it repeats"
        )
    if not verdict.passed and verdict.errors.keys().isdisjoint(verdict.expected):
        report["fault"] = "outputs"
    elif not verdict.passed:
        try:
            _investigate(case, verdict, report)
        except StepFailed as failure:
            report["notes"].append(f"the search stopped at {failure}")
    return report, verdict


def _investigate(case: Case, verdict: Verdict, report: dict[str, Any]) -> None:
    graph, notes = case.graph, report["notes"]
    survey = Survey(case, verdict.limits)
    case.steps.done = 0.95
    found = _by_local_error(case, survey, notes)
    try:
        found = _by_prefixes(case, verdict, survey, found, notes)
    except StepFailed as failure:
        notes.append(f"the search of prefixes stopped at {failure}")
    if not found.ports and survey.misfits:
        found = _Blame("shape", [min(survey.misfits)])

    def listed(reasons: dict[Port, str]) -> list[dict[str, Any]]:
        return [graph.describe(port) | {"reason": reason} for port, reason in sorted(reasons.items())]

    rank = {port: place for place, port in enumerate(found.ports)}
    layers = sorted(survey.ranked(), key=lambda layer: rank.get(layer.port, len(rank)))
    report |= {
        "fault": found.fault,
        "blamed": list(dict.fromkeys(graph.names[index] for index, _ in found.ports)),
        "layers": [_entry(case, layer, layer.port in rank) for layer in layers],
        "unmatched": listed(survey.unmatched | survey.misfits),
        "not_tapped": listed(dict.fromkeys(graph.bodies(), "the layers inside it") | survey.not_tapped),
        "batches": survey.batches,
    }
    if found.prefix_error is not None:
        report["layers"][0]["prefix_error"] = json_number(found.prefix_error)
    if case.job.save and found.ports and (port := found.ports[0]) in survey.layers:
        edge = graph.upstream(port, case.matched)[1] if found.edge is None else found.edge
        about = {side: report[side] for side in ("fault", "tested", "reference")}
        report["saved"] = save_layer(case, port, edge, survey.layers[port].limit, about)


def _by_local_error(case: Case, survey: Survey, notes: list[str]) -> _Blame:
    over = survey.over_limit()
    noisy = sum(0 < layer.rounding < layer.local <= WEIGHT_NOISE for layer in over) >= _NOISY_LAYERS
    noise = WEIGHT_NOISE if noisy or case.graph.has_narrow_weights() != case.reference.narrow_weights else 0
    slight = [layer for layer in over if layer.rounding and layer.local <= max(layer.rounding, noise)]
    if len(slight) == len(over):
        return _Blame("rounding" if over else None, [layer.port for layer in over])
    if slight:
        notes.append(
            f"not blamed, as rounding explains them: {len(slight):,} more over the limit, "
            f"by up to {slight[0].local:.1e}"
        )
    return _Blame("layer", [layer.port for layer in over if layer not in slight])


def _by_prefixes(case: Case, verdict: Verdict, survey: Survey, found: _Blame, notes: list[str]) -> _Blame:
    """Used where tapping hides the fault, or no layer is wrong by itself."""
    layers = survey.layers
    wrong = {port: error for i, error in verdict.errors.items() if (port := case.graph.outputs[i]) in layers}
    hidden = [port for port, error in wrong.items() if layers[port].accumulated < error / 2]
    # Each batch leaves the fusions before it in place, so there a fusion fault can pass for rounding.
    masked = (
        found.fault == "rounding" and survey.batches > 1 and max(wrong.values(), default=0) > _GROWN_NOISE
    )
    if not wrong or (found.ports and not hidden and not masked):
        return found
    output = max(hidden or wrong, key=wrong.__getitem__)

    def is_wrong(layer: Layer, error: float) -> bool:
        floor = 2 * layer.accumulated if hidden else _GROWN_NOISE * masked
        return error > max(min(layer.limit, wrong[output] / 2), floor)

    onset = first_wrong(case, layers, output, is_wrong)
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
        return _Blame("accumulated", [onset.port], case.graph.upstream(onset.port)[1], onset.error)
    edge = smallest_group(case, onset)
    layer.includes = sorted(case.graph.upstream(onset.port, edge)[0] - {onset.port[0]})
    return _Blame("fusion", [onset.port, *others], edge, onset.error)


def _entry(case: Case, layer: Layer, blamed: bool) -> dict[str, Any]:
    return {
        **case.graph.describe(layer.port),
        "blamed": blamed,
        "local": json_number(layer.local),
        "accumulated": json_number(layer.accumulated),
        "limit": layer.limit,
        "includes": [case.graph.names[index] for index in layer.includes],
        **layer.finding,
    }
