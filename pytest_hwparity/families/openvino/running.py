"""Reading models, and running them once on numpy arrays."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_hwparity.families.openvino.model import CompiledModel
from pytest_hwparity.families.openvino.runtime import VERSION, ov
from pytest_hwparity.families.openvino.steps import Steps
from pytest_hwparity.families.openvino.tensors import new_tensor
from pytest_hwparity.numerics.convert import to_numpy
from pytest_hwparity.numerics.formats import Array

_FLOATS = ("f32", "f16", "bf16")


def model_file(path: Path) -> Path:
    if not path.is_file():
        raise FileNotFoundError(f"there is no model file at {path}; give the path of an IR or ONNX file")
    return path


def read_model(core: Any, model: Any, steps: Steps) -> Any:
    if isinstance(model, ov.Model):
        return model
    path = model_file(Path(model))
    return steps.run(f"reading {path} as a model", lambda: core.read_model(path))


def label_of(model: Any) -> str:
    return os.fspath(model) if isinstance(model, str | os.PathLike) else f"ov.Model {model.friendly_name}"


@dataclass(frozen=True)
class Target:
    """A device and its configuration."""

    core: Any
    device: str
    config: Mapping[str, Any]

    def __str__(self) -> str:
        return ",".join([self.device, *(f"{key}={value}" for key, value in self.config.items())])

    def compile(self, model: Any) -> CompiledModel:
        return CompiledModel(self.core, model, self.device, self.config)

    def run(self, model: Any, feeds: Sequence[Array]) -> list[Array]:
        return infer(self.compile(model), feeds)

    def run_and_describe(self, model: Any, feeds: Sequence[Array]) -> tuple[list[Array], dict[str, Any]]:
        compiled = self.compile(model)
        return infer(compiled, feeds), self.describe(compiled)

    def describe(self, model: CompiledModel) -> dict[str, Any]:
        """What really ran, as the compiled model tells it."""
        used = model.compiled.get_property("EXECUTION_DEVICES")
        devices = [used] if isinstance(used, str) else list(used)
        precisions = _layer_precisions(model)
        precision = model.precision
        if precision in ("dynamic", "undefined"):  # each layer keeps the model's own type
            types = {port.element_type.get_type_name() for port in model.compiled.outputs}
            floats = [name for name in _FLOATS if name in types]
            # An output may only be cast to its type, after layers that ran in another.
            ran = [name for name in (*floats, *_FLOATS) if floats and name in precisions]
            precision = (*ran, *floats, "the model's own types")[0]
        return {
            "asked": str(self),
            "device": ", ".join(devices),
            "hardware": ", ".join(
                self.core.get_property(name, "FULL_DEVICE_NAME").strip() for name in devices
            ),
            "runtime": f"OpenVINO {VERSION}",
            "precision": precision,
            "layer_precisions": dict(precisions.most_common()),
        }


def _layer_precisions(model: CompiledModel) -> Counter[str]:
    """The type that each runtime layer takes its data in.

    Not its `runtimePrecision`, which is f16 for an f32 layer whose weights are stored in float16.
    """
    precisions: Counter[str] = Counter()
    constant = set()
    with suppress(RuntimeError):  # not every plugin has a runtime graph
        for op in model.compiled.get_runtime_model().get_ordered_ops():
            info = op.get_rt_info()
            kind = info["layerType"].astype(str) if "layerType" in info else ""
            sources = op.input_values()
            data = [value for value in sources if value.get_node().get_instance_id() not in constant]
            if kind == "Const" or (sources and not data and not kind.startswith("Memory")):
                constant.add(op.get_instance_id())
            elif data and kind != "Output":
                precisions[data[0].element_type.get_type_name()] += 1
    return precisions


def infer(model: CompiledModel, feeds: Sequence[Array]) -> list[Array]:
    """On a request of its own, whose buffers are then the caller's: tapped tensors are too many to copy."""
    request = model.compiled.create_infer_request()
    for index, feed in enumerate(feeds):
        request.set_input_tensor(index, new_tensor(feed))
    request.infer()
    return [to_numpy(tensor) for tensor in request.output_tensors]
