"""The device's one stream: its tensors, each between two guard bands, and the work that is done on them."""

from __future__ import annotations

import ctypes
import itertools
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pytest_hwparity.device import Trace
from pytest_hwparity.families.rocm.errors import CallFailed, KernelFault
from pytest_hwparity.families.rocm.runtime import CAPTURE_THREAD_LOCAL, STREAM_NON_BLOCKING, Handle, Runtime
from pytest_hwparity.families.staging import native_bytes
from pytest_hwparity.tensors.formats import Array, Format, format_of
from pytest_hwparity.words import counted

__tracebackhide__ = True

ALIGNMENT = 256  # that of the runtimes' own allocations


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """Contiguous, row-major device memory. It is freed once nothing refers to it."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    stream: Stream
    #: The bytes of each of its guard bands.
    band: Array

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def at(self, offset: int) -> Pointer:
        """A pointer to the element at this row-major offset, such as one matrix in a file of weights."""
        if not 0 <= offset <= self.size:
            raise IndexError(f"offset {offset} is outside {self}, which has {self.size:,} elements")
        return Pointer(self, self.address + int(offset) * self.dtype.itemsize)

    def __repr__(self) -> str:
        return f"<{self.dtype.name} tensor of shape {self.shape}>"


@dataclass(frozen=True)
class Pointer:
    tensor: Tensor
    address: int


class Work(NamedTuple):
    """`issue` puts it on the stream. It keeps `tensors` alive, each by the words that name it in a fault."""

    issue: Callable[[int], object]
    tensors: Mapping[str, Tensor]


class Stream:
    """Work runs at once and is checked, or is recorded as a graph. Every copy is waited for."""

    def __init__(self, runtime: Runtime, guard_bytes: int) -> None:
        self.runtime, self._guard = runtime, guard_bytes
        self.handle = runtime.get("stream_create", STREAM_NON_BLOCKING)  # the null stream cannot be captured
        self.closed = False
        self._recorded: list[Work] | None = None
        self._serials = itertools.count()
        self._live: set[int] = set()
        # The collector may run inside a capture, which a free would invalidate.
        self._dropped: list[int] = []

    def allocate(self, array: Array) -> Tensor:
        fmt = storable(array.dtype)
        while self._dropped:
            self._free(self._dropped.pop())
        start = self.runtime.get("allocate", array.nbytes + 2 * self._guard)
        self._live.add(start)
        band = _band(fmt, next(self._serials), self._guard)
        tensor = Tensor(start + self._guard, array.shape, fmt.dtype, self, band)
        weakref.finalize(tensor, self._dropped.append, start)
        self._copy("copy_in", start, np.concatenate([band, native_bytes(array), band]))
        return tensor

    def own(self, tensor: Any) -> Tensor:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"a {type(tensor).__name__} is not a tensor from hw.upload, hw.empty or hw.zeros")
        if tensor.stream is not self or tensor.address - self._guard not in self._live:
            raise TypeError(f"{tensor} belongs to another device, or to one that has been closed")
        return tensor

    def read(self, tensor: Any) -> Array:
        self._refuse_while_recording("reads")
        # A kernel may have reached it through a bare address, unseen at the launch.
        if stray := self._stray_writes(self.own(tensor)):
            raise KernelFault(f"out-of-bounds write around {tensor}: {stray}")
        array = np.empty(tensor.shape, tensor.dtype)
        self._copy("copy_out", tensor.address, array)
        return array

    def write(self, tensor: Any, array: Array) -> None:
        self._refuse_while_recording("writes")
        self.own(tensor)
        if array.shape != tensor.shape or format_of(array.dtype).dtype != tensor.dtype:
            raise ValueError(f"{tensor} cannot hold {array.dtype.name} values of shape {array.shape}")
        self._copy("copy_in", tensor.address, native_bytes(array))

    def submit(self, work: Work) -> None:
        for tensor in work.tensors.values():
            self.own(tensor)
        if self._recorded is not None:
            self._recorded.append(work)
            return
        self.runtime.select()
        work.issue(self.handle)
        self.finish([work])

    def finish(self, works: Sequence[Work]) -> None:
        """Wait, then look at the guard bands of all that `works` were given."""
        self.runtime.call("stream_wait", self.handle)
        roles: dict[Tensor, dict[str, None]] = {}
        for work in works:
            for role, tensor in work.tensors.items():
                roles.setdefault(tensor, {})[role] = None
        faults = [
            f"out-of-bounds write around {tensor}, {' and '.join(names)}: {stray}"
            for tensor, names in roles.items()
            if (stray := self._stray_writes(tensor))
        ]
        if faults:
            raise KernelFault("\n".join(faults))

    def record(self, function: Callable[[], Any]) -> Graph:
        """Allocating invalidates a capture, so `function` runs first, with its launches held back."""
        works: list[Work] = []
        self._recorded = works
        try:
            outputs = function()
        finally:
            self._recorded = None
        return Graph(self, works, outputs)

    def close(self) -> None:
        self.closed = True
        for start in list(self._live):
            self._free(start)
        self.runtime.call("stream_destroy", self.handle)

    def _refuse_while_recording(self, action: str) -> None:
        if self._recorded is not None:
            raise RuntimeError(
                f"the function {action} a tensor from the host, which a graph cannot repeat; "
                "do that in a kernel, or pass trace=False"
            )

    def _stray_writes(self, tensor: Tensor) -> str:
        """What was written around `tensor`, in words, or "". The bands are restored, so it is told once."""
        found, width = [], tensor.dtype.itemsize
        sides = (("underrun", "before the start", -self._guard), ("overrun", "past the end", tensor.nbytes))
        for fault, side, offset in sides:
            band = np.empty_like(tensor.band)
            self._copy("copy_out", tensor.address + offset, band)
            if (changed := np.flatnonzero(band != tensor.band)).size:
                self._copy("copy_in", tensor.address + offset, tensor.band)
                elements = np.unique((changed + offset) // width)
                found.append(
                    f"{fault} - {counted(elements.size, 'element')} written {side}, "
                    f"at offsets {elements[0]:,} to {elements[-1]:,} of {tensor.size:,}"
                )
        return "; ".join(found)

    def _free(self, start: int) -> None:
        self._live.remove(start)
        self.runtime.call("free", start)

    def _copy(self, direction: str, address: int, host: Array) -> None:
        if host.nbytes:
            ends = (address, host.ctypes.data) if direction == "copy_in" else (host.ctypes.data, address)
            self.runtime.call(direction, *ends, host.nbytes, self.handle)
            self.runtime.call("stream_wait", self.handle)


class Graph(Trace):
    def __init__(self, stream: Stream, works: Sequence[Work], outputs: Any) -> None:
        self._stream, self._works, self.outputs = stream, works, outputs
        runtime = stream.runtime
        with ExitStack() as releasing:
            graph = self._capture()
            releasing.callback(self._destroy, "graph_destroy", graph.value)
            nodes = ctypes.c_size_t()
            runtime.call("graph_nodes", graph, None, ctypes.byref(nodes))
            self.empty = nodes.value == 0
            if not self.empty:
                self._executable = runtime.get("graph_instantiate", graph, 0)
                releasing.callback(self._destroy, "graph_exec_destroy", self._executable)
            self._releasing = releasing.pop_all()

    def replay(self) -> None:
        if not self.empty:
            self._stream.runtime.call("graph_launch", self._executable, self._stream.handle)
            self._stream.finish(self._works)

    def release(self) -> None:
        self._releasing.close()

    def _capture(self) -> ctypes.c_void_p:
        runtime, stream, graph = self._stream.runtime, self._stream.handle, Handle()
        runtime.call("capture_begin", stream, CAPTURE_THREAD_LOCAL)
        try:
            for work in self._works:
                work.issue(stream)
        except BaseException:
            # The stream must leave capture, and ending a broken capture only repeats the first error.
            with suppress(CallFailed):
                runtime.call("capture_end", stream, ctypes.byref(graph))
                runtime.call("graph_destroy", graph)
            raise
        runtime.call("capture_end", stream, ctypes.byref(graph))
        return graph

    def _destroy(self, call: str, handle: int | None) -> None:
        if not self._stream.runtime.lost:
            self._stream.runtime.call(call, handle)


def storable(dtype: Any) -> Format:
    fmt = format_of(dtype)
    if fmt.kind != "bool" and fmt.bits < 8:
        raise TypeError(f"there are many ways to pack {fmt}; pack it into uint8 as the kernel expects")
    return fmt


def _band(fmt: Format, serial: int, size: int) -> Array:
    """Signalling NaNs, so that a stray read spoils the result and stray arithmetic changes the bits.

    Neighbours' payloads differ: a kernel with no bounds check copies its input's band onto its output's.
    """
    payload = 1 + serial % 63
    if fmt.kind != "float" or fmt.bits < 16:
        return np.full(size, 0x80 + payload, np.uint8)
    infinity = np.full(size // fmt.dtype.itemsize, np.inf, fmt.dtype).view(f"u{fmt.dtype.itemsize}")
    band: Array = (infinity | infinity.dtype.type(payload)).view(np.uint8)
    return band
