"""A compiled model as a function of tensors."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from pytest_hwparity.device import DeviceUnavailable
from pytest_hwparity.families.openvino.runtime import ov

PRECISION_HINT = "INFERENCE_PRECISION_HINT"
_EXECUTION_MODE = "EXECUTION_MODE_HINT"


class CompiledModel:
    """Call it with the model's inputs, by position or by name.

    It returns the one output, or a dict of the outputs by name. No state carries over between calls.
    """

    def __init__(self, core: Any, model: Any, device: str, config: Mapping[str, Any]) -> None:
        if PRECISION_HINT not in config:
            # Left alone, OpenVINO computes in bf16 or f16 on some machines and in f32 on others.
            config = {_EXECUTION_MODE: "ACCURACY", **config}
        self.compiled = core.compile_model(model, device, dict(config))
        self.precision = self._precision_used()
        asked = config.get(PRECISION_HINT)
        if asked is not None and (asked := _type_name(asked)) != self.precision:
            raise DeviceUnavailable(
                f"{device} ignored the {asked} precision hint: the compiled model reports {self.precision}"
            )

    @cached_property
    def _request(self) -> Any:
        return self.compiled.create_infer_request()

    def _precision_used(self) -> str:
        if PRECISION_HINT not in self.compiled.get_property("SUPPORTED_PROPERTIES"):
            return "no precision"
        return _type_name(self.compiled.get_property(PRECISION_HINT))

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
        given = dict(enumerate(by_position))
        for name, tensor in by_name.items():
            given[next((i for i, port in enumerate(ports) if name in port.names), -1)] = tensor
        # OpenVINO would run a missing input on whatever its buffer holds.
        if sorted(given) != list(range(len(ports))) or len(by_position) + len(by_name) != len(ports):
            raise TypeError(
                f"the model's inputs are {names}, but it was given {len(by_position)} by position "
                f"and {list(by_name)} by name; give each input once"
            )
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


def _port_name(port: Any, index: int) -> str:
    return str(port.any_name) if port.names else str(index)


def _type_name(element_type: Any) -> str:
    return element_type.lower() if isinstance(element_type, str) else str(element_type.to_string())
