"""Finding torch devices and moving tensors to them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch

from pytest_hwparity.device import Device, DeviceInfo, Trace, pci_card
from pytest_hwparity.families.cpu import host_description
from pytest_hwparity.families.staging import native_bytes
from pytest_hwparity.families.torch.fx_trace import FxTrace
from pytest_hwparity.families.torch.gpu_trace import GraphTrace
from pytest_hwparity.numerics.formats import Array, format_of


class TorchDevice(Device):
    """`handle` is the `torch.device`. ROCm builds call their GPUs `cuda:N` too."""

    family = "torch"

    def __init__(self, info: DeviceInfo) -> None:
        super().__init__(info)
        self.handle = torch.device(info.name)

    @classmethod
    def discover(cls) -> Sequence[DeviceInfo]:
        versions = {"torch": str(torch.__version__)}
        runtime = {"HIP": torch.version.hip} if torch.version.hip else {"CUDA": torch.version.cuda}
        gpus = []
        for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
            gpu = torch.cuda.get_device_properties(index)
            # The index depends on the visibility variables; the place on the bus does not.
            card = (
                pci_card(gpu.pci_domain_id, gpu.pci_bus_id, gpu.pci_device_id)
                if hasattr(gpu, "pci_bus_id")
                else ""
            )
            gpus.append(
                DeviceInfo(cls.family, f"cuda:{index}", gpu.name, versions=versions | runtime, card=card)
            )
        return [*gpus, DeviceInfo(cls.family, "cpu", host_description(), versions=versions, shared=True)]

    @classmethod
    def find(cls, name: str) -> DeviceInfo:
        return super().find("cuda:0" if name.lower() == "cuda" else name)

    @classmethod
    def could_exist(cls, name: str) -> bool:
        return re.fullmatch(r"cuda:\d+", name.lower()) is not None

    def fault_in(self, error: BaseException) -> Literal["CRASH"] | None:
        if self.handle.type == "cuda" and isinstance(error, RuntimeError):
            try:
                torch.cuda.synchronize(self.handle)
            except RuntimeError:  # a sticky error: every later call fails too
                return "CRASH"
        return None

    def upload(self, array: Array) -> Any:
        return _from_numpy(array).to(self.handle)

    def write(self, tensor: Any, array: Array) -> None:
        if not isinstance(tensor, torch.Tensor):
            return super().write(tensor, array)
        # An expanded axis has one element behind it, and torch refuses to write that more than once.
        stored = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in tensor.stride())
        with torch.inference_mode(tensor.is_inference()):
            tensor.detach()[stored].copy_(_from_numpy(array)[stored])

    def prepare(self, kernel: Any) -> Callable[..., Any]:
        function = super().prepare(kernel)
        if self.handle.type == "cpu":
            return function

        def on_this_gpu(*args: Any, **kwargs: Any) -> Any:
            with torch.cuda.device(self.handle):
                return function(*args, **kwargs)

        return on_this_gpu

    def download(self, tensor: Any) -> Array:
        if self.handle.type == "cuda":
            torch.cuda.synchronize(self.handle)  # a copy waits for its own stream only
        return super().download(tensor)

    def capture(self, record: Callable[..., Any], buffers: Sequence[Any]) -> Trace:
        if self.handle.type == "cpu":
            return FxTrace(record, buffers)
        return GraphTrace(record, buffers, self.handle)


def _from_numpy(array: Array) -> Any:
    """A tensor with its own copy of `array`'s bits."""
    name = format_of(array.dtype).name
    dtype = getattr(torch, name, None)
    if dtype is None or format_of(array.dtype).bits in range(2, 8):
        raise TypeError(f"torch has no {name} tensors; give this input a format that torch has")
    tensor = torch.empty(array.shape, dtype=dtype, device="cpu")
    if array.size:
        tensor.view(-1).view(torch.uint8).numpy()[:] = native_bytes(array)
    return tensor
