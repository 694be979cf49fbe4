"""From the outputs and each layer's own error to the verdict, and to the layer that is to blame."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_hwparity.blame.interface import PartRunner, Reference, Tested
from pytest_hwparity.blame.judging import Layer, Port
from pytest_hwparity.blame.measuring import LayerErrors, first_wrong, smallest_group
from pytest_hwparity.blame.options import ModelOptions, Options
from pytest_hwparity.blame.outputs import OutputCheck
from pytest_hwparity.blame.report import assert_passed, new_report, summary_of, verdict_fields
from pytest_hwparity.blame.saving import make_way, save_layer
from pytest_hwparity.blame.steps import StepFailed, Steps
from pytest_hwparity.report.page import require_extra
from pytest_hwparity.words import some

#: Reads the model and the reference that the options name.
OpenSides = Callable[[ModelOptions, Steps], tuple[Tested, Reference]]

_RUNNING = "running the model"
#: Rounding a layer's weights to float16 moves it by less than this: four times the rounding of one weight.
_WEIGHT_NOISE = 2.0**-9
#: So many layers within that are rounded weights too, whatever format they are stored in.
_NOISY_LAYERS = 8
_GROWN_NOISE = 4 * _WEIGHT_NOISE
#: Two runs that round in different places drift from the reference by amounts within this factor.
_DRIFT_VARIES = 3
#: One tie changes what later quantisers round. That moves the output of a clean int8 MiniLM by up to 5%.
_AFTER_A_TIE = 0.1


@dataclass
class _Blame:
    fault: str | None = None
    layers: list[Layer] = field(default_factory=list)
    #: The tensors from which the first of them shows the fault.
    edge: set[Port] | None = None


def assert_judged(
    check: OutputCheck,
    layers: Sequence[Layer],
    options: Options,
    *,
    unmatched: Mapping[str, str] | None = None,
    notes: Sequence[str] = (),
) -> dict[str, Any]:
    """The report of a match, for a runtime that judges its layers as they run. A mismatch is raised."""
    __tracebackhide__ = True
    report = new_report(check.tested, [], list(notes))
    found = _by_local_error(check, layers, False, report["notes"])
    if layers and not found.layers:
        for index in list(check.errors):
            check.accept_drift(
                index, quantised=any(name.startswith(("int", "fp8")) for name in check.limits.precisions)
            )
    if _only_lacks_outputs(check) and not found.layers:
        found = _Blame("outputs")
    elif not (check.passed or found.layers):
        onset = [layer for layer in layers if layer.accumulated > layer.limit][:1]
        found = _Blame("accumulated" if onset else None, onset)
    report["unmatched"] = [
        {"name": name, "type": "", "reason": why} for name, why in (unmatched or {}).items()
    ]
    report["batches"] = 1
    _conclude(report, check, found, layers)
    return assert_passed(report | {"summary": summary_of(report)}, check, options)


def assert_layers(options: ModelOptions, open_sides: OpenSides) -> dict[str, Any]:
    """Runs in this process: the supervisor of `hw` tests reports a crash, a hang or a lost device."""
    __tracebackhide__ = True
    if options.html:
        require_extra("html", "jinja2")
    report, check = blame(options, open_sides, Steps())
    assert check
    return assert_passed(report, check, options)


def blame(
    options: ModelOptions, open_sides: OpenSides, steps: Steps
) -> tuple[dict[str, Any], OutputCheck | None]:
    """The report, and the check of the outputs unless the model crashed before it."""
    if options.save:
        make_way(Path(options.save))
    tested, reference = open_sides(options, steps)
    feeds = reference.feeds(options.inputs, options.shapes, options.seed)
    probe = PartRunner(tested.graph, tested, reference, feeds, steps, draw=bool(options.html))
    report = new_report(tested.about, steps.crashes(), reference.notes)
    try:
        actual = steps.run(_RUNNING, lambda: tested.outputs(probe.feeds))
    except StepFailed as failure:
        if not failure.fatal:
            raise
        report["fault"] = "crash"
        return report | {"summary": summary_of(report, tested.runtime)}, None
    steps.done = 0.15
    expected = steps.run("running the reference", lambda: reference.outputs(probe.feeds))
    check = OutputCheck(
        probe.graph.output_names,
        actual,
        expected,
        options,
        tested.about,
        reference.about,
        feeds=probe.feeds,
        spare=reference.spare_outputs,
        partial=reference.partial,
        draw=probe.draw,
    )
    if _only_lacks_outputs(check):
        _conclude(report, check, _Blame("outputs"), [])
    else:
        _investigate(probe, check, options, report)
    return report | {"summary": summary_of(report)}, check


def _only_lacks_outputs(check: OutputCheck) -> bool:
    return not check.passed and check.errors.keys().isdisjoint(check.expected)


def _conclude(report: dict[str, Any], check: OutputCheck, found: _Blame, layers: Sequence[Layer]) -> None:
    passed = check.passed and not found.layers
    if passed and not (check.expected or layers):
        raise ValueError("nothing to compare: no tensor of the reference has the shape of its layer")
    if passed:
        check.refuse_hollow_pass()
    if passed and (unjudged := [layer.name for layer in layers if layer.zeros_would_pass]):
        check.weaknesses.append(f"the format is so coarse that zeros would pass for {some(unjudged, 8)}")
    report |= {"passed": passed, "fault": found.fault, "reference": check.reference, "outputs": check.results}
    report |= verdict_fields(layers, found.layers)
    report["notes"] += [*check.notes, *check.weaknesses]


def _investigate(
    probe: PartRunner, check: OutputCheck, options: ModelOptions, report: dict[str, Any]
) -> None:
    graph, notes = probe.graph, report["notes"]
    if check.passed:  # before the time is spent
        check.refuse_hollow_pass()
    try:
        measured = LayerErrors(probe, check.limits, options.memory)
    except StepFailed as failure:
        notes.append(f"no layer was judged, as the search stopped at {failure}")
        return _conclude(report, check, _Blame(), [])
    probe.steps.done = 0.95
    if undone := measured.undone():
        names = ", ".join(graph.names[index] for index, _ in sorted(undone)[:8])
        notes.append(f"not blamed, as their differences from the reference cancel: {names}")
    suspects = [layer for port, layer in measured.layers.items() if port not in undone]
    found = _by_local_error(check, suspects, graph.narrow_weights != probe.reference.narrow_weights, notes)
    if not (found.layers or measured.failed):
        for index, error in list(check.errors.items()):
            tapped = measured.layers.get(graph.outputs[index])
            if tapped and max(error) <= _most_drift(probe, tapped):
                check.accept_drift(index, quantised=bool(graph.quantisers))
    try:
        found = _by_prefixes(probe, check, measured, found, notes)
    except StepFailed as failure:
        notes.append(f"the search of prefixes stopped at {failure}")
    _conclude(report, check, found, list(measured.layers.values()))
    if not (check.passed or found.layers) and measured.misfits:
        report |= {"fault": "shape", "blamed": [graph.names[min(measured.misfits)[0]]]}
    report |= {
        "unmatched": graph.left_out(measured.unmatched | measured.misfits),
        "not_tapped": graph.not_tapped(measured.failed),
        "batches": measured.batches,
        "unjudged": len(measured.failed),
    }
    if options.save and found.layers:
        first = found.layers[0]
        edge = probe.operands(first.port) if found.edge is None else found.edge
        try:
            report["saved"] = save_layer(Path(options.save), probe, first, edge, report)
        except StepFailed as failure:
            notes.append(f"the layer was not saved: {failure}")


def _most_drift(probe: PartRunner, tapped: Layer) -> float:
    """What rounding may add up to at an output. Beyond it, tapping has hidden a fault."""
    # Whether a tie falls the other way is chance, and may happen in one run and not in the other.
    return max(_DRIFT_VARIES * tapped.accumulated, _AFTER_A_TIE if probe.graph.quantisers else 0.0)


def _by_local_error(
    check: OutputCheck, layers: Sequence[Layer], narrow_weights: bool, notes: list[str]
) -> _Blame:
    """`narrow_weights` is whether just one side stores its weights in float16."""
    over = sorted((layer for layer in layers if layer.over), key=lambda layer: (-layer.local, layer.port))
    noisy = sum(0 < layer.rounding < layer.local <= _WEIGHT_NOISE for layer in over) >= _NOISY_LAYERS
    excused = _WEIGHT_NOISE if noisy or narrow_weights else 0.0
    if check.passed:  # what the user allows the outputs, they allow a layer
        excused = max(excused, check.allowed())
    slight = [layer for layer in over if layer.rounding and layer.local <= max(layer.rounding, excused)]
    if len(slight) == len(over):
        return _Blame("rounding", over) if over and not check.passed else _Blame()
    if slight:
        notes.append(
            f"not blamed, as rounding explains them: {len(slight):,} more over the limit, "
            f"by up to {slight[0].local:.1e}"
        )
    spared = set(map(id, slight))
    return _Blame("layer", [layer for layer in over if id(layer) not in spared])


def _by_prefixes(
    probe: PartRunner, check: OutputCheck, measured: LayerErrors, found: _Blame, notes: list[str]
) -> _Blame:
    """Used where tapping hides the fault, or no layer is wrong by itself."""
    layers, graph = measured.layers, probe.graph
    wrong = {port: max(error) for i, error in check.errors.items() if (port := graph.outputs[i]) in layers}
    hidden = [port for port, error in wrong.items() if layers[port].accumulated < error / 2]
    # Each batch leaves the fusions before it in place, so there a fusion fault can pass for rounding.
    masked = (
        found.fault == "rounding" and measured.batches > 1 and max(wrong.values(), default=0) > _GROWN_NOISE
    )
    if not wrong or (found.layers and not hidden and not masked):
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
    if found.layers and not fused:
        return found
    layer.finding, layer.prefix_error = onset.finding, onset.error
    if not fused:
        return _Blame("accumulated", [layer], graph.upstream(onset.port)[1])
    edge = smallest_group(probe, onset)
    inside = graph.upstream(onset.port, edge)[0] - {onset.port[0]}
    layer.includes = [graph.names[index] for index in sorted(inside)]
    others = [other for other in found.layers if other is not layer and found.fault == "layer"]
    return _Blame("fusion", [layer, *others], edge)
