"""What a model is compared with: a model on a device, ONNX Runtime, or dumps."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar
from xml.etree import ElementTree

import numpy as np

from pytest_hwparity.blame.interface import Port, Reference
from pytest_hwparity.families.openvino.feeds import Shapes, as_cpu_dump_check, feeds_for, suited
from pytest_hwparity.families.openvino.graph import Graph, GraphOnDevice, format_at, name_of, names_of
from pytest_hwparity.families.openvino.readers import (
    RUNTIME_GRAPH,
    Dump,
    is_ours,
    output_name,
    plain,
    read_folder,
)
from pytest_hwparity.tensors.formats import Array

Ours = TypeVar("Ours")
Theirs = TypeVar("Theirs")

#: Before it, a model that is given as bytes cannot find its external weights, so no layer can be tapped.
_OLDEST_ONNX_RUNTIME = (1, 21)


class GraphReference(Reference):
    """Gives its values for the tensors of `graph`."""

    narrow_weights = False

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.notes, self.spare_outputs = [], []

    def feeds(self, given: Any, shapes: Shapes, seed: int) -> list[Array]:
        return feeds_for(self.graph.model, given, shapes, suited(seed))

    def _pair_inputs(self, theirs: Sequence[Collection[str]]) -> dict[int, int]:
        """The place of the model's input for each of the reference's."""
        ours = list(map(names_of, self.graph.model.inputs))
        pairs = pair_ends(theirs, ours)
        if len(pairs) < len(theirs):
            left, right = ([min(names) for names in side] for side in (ours, theirs))
            raise ValueError(f"the model's inputs are {left}, but the reference needs {right}")
        return dict(sorted(pairs.items()))

    def _pair_outputs(self, theirs: Sequence[Collection[str]]) -> dict[int, int]:
        pairs = pair_ends(list(map(names_of, self.graph.model.outputs)), theirs)
        self.spare_outputs = [min(names) for index, names in enumerate(theirs) if index not in pairs.values()]
        return pairs


class ModelReference(GraphReference):
    """The same model or another, on an OpenVINO device."""

    def __init__(self, graph: Graph, other: GraphOnDevice) -> None:
        super().__init__(graph)
        self._other, self.about, self.narrow_weights = other, other.about, other.graph.narrow_weights
        self._inputs = self._pair_inputs(list(map(names_of, other.graph.model.inputs)))
        self._outputs = self._pair_outputs(list(map(names_of, other.graph.model.outputs)))
        self._ports = {port: port for port in graph.layers}

    def _its(self, feeds: Sequence[Array]) -> list[Array]:
        return feeds_for(
            self._other.graph.model, [feeds[ours] for ours in self._inputs.values()], {}, suited(0)
        )

    def outputs(self, feeds: Sequence[Array]) -> dict[int, Array]:
        arrays = self._other.outputs(self._its(feeds))
        return {ours: arrays[theirs] for ours, theirs in self._outputs.items()}

    def matched(self) -> Collection[Port]:
        graph, other = self.graph, self._other.graph
        if other is not graph:
            ends = {graph.outputs[ours]: other.outputs[theirs] for ours, theirs in self._outputs.items()}
            ends |= {graph.inputs[ours]: other.inputs[theirs] for theirs, ours in self._inputs.items()}
            self._ports = {
                a: b for a, b in match_layers(graph, other, ends).items() if b not in other.untappable
            }
        return self._ports

    def tap(self, ports: Sequence[Port], feeds: Sequence[Array]) -> list[Array]:
        theirs = sorted({self._ports[port] for port in ports})
        arrays = dict(zip(theirs, self._other.tap(theirs, self._its(feeds)), strict=True))
        return [arrays[self._ports[port]] for port in ports]


class OnnxReference(GraphReference):
    """An implementation that shares no code with the device's."""

    def __init__(self, graph: Graph, path: Path) -> None:
        super().__init__(graph)
        if missing := [name for name in ("onnx", "onnxruntime") if find_spec(name) is None]:
            raise ValueError(f"this reference needs {' and '.join(missing)}: install the openvino extra")
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        self._runtime = import_module("onnxruntime")
        version = self._runtime.__version__
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_ONNX_RUNTIME:
            raise ValueError(
                f"onnxruntime {version} cannot tap the layers of a model with external weights; "
                "upgrade it to {}.{} or later".format(*_OLDEST_ONNX_RUNTIME)
            )
        self._runtime.disable_telemetry_events()
        self._path = path
        self._tensors: dict[Port, str] = {}
        self.about = {
            "model": str(path),
            "asked": "onnxruntime",
            "device": "CPU",
            "runtime": f"ONNX Runtime {version}",
            "precision": "the model's own types",
        }

    def outputs(self, feeds: Sequence[Array]) -> dict[int, Array]:
        names, arrays = self._run(str(self._path), None, feeds)
        pairs = self._pair_outputs([{name} for name in names])
        self._tensors = {self.graph.outputs[ours]: names[theirs] for ours, theirs in pairs.items()}
        return {ours: arrays[theirs] for ours, theirs in pairs.items()}

    def matched(self) -> Collection[Port]:
        self._proto = import_module("onnx").load(self._path, format="protobuf", load_external_data=False)
        computed = {name for node in self._proto.graph.node for name in node.output}
        for port in self.graph.layers:
            # Not by friendly name: where a node becomes several operations, it need not name the last.
            if names := computed & self.graph.output(port).names:
                self._tensors.setdefault(port, min(names))
        return self._tensors

    def tap(self, ports: Sequence[Port], feeds: Sequence[Array]) -> list[Array]:
        names = [self._tensors[port] for port in ports]
        del self._proto.graph.output[:]
        for name in dict.fromkeys(names):
            self._proto.graph.output.add().name = name
        return self._run(self._proto.SerializeToString(), names, feeds)[1]

    def _run(
        self, model: Any, names: list[str] | None, feeds: Sequence[Array]
    ) -> tuple[list[str], list[Array]]:
        options = self._runtime.SessionOptions()
        # A reference should have no fusions of its own.
        options.graph_optimization_level = self._runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        folder = str(self._path.absolute().parent)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        try:
            session = self._runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
            inputs = [port.name for port in session.get_inputs()]
            pairs = self._pair_inputs([{name} for name in inputs])
            arrays = session.run(names, {inputs[theirs]: feeds[ours] for theirs, ours in pairs.items()})
        except Exception as error:  # its errors share no base class
            raise RuntimeError(f"ONNX Runtime cannot run {self._path}: {error}") from None
        return [port.name for port in session.get_outputs()], arrays


