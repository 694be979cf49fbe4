"""Dumping every layer as IEB files from a release wheel, whose plugin has no dumper."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_hwparity.families.openvino.device import target_named
from pytest_hwparity.families.openvino.feeds import as_cpu_dump_check, feeds_for
from pytest_hwparity.families.openvino.graph import Graph, Port, names_of
from pytest_hwparity.families.openvino.model import PRECISION_HINT
from pytest_hwparity.families.openvino.running import Target, infer, read_model
from pytest_hwparity.families.openvino.runtime import ov
from pytest_hwparity.families.openvino.steps import Steps, halving
from pytest_hwparity.files.ieb import write_ieb
from pytest_hwparity.files.ieb_folder import RUNTIME_GRAPH, start_folder
from pytest_hwparity.files.ieb_names import FIRST_OUTPUT, layer_name, output_name, plain
from pytest_hwparity.numerics.formats import Array

_REPEATABLE_CPU = {PRECISION_HINT: "f32", "NUM_STREAMS": "1", "INFERENCE_NUM_THREADS": "1"}


def file_name(graph: Graph, port: Port, direction: str = "out") -> str:
    kind = graph.kinds[port[0]]
    return layer_name("Input" if kind == "Parameter" else kind, graph.names[port[0]], f"{direction}{port[1]}")


def output_layers(path: Path, steps: Steps) -> set[str]:
    """How the files of the layers that give the model's outputs are named, after their type."""
    graph = Graph(read_model(ov.Core(), path, steps))
    return {f"{plain(graph.names[index])}_out{slot}" for index, slot in graph.outputs}


@dataclass(frozen=True)
class Dumping:
    """`ports` is OUT, IN or ALL. `memory` is in MiB."""

    model: Path
    folder: Path
    device: str
    ports: str
    inputs: Path | None
    shapes: Mapping[str, Sequence[int]]
    memory: float

    def __call__(self, steps: Steps) -> dict[str, Any]:
        target = target_named(ov.Core(), self.device)
        if target.device == "CPU":
            target = Target(target.core, "CPU", {**_REPEATABLE_CPU, **target.config})
        graph = Graph(read_model(target.core, self.model, steps))
        feeds = feeds_for(graph.model, self.inputs, self.shapes, as_cpu_dump_check)
        compiled = steps.run("compiling the model", lambda: target.compile(graph.model))
        outputs = steps.run("running the model", lambda: infer(compiled, feeds))
        about = target.describe(compiled)
        start_folder(self.folder, model=str(self.model), ran_on=about)
        runtime_graph = self.folder / RUNTIME_GRAPH
        steps.run(
            "saving the runtime graph",
            lambda: ov.serialize(compiled.compiled.get_runtime_model(), str(runtime_graph), os.devnull),
        )
        left_out = self._dump_layers(graph, target, feeds, steps)
        # Last, so that a dump that was cut short cannot match a whole one.
        for index, (port, array) in enumerate(zip(graph.model.outputs, outputs, strict=True)):
            write_ieb(self.folder / f"#{FIRST_OUTPUT + index}_{output_name(names_of(port))}.ieb", array)
        return {
            "ran_on": about,
            "runtime_graph": str(runtime_graph),
            "not_tapped": [graph.describe(port) | {"reason": reason} for port, reason in left_out],
            "crashes": [f"{step}: {reason}" for step, reason in steps.crashed.items()],
        }

    def _dump_layers(
        self, graph: Graph, target: Target, feeds: Sequence[Array], steps: Steps
    ) -> list[tuple[Port, str]]:
        names: dict[Port, list[str]] = {port: [] for port in (*graph.inputs, *graph.layers)}
        for port, files in names.items():
            if self.ports != "IN" or port in graph.inputs:
                files.append(f"#{port[0]}_{file_name(graph, port)}.ieb")
        for index in sorted({index for index, _ in graph.layers}) if self.ports != "OUT" else ():
            for slot, source in enumerate(graph.sources[index]):
                names.get(source, []).append(f"#{index}_{file_name(graph, (index, slot), 'in')}.ieb")
        untappable = graph.untappable()
        left_out = [*untappable.items(), *((port, "the layers inside it") for port in graph.bodies())]

        def write(ports: Sequence[Port], arrays: Sequence[Array]) -> None:
            for port, array in zip(ports, arrays, strict=True):
                try:
                    for name in names[port]:
                        write_ieb(self.folder / name, array)
                except ValueError as error:
                    left_out.append((port, str(error)))

        def tap(ports: Sequence[Port]) -> None:
            steps.done = graph.layers.index(ports[0]) / len(graph.layers)
            step = f"tapping {graph.span(ports)}"
            write(ports, steps.run(step, lambda: target.run(graph.tapped(ports), feeds), optional=True))

        write(graph.inputs, feeds)
        wanted = [port for port in graph.layers if port not in untappable]
        # The request holds each tensor, and so does its copy.
        for batch in graph.batches(wanted, feeds, self.memory * 2**20 / 2):
            left_out.extend(list(halving(batch, tap)))
        return left_out
