"""An ONNX model as numbered layers, and the smaller models that can be cut from it."""

from __future__ import annotations

import math
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from pytest_hwparity.blame.feeds import ANY_LENGTH, Input
from pytest_hwparity.blame.interface import LayerGraph
from pytest_hwparity.blame.judging import Port
from pytest_hwparity.blame.steps import Steps
from pytest_hwparity.families.models import model_file
from pytest_hwparity.families.onnxruntime.session import ELEMENT_TYPES
from pytest_hwparity.tensors.formats import FORMATS, Array, Format, format_of

_FORMATS = {number: FORMATS[name] for name, number in ELEMENT_TYPES.items()}
_KEEP_VALUES = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Flatten")
_QUANTISERS = ("QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm", "QAttention")
#: Larger constants are weights, whose values no shape depends on.
_SMALL = 1024
#: From this version of the format on, a weight need not be listed among the inputs.
_IR_WITHOUT_WEIGHT_INPUTS = 4
#: From this one on, a shape that the model computes is followed through a Reshape.
_OPSET_WITH_SHAPES = 15


class Graph(LayerGraph):
    """The model's inputs and initializers are its first operations, and its nodes follow."""

    def __init__(self, model: Any, steps: Steps) -> None:
        """`model` is a path, an `onnx.ModelProto` or its bytes."""
        self.folder: Path | None = None
        #: What a session of the untapped model is made from.
        self.whole = model
        if isinstance(model, str | os.PathLike):
            self.label, self.folder = os.fspath(model), model_file(Path(model), "an ONNX file").parent
        elif isinstance(model, bytes | onnx.ModelProto):
            self.label = "a model in memory"
        else:
            raise TypeError(
                f"give the path of an ONNX file or an onnx.ModelProto, not a {type(model).__name__}"
            )
        proto = steps.run(f"reading {self.label} as a model", lambda: _read(model))
        graph = proto.graph
        self._keep_weights(graph)
        self._shell = onnx.ModelProto(
            ir_version=max(proto.ir_version, _IR_WITHOUT_WEIGHT_INPUTS),
            opset_import=proto.opset_import,
            functions=proto.functions,
        )
        # Copies, because a part of a message keeps all of it in memory.
        self._declared = onnx.GraphProto(
            input=[value for value in graph.input if value.name not in self._weights],
            output=graph.output,
            node=_in_order(graph.node, self.label),
        )
        given = [value.name for value in self._declared.input] + list(self._weights)
        self._nodes = dict(enumerate(self._declared.node, len(given)))
        self._gives = [[name] for name in given] + [list(node.output) for node in self._nodes.values()]
        self.names = given + [node.name or node.output[0] for node in self._nodes.values()]
        self.kinds = ["Input"] * len(given) + [node.op_type for node in self._nodes.values()]
        self.output_names = [value.name for value in graph.output]
        self.output_aliases = [{name} for name in self.output_names]
        place = {name: (i, slot) for i, names in enumerate(self._gives) for slot, name in enumerate(names)}
        try:
            sources = [[place[name] for name in _reads(node)] for node in self._nodes.values()]
            outputs = [place[name] for name in self.output_names]
        except KeyError as error:
            raise ValueError(f"{self.label} is damaged: nothing in it computes {error}") from None
        super().__init__(
            [[] for _ in given] + sources,
            inputs=[(index, 0) for index in range(len(self._declared.input))],
            outputs=outputs,
            shape_readers={index for index, kind in enumerate(self.kinds) if kind in ("Shape", "Size")},
        )
        self.nested = [(index, 0) for index, node in self._nodes.items() if any(_bodies(node))]
        self.quantisers = {index for index in self.from_values if self.kinds[index].startswith(_QUANTISERS)}
        self._read_types()

    def _keep_weights(self, graph: Any) -> None:
        """Each as a model that holds nothing else. Protobuf merges messages that are joined as bytes."""
        self._weights: dict[str, bytes] = {}
        self._outline = onnx.GraphProto()
        for field in "initializer", "sparse_initializer":
            for weight in getattr(graph, field):
                tensor = getattr(weight, "values", weight)
                holder = onnx.ModelProto()
                getattr(holder.graph, field).add().CopyFrom(weight)
                self._weights[tensor.name] = holder.SerializeToString()
                if tensor is weight and math.prod(weight.dims) <= _SMALL and not weight.external_data:
                    self._outline.initializer.append(weight)
                else:
                    self._outline.input.append(
                        helper.make_tensor_value_info(tensor.name, tensor.data_type, weight.dims)
                    )
        self.narrow_weights = any(w.data_type == onnx.TensorProto.FLOAT16 for w in graph.initializer)

    def _inferred(self, inputs: Sequence[Any]) -> dict[str, Any]:
        """The type and shape of each tensor, as far as they follow from those of `inputs`."""
        model = onnx.ModelProto()
        model.CopyFrom(self._shell)
        model.graph.CopyFrom(self._outline)
        model.graph.input.extend(inputs)
        model.graph.node.extend(self._nodes.values())
        if any(not used.domain and used.version < _OPSET_WITH_SHAPES for used in model.opset_import):
            with suppress(Exception):  # the converter's errors share no base class
                model = onnx.version_converter.convert_version(model, _OPSET_WITH_SHAPES)
        try:
            graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        except onnx.shape_inference.InferenceError:  # the runtime has the last word on what is valid
            graph = model.graph
        types = {w.name: helper.make_tensor_type_proto(w.data_type, w.dims) for w in graph.initializer}
        return types | {value.name: value.type for value in (*graph.input, *graph.value_info)}

    def _read_types(self) -> None:
        types = self._inferred(self._declared.input)
        found = {port: _format(types[name]) for port in self.layers if (name := self._name(port)) in types}
        self.untappable = {port: f"its type is {fmt}" for port, fmt in found.items() if isinstance(fmt, str)}
        computed = {str(fmt) for (index, _), fmt in found.items() if self.kinds[index] != "Cast"}
        self.precision = "bf16" if "bfloat16" in computed else "f16" if "float16" in computed else "f32"
        readers = defaultdict(list)
        for node in self._nodes.values():
            for slot, name in enumerate(node.input):
                readers[name].append((node, slot))

        def table_rows(name: str) -> Iterator[int]:
            for node, slot in readers[name]:
                if node.op_type in _KEEP_VALUES and slot == 0:
                    yield from table_rows(node.output[0])
                elif node.op_type == "Gather" and slot == 1:
                    sides = _sides(types[node.input[0]]) if node.input[0] in types else None
                    axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
                    yield max(1, sides[axis].start) if sides else 1

        self.signature = [
            Input(v.name, {v.name}, _format(v.type), _sides(v.type), list(table_rows(v.name)))
            for v in self._declared.input
        ]

    def _name(self, port: Port) -> str:
        return str(self._gives[port[0]][port[1]])

    def tensor_names(self, port: Port) -> Collection[str]:
        return [self._name(port)]

    def sizes(self, feeds: Sequence[Array]) -> dict[Port, int]:
        types = self._inferred(
            [_declare(s.name, feed) for s, feed in zip(self.signature, feeds, strict=True)]
        )
        sizes = dict(zip(self.inputs, (feed.nbytes for feed in feeds), strict=True))
        for port in self.layers:
            kind = types.get(self._name(port), onnx.TypeProto())
            sides, fmt = _sides(kind), _format(kind)
            width = 4 if isinstance(fmt, str) else fmt.dtype.itemsize
            size = width * math.prod(side.start for side in sides or () if len(side) == 1)
            if sides is None or ANY_LENGTH in sides:  # it depends on values, so it is guessed
                operands = (sizes.get(source, 0) for source in self.sources[port[0]])
                size = max([size, *operands])
            sizes[port] = size
        return sizes

    def cut(self, ports: Sequence[Port], known: Mapping[Port, Array]) -> tuple[bytes, dict[str, Array]]:
        """A model that computes each of `ports` from the nearest `known` tensors, and its inputs."""
        inside, edge = {index for index, _ in ports}, set()
        waiting = list(inside)
        for index in waiting:
            for source in self.sources[index]:
                if source in known:
                    edge.add(source)
                elif source[0] not in inside:
                    inside.add(source[0])
                    waiting.append(source[0])
        feeds = {self._name(port): known[port] for port in sorted(edge)}

        def computed(name: str) -> str:
            """A tensor may be both given to its readers and computed. The readers keep its name."""
            return f"{name} (alone)" if name in feeds else name

        model = onnx.ModelProto()
        model.CopyFrom(self._shell)
        model.graph.name = "layers"
        model.graph.input.extend(_declare(name, feed) for name, feed in feeds.items())
        for index in sorted(inside & self._nodes.keys()):
            node = model.graph.node.add()
            node.CopyFrom(self._nodes[index])
            node.output[:] = map(computed, self._gives[index])
        for port in ports:
            model.graph.output.add().name = computed(self._name(port))
        weights = (self._weights[self.names[index]] for index in sorted(inside - self._nodes.keys()))
        return b"".join([model.SerializeToString(), *weights]), feeds


