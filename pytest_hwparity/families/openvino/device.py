"""Finding OpenVINO devices and compiling models for them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from pytest_hwparity.device import Device, DeviceInfo, FaultKind, UnknownDevice
from pytest_hwparity.families.models import model_file, split_settings
from pytest_hwparity.families.openvino.model import (
    PRECISION_HINT,
    CompiledModel,
    Target,
    fill,
    new_tensor,
)
from pytest_hwparity.families.openvino.runtime import VERSION, fault_in, ov, raise_if_lost
from pytest_hwparity.tensors.formats import Array


def split_name(name: str) -> tuple[str, dict[str, str]]:
    """The device and configuration in a name such as `CPU,INFERENCE_PRECISION_HINT=bf16`."""
    device, settings = split_settings("openvino", name)
    config = {key.upper(): value for key, value in settings.items()}
    if PRECISION_HINT in config:
        config[PRECISION_HINT] = config[PRECISION_HINT].lower()
    return device.upper(), config


def target_named(core: Any, name: str) -> Target:
    """The device that a name means, with or without `openvino:`, once it has accepted the settings."""
    return Target(core, *split_name(OpenVinoDevice.find(name.removeprefix("openvino:")).name))


class OpenVinoDevice(Device):
    """`handle` is the `ov.Core`."""

    family = "openvino"
    # oneDNN then prints each primitive that it makes. Printing those that it runs crashes OpenVINO.
    watcher_environment: ClassVar[Mapping[str, str]] = {"ONEDNN_VERBOSE": "profile_create"}

    def __init__(self, info: DeviceInfo) -> None:
        super().__init__(info)
        self.handle = ov.Core()
        self._last: tuple[object, CompiledModel] | None = None

    @classmethod
    def discover(cls) -> Sequence[DeviceInfo]:
        core = ov.Core()
        return [
            DeviceInfo(
                cls.family,
                name,
                core.get_property(name, "FULL_DEVICE_NAME").strip(),
                versions={"openvino": VERSION},
                shared=name == "CPU",
            )
            for name in sorted(core.available_devices, key=lambda name: name != "CPU")
        ]

    @classmethod
    def find(cls, name: str) -> DeviceInfo:
        device, config = split_name(name)
        # OpenVINO lists a lone GPU as "GPU" and the first of several as "GPU.0", and takes either name.
        listed = {info.name.removesuffix(".0"): info.name for info in cls.discover()}
        info = super().find(listed.get(device.removesuffix(".0"), device))
        try:
            if config:
                x = ov.opset13.parameter([1], ov.Type.f32)
                ov.Core().query_model(ov.Model([ov.opset13.relu(x)], [x]), info.name, config)
        except RuntimeError as error:
            raise_if_lost(error)
            reason = str(error).strip().splitlines()[-1]
            raise UnknownDevice(f"openvino:{name} has a setting that {info.name} refuses: {reason}") from None
        return replace(info, name=str(Target(None, info.name, config)))

    @classmethod
    def could_exist(cls, name: str) -> bool:
        return re.fullmatch(r"(GPU|NPU)(\.\d+)?", name) is not None

    @classmethod
    def fault_at_open(cls, error: BaseException) -> FaultKind | None:
        return fault_in(error)

    def _target(self, config: Mapping[str, Any] | None) -> Target:
        device, own = split_name(self.info.name)
        return Target(self.handle, device, {**own, **(config or {})})

    def upload(self, array: Array) -> Any:
        return new_tensor(array)

    def write(self, tensor: Any, array: Array) -> None:
        if isinstance(tensor, ov.Tensor):
            fill(tensor, array)
        else:
            super().write(tensor, array)

    def compile(self, model: Any, config: Mapping[str, Any] | None = None) -> CompiledModel:
        """Compile an `ov.Model`, or the IR or ONNX file at a path, with `config` on top of the device's own.

        A precision hint that the device ignores raises `DeviceUnavailable`.
        """
        target = self._target(config)
        if isinstance(model, ov.Model):
            return target.compile(model)
        path = model_file(Path(model).absolute())
        # A ladder of shapes asks for the same file again and again.
        stamps = [file.stat().st_mtime_ns for file in (path, path.with_suffix(".bin")) if file.exists()]
        key = (path, stamps, target.config)
        if self._last is None or self._last[0] != key:
            self._last = key, target.compile(self.handle.read_model(path))
        return self._last[1]

    def check_layers(
        self, model: Any, *, reference: Any, config: Mapping[str, Any] | None = None, **options: Any
    ) -> dict[str, Any]:
        """Assert that `model` and each of its layers are right here. If not, the error names the layer.

        This is `hwparity layers`, and returns its report. `options` are the fields of `ModelOptions`.
        """
        from pytest_hwparity.blame.options import ModelOptions
        from pytest_hwparity.blame.search import assert_layers
        from pytest_hwparity.families.openvino.layers import open_sides

        __tracebackhide__ = True
        return assert_layers(
            ModelOptions(model, reference, **options), partial(open_sides, self._target(config))
        )

    def prepare(self, kernel: Any) -> Callable[..., Any]:
        if isinstance(kernel, str | os.PathLike | ov.Model):
            return self.compile(kernel)
        if isinstance(kernel, ov.CompiledModel):
            raise TypeError(
                "an ov.CompiledModel hides its device and keeps state; pass hw.compile(model, config)"
            )
        return super().prepare(kernel)
