"""Tensors that lie strided, shifted or guarded inside larger buffers, with poison in every gap."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pytest_hwparity.checks.buffers import Buffers
from pytest_hwparity.device import Device, DeviceError
from pytest_hwparity.inputs.shapes import Shape
from pytest_hwparity.tensors.formats import Array, Format, format_of
from pytest_hwparity.words import counted

__tracebackhide__ = True

#: Elements of poison on either side of a guarded tensor. A multiple of any vector, so it stays aligned.
GUARD = 1024
#: The least offset that a signed 32-bit integer cannot hold.
_PAST_32_BITS = 2**31


class Guards(NamedTuple):
    before: int = 0
    after: int = 0


@dataclass(frozen=True)
class Layout:
    """How a tensor of any shape lies in memory. The default is row-major, with no gaps."""

    #: The axes, from the one with the longest stride. Empty for their own order.
    order: tuple[int, ...] = ()
    step: int = 1
    #: Elements between one row and the next.
    padding: int = 0
    offset: int = 0
    #: The axes with a stride of 0.
    broadcast: tuple[int, ...] = ()
    #: True if the last row lies just too far from the first for a 32-bit offset.
    far: bool = False
    #: An example's own shape and strides, which hold wherever a tensor has that shape.
    exactly: tuple[Shape, tuple[int, ...]] | None = None

    def strides(self, shape: Shape) -> tuple[int, ...]:
        if self.exactly and self.exactly[0] == shape:
            return self.exactly[1]
        strides, stride, padding = [0] * len(shape), self.step, self.padding
        for axis in reversed(self.order or range(len(shape))):
            if axis not in self.broadcast:
                strides[axis], stride, padding = stride, stride * max(shape[axis], 1) + padding, 0
        if self.far:
            # The stride itself fits in 32 bits, or a compiler would widen the arithmetic. It stays aligned.
            strides[0] = max(strides[0], 64 * math.ceil(_PAST_32_BITS / max(shape[0] - 1, 2) / 64))
        return tuple(strides)

    def values(self, array: Array) -> Array:
        """What a tensor in this layout can hold of `array`."""
        stored = tuple(slice(1) if axis in self.broadcast else slice(None) for axis in range(array.ndim))
        return np.broadcast_to(array[stored], array.shape) if self.broadcast else array


ROW_MAJOR = Layout()


def layout_of(shape: Shape, strides: tuple[int, ...] | None) -> Layout:
    """The example's own. Its order of axes is kept at other shapes."""
    if strides is None or 0 in shape or min(strides, default=0) < 0:
        return ROW_MAJOR
    telling = [axis for axis, side in enumerate(shape) if side > 1]
    if all(strides[axis] == ROW_MAJOR.strides(shape)[axis] for axis in telling):
        return ROW_MAJOR
    order = tuple(sorted(range(len(shape)), key=lambda axis: -strides[axis]))
    broadcast = tuple(axis for axis in telling if strides[axis] == 0)
    dense = Layout(order, broadcast=broadcast)
    # Elements that overlap, as in a sliding window, could not hold other values.
    overlaps = any(strides[axis] < dense.strides(shape)[axis] for axis in telling)
    return dense if overlaps else Layout(order, broadcast=broadcast, exactly=(shape, strides))


def other_layouts(shape: Shape) -> dict[str, Layout]:
    """By what each makes of a tensor."""
    axes = tuple(range(len(shape)))
    found = {"starts one element into its buffer": Layout(offset=1)}
    if max(shape, default=1) > 1:
        found["takes every second element of its buffer"] = Layout(step=2)
        found["is broadcast along its first axis"] = Layout(broadcast=axes[:1])
    if sum(side > 1 for side in shape) > 1:
        found["has padded rows"] = Layout(padding=8)
        found["is a transposed view"] = Layout((*axes[:-2], axes[-1], axes[-2]))
        found["is contiguous"] = ROW_MAJOR
    if len(shape) > 2:
        found["has its two outer axes swapped in memory"] = Layout((*axes[:-3], axes[-2], axes[-3], axes[-1]))
    if len(shape) > 3:
        found["is channels-last"] = Layout((0, *axes[2:], 1))
    return found


