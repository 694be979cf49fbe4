"""Dumping every layer as IEB files from a release wheel, whose plugin has no dumper."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_hwparity.blame.feeds import feeds_for
from pytest_hwparity.blame.judging import Port
from pytest_hwparity.blame.options import Shapes
from pytest_hwparity.blame.steps import Steps, halving
from pytest_hwparity.families.openvino.device import target_named
from pytest_hwparity.families.openvino.dump_reference import as_cpu_dump_check
from pytest_hwparity.families.openvino.graph import Graph, GraphOnDevice, names_of
from pytest_hwparity.families.openvino.ieb import write_ieb
from pytest_hwparity.families.openvino.model import PRECISION_HINT, Target
from pytest_hwparity.families.openvino.readers import (
    FIRST_OUTPUT,
    RUNTIME_GRAPH,
    output_name,
    plain,
    start_folder,
)
from pytest_hwparity.families.openvino.runtime import explain_or_raise, ov
from pytest_hwparity.tensors.formats import Array

_REPEATABLE_CPU = {PRECISION_HINT: "f32", "NUM_STREAMS": "1", "INFERENCE_NUM_THREADS": "1"}


def output_layers(path: Path, steps: Steps) -> set[str]:
    """How the files of the layers that give the model's outputs are named, after their type."""
    steps.explain = explain_or_raise
    graph = Graph(path, ov.Core(), steps)
    return {f"{plain(graph.names[index])}_out{slot}" for index, slot in graph.outputs}


def dump_model(
    model: Path,
    folder: Path,
    device: str,
    ports: str,
    inputs: Path | None,
    shapes: Shapes,
    memory: float,
    steps: Steps,
) -> dict[str, Any]:
    """`ports` is OUT, IN or ALL. `memory` is in MiB."""
    steps.explain = explain_or_raise
    target = target_named(ov.Core(), device)
    if target.device == "CPU":
        target = Target(target.core, "CPU", {**_REPEATABLE_CPU, **target.config})
    graph = Graph(model, target.core, steps)
    feeds = feeds_for(graph.signature, inputs, shapes, as_cpu_dump_check)
    compiled = steps.run("compiling the model", lambda: target.compile(graph.model))
    outputs = steps.run("running the model", lambda: compiled.infer(feeds))
    about, runtime_graph = compiled.describe(), str(folder / RUNTIME_GRAPH)
    start_folder(folder, model=str(model), ran_on=about)
    steps.run(
        "saving the runtime graph",
        lambda: ov.serialize(compiled.compiled.get_runtime_model(), runtime_graph, os.devnull),
    )
    names, failed = _file_names(graph, ports), {}

    def write(tapped: Sequence[Port], arrays: Sequence[Array]) -> None:
        for port, array in zip(tapped, arrays, strict=True):
            try:
                for name in names[port]:
                    write_ieb(folder / name, array)
            except ValueError as error:
                failed[port] = str(error)

    def tap(batch: Sequence[Port]) -> None:
        steps.done = graph.layers.index(batch[0]) / len(graph.layers)
        step = f"tapping {graph.span(batch)}"
        write(batch, steps.run(step, lambda: GraphOnDevice(graph, target).tap(batch, feeds), optional=True))

    write(graph.inputs, feeds)
    wanted = [port for port in graph.layers if port not in graph.untappable]
    # The request holds each tensor, and so does its copy.
    for batch in graph.batches(wanted, feeds, memory * 2**20 / 2):
        failed.update(list(halving(batch, tap)))
    if wanted and all(port in failed for port in wanted):
        raise ValueError(f"no layer could be dumped; {graph.names[wanted[0][0]]}: {failed[wanted[0]]}")
    # Last, so that a dump that was cut short cannot pass for a whole one.
    for index, (port, array) in enumerate(zip(graph.model.outputs, outputs, strict=True)):
        write_ieb(folder / f"#{FIRST_OUTPUT + index}_{output_name(names_of(port))}.ieb", array)
    return {
        "ran_on": about,
        "runtime_graph": runtime_graph,
        "not_tapped": graph.not_tapped(failed),
        "crashes": steps.crashes(),
    }


def _file_names(graph: Graph, ports: str) -> dict[Port, list[str]]:
    names: dict[Port, list[str]] = {port: [] for port in (*graph.inputs, *graph.layers)}
    for port in graph.inputs if ports == "IN" else names:
        names[port].append(f"#{port[0]}_{graph.dump_name(port)}.ieb")
    for slot, source in () if ports == "OUT" else graph.operand_slots():
        names.get(source, []).append(f"#{slot[0]}_{graph.dump_name(slot, 'in')}.ieb")
    return names
