"""Finding torch devices and moving tensors to them."""

from __future__ import annotations

import ctypes
import mmap
import os
import platform
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch

from pytest_hwparity.device import (
    Device,
    DeviceInfo,
    DeviceUnavailable,
    FaultKind,
    Launches,
    NotOffered,
    NotTraceable,
    Trace,
    pci_card,
    pci_card_at,
)
from pytest_hwparity.families.cpu import host_description
from pytest_hwparity.families.staging import native_bytes
from pytest_hwparity.families.torch import tensor_type
from pytest_hwparity.families.torch.traces import GraphTrace, OperatorTrace
from pytest_hwparity.families.torch.triton import following
from pytest_hwparity.tensors.formats import Array, format_of

DEVICE_NODES = Path("/dev")

# Before this, a failed capture leaves the allocator and the generator as if it were still under way.
_RECOVERS_FROM_A_FAILED_CAPTURE = (2, 14)
# In bytes. Copies of larger tensors might leave the kernel no room.
_LARGEST_DUPLICATE = 256 << 20
# Python names it from 3.13. This is Linux's value on x86 and Arm.
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)


class TorchDevice(Device):
    """`handle` is the `torch.device`. ROCm builds call their GPUs `cuda:N` too."""

    family = "torch"
    discovery_starts_runtime = any(getattr(torch.version, name, None) for name in ("cuda", "hip", "xpu"))

    def __init__(self, info: DeviceInfo) -> None:
        super().__init__(info)
        self.handle = torch.device(info.name)
        self._backend = getattr(torch, self.handle.type)
        self._capture_failed = False
        self._launches = Launches()
        self.reserves_freely = self.handle.type == "cpu" and sys.platform == "linux"
        if self.handle.type not in ("cpu", "cuda"):
            self.no_trace_reason = f"graphs are not recorded on {self.handle.type}"

    @classmethod
    def discover(cls) -> Sequence[DeviceInfo]:
        gpus = [*_cuda_gpus(), *_intel_gpus(), *_apple_gpus()]
        if not gpus:
            _require_no_lost_gpu()
        return [*gpus, _host()]

    @classmethod
    def find(cls, name: str) -> DeviceInfo:
        name = name.lower()
        return (
            _host()
            if name == "cpu"
            else super().find(f"{name}:0" if name in ("cuda", "xpu", "mps") else name)
        )

    @classmethod
    def could_exist(cls, name: str) -> bool:
        return re.fullmatch(r"(cuda|xpu):\d+|mps:0", name.lower()) is not None

    def fault_in(self, error: BaseException) -> FaultKind | None:
        if isinstance(error, RuntimeError):
            try:
                self._synchronize()
            except RuntimeError:  # a sticky error: every later call fails too
                return "CRASH"
        if self._capture_failed and torch.__version__ < _RECOVERS_FROM_A_FAILED_CAPTURE:
            return "RESTART"
        return None

    def _synchronize(self) -> None:
        self._backend.synchronize(*[self.handle] * (self.handle.type != "mps"))

    def upload(self, array: Array) -> Any:
        return _from_numpy(array).to(self.handle)

    def write(self, tensor: Any, array: Array) -> None:
        if not isinstance(tensor, torch.Tensor):
            return super().write(tensor, array)
        if tensor._is_zerotensor():  # autograd's zeros have no memory behind them
            return None
        # An expanded axis has one element behind it, and torch refuses to write that more than once.
        stored = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in tensor.stride())
        with torch.inference_mode(tensor.is_inference()):
            tensor.detach()[stored].copy_(_from_numpy(array)[stored])

    def view(self, buffer: Any, shape: Sequence[int], strides: Sequence[int], offset: int) -> Any:
        return buffer.as_strided(shape, strides, offset)

    def reserve(self, dtype: Any, length: int) -> Any:
        element = getattr(torch, format_of(dtype).name)
        try:
            if not self.reserves_freely:
                return torch.empty(length, dtype=element, device=self.handle)
            # A shared mapping escapes the limit on a process's data, and is not given huge pages.
            pages = mmap.mmap(-1, length * element.itemsize, mmap.MAP_SHARED | _MAP_NORESERVE)
        except (OSError, RuntimeError) as error:
            raise NotOffered(f"there is no room for {length * element.itemsize >> 30} GiB") from error
        return torch.frombuffer(pages, dtype=element)

    def launching(self, launches: Launches) -> AbstractContextManager[None]:
        self._launches = launches
        return following(launches)

    def prepare(self, kernel: Any) -> Callable[..., Any]:
        function = super().prepare(kernel)
        if self.handle.type in ("cpu", "mps"):
            return function

        def on_this_gpu(*args: Any, **kwargs: Any) -> Any:
            with self._backend.device(self.handle):
                return function(*args, **kwargs)

        return on_this_gpu

    def download(self, tensor: Any) -> Array:
        self._synchronize()  # a copy waits for its own stream only
        return super().download(tensor)

    def duplicate(self, tensor: Any) -> Any:
        if not tensor_type.is_screened(tensor) or tensor.nbytes > _LARGEST_DUPLICATE:
            return None
        self._synchronize()
        return tensor.detach().clone()

    def capture(self, record: Callable[..., Any], buffers: Sequence[Any]) -> Trace:
        if self._launches.simulator:
            raise NotTraceable("Triton's interpreter has no trace")
        if self.handle.type == "cpu":
            return OperatorTrace(record, buffers)
        if self.no_trace_reason:
            raise NotTraceable(self.no_trace_reason)
        try:
            return GraphTrace(record, buffers, self.handle)
        except Exception:
            self._capture_failed = True
            raise

    def check_layers(self, model: Any, *, reference: Any, inputs: Any, **options: Any) -> dict[str, Any]:
        """Assert that each module of `model` computes what the reference does. If not, the error names it.

        `options` are the fields of `TorchOptions`. It returns the report.
        """
        from pytest_hwparity.families.torch.layers.search import check_layers

        __tracebackhide__ = True
        return self.prepare(check_layers)(self.info, model, reference, inputs, **options)  # type: ignore[no-any-return]


