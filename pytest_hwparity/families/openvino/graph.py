"""A model as numbered layers, and the smaller models that can be cut from it."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pytest_hwparity.families.openvino.runtime import ov
from pytest_hwparity.families.openvino.tensors import ELEMENT_TYPES, new_tensor
from pytest_hwparity.numerics.formats import Array, Format, format_of

#: A tensor: its operation's place in topological order, and which of that operation's outputs it is.
Port = tuple[int, int]

_FORMATS = {short: format_of(name) for name, short in ELEMENT_TYPES.items()}
_WITH_BODIES = ("If", "Loop", "TensorIterator")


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


class Graph:
    """`layers` are the tensors computed from the inputs. Work on constants counts as its reader's.

    State is replaced by its initial value, so this is the model's first inference.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self._stateless = _without_state(model.clone())
        self.ops = self._stateless.get_ordered_ops()
        self.kinds: list[str] = [op.get_type_name() for op in self.ops]
        self.names: list[str] = [op.friendly_name for op in self.ops]
        place = {op.get_instance_id(): index for index, op in enumerate(self.ops)}
        self.sources: list[list[Port]] = [
            [(place[value.get_node().get_instance_id()], value.index) for value in op.input_values()]
            for op in self.ops
        ]
        self.inputs = [(place[op.get_instance_id()], 0) for op in self._stateless.get_parameters()]
        self.outputs = [self.sources[place[op.get_instance_id()]][0] for op in self._stateless.get_results()]
        #: The operations that depend on the inputs, and those that depend on more than the inputs' shapes.
        self.live = {index for index, _ in self.inputs}
        self.from_values = set(self.live)
        for index, sources in enumerate(self.sources):
            if any(source in self.live for source, _ in sources):
                self.live.add(index)
            if self.kinds[index] != "ShapeOf" and any(source in self.from_values for source, _ in sources):
                self.from_values.add(index)
        read = {port for sources in self.sources for port in sources if port[0] in self.live}
        self.layers = sorted(read.union(self.outputs).difference(self.inputs))

    def output(self, port: Port) -> Any:
        return self.ops[port[0]].output(port[1])

    def describe(self, port: Port) -> dict[str, Any]:
        return {"name": self.names[port[0]], "type": self.kinds[port[0]], "index": port[0], "port": port[1]}

    def span(self, ports: Sequence[Port]) -> str:
        """Names a run of layers, and no other run the same."""
        first, last = (self.layers.index(port) + 1 for port in (ports[0], ports[-1]))
        if first == last:
            return f"layer {first} of {len(self.layers)}, {self.names[ports[0][0]]}"
        return f"layers {first} to {last} of {len(self.layers)}"

    def untappable(self) -> dict[Port, str]:
        return {
            port: f"its type is {self.output(port).get_element_type().get_type_name()}"
            for port in self.layers
            if format_at(self.output(port)) is None
        }

    def bodies(self) -> list[Port]:
        """The layers that hold graphs of their own."""
        return [(index, 0) for index, kind in enumerate(self.kinds) if kind in _WITH_BODIES]

    def has_narrow_weights(self) -> bool:
        constants = (op for op, kind in zip(self.ops, self.kinds, strict=True) if kind == "Constant")
        return any(op.get_element_type() == ov.Type.f16 for op in constants)

    def upstream(self, port: Port, stops: Collection[Port] = ()) -> tuple[set[int], set[Port]]:
        """The operations that compute `port` from the inputs and `stops`, and which of those they read."""
        inside, edge, waiting = {port[0]}, set(), [port[0]]
        for index in waiting:
            for source in self.sources[index]:
                if source in stops or self.kinds[source[0]] == "Parameter":
                    edge.add(source)
                elif source[0] in self.live and source[0] not in inside:
                    inside.add(source[0])
                    waiting.append(source[0])
        return inside, edge

    def tapped(self, ports: Sequence[Port]) -> Any:
        """A model of the same inputs that gives these tensors, and computes nothing after them."""
        results = [ov.opset13.result(self.output(port)) for port in ports]
        return ov.Model(results, self._stateless.get_parameters())

    def cut(self, ports: Sequence[Port], known: Mapping[Port, Array]) -> tuple[Any, list[Port]]:
        """A model that computes each of `ports` from the nearest `known` tensors, and those that it takes."""
        copy = self._stateless.clone()
        ops = copy.get_ordered_ops()
        stand_ins: dict[Port, Any] = {}
        taken = []
        for index in sorted(set().union(*(self.upstream(port, known)[0] for port in ports))):
            for slot, source in enumerate(self.sources[index]):
                if source not in known:
                    continue
                if source not in stand_ins:
                    stand_ins[source], is_input = self._stand_in(source, known[source])
                    taken += [source] * is_input
                ops[index].input(slot).replace_source_output(stand_ins[source].output(0))
        results = [ov.opset13.result(ops[index].output(slot)) for index, slot in ports]
        model = ov.Model(results, [stand_ins[source] for source in taken])
        model.validate_nodes_and_infer_types()
        return model, taken

    def _stand_in(self, port: Port, value: Array) -> tuple[Any, bool]:
        # Shapes and axes must be constants. Other integers must not, or the device would never see them.
        if not format_of(value.dtype).inexact and port[0] not in self.from_values:
            return ov.op.Constant(new_tensor(value), shared_memory=False), False
        # A dynamic shape stays dynamic: the device then picks the kernels that it picks in the whole model.
        output = self.output(port)
        shape = output.partial_shape if output.partial_shape.rank.is_static else list(value.shape)
        parameter = ov.opset13.parameter(shape, output.get_element_type())
        parameter.friendly_name = self.names[port[0]]
        return parameter, True

    def batches(self, ports: Iterable[Port], feeds: Sequence[Array], budget: float) -> Iterator[list[Port]]:
        """Runs of `ports` that hold about `budget` bytes at most, or one tensor."""
        sizes = self._sizes(feeds)
        batch: list[Port] = []
        held = 0
        for port in ports:
            if batch and held + sizes[port] > budget:
                yield batch
                batch, held = [], 0
            batch.append(port)
            held += sizes[port]
        if batch:
            yield batch

    def _sizes(self, feeds: Sequence[Array]) -> dict[Port, int]:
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