class DumpReference(GraphReference):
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
        model = self.graph.model
        stored = {
            name_of(port): self._load(self._dumps[key], key)
            for port, key in zip(model.inputs, self.graph.inputs, strict=True)
            if key in self._dumps
        }
        if given is None and len(stored) < len(model.inputs):
            self.notes.append("the dumps lack an input, so it was filled as cpu_dump_check.py fills it")
        feeds = feeds_for(model, stored if given is None else given, shapes, as_cpu_dump_check)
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


def pair_ends(ours: Sequence[Collection[str]], theirs: Sequence[Collection[str]]) -> dict[int, int]:
    """Inputs or outputs, each given by its names. Those left over pair in order, if there are as many."""
    pairs: dict[int, int] = {}
    for index, names in enumerate(ours):
        free = (other for other in range(len(theirs)) if other not in pairs.values())
        if (found := next((other for other in free if set(names) & set(theirs[other])), None)) is not None:
            pairs[index] = found
    left = [index for index in range(len(ours)) if index not in pairs]
    right = [index for index in range(len(theirs)) if index not in pairs.values()]
    return pairs | dict(zip(left, right, strict=True)) if len(left) == len(right) else pairs


def pair_in_order(
    ours: Iterable[tuple[Hashable, Ours]], theirs: Iterable[tuple[Hashable, Theirs]]
) -> dict[Ours, Theirs]:
    """By key. A key may repeat, as long as it does so equally often on both sides."""
    left: dict[Hashable, list[Ours]] = defaultdict(list)
    right: dict[Hashable, list[Theirs]] = defaultdict(list)
    for key, mine in ours:
        left[key].append(mine)
    for key, other in theirs:
        right[key].append(other)
    return {
        mine: other
        for key in left
        if len(left[key]) == len(right[key])
        for mine, other in zip(left[key], right[key], strict=True)
    }


def match_layers(ours: Graph, theirs: Graph, ends: Mapping[Port, Port]) -> dict[Port, Port]:
    """By tensor name, friendly name, place in the graph, and last by the names that OpenVINO makes up."""

    def by(keys: Callable[[Graph, Port], Iterable[Hashable]]) -> dict[Port, Port]:
        left, right = ([(key, p) for p in graph.layers for key in keys(graph, p)] for graph in (ours, theirs))
        return pair_in_order(left, right)

    def friendly(graph: Graph, port: Port, made_up: bool) -> list[Hashable]:
        name = graph.names[port[0]]
        return (
            [(name, port[1])] if made_up == bool(re.fullmatch(rf"{graph.kinds[port[0]]}_\d+", name)) else []
        )

    matched = by(lambda graph, port: friendly(graph, port, False))
    matched |= by(lambda graph, port: sorted(graph.output(port).names))
    matched |= ends
    _follow_operands(ours, theirs, matched)
    matched = by(lambda graph, port: friendly(graph, port, True)) | matched
    _follow_operands(ours, theirs, matched)
    return {port: matched[port] for port in ours.layers if port in matched}


def _follow_operands(ours: Graph, theirs: Graph, matched: dict[Port, Port]) -> None:
    """Where two operations match, so do their operands. This also places a layer that only one side has."""
    for port in reversed(ours.layers):
        other = matched.get(port)
        if other is None or ours.kinds[port[0]] != theirs.kinds[other[0]]:
            continue
        mine, wanted = ours.sources[port[0]], theirs.sources[other[0]]
        if len(mine) != len(wanted):
            continue
        pairs = list(zip(mine, wanted, strict=True))
        if all((a[0] in ours.live) == (b[0] in theirs.live) and matched.get(a, b) == b for a, b in pairs):
            matched.update((a, b) for a, b in pairs if a[0] in ours.live)