def float32_modes(kind: str) -> dict[str, str]:
    """The precision that torch is now allowed for float32 on "cuda", "cpu" and so on: ieee, tf32 or bf16.

    A CPU's is left out while it is ieee, as it nearly always is.
    """
    backends = torch.backends
    if hasattr(backends, "fp32_precision"):  # once this has been set, reading the older flags raises
        onednn = backends.mkldnn
        owners = (
            (backends.cuda.matmul, backends.cudnn.conv) if kind == "cuda" else (onednn.matmul, onednn.conv)
        )
        modes = [owner.fp32_precision.replace("none", "ieee") for owner in owners]
    elif kind == "cuda":
        modes = ["tf32" if owner.allow_tf32 else "ieee" for owner in (backends.cuda.matmul, backends.cudnn)]
    else:
        modes = ["bf16" if torch.get_float32_matmul_precision() == "medium" else "ieee", "ieee"]
    if kind == "cuda" and os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        modes = ["ieee", "ieee"]
    named = zip(("float32 matmul", "float32 convolution"), modes, strict=True)
    return {name: mode for name, mode in named if kind == "cuda" or mode != "ieee"}


def _info(name: str, description: str, runtime: dict[str, str], **details: Any) -> DeviceInfo:
    versions = {"torch": str(torch.__version__), **runtime}
    return DeviceInfo(TorchDevice.family, name, description, versions=versions, **details)


def _host() -> DeviceInfo:
    return _info("cpu", host_description(), {}, shared=True)


def _cuda_gpus() -> Iterator[DeviceInfo]:
    runtime = {"HIP": torch.version.hip} if torch.version.hip else {"CUDA": torch.version.cuda}
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        gpu = torch.cuda.get_device_properties(index)
        yield _info(f"cuda:{index}", gpu.name, runtime, card=_card_of(gpu, index))


def _card_of(gpu: Any, index: int) -> str:
    """The index depends on the visibility variables; the place on the bus does not."""
    if hasattr(gpu, "pci_bus_id"):
        return pci_card(gpu.pci_domain_id, gpu.pci_bus_id, gpu.pci_device_id)
    # Before torch 2.8, ask the runtime that torch is linked to, which numbers the GPUs as torch does.
    ask = getattr(
        ctypes.CDLL(torch._C.__file__), f"{'hip' if torch.version.hip else 'cuda'}DeviceGetPCIBusId", None
    )
    address = ctypes.create_string_buffer(32)
    if ask and ask(address, len(address), index) == 0:
        return pci_card_at(address.value.decode())
    return "torch:cuda"  # one lock for all of them is slow, but safe


def _intel_gpus() -> Iterator[DeviceInfo]:
    for index in range(torch.xpu.device_count() if torch.xpu.is_available() else 0):
        gpu = torch.xpu.get_device_properties(index)
        card = f"xpu:{gpu.uuid}" if hasattr(gpu, "uuid") else "torch:xpu"
        yield _info(f"xpu:{index}", gpu.name, {"driver": gpu.driver_version}, card=card)


def _apple_gpus() -> Iterator[DeviceInfo]:
    if torch.backends.mps.is_available():
        yield _info("mps:0", "Apple GPU", {"macOS": platform.mac_ver()[0]})


def _require_no_lost_gpu() -> None:
    """Where this build has a GPU that it cannot start, the CPU must not take its place unasked."""
    nodes = "kfd" if torch.version.hip else "nvidia[0-9]*" if torch.version.cuda else None
    hidden = any(
        os.environ.get(f"{runtime}_VISIBLE_DEVICES") in ("", "-1") for runtime in ("CUDA", "HIP", "ROCR")
    )
    if not nodes or hidden or not (node := next(DEVICE_NODES.glob(nodes), None)):
        return
    cause = "it counts none"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
    raise DeviceUnavailable(
        f"{node} shows a GPU, but torch cannot use it: {cause}. To test the CPU instead, ask for torch:cpu"
    )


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