def _read(model: Any) -> Any:
    try:
        if isinstance(model, str | os.PathLike):
            model = onnx.load(model, format="protobuf", load_external_data=False)
        elif isinstance(model, bytes):
            model = onnx.load_from_string(model)
    except Exception as error:  # protobuf's own
        raise RuntimeError(f"it is not an ONNX model: {error}") from None
    if not model.graph.output:
        raise RuntimeError("it is not an ONNX model with an output")
    return model


def _bodies(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _reads(node: Any) -> list[str]:
    """Its inputs, and what the graphs inside it take from outside."""
    names = [name for name in node.input if name]
    for body in _bodies(node):
        own = {value.name for value in (*body.input, *body.initializer)}
        own.update(name for inner in body.node for name in inner.output)
        used = [name for inner in body.node for name in _reads(inner)] + [value.name for value in body.output]
        names += [name for name in dict.fromkeys(used) if name not in own]
    return names


def _in_order(nodes: Sequence[Any], label: str) -> Sequence[Any]:
    """ONNX asks for a topological order, but its runtime does not, and some tools write another."""
    giver = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs = {i: {giver[name] for name in _reads(node) if name in giver} for i, node in enumerate(nodes)}
    if all(source < index for index, sources in needs.items() for source in sources):
        return nodes
    try:
        return [nodes[index] for index in TopologicalSorter(needs).static_order()]
    except CycleError:
        raise ValueError(f"{label} is damaged: its nodes form a cycle") from None


def _declare(name: str, array: Array) -> Any:
    return helper.make_tensor_value_info(name, ELEMENT_TYPES[format_of(array.dtype).name], array.shape)


def _format(kind: Any) -> Format | str:
    """The format of a tensor of this type, or the name of a type that numpy cannot hold."""
    if not kind.HasField("tensor_type"):
        return str(kind.WhichOneof("value")).removesuffix("_type")
    number = kind.tensor_type.elem_type
    return _FORMATS.get(number) or str(onnx.TensorProto.DataType.Name(number)).lower()


def _sides(kind: Any) -> list[range] | None:
    if not kind.tensor_type.HasField("shape"):
        return None
    return [
        range(side.dim_value, side.dim_value + 1)
        if side.HasField("dim_value") and side.dim_value >= 0
        else ANY_LENGTH
        for side in kind.tensor_type.shape.dim
    ]
