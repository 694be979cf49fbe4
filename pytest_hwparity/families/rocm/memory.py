"""Device tensors, each between two guard bands."""

from __future__ import annotations

import itertools
import math
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_hwparity.families.rocm.backend import Backend
from pytest_hwparity.families.staging import native_bytes
from pytest_hwparity.numerics.formats import Array, Format, format_of

ALIGNMENT = 256  # that of the runtimes' own allocations


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """Contiguous, row-major device memory. It is freed once nothing refers to it."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    memory: Memory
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


class Memory:
    """Every copy goes through the device's one stream, and is waited for."""

    def __init__(self, backend: Backend, stream: int, guard_bytes: int) -> None:
        self._backend, self._stream, self._guard = backend, stream, guard_bytes
        self._serials = itertools.count()
        self._live: set[int] = set()
        # The collector may run inside a capture, which a free would invalidate.
        self._dropped: list[int] = []

    def allocate(self, array: Array) -> Tensor:
        __tracebackhide__ = True
        fmt = storable(array.dtype)
        while self._dropped:
            self._free(self._dropped.pop())
        start = self._backend.get("allocate", array.nbytes + 2 * self._guard)
        self._live.add(start)
        band = _band(fmt, next(self._serials), self._guard)
        tensor = Tensor(start + self._guard, array.shape, fmt.dtype, self, band)
        weakref.finalize(tensor, self._dropped.append, start)
        self._copy("copy_in", start, np.concatenate([band, native_bytes(array), band]))
        return tensor

    def own(self, tensor: Any) -> Tensor:
        __tracebackhide__ = True
        if not isinstance(tensor, Tensor):
            raise TypeError(f"a {type(tensor).__name__} is not a tensor from hw.upload, hw.empty or hw.zeros")
        if tensor.memory is not self or tensor.address - self._guard not in self._live:
            raise TypeError(f"{tensor} belongs to another device, or to one that has been closed")
        return tensor

    def read(self, tensor: Tensor) -> Array:
        array = np.empty(tensor.shape, tensor.dtype)
        self._copy("copy_out", tensor.address, array)
        return array

    def write(self, tensor: Tensor, array: Array) -> None:
        __tracebackhide__ = True
        if array.shape != tensor.shape or format_of(array.dtype).dtype != tensor.dtype:
            raise ValueError(f"{tensor} cannot hold {array.dtype.name} values of shape {array.shape}")
        self._copy("copy_in", tensor.address, native_bytes(array))

    def trespass(self, tensor: Tensor) -> str:
        """What was written around `tensor`, in words, or "". The bands are mended, so it is told once."""
        found, width = [], tensor.dtype.itemsize
        sides = (("underrun", "before the start", -self._guard), ("overrun", "past the end", tensor.nbytes))
        for fault, side, offset in sides:
            band = np.empty_like(tensor.band)
            self._copy("copy_out", tensor.address + offset, band)
            if (changed := np.flatnonzero(band != tensor.band)).size:
                self._copy("copy_in", tensor.address + offset, tensor.band)
                elements = np.unique((changed + offset) // width)
                found.append(
                    f"{fault} - {elements.size:,} element{'s' * (elements.size > 1)} written {side}, "
                    f"at offsets {elements[0]:,} to {elements[-1]:,} of {tensor.size:,}"
                )
        return "; ".join(found)

    def close(self) -> None:
        for start in list(self._live):
            self._free(start)

    def _free(self, start: int) -> None:
        self._live.remove(start)
        self._backend.call("free", start)

    def _copy(self, direction: str, address: int, host: Array) -> None:
        __tracebackhide__ = True
        if host.nbytes:
            ends = (address, host.ctypes.data) if direction == "copy_in" else (host.ctypes.data, address)
            self._backend.call(direction, *ends, host.nbytes, self._stream)
            self._backend.call("stream_wait", self._stream)


def storable(dtype: Any) -> Format:
    __tracebackhide__ = True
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
