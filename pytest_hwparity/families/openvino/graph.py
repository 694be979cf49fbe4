"""An `ov.Model` as numbered layers, the smaller models that can be cut from it, and running those."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pytest_hwparity.blame.feeds import ANY_LENGTH, Input
from pytest_hwparity.blame.interface import LayerGraph
from pytest_hwparity.blame.judging import Port
from pytest_hwparity.blame.steps import Steps
from pytest_hwparity.families.models import model_file
from pytest_hwparity.families.openvino.ieb import write_ieb
from pytest_hwparity.families.openvino.model import ELEMENT_TYPES, Target, new_tensor
from pytest_hwparity.families.openvino.readers import FIRST_OUTPUT, layer_name, start_folder
from pytest_hwparity.families.openvino.runtime import ov
from pytest_hwparity.tensors.formats import Array, Format, format_of

_FORMATS = {short: format_of(name) for name, short in ELEMENT_TYPES.items()}
_WITH_BODIES = ("If", "Loop", "TensorIterator")
_KEEP_VALUES = ("Convert", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Slice", "StridedSlice")


def format_at(output: Any) -> Format | None:
    """None for what numpy cannot hold: strings, and elements below a byte."""
    return _FORMATS.get(output.get_element_type().get_type_name())


def names_of(output: Any) -> set[str]:
    """What users call a model's input or output: its tensor's names, or else its layer's."""
    node = output.get_node()
    layer = node.input_value(0).get_node() if node.get_type_name() == "Result" else node
    # OpenVINO makes up a name for a tensor that has none, from a counter.
    given = {name for name in output.names if not re.fullmatch(r"Result_\d+", name)}
    return given or {layer.friendly_name}


def name_of(output: Any) -> str:
    return min(names_of(output))


def signature_of(model: Any) -> list[Input]:
    def lengths(side: Any) -> range:
        return range(side.min_length, ANY_LENGTH.stop if side.max_length < 0 else side.max_length + 1)

    return [
        Input(
            name_of(port),
            {*names_of(port), *port.names, port.get_node().friendly_name},
            format_at(port) or port.element_type.get_type_name(),
            list(map(lengths, port.partial_shape)) if port.partial_shape.rank.is_static else None,
            _table_rows(port),
        )
        for port in model.inputs
    ]


def _table_rows(output: Any) -> list[int]:
    """The length of each table that `output` indexes."""
    rows = []
    for reader in output.get_target_inputs():
        node = reader.get_node()
        if node.get_type_name() in _KEEP_VALUES and reader.get_index() == 0:
            rows += _table_rows(node.output(0))
        elif node.get_type_name() == "Gather" and reader.get_index() == 1:
            table, axis = node.get_input_partial_shape(0), node.input_value(2).get_node()
            known = table.rank.is_static and axis.get_type_name() == "Constant"
            rows.append(max(1, table[int(axis.data.item())].get_min_length()) if known else 1)
    return rows


