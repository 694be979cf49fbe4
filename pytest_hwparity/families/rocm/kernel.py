"""A loaded kernel. Calling it checks the launch against its signature, then launches it."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from pytest_hwparity.families.rocm.arguments import Argument, argument_of
from pytest_hwparity.families.rocm.errors import CallFailed, LaunchRefused
from pytest_hwparity.families.rocm.program import Signature
from pytest_hwparity.families.rocm.stream import Stream, Work

__tracebackhide__ = True

Extent = int | Sequence[int]

# What both vendors accept, so that a launch which passes on a stand-in is legal on a GPU.
_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_THREADS_ON_AN_AXIS = 2**32 - 1


@dataclass(frozen=True, repr=False)
class Kernel:
    name: str
    signature: Signature
    function: int
    stream: Stream

    def __call__(self, *arguments: Any, grid: Extent, block: Extent, shared: int = 0) -> None:
        """Launch `grid` blocks of `block` threads, with `shared` bytes of dynamic shared memory a block."""
        if self.stream.closed:
            raise LaunchRefused(f"the device of {self.name} has been closed; compile or load it in each test")
        packed = self._arguments(arguments)
        geometry = self._geometry(grid, block, shared)
        buffers = [ctypes.create_string_buffer(argument.data) for argument in packed]

        def issue(stream: int) -> None:
            pointers = (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
            try:
                self.stream.backend.call("launch", self.function, *geometry, stream, pointers, None)
            except CallFailed as error:
                raise CallFailed(f"launching {self.name}: {error}", error.status) from None

        tensors = {
            f"argument {position}{path} of {self.name}": tensor
            for position, argument in enumerate(packed)
            for path, tensor in argument.tensors.items()
        }
        self.stream.submit(Work(issue, tensors))

    def __repr__(self) -> str:
        return f"<kernel {self.name}>"

    def _arguments(self, values: Sequence[Any]) -> list[Argument]:
        parameters = self.signature.parameters
        if len(values) != len(parameters):
            raise LaunchRefused(
                f"{self.name} takes {len(parameters)} argument(s), but was given {len(values)}"
            )
        packed = []
        for position, (value, parameter) in enumerate(zip(values, parameters, strict=True)):
            what = f"argument {position} of {self.name}"
            packed.append(argument := argument_of(value, what))
            if not argument.fits(parameter):
                kind = "value" if parameter.kind == "unknown" else parameter.kind
                raise LaunchRefused(
                    f"{what} is declared as {parameter.size} bytes ({kind}), "
                    f"but was given {len(argument.data)} bytes ({argument.kind})"
                )
        return packed

    def _geometry(self, grid: Extent, block: Extent, shared: int) -> tuple[int, ...]:
        blocks, threads = _sides("grid", grid), _sides("block", block)
        if math.prod(threads) > self.signature.max_threads:
            raise LaunchRefused(
                f"block={block} is {math.prod(threads):,} threads, "
                f"but {self.name} allows {self.signature.max_threads:,}"
            )
        for axis, count, width, limit in zip("xyz", blocks, threads, _MAX_GRID, strict=True):
            if count > (allowed := min(limit, _MAX_THREADS_ON_AN_AXIS // width)):
                raise LaunchRefused(
                    f"grid={grid} has {count:,} blocks along {axis}; the limit is {allowed:,}"
                )
        if not isinstance(shared, Integral) or shared < 0:
            raise LaunchRefused(f"shared={shared!r}: give a number of bytes, 0 or more")
        if self.signature.shared + int(shared) > (limit := self.stream.backend.shared_memory_limit()):
            raise LaunchRefused(
                f"{self.name} asks for {self.signature.shared:,} bytes of static and {shared:,} of dynamic "
                f"shared memory, but a block has {limit:,}"
            )
        return *blocks, *threads, int(shared)


def _sides(name: str, extent: Any) -> tuple[int, ...]:
    sides = tuple(extent) if isinstance(extent, Sequence) else (extent,)
    if not 1 <= len(sides) <= 3 or not all(isinstance(side, Integral) and int(side) > 0 for side in sides):
        raise LaunchRefused(f"{name}={extent!r}: give one to three whole numbers above 0, as (x, y, z)")
    return (*map(int, sides), 1, 1)[:3]
