"""Reading a model, compiling it for a device, and finding out what really ran."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pytest_hwparity.device import DeviceUnavailable
from pytest_hwparity.families.models import bind_inputs, join_settings
from pytest_hwparity.families.openvino.runtime import VERSION, ov, raise_if_lost
from pytest_hwparity.families.openvino.tensor_type import FORMAT_NAMES
from pytest_hwparity.families.staging import native_bytes
from pytest_hwparity.tensors.convert import to_numpy
from pytest_hwparity.tensors.formats import Array, format_of

PRECISION_HINT = "INFERENCE_PRECISION_HINT"
_FLOATS = ("f32", "f16", "bf16")
_WHOLE_BYTES = "boolean bf16 f8e4m3 f8e5m2 f8e8m0 f16 f32 f64 i8 i16 i32 i64 u8 u16 u32 u64"
#: OpenVINO's name for each format that it can be given.
ELEMENT_TYPES = {format_of(FORMAT_NAMES.get(name, name)).name: name for name in _WHOLE_BYTES.split()}


def new_tensor(array: Array) -> Any:
    """An `ov.Tensor` with its own copy of `array`'s bits."""
    name = format_of(array.dtype).name
    if name not in ELEMENT_TYPES:
        raise TypeError(f"{name} cannot be given to OpenVINO; use one of: {', '.join(ELEMENT_TYPES)}")
    tensor = ov.Tensor(getattr(ov.Type, ELEMENT_TYPES[name]), list(array.shape))
    fill(tensor, array)
    return tensor


def fill(tensor: Any, array: Array) -> None:
    # Bytes, not values: `data` labels bf16 as float16 and the 8-bit floats as integers.
    if array.size:
        tensor.data.reshape(-1).view(np.uint8)[:] = native_bytes(array)


@dataclass(frozen=True)
class Target:
    """A device and its configuration."""

    core: Any
    device: str
    config: Mapping[str, Any]

    def __str__(self) -> str:
        return join_settings(self.device, self.config)

    def compile(self, model: Any) -> CompiledModel:
        return CompiledModel(self, model)


class CompiledModel:
    """Call it with the model's inputs, by position or by name.

    It returns the one output, or a dict of the outputs by name. No state carries over between calls.
    """

    def __init__(self, target: Target, model: Any) -> None:
        self._target, config = target, target.config
        if PRECISION_HINT not in config:
            # Left alone, OpenVINO computes in bf16 or f16 on some machines and in f32 on others.
            config = {"EXECUTION_MODE_HINT": "ACCURACY", **config}
        self.compiled = target.core.compile_model(model, target.device, dict(config))
        self.precision = self._precision_used()
        asked = config.get(PRECISION_HINT)
        if asked is not None and (asked := _type_name(asked)) != self.precision:
            raise DeviceUnavailable(
                f"{target.device} ignored the {asked} precision hint: "
                f"the compiled model reports {self.precision}"
            )

    @cached_property
    def _request(self) -> Any:
        return self.compiled.create_infer_request()

    def __call__(self, *by_position: Any, **by_name: Any) -> Any:
        for port, tensor in self._bind(by_position, by_name):
            self._request.set_tensor(port, tensor)
        if self._request.query_state():
            self._request.reset_state()
        self._request.infer()
        outputs: dict[str, Any] = {}
        for index, port in enumerate(self.compiled.outputs):
            result = self._request.get_output_tensor(index)
            name = _port_name(port, index)
            # The request reuses its output buffers.
            copy = outputs[name if name not in outputs else f"{name}#{index}"] = ov.Tensor(
                result.element_type, result.shape
            )
            result.copy_to(copy)
        return outputs if len(outputs) > 1 else next(iter(outputs.values()))

    def _bind(self, by_position: tuple[Any, ...], by_name: dict[str, Any]) -> list[tuple[Any, Any]]:
        ports = list(self.compiled.inputs)
        names = [_port_name(port, index) for index, port in enumerate(ports)]
        # OpenVINO would run a missing input on whatever its buffer holds.
        given = bind_inputs(names, by_position, by_name, [port.names for port in ports])
        for index, port in enumerate(ports):
            tensor = given[index]
            if not isinstance(tensor, ov.Tensor):
                raise TypeError(f'input "{names[index]}" is a {type(tensor).__name__}; use hw.upload(array)')
            if tensor.element_type != port.element_type:
                raise TypeError(
                    f'input "{names[index]}" is {_type_name(tensor.element_type)}, but the model takes '
                    f"{_type_name(port.element_type)}; convert it in `inputs`"
                )
        return [(port, given[index]) for index, port in enumerate(ports)]

    def infer(self, feeds: Sequence[Array]) -> list[Array]:
        """On a new request, whose buffers are then the caller's: tapped tensors are too many to copy."""
        request = self.compiled.create_infer_request()
        for index, feed in enumerate(feeds):
            request.set_input_tensor(index, new_tensor(feed))
        request.infer()
        return [to_numpy(tensor) for tensor in request.output_tensors]

    def describe(self) -> dict[str, Any]:
        """What really ran, as the compiled model tells it."""
        used = self.compiled.get_property("EXECUTION_DEVICES")
        devices = [used] if isinstance(used, str) else list(used)
        hardware = [self._target.core.get_property(name, "FULL_DEVICE_NAME").strip() for name in devices]
        precision, layers = self.precision, self._layer_precisions()
        if precision in ("dynamic", "undefined"):  # each layer keeps the model's own type
            types = {port.element_type.get_type_name() for port in self.compiled.outputs}
            floats = [name for name in _FLOATS if name in types]
            # An output may only be cast to its type, after layers that ran in another.
            ran = [name for name in (*floats, *_FLOATS) if floats and name in layers]
            precision = (*ran, *floats, "the model's own types")[0]
        return {
            "asked": str(self._target),
            "device": ", ".join(devices),
            "hardware": ", ".join(hardware),
            "runtime": f"OpenVINO {VERSION}",
            "precision": precision,
            "layer_precisions": dict(layers.most_common()),
        }

    def _precision_used(self) -> str:
        # An NPU lists the hint among its properties only if it was given one, but always answers.
        try:
            return _type_name(self.compiled.get_property(PRECISION_HINT))
        except RuntimeError as error:
            raise_if_lost(error)
            return "no precision"

    def _layer_precisions(self) -> Counter[str]:
        """The type that each runtime layer takes its data in.

        Not its `runtimePrecision`, which is f16 for an f32 layer whose weights are stored in float16.
        """
        precisions: Counter[str] = Counter()
        try:
            ops = self.compiled.get_runtime_model().get_ordered_ops()
        except RuntimeError as error:  # not every plugin has a runtime graph
            raise_if_lost(error)
            return precisions
        constant = set()
        # An NPU's graph is only a stub of the inputs and outputs, whose nodes have no `layerType`.
        for op in (op for op in ops if "layerType" in op.get_rt_info()):
            kind, sources = op.get_rt_info()["layerType"].astype(str), op.input_values()
            data = [value for value in sources if value.get_node().get_instance_id() not in constant]
            if kind == "Const" or (sources and not data and not kind.startswith("Memory")):
                constant.add(op.get_instance_id())
            elif data and op.get_type_name() != "Result":
                precisions[data[0].element_type.get_type_name()] += 1
        return precisions


def _port_name(port: Any, index: int) -> str:
    return str(port.any_name) if port.names else str(index)


def _type_name(element_type: Any) -> str:
    return element_type.lower() if isinstance(element_type, str) else str(element_type.to_string())
