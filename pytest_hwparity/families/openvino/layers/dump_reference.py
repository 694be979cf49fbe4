"""A folder of IEB dumps as the reference."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from pytest_hwparity.families.openvino.dumping import file_name
from pytest_hwparity.families.openvino.feeds import as_cpu_dump_check, feeds_for
from pytest_hwparity.families.openvino.graph import Graph, Port, format_at, name_of, names_of
from pytest_hwparity.families.openvino.layers.job import Job
from pytest_hwparity.families.openvino.layers.matching import pair_ends, pair_in_order
from pytest_hwparity.families.openvino.layers.reference import Reference
from pytest_hwparity.files.ieb_folder import RUNTIME_GRAPH, Dump, is_ours, read_folder
from pytest_hwparity.files.ieb_names import output_name, plain
from pytest_hwparity.numerics.formats import Array


class DumpReference(Reference):
    def __init__(self, graph: Graph, folder: Path, version: str | None) -> None:
        super().__init__(graph)
        dumps = read_folder(folder, version)
        if not dumps:
            raise ValueError(
                f"{folder} holds no .ieb files; `hwparity dump-check -m MODEL FOLDER` writes them"
            )
        self.about = {"model": str(folder), "asked": "dumps"}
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
        ours = [(file_name(graph, port).partition("_")[2], port) for port in ports]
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
            (file_name(graph, (index, slot), "in"), source)
            for index in sorted({index for index, _ in layers})
            for slot, source in enumerate(graph.sources[index])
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

    def feeds(self, job: Job) -> list[Array]:
        """Those that the dumps were made with."""
        model = self.graph.model
        stored = {
            name_of(port): self._load(self._dumps[key], key)
            for port, key in zip(model.inputs, self.graph.inputs, strict=True)
            if key in self._dumps
        }
        if job.inputs is None and len(stored) < len(model.inputs):
            self.notes.append("the dumps lack an input, so it was filled as cpu_dump_check.py fills it")
        feeds = feeds_for(model, stored if job.inputs is None else job.inputs, job.shapes, as_cpu_dump_check)
        for name, feed in zip(map(name_of, model.inputs), feeds, strict=True):
            dumped = stored.get(name, feed).astype(np.float64)
            # Text dumps keep six digits.
            if dumped.shape != feed.shape or not np.allclose(dumped, feed.astype(np.float64), 1e-5, 0, True):
                raise ValueError(f'the dumps were made with other values of "{name}"; leave out --inputs')
        return feeds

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