class _Surroundings(NamedTuple):
    name: str
    buffer: Any
    #: What the buffer held at first, and the places in it that are not the tensor's.
    before: Array
    outside: Array
    start: int


class LaidOutBuffers(Buffers):
    """After each call, it checks that the poison around every such tensor is intact."""

    def __init__(
        self, device: Device, options: Any, layouts: Mapping[str, Layout], guards: Mapping[str, Guards]
    ) -> None:
        """`guards` are those of the "inputs" and of the "allocations"."""
        super().__init__(device, options)
        self._layouts, self._guards = layouts, guards
        self._watched: list[_Surroundings] = []
        self._serial = 0

    def _upload_one(self, name: str, array: Array, options: Mapping[str, Any]) -> Any:
        layout = self._layouts.get(name, ROW_MAJOR)
        guards = self._guards.get("inputs", Guards())
        if not array.size or (layout == ROW_MAJOR and not any(guards)):
            return super()._upload_one(name, array, options)
        if layout.far:
            # An offset that has wrapped lands in the room in front, and not in someone else's memory.
            far = layout.strides(array.shape)
            buffer = self._device.reserve(array.dtype, _PAST_32_BITS + far[0] * (len(array) - 1) + array.size)
            tensor = self._device.view(buffer, array.shape, far, _PAST_32_BITS)
            self._device.write(tensor, array)
            return tensor
        strides, guards = layout.strides(array.shape), Guards(guards.before + layout.offset, guards.after)
        return self._place(name, format_of(array.dtype), array.shape, strides, guards, array)

    def allocate(self, dtype: Any, shape: Sequence[int], strides: Sequence[int]) -> Any:
        """An uninitialised tensor that holds poison, and so is never zeros by luck."""
        name = f"a tensor of shape {tuple(shape)} that the kernel allocated"
        return self._place(
            name, format_of(dtype), tuple(shape), tuple(strides), self._guards["allocations"], None
        )

    def download(self, outputs: Any, source: str = "the kernel") -> Any:
        watched, self._watched = self._watched, []
        for name, buffer, before, outside, start in watched:
            bits = f"V{before.itemsize}"
            changed = np.flatnonzero(
                (self._device.download(buffer).view(bits) != before.view(bits)) & outside
            )
            if changed.size:
                raise DeviceError(
                    f"the kernel wrote outside {name}: {counted(changed.size, 'element')}, "
                    f"at offsets {changed[0] - start:,} to {changed[-1] - start:,} from its start"
                )
        return super().download(outputs, source)

    def _place(
        self,
        name: str,
        fmt: Format,
        shape: Shape,
        strides: tuple[int, ...],
        guards: Guards,
        array: Array | None,
    ) -> Any:
        start = guards.before
        end = start + sum((side - 1) * stride for side, stride in zip(shape, strides, strict=True)) + 1
        # A kernel that takes a strided tensor for a dense one must still stay inside the buffer.
        length = max(end, start + int(np.prod(shape))) + (guards.after or 8)
        self._serial += 1
        before, outside = np.full(length, _poison(fmt, self._serial)), np.ones(length, bool)
        for flat, values in ((before, array), (outside, False)):
            if values is not None:
                size = flat.itemsize
                np.ndarray(shape, flat.dtype, flat, start * size, [stride * size for stride in strides])[
                    ...
                ] = values
        buffer = self._device.upload(before)
        self._watched.append(_Surroundings(name, buffer, before, outside, start))
        return self._device.view(buffer, shape, strides, start)


def _poison(fmt: Format, serial: int) -> Any:
    """NaN, or nearly the largest value. Neighbours differ, since an overrun may copy one's onto another's."""
    if not fmt.has_nan:
        return np.array(fmt.max - (serial % 7 if fmt.kind == "int" and fmt.bits >= 8 else 0), fmt.dtype)
    nan = np.array(np.nan).astype(fmt.dtype)
    if fmt.kind == "float" and fmt.bits >= 16:
        bits = nan.view(f"u{nan.itemsize}")
        bits |= bits.dtype.type(1 + serial % 61)
    return nan
