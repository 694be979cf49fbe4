"""The one table of runtime calls, and a library that is bound to it.

Each of HIP's calls stands beside its twin in the CUDA driver, and the host stand-in exports HIP's names.
No call here takes a struct, so the table holds across ROCm releases, whose structs change.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_ulonglong, c_void_p
from typing import Any, Literal, NamedTuple

from pytest_hwparity.device import DeviceUnavailable
from pytest_hwparity.families.rocm.code_object import read_code_objects
from pytest_hwparity.families.rocm.compiling import KernelSource, Program
from pytest_hwparity.families.rocm.errors import CallFailed

__tracebackhide__ = True

#: An address on the device: a pointer in HIP, and an integer of the same width in CUDA.
Address = ctypes.c_uint64
Handle = c_void_p


class RuntimeFunction(NamedTuple):
    """A symbol is "" where that runtime needs no such call."""

    hip: str
    cuda: str
    parameters: tuple[Any, ...]
    result: Any = c_int


_NEW, _INT = POINTER(Handle), POINTER(c_int)

CALLS = {
    "init": RuntimeFunction("hipInit", "cuInit", (c_uint,)),
    "driver_version": RuntimeFunction("", "cuDriverGetVersion", (_INT,)),
    "device_count": RuntimeFunction("hipGetDeviceCount", "cuDeviceGetCount", (_INT,)),
    "device_get": RuntimeFunction("", "cuDeviceGet", (_INT, c_int)),
    "device_name": RuntimeFunction("", "cuDeviceGetName", (c_char_p, c_int, c_int)),
    "device_attribute": RuntimeFunction(
        "hipDeviceGetAttribute", "cuDeviceGetAttribute", (_INT, c_int, c_int)
    ),
    "device_bus": RuntimeFunction("hipDeviceGetPCIBusId", "cuDeviceGetPCIBusId", (c_char_p, c_int, c_int)),
    "set_device": RuntimeFunction("hipSetDevice", "", (c_int,)),
    "context_retain": RuntimeFunction("", "cuDevicePrimaryCtxRetain", (_NEW, c_int)),
    "context_set": RuntimeFunction("", "cuCtxSetCurrent", (Handle,)),
    "context_release": RuntimeFunction("", "cuDevicePrimaryCtxRelease_v2", (c_int,)),
    "error_name": RuntimeFunction("hipGetErrorName", "", (c_int,), c_char_p),
    "error_name_into": RuntimeFunction("", "cuGetErrorName", (c_int, POINTER(c_char_p))),
    "allocate": RuntimeFunction("hipMalloc", "cuMemAlloc_v2", (POINTER(Address), c_size_t)),
    "free": RuntimeFunction("hipFree", "cuMemFree_v2", (Address,)),
    "copy_in": RuntimeFunction(
        "hipMemcpyHtoDAsync", "cuMemcpyHtoDAsync_v2", (Address, c_void_p, c_size_t, Handle)
    ),
    "copy_out": RuntimeFunction(
        "hipMemcpyDtoHAsync", "cuMemcpyDtoHAsync_v2", (c_void_p, Address, c_size_t, Handle)
    ),
    "fill": RuntimeFunction("hipMemsetD8Async", "cuMemsetD8Async", (Address, c_ubyte, c_size_t, Handle)),
    "stream_create": RuntimeFunction("hipStreamCreateWithFlags", "cuStreamCreate", (_NEW, c_uint)),
    "stream_wait": RuntimeFunction("hipStreamSynchronize", "cuStreamSynchronize", (Handle,)),
    "stream_destroy": RuntimeFunction("hipStreamDestroy", "cuStreamDestroy_v2", (Handle,)),
    "module_load": RuntimeFunction("hipModuleLoadData", "cuModuleLoadData", (_NEW, c_void_p)),
    "module_function": RuntimeFunction(
        "hipModuleGetFunction", "cuModuleGetFunction", (_NEW, Handle, c_char_p)
    ),
    "module_unload": RuntimeFunction("hipModuleUnload", "cuModuleUnload", (Handle,)),
    "launch": RuntimeFunction(
        "hipModuleLaunchKernel", "cuLaunchKernel", (Handle, *[c_uint] * 7, Handle, _NEW, _NEW)
    ),
    "capture_begin": RuntimeFunction("hipStreamBeginCapture", "cuStreamBeginCapture_v2", (Handle, c_int)),
    "capture_end": RuntimeFunction("hipStreamEndCapture", "cuStreamEndCapture", (Handle, _NEW)),
    "graph_nodes": RuntimeFunction("hipGraphGetNodes", "cuGraphGetNodes", (Handle, _NEW, POINTER(c_size_t))),
    "graph_instantiate": RuntimeFunction(
        "hipGraphInstantiateWithFlags", "cuGraphInstantiateWithFlags", (_NEW, Handle, c_ulonglong)
    ),
    "graph_launch": RuntimeFunction("hipGraphLaunch", "cuGraphLaunch", (Handle, Handle)),
    "graph_exec_destroy": RuntimeFunction("hipGraphExecDestroy", "cuGraphExecDestroy", (Handle,)),
    "graph_destroy": RuntimeFunction("hipGraphDestroy", "cuGraphDestroy", (Handle,)),
}

# Where only one number is given, the two vendors agree on it.
STREAM_NON_BLOCKING = 1
CAPTURE_THREAD_LOCAL = 1
MAX_SHARED_MEMORY = {"hip": 74, "cuda": 8}
LAUNCH_TIMEOUT = 702
#: An uncorrectable ECC error, and a kernel's faults. After one, every later call of the process fails too.
FATAL = {214, 700, LAUNCH_TIMEOUT, 710, *range(714, 720)}
#: An unknown error says that the card is wedged only when it comes from opening it.
WEDGED_AT_OPEN = FATAL | {999}


class Runtime:
    """Every return code is checked. A subclass opens one device, and compiles for it."""

    architecture: str
    #: The runtime's number for the device.
    ordinal = 0
    #: Once the device is open: the call that makes it current, with its argument.
    _selection: tuple[str, int] | None = None

    def __init__(self, path: str, dialect: Literal["hip", "cuda"]) -> None:
        self.dialect = dialect
        #: The status with which the device was lost, or 0.
        self.lost = 0
        try:
            self.library = ctypes.CDLL(path)
        except OSError as error:
            remedy = "; put the libstdc++ that it needs in LD_PRELOAD" if "libstdc++" in str(error) else ""
            raise DeviceUnavailable(f"{path} cannot be loaded: {error}{remedy}") from None
        self._functions: dict[str, Callable[..., Any]] = {}
        for name, call in CALLS.items():
            if symbol := getattr(call, dialect):
                if not hasattr(self.library, symbol):
                    raise DeviceUnavailable(f"{path} has no {symbol}; install a newer release")
                function = self._functions[name] = self.library[symbol]
                function.argtypes, function.restype = call.parameters, call.result

    def compile(self, source: KernelSource) -> Program:
        raise NotImplementedError

    def load(self, image: bytes, names: Sequence[str], where: str) -> Program:
        built = ", ".join(found.architecture for found in read_code_objects(image, where))
        raise DeviceUnavailable(
            f"{where} is {built} machine code, which a stand-in cannot run; use hw.compile"
        )

    def select(self) -> None:
        """Make the device current. That belongs to the thread, and another library may have changed it."""
        if self._selection:
            self._call(*self._selection)

    def close(self) -> None:
        """Give back what opening took."""

    def call(self, name: str, *arguments: Any) -> None:
        self.select()
        self._call(name, *arguments)

    def get(self, name: str, *arguments: Any) -> int:
        """Make a call whose first parameter receives its answer."""
        answer = CALLS[name].parameters[0]._type_()
        self.call(name, ctypes.byref(answer), *arguments)
        return answer.value or 0

    def text(self, name: str, device: int) -> str:
        buffer = ctypes.create_string_buffer(256)
        self.call(name, buffer, len(buffer), device)
        return buffer.value.decode(errors="replace")

    def _call(self, name: str, *arguments: Any) -> None:
        if status := self._functions[name](*arguments):
            if status in FATAL:
                self.lost = self.lost or status
            symbol = getattr(CALLS[name], self.dialect)
            raise CallFailed(f"{symbol} returned {self._error_name(status)} ({status})", status)

    def _error_name(self, status: int) -> str:
        if self.dialect == "hip":
            name = self._functions["error_name"](status)
        else:
            answer = c_char_p()
            name = None if self._functions["error_name_into"](status, ctypes.byref(answer)) else answer.value
        return name.decode() if name else "an unknown error"
