"""Blame on OpenVINO: opening the model and the reference that the user names."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path

from pytest_hwparity.blame.activations import SavedActivations
from pytest_hwparity.blame.interface import Reference, Tested
from pytest_hwparity.blame.options import ModelOptions
from pytest_hwparity.blame.references import ModelReference
from pytest_hwparity.blame.steps import Steps
from pytest_hwparity.device import UnknownDevice
from pytest_hwparity.families.openvino.device import target_named
from pytest_hwparity.families.openvino.dump_reference import DumpReference
from pytest_hwparity.families.openvino.graph import Graph, GraphOnDevice, format_at
from pytest_hwparity.families.openvino.model import Target
from pytest_hwparity.families.openvino.runtime import explain_or_raise, ov


def open_sides(device: Target | str, options: ModelOptions, steps: Steps) -> tuple[Tested, Reference]:
    steps.explain = explain_or_raise
    target = target_named(ov.Core(), device) if isinstance(device, str) else device
    graph = Graph(options.model, target.core, steps)
    for port in graph.model.outputs:
        if format_at(port) is None:
            raise ValueError(f"an output is {port.element_type.get_type_name()}, which cannot be compared")
    tested = GraphOnDevice(graph, target)
    return tested, _open_reference(options, tested, steps)


def _open_reference(options: ModelOptions, tested: GraphOnDevice, steps: Steps) -> Reference:
    spec, kind, graph, core = options.reference, options.reference_kind, tested.graph, tested.target.core
    if kind == "activations":
        return SavedActivations(graph, spec)
    if kind == "dumps":
        return DumpReference(graph, Path(spec), options.ov_version)
    if kind == "onnxruntime":
        return ModelReference(tested, _on_onnx_runtime(spec.partition(":")[2], graph, steps))
    other = graph if options.reference_is_the_model else Graph(spec, core, steps)
    try:
        target = target_named(core, options.reference_runs_on)
    except UnknownDevice as error:
        raise options.unknown_reference(error) from None
    return ModelReference(tested, GraphOnDevice(other, target))


def _on_onnx_runtime(file: str, graph: Graph, steps: Steps) -> Tested:
    """An implementation that shares no code with the device's."""
    path = Path(file or graph.label)
    if not file and (path.suffix.lower() == ".xml" or not path.is_file()):
        raise ValueError("ONNX Runtime needs an ONNX file; name one, as in onnxruntime:model.onnx")
    if missing := [name for name in ("onnx", "onnxruntime") if find_spec(name) is None]:
        raise ValueError(f"this reference needs {' and '.join(missing)}: install the openvino extra")
    from pytest_hwparity.families.onnxruntime.graph import Graph as OnnxGraph
    from pytest_hwparity.families.onnxruntime.layers import as_reference

    return as_reference(OnnxGraph(path, steps))