class Graph(LayerGraph):
    """State is replaced by its initial value, so this is the model's first inference."""

    def __init__(self, model: Any, core: Any, steps: Steps) -> None:
        """`model` is an `ov.Model` or a path."""
        if isinstance(model, ov.Model):
            self.model, self.label = model, f"ov.Model {model.friendly_name}"
        else:
            path, self.label = model_file(Path(model)), os.fspath(model)
            self.model = steps.run(f"reading {path} as a model", lambda: core.read_model(path))
        self._stateless = _without_state(self.model.clone())
        self.ops = self._stateless.get_ordered_ops()
        self.kinds = [op.get_type_name() for op in self.ops]
        self.names = [op.friendly_name for op in self.ops]
        self.output_names = [name_of(output) for output in self.model.outputs]
        self.output_aliases = list(map(names_of, self.model.outputs))
        self.signature = signature_of(self.model)
        place = {op.get_instance_id(): index for index, op in enumerate(self.ops)}
        sources = [
            [(place[value.get_node().get_instance_id()], value.index) for value in op.input_values()]
            for op in self.ops
        ]
        super().__init__(
            sources,
            inputs=[(place[op.get_instance_id()], 0) for op in self._stateless.get_parameters()],
            outputs=[sources[place[op.get_instance_id()]][0] for op in self._stateless.get_results()],
            shape_readers=set(self._places_of("ShapeOf")),
        )
        self.narrow_weights = any(
            self.ops[i].get_element_type() == ov.Type.f16 for i in self._places_of("Constant")
        )
        self.nested = [(index, 0) for index in self._places_of(*_WITH_BODIES)]
        self.untappable = {
            port: f"its type is {self.output(port).get_element_type().get_type_name()}"
            for port in self.layers
            if format_at(self.output(port)) is None
        }
        # ONNX's quantisers are read as a Round among other operations, the last of which gives bytes.
        rounds = any(self.output(port).get_element_type() in (ov.Type.u8, ov.Type.i8) for port in self.layers)
        kinds = ("FakeQuantize", "FakeConvert", *["Round"] * rounds)
        self.quantisers = self.from_values.intersection(self._places_of(*kinds))

    def _places_of(self, *kinds: str) -> list[int]:
        return [index for index, kind in enumerate(self.kinds) if kind in kinds]

    def output(self, port: Port) -> Any:
        return self.ops[port[0]].output(port[1])

    def tensor_names(self, port: Port) -> Collection[str]:
        return set(self.output(port).names)

    def dump_name(self, port: Port, direction: str = "out") -> str:
        kind = "Input" if self.kinds[port[0]] == "Parameter" else self.kinds[port[0]]
        return layer_name(kind, self.names[port[0]], f"{direction}{port[1]}")

    def operand_slots(self) -> list[tuple[Port, Port]]:
        """Each input port of a layer's operation, with the tensor that it reads."""
        readers = sorted({index for index, _ in self.layers})
        return [
            ((index, slot), source) for index in readers for slot, source in enumerate(self.sources[index])
        ]

    def tapped(self, ports: Sequence[Port]) -> Any:
        """A model of the same inputs that gives these tensors, and computes nothing after them."""
        results = [ov.opset13.result(self.output(port)) for port in ports]
        return ov.Model(results, self._stateless.get_parameters())

    def cut(self, ports: Sequence[Port], known: Mapping[Port, Array]) -> tuple[Any, list[Array]]:
        """A model that computes each of `ports` from the nearest `known` tensors, and its inputs."""
        copy = self._stateless.clone()
        ops = copy.get_ordered_ops()
        stand_ins: dict[Port, Any] = {}
        taken: dict[Port, Array] = {}
        for index in sorted(set().union(*(self.upstream(port, known)[0] for port in ports))):
            for slot, source in enumerate(self.sources[index]):
                if source not in known:
                    continue
                if source not in stand_ins:
                    fmt = format_at(self.output(source))
                    assert fmt
                    value = known[source].astype(fmt.dtype, copy=False)
                    stand_ins[source] = self._stand_in(source, value)
                    if stand_ins[source].get_type_name() == "Parameter":
                        taken[source] = value
                ops[index].input(slot).replace_source_output(stand_ins[source].output(0))
        results = [ov.opset13.result(ops[index].output(slot)) for index, slot in ports]
        model = ov.Model(results, [stand_ins[source] for source in taken])
        model.validate_nodes_and_infer_types()
        return model, list(taken.values())

    def _stand_in(self, port: Port, value: Array) -> Any:
        # Shapes and axes must be constants. Other integers must not, or the device would never see them.
        if not format_of(value.dtype).inexact and port[0] not in self.from_values:
            return ov.op.Constant(new_tensor(value), shared_memory=False)
        # A dynamic shape stays dynamic: the device then picks the kernels that it picks in the whole model.
        output = self.output(port)
        shape = output.partial_shape if output.partial_shape.rank.is_static else list(value.shape)
        parameter = ov.opset13.parameter(shape, output.get_element_type())
        parameter.friendly_name = self.names[port[0]]
        return parameter

    def sizes(self, feeds: Sequence[Array]) -> dict[Port, int]:
        ops = self.ops
        if self._stateless.is_dynamic():
            fixed = self._stateless.clone()
            ops = fixed.get_ordered_ops()
            # A branch that is not taken may reject these shapes. Its sizes are then guessed.
            with suppress(RuntimeError):
                fixed.reshape({index: ov.PartialShape(list(feed.shape)) for index, feed in enumerate(feeds)})
        sizes = dict(zip(self.inputs, (feed.nbytes for feed in feeds), strict=True))
        for port in self.layers:
            output = ops[port[0]].output(port[1])
            if output.partial_shape.is_static:
                sizes[port] = math.prod(output.shape) * output.element_type.size
            else:  # the size depends on values, so it is guessed from the operands
                sizes[port] = max((sizes.get(source, 0) for source in self.sources[port[0]]), default=0)
        return sizes


def _without_state(model: Any) -> Any:
    if not (model.get_sinks() or model.get_variables()):
        return model
    for op in model.get_ordered_ops():
        if op.get_type_name() == "ReadValue":
            output = op.output(0)
            if op.get_input_size():
                initial = op.input_value(0)
            else:
                zeros = ov.opset13.constant(np.zeros(list(output.partial_shape.get_min_shape()), np.float32))
                initial = ov.opset13.convert(zeros, output.element_type).output(0)
            for reader in output.get_target_inputs():
                reader.replace_source_output(initial)
    return ov.Model(model.get_results(), model.get_parameters())


class GraphOnDevice:
    """What blame runs: see `blame.interface.Tested`."""

    runtime = "OpenVINO"
    saved_as = ("layer.xml", "reference")

    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph, self.target = graph, target
        self.about: dict[str, Any] = {"model": graph.label, "asked": str(target)}

    def outputs(self, feeds: Sequence[Array]) -> dict[int, Array]:
        compiled = self.target.compile(self.graph.model)
        arrays = compiled.infer(feeds)
        self.about |= compiled.describe()
        return dict(enumerate(arrays))

    def tap(self, ports: Sequence[Port], feeds: Sequence[Array]) -> list[Array]:
        return self.target.compile(self.graph.tapped(ports)).infer(feeds)

    def run_alone(self, ports: Sequence[Port], known: Mapping[Port, Array]) -> list[Array]:
        model, feeds = self.graph.cut(ports, known)
        return self.target.compile(model).infer(feeds)

    def save(self, port: Port, known: Mapping[Port, Array], folder: Path) -> dict[str, Array]:
        model, feeds = self.graph.cut([port], known)
        inputs = {f"input_{index}": feed for index, feed in enumerate(feeds)}
        for parameter, name in zip(model.get_parameters(), inputs, strict=True):
            parameter.output(0).set_names({name})
        model.output(0).set_names({"output"})
        ov.save_model(model, folder / self.saved_as[0], compress_to_fp16=False)
        start_folder(dumps := folder / self.saved_as[1])
        write_ieb(dumps / f"#{FIRST_OUTPUT}_output.ieb", known[port])
        return inputs
