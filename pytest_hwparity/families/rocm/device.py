"""The rocm family: what `hw` offers to a test of a HIP kernel."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np

from pytest_hwparity.device import Device, DeviceInfo, FaultKind, Trace, UnknownDevice, error_chain
from pytest_hwparity.families.rocm.compiling import KernelSource, PathLike, Program
from pytest_hwparity.families.rocm.errors import CallFailed, CodeObjectError
from pytest_hwparity.families.rocm.gpus import (
    CudaRuntime,
    HipRuntime,
    amd_gpus,
    nvidia_gpu,
    runtime_environment,
)
from pytest_hwparity.families.rocm.host import HostRuntime, host_stand_in
from pytest_hwparity.families.rocm.kernel import Argument, Kernel, struct_of
from pytest_hwparity.families.rocm.runtime import LAUNCH_TIMEOUT, WEDGED_AT_OPEN, Runtime
from pytest_hwparity.families.rocm.stream import ALIGNMENT, Stream, Tensor, Work, storable
from pytest_hwparity.tensors.formats import Array

__tracebackhide__ = True

Names = list[str] | tuple[str, ...]
Shape = int | Sequence[int]
Flags = str | Sequence[str]
Folders = PathLike | Sequence[PathLike]


class RocmDevice(Device):
    """`handle` is the runtime's library, loaded with ctypes."""

    family = "rocm"
    guards_memory = True
    # AMD's GPUs are read from files. Only the CUDA stand-in is found by starting a driver, WSL's included.
    discovery_starts_runtime = any(Path("/dev", name).exists() for name in ("nvidiactl", "dxg"))

    def __init__(self, info: DeviceInfo, *, guard_bytes: int = 16384, check_races: bool = True) -> None:
        """`guard_bytes` is the size of each guard band. `check_races` concerns the host stand-in only."""
        super().__init__(info)
        if not isinstance(guard_bytes, int) or guard_bytes <= 0 or guard_bytes % ALIGNMENT:
            raise ValueError(f"guard_bytes={guard_bytes!r}: give a positive multiple of {ALIGNMENT}")
        self._runtime: Runtime
        if info.name == "host":
            self._runtime = HostRuntime(bool(check_races))
        elif info.name.startswith("cuda:"):
            self._runtime = CudaRuntime(int(info.name.removeprefix("cuda:"))).open()
        else:
            self._runtime = HipRuntime(info)
        self.handle = self._runtime.library
        #: Such as "gfx1201". On the stand-ins, such as "sm_90", and "host".
        self.architecture = self._runtime.architecture
        self._stream = Stream(self._runtime, guard_bytes)
        self._modules: dict[bytes, int] = {}

    @classmethod
    def discover(cls) -> Sequence[DeviceInfo]:
        return amd_gpus()

    @classmethod
    def find(cls, name: str) -> DeviceInfo:
        if name.lower() == "host":
            return host_stand_in()
        if cuda := re.fullmatch(r"cuda(?::(\d+))?", name.lower()):
            return nvidia_gpu(int(cuda[1] or 0))
        if not name.isdecimal():
            raise UnknownDevice(f"unknown device rocm:{name}; give a GPU's number, cuda, cuda:N or host")
        return super().find(name)

    @classmethod
    def stand_in(cls) -> DeviceInfo:
        return host_stand_in()

    @classmethod
    def environment(cls, info: DeviceInfo) -> Mapping[str, str]:
        return runtime_environment() if info.kind == "hardware" else {}

    @overload
    def compile(
        self, source: PathLike, kernel: str, *, flags: Flags = (), include: Folders = ()
    ) -> Kernel: ...
    @overload
    def compile(
        self, source: PathLike, kernel: Names, *, flags: Flags = (), include: Folders = ()
    ) -> tuple[Kernel, ...]: ...
    def compile(
        self, source: PathLike, kernel: str | Names, *, flags: Flags = (), include: Folders = ()
    ) -> Any:
        """The kernel of this name in a HIP file or string; for a list of names, a tuple of kernels."""
        return self._kernels(
            self._runtime.compile(KernelSource.of(source, _names(kernel), flags, include)), kernel
        )

    @overload
    def load(self, path: PathLike, kernel: str) -> Kernel: ...
    @overload
    def load(self, path: PathLike, kernel: Names) -> tuple[Kernel, ...]: ...
    def load(self, path: PathLike, kernel: str | Names) -> Any:
        """As `compile`, from a code object such as a .hsaco file."""
        if not Path(path).is_file():
            raise CodeObjectError(f"the code object {Path(path).absolute()} does not exist")
        return self._kernels(self._runtime.load(Path(path).read_bytes(), _names(kernel), str(path)), kernel)

    def empty(self, shape: Shape, dtype: Any) -> Tensor:
        """An output, full of NaN. A format that has none holds its largest value."""
        fmt = storable(dtype)
        return self._stream.allocate(np.full(shape, np.nan if fmt.has_nan else fmt.max, fmt.dtype))

    def zeros(self, shape: Shape, dtype: Any) -> Tensor:
        """An output to accumulate into. A graph clears it at each replay."""
        tensor = self.empty(shape, dtype)
        if tensor.nbytes:
            self.enqueue(lambda on: self._runtime.call("fill", tensor.address, 0, tensor.nbytes, on), tensor)
        return tensor

    def struct(self, /, **fields: Any) -> Argument:
        """A struct to pass by value, with its fields in the order of their declaration."""
        return struct_of(fields)

    def enqueue(self, issue: Callable[[int], object], *tensors: Tensor) -> None:
        """Have `issue(stream)` put work on `tensors` on the stream, as a launcher of your own would."""
        self._stream.submit(Work(issue, {f"tensor {n} of hw.enqueue": t for n, t in enumerate(tensors)}))

    def upload(self, array: Array) -> Tensor:
        return self._stream.allocate(array)

    def download(self, tensor: Any) -> Array:
        return self._stream.read(tensor)

    def write(self, tensor: Any, array: Array) -> None:
        self._stream.write(tensor, array)

    def prepare(self, kernel: Any) -> Callable[..., Any]:
        if isinstance(kernel, Kernel):
            raise TypeError(
                f"pass a function that makes the outputs, launches {kernel.name} and returns them"
            )
        return super().prepare(kernel)

    def capture(self, record: Callable[..., Any], buffers: Sequence[Any]) -> Trace:
        return self._stream.record(lambda: record(*buffers))

    @classmethod
    def fault_at_open(cls, error: BaseException) -> FaultKind | None:
        statuses = (link.status for link in error_chain(error) if isinstance(link, CallFailed))
        return next(filter(None, map(_fault_of, statuses)), None)

    def fault_in(self, error: BaseException) -> FaultKind | None:
        return _fault_of(self._runtime.lost)

    def close(self) -> None:
        if not (self._runtime.lost or self._stream.closed):
            self._stream.close()
            for module in self._modules.values():
                self._runtime.call("module_unload", module)
            self._runtime.close()

    def _kernels(self, program: Program, asked: str | Names) -> Kernel | tuple[Kernel, ...]:
        if program.image not in self._modules:
            self._modules[program.image] = self._runtime.get("module_load", program.image)
        module, kernels = self._modules[program.image], []
        for name, signature in zip(_names(asked), program.kernels, strict=True):
            function = self._runtime.get("module_function", module, signature.symbol.encode())
            kernels.append(Kernel(name, signature, function, self._stream))
        return kernels[0] if isinstance(asked, str) else tuple(kernels)


def _fault_of(status: int) -> FaultKind | None:
    if status not in WEDGED_AT_OPEN:
        return None
    return "HANG" if status == LAUNCH_TIMEOUT else "CRASH"


def _names(kernel: str | Names) -> list[str]:
    names = [kernel] if isinstance(kernel, str) else list(kernel)
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise ValueError(f"{kernel!r} names no kernel; give the name of a __global__ function, or a list")
    return names
