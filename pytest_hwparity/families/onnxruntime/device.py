"""ONNX Runtime's execution providers as devices."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import onnx

from pytest_hwparity.device import Device, DeviceInfo, DeviceUnavailable, FaultKind, UnknownDevice
from pytest_hwparity.families.models import split_settings
from pytest_hwparity.families.onnxruntime.session import (
    REMOTE,
    SUFFIX,
    VERSION,
    Session,
    Target,
    fault_in,
    ort,
)

_PROBE = '<ir_version: 8, opset_import: ["": 13]> probe (float[1] x) => (float[1] y) { y = Relu(x) }'


def _local(providers: Sequence[str]) -> list[str]:
    """The short names of those that compute on this machine, the CPU first."""
    names = (provider.removesuffix(SUFFIX) for provider in providers)
    return sorted((name for name in names if name not in REMOTE), key=lambda name: name != "CPU")


def target_named(name: str) -> Target:
    """What a name such as `onnxruntime:cuda,device_id=1` means, once the provider has loaded with it."""
    if name.strip().lower() == "onnxruntime":
        name = ""
    typed, settings = split_settings("onnxruntime", name)
    built = _local(ort.get_available_providers())
    known = {provider.lower(): provider for provider in (*_local(ort.get_all_providers()), *built)}
    target = Target(known.get(typed.lower().removesuffix(SUFFIX.lower()) or "cpu", typed), settings)
    if target.provider not in built:
        choices = ", ".join(f"onnxruntime:{provider}" for provider in built)
        if target.provider in known.values():
            raise DeviceUnavailable(f"this build of ONNX Runtime has no {target.provider}, only {choices}")
        raise UnknownDevice(f"unknown device onnxruntime:{typed}; choose from {choices}")
    if target.provider != "CPU":
        # A build lists a provider whether or not this machine has its card and its libraries.
        try:
            target.compile(onnx.parser.parse_model(_PROBE))
        except Exception as error:  # its errors share no base class
            raise DeviceUnavailable(f"onnxruntime:{target} cannot be opened: {error}") from error
    return target


class OnnxRuntimeDevice(Device):
    """`handle` is the `onnxruntime` module. Tensors are numpy arrays, which each call copies to the card."""

    family = "onnxruntime"
    handle = ort

    def __init__(self, info: DeviceInfo, *, on_cpu: Collection[str] = ()) -> None:
        """`on_cpu` names the operator types that the provider is expected to leave to the CPU."""
        super().__init__(info)
        self._on_cpu = on_cpu.split() if isinstance(on_cpu, str) else on_cpu

    @classmethod
    def discover(cls) -> Sequence[DeviceInfo]:
        found = []
        for provider in _local(ort.get_available_providers()):
            try:
                found.append(cls.find(provider))
            except DeviceUnavailable:
                continue  # asking for it by name gives the reason
        return found

    @classmethod
    def find(cls, name: str) -> DeviceInfo:
        target = target_named(name)
        return DeviceInfo(
            cls.family,
            str(target),
            target.hardware,
            versions={"onnxruntime": VERSION},
            shared=target.provider == "CPU",
            card=f"{cls.family}:{target.provider}:{target.settings.get('device_id', 0)}",
        )

    @classmethod
    def fault_at_open(cls, error: BaseException) -> FaultKind | None:
        return fault_in(error)

    def target(self, config: Mapping[str, Any] | None = None) -> Target:
        """This device, with `config` on top of its own settings."""
        provider, own = split_settings(self.family, self.info.name)
        return Target(provider, {**own, **(config or {})}, self._on_cpu)

    def compile(self, model: Any, config: Mapping[str, Any] | None = None) -> Session:
        """A session for an `onnx.ModelProto`, its bytes, or the ONNX file at a path."""
        return self.target(config).compile(model)

    def check_layers(
        self, model: Any, *, reference: Any, config: Mapping[str, Any] | None = None, **options: Any
    ) -> dict[str, Any]:
        """Assert that `model` and each of its layers are right here. This is `hwparity layers`."""
        from pytest_hwparity.families.onnxruntime.layers import assert_layers

        __tracebackhide__ = True
        return assert_layers(self.target(config), model, reference, **options)

    def prepare(self, kernel: Any) -> Callable[..., Any]:
        if isinstance(kernel, str | os.PathLike | bytes | onnx.ModelProto):
            return self.compile(kernel)
        if isinstance(kernel, ort.InferenceSession):
            raise TypeError("an InferenceSession picks its own providers; pass hw.compile(model, config)")
        return super().prepare(kernel)
