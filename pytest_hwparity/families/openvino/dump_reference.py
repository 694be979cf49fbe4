"""A folder of IEB dumps as the reference."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from pytest_hwparity.blame.feeds import Input, feeds_for
from pytest_hwparity.blame.interface import Reference
from pytest_hwparity.blame.judging import Port
from pytest_hwparity.blame.options import Shapes
from pytest_hwparity.blame.references import pair_ends, pair_in_order
from pytest_hwparity.families.openvino.graph import Graph, format_at, names_of
from pytest_hwparity.families.openvino.readers import (
    RUNTIME_GRAPH,
    Dump,
    is_ours,
    output_name,
    plain,
    read_folder,
)
from pytest_hwparity.files.stored import Shape
from pytest_hwparity.tensors.formats import Array, Format


def as_cpu_dump_check(spec: Input, shape: Shape, fmt: Format) -> Array:
    """The values that cpu_dump_check.py feeds, so that its dumps and ours can be compared."""
    top = {"bool": 2, "int": 256}.get(fmt.kind, 255)
    values = np.random.RandomState(np.random.MT19937(0)).uniform(0, top, shape)
    return values.astype(np.int64) if fmt.kind == "int" else values


class DumpReference(Reference):
    graph: Graph

    def __init__(self, graph: Graph, folder: Path, version: str | None) -> None:
        super().__init__(graph, {"model": str(folder), "asked": "dumps"})
        dumps = read_folder(folder, version)
        if not dumps:
            raise ValueError(
                f"{folder} holds no .ieb files; `hwparity dump-check -m MODEL FOLDER` writes them"
            )
        self._dumps = self._match_layers(folder, [dump for dump in dumps if not dump.is_output])
        saved = [dump for dump in dumps if dump.is_output]
        pairs = pair_ends(
            [output_name(names_of(port)).split("~") for port in graph.model.outputs],
            [dump.name.split("~") for dump in saved],
        )
        if len(saved) > len(graph.outputs):
            self.spare_outputs = [dump.name for i, dump in enumerate(saved) if i not in pairs.values()]
        self._outputs = {i: self._dumps[port] for i, port in enumerate(graph.outputs) if port in self._dumps}
        self._outputs |= {ours: saved[theirs] for ours, theirs in pairs.items()}
        self._dumps = {graph.outputs[index]: dump for index, dump in self._outputs.items()} | self._dumps

    def _match_layers(self, folder: Path, dumps: list[Dump]) -> dict[Port, Dump]:
        graph = self.graph
        ports = [*graph.inputs, *graph.layers]
        # Not by type, which the plugin has its own names for.
        ours = [(graph.dump_name(port).partition("_")[2], port) for port in ports]
        fused = {} if is_ours(folder) else self._last_fused(folder)
        theirs = []
        for dump in dumps:
            if found := re.fullmatch(r"[^_]*_(.*?)(?:_iter[01])?(_out\d+)", dump.name):
                theirs.append((fused.get(found[1], found[1]) + found[2], dump))
        return (self._match_operands(dumps) if is_ours(folder) else {}) | pair_in_order(ours, theirs)

    def _match_operands(self, dumps: list[Dump]) -> dict[Port, Dump]:
        """`-p IN` keeps a layer's value only as an input of its readers."""
        graph, layers = self.graph, set(self.graph.layers)
        readers = [
            (graph.dump_name(slot, "in"), source)
            for slot, source in graph.operand_slots()
            if source in layers
        ]
        return pair_in_order(readers, ((dump.name, dump) for dump in dumps))

    def _last_fused(self, folder: Path) -> dict[str, str]:
        """The plugin names a fused node after its first layer, but dumps what the last one gives."""
        name = f"{folder.resolve().name}.xml"
        for path in (folder / RUNTIME_GRAPH, folder / name, folder.resolve().parent / name):
            try:
                nodes = ElementTree.parse(path).findall("layers/layer/data[@originalLayersNames]/..")
            except (OSError, ElementTree.ParseError):
                continue
            order = {self.graph.names[index]: index for index, _ in (*self.graph.inputs, *self.graph.layers)}
            fused = {}
            for node in nodes:
                members = node.findall("data")[0].get("originalLayersNames", "").split(",")
                if known := [member for member in members if member in order]:
                    fused[plain(node.get("name", ""))] = plain(max(known, key=order.__getitem__))
            if nodes:
                return fused
        self.notes.append(
            f"there is no runtime graph {name} beside the dumps, so a fused layer may be blamed wrongly"
        )
        return {}

    def feeds(self, given: Any, shapes: Shapes, seed: int) -> list[Array]:
        """Those that the dumps were made with."""
        signature = self.graph.signature
        stored = {
            spec.name: self._load(self._dumps[port], port)
            for spec, port in zip(signature, self.graph.inputs, strict=True)
            if port in self._dumps
        }
        if given is None and len(stored) < len(signature):
            self.notes.append("the dumps lack an input, so it was filled as cpu_dump_check.py fills it")
        return feeds_for(signature, given, shapes, as_cpu_dump_check, stored)

    def outputs(self, feeds: Sequence[Array]) -> dict[int, Array]:
        return {index: self._load(dump, self.graph.outputs[index]) for index, dump in self._outputs.items()}

    def matched(self) -> Collection[Port]:
        return self._dumps

    def tap(self, ports: Sequence[Port], feeds: Sequence[Array]) -> list[Array]:
        return [self._load(self._dumps[port], port) for port in ports]

    def _load(self, dump: Dump, port: Port) -> Array:
        """The model's own type settles a file that could hold either of two."""
        fmt = format_at(self.graph.output(port))
        return (dump.read_as(fmt) if fmt and fmt in dump.formats else dump).load()
