"""Every load, store and atomic of an interpreted kernel, checked before it touches memory."""

from __future__ import annotations

import copy
import os
import sys
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import triton
from triton.runtime.interpreter import TensorHandle, _interpreter

from pytest_hwparity.device import DeviceError, NotSimulated
from pytest_hwparity.families.torch.triton.arithmetic import RoundingBuilder, bits_of, numpy_dtype
from pytest_hwparity.tensors.formats import Array
from pytest_hwparity.words import counted

__tracebackhide__ = True

_NOT_A_KERNEL = tuple(os.path.dirname(file) + os.sep for file in (triton.__file__, __file__))
#: A program that reads one value so many times running is waiting for another program to change it.
_MOST_POLLS = 1000


@dataclass(frozen=True)
class Argument:
    """A tensor that a kernel was given. It spans the addresses from `start` up to `end`."""

    name: str
    start: int
    end: int
    itemsize: int

    def offset(self, address: int) -> int:
        return ((address - self.start + 2**63) % 2**64 - 2**63) // self.itemsize


class _Store(NamedTuple):
    addresses: Array
    values: Array
    program: tuple[int, ...]
    place: str


def pointing_into(pointer_type: Any, argument: Argument | None) -> Any:
    """The interpreter hands a pointer's type on to each pointer made from it, so the type can say whose."""
    marked = copy.copy(pointer_type)
    marked.argument = argument
    return marked


def _argument_of(pointers: Any) -> Argument | None:
    return getattr(pointers.dtype, "argument", None)


def kernel_line() -> str:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith(_NOT_A_KERNEL):
        frame = frame.f_back
    assert frame
    return f"{frame.f_code.co_filename}:{frame.f_lineno}: {frame.f_code.co_name}"


class CheckedMemory(RoundingBuilder):
    def begin_launch(self, arguments: list[Argument]) -> None:
        self._arguments = arguments
        self._stores: dict[tuple[Argument, Any], list[_Store]] = defaultdict(list)
        #: The lines whose masked lanes hold poison, and whether they load floats.
        self._poisoned_at: dict[str, bool] = {}

    def set_grid_idx(self, x: int, y: int, z: int) -> None:
        super().set_grid_idx(x, y, z)
        # After an atomic a program may hold a lock, which orders its stores with those of the others.
        self._synchronised = False
        self._polled, self._polls = b"", 0

    def end_launch(self) -> None:
        for (argument, _), stores in self._stores.items():
            if stores[0].program != stores[-1].program:
                _require_no_conflict(argument, stores)

    def create_masked_load(self, ptrs: Any, mask: Any, other: Any, *rest: Any, **options: Any) -> Any:
        active, element = self._checked(ptrs, mask, "loads from")[0], ptrs.get_element_ty()
        dtype = numpy_dtype(element)
        if other is None and not active.all():
            self._poisoned_at[kernel_line()] = element.is_floating()
        fill = bits_of(np.broadcast_to(_poison(dtype) if other is None else other.data, active.shape))
        loaded = _interpreter.load(ptrs.data, active, fill, fill.dtype).view(dtype)
        if options.get("is_volatile", rest and rest[-1]):
            self._synchronise(ptrs, loaded)
        return TensorHandle(loaded, element)

    def create_masked_store(self, ptrs: Any, value: Any, mask: Any, *_: Any) -> None:
        active, addresses, argument = self._checked(ptrs, mask, "stores to")
        data = np.broadcast_to(value.data, active.shape)
        values, self._polls = data[active], 0
        if self._poisoned_at and (values != values).any():
            self.launches.hints.update(self._poison_hints(floats=True))
        if argument and not self._synchronised:
            self._stores[argument, data.dtype].append(_Store(addresses, values, self.grid_idx, kernel_line()))
        _interpreter.store(ptrs.data, np.ascontiguousarray(bits_of(data)), active)

    def create_atomic_store(self, ptr: Any, val: Any, mask: Any, *_: Any) -> None:
        self._synchronised = True
        self.create_masked_store(ptr, val, mask)

    def create_atomic_cas(self, ptr: Any, *rest: Any) -> Any:
        self._checked(ptr, None, "swaps")
        old = super().create_atomic_cas(ptr, *rest)
        self._synchronise(ptr, old.data)
        return old

    def create_atomic_rmw(self, operation: Any, ptr: Any, val: Any, mask: Any, *rest: Any) -> Any:
        active = self._checked(ptr, mask, "updates")[0]
        if val.dtype.scalar.is_bf16() and operation.name == "FADD":
            old = TensorHandle(_add_each(ptr.data, val.data, active), val.dtype.scalar)
        else:
            old = super().create_atomic_rmw(operation, ptr, val, mask, *rest)
        self._synchronise(ptr, old.data)
        return old

    def create_atomic_poll(self, ptr: Any, expected: Any, timeout: Any, *_: Any) -> Any:
        matched = self.create_masked_load(ptr, None, None, is_volatile=True).data == expected.data
        if timeout is None and not matched.all():
            raise _waits()
        return TensorHandle(matched, triton.language.int1)

    def create_bitcast(self, src: Any, dst_type: Any) -> Any:
        cast = super().create_bitcast(src, dst_type)
        if cast.dtype.is_ptr():
            cast.dtype = pointing_into(cast.dtype, _argument_of(src))
        return cast

    def create_select(self, condition: Any, lhs: Any, rhs: Any) -> Any:
        chosen = super().create_select(condition, lhs, rhs)
        if _argument_of(lhs) != _argument_of(rhs):
            chosen.dtype = pointing_into(chosen.dtype, None)
        return chosen

    def require_multiple(self, handle: Any, factors: list[int]) -> None:
        """A hint on a block speaks of where its runs start, and only its first element surely starts one."""
        first, factor = int(handle.data.flat[0]), max(factors)
        if first % factor:
            argument, found = _argument_of(handle), f"{first:,}"
            if argument:
                found = f"the address of {argument.name} at offset {argument.offset(first):,}"
                found += f", which lies {first % factor} bytes past one"
            raise DeviceError(
                f"{kernel_line()} promises a multiple of {factor} to tl.multiple_of, for {found}"
            )

    def _checked(self, ptrs: Any, mask: Any, verb: str) -> tuple[Array, Array, Argument | None]:
        """The lanes that are active, their addresses, and the argument that holds them all."""
        active = np.broadcast_to(True if mask is None else np.asarray(mask.data, bool), ptrs.data.shape)
        addresses, own = ptrs.data[active], _argument_of(ptrs)
        if not addresses.size:
            return active, addresses, None
        size = numpy_dtype(ptrs.get_element_ty()).itemsize
        low, high = int(addresses.min()), int(addresses.max()) + size
        for argument in [own] if own else self._arguments:
            if argument.start <= low and high <= argument.end:
                if low % size:
                    raise DeviceError(
                        f"{kernel_line()} {verb} {argument.name} at offset {argument.offset(low):,} through "
                        f"a pointer that is not aligned to its {size} bytes"
                    )
                return active, addresses, argument
        own = own or self._nearest(low)
        if not own:
            self.launches.not_run.add("bounds checks on pointers that a kernel makes from integers")
            return active, addresses, None
        stray = [address for address in addresses.tolist() if not own.start <= address <= own.end - size]
        offset, length = own.offset(stray[0]), own.offset(own.end)
        message = (
            f"{kernel_line()} {verb} {own.name} at offset {offset:,}, outside its "
            f"{counted(length, 'element')}; {len(stray):,} of {addresses.size:,} lanes stray, "
            f"in program {self.grid_idx}"
        )
        wrapped = ["that is 2^32 short of an element: an offset overflowed int32"]
        hints = wrapped if 0 <= offset + 2**32 < length else self._poison_hints(floats=False)
        raise DeviceError("\n".join([message, *hints]))

    def _nearest(self, address: int) -> Argument | None:
        """An address that was rounded down to a boundary has lost its argument, but lies just before it."""
        if any(one.start <= address < one.end for one in self._arguments):
            return None
        return next((one for one in self._arguments if 0 < one.start - address < 16), None)

    def _poison_hints(self, *, floats: bool) -> list[str]:
        return [
            f"{place} loads with a mask and no `other`, so the masked lanes hold poison"
            for place, loads_floats in self._poisoned_at.items()
            if loads_floats == floats
        ]

    def _synchronise(self, ptrs: Any, seen: Array) -> None:
        polled = ptrs.data.tobytes() + seen.tobytes()
        self._polls = self._polls + 1 if polled == self._polled else 0
        self._synchronised, self._polled = True, polled
        if self._polls > _MOST_POLLS:
            raise _waits()


def _waits() -> NotSimulated:
    return NotSimulated(f"{kernel_line()} waits for another program, and the interpreter runs one at a time")


def _poison(dtype: np.dtype[Any]) -> Array:
    return np.array(np.iinfo(dtype).max if dtype.kind in "iu" else np.nan).astype(dtype)


def _add_each(pointers: Array, values: Array, active: Array) -> Array:
    """Lanes that share an address take turns, and each sum is rounded."""
    old, waiting = np.zeros(pointers.shape, values.dtype), active.copy()
    while waiting.any():
        turn = np.zeros(pointers.shape, bool)
        turn.flat[np.flatnonzero(waiting)[np.unique(pointers[waiting], return_index=True)[1]]] = True
        old = _interpreter.load(pointers, turn, bits_of(old), bits_of(old).dtype).view(values.dtype)
        _interpreter.store(pointers, bits_of(old + values), turn)
        waiting &= ~turn
    return old


def _require_no_conflict(argument: Argument, stores: list[_Store]) -> None:
    """On a GPU either program may be the last. Only the last value that each one stores counts."""
    addresses = np.concatenate([store.addresses for store in stores])
    order = np.argsort(addresses, kind="stable")
    addresses = addresses[order]
    if (addresses[1:] != addresses[:-1]).all():
        return
    values = np.concatenate([store.values for store in stores])[order]
    origins = np.repeat(np.arange(len(stores)), [store.addresses.size for store in stores])[order]
    programs = np.cumsum([0, *(a.program != b.program for a, b in pairwise(stores))])
    overwritten = (addresses[:-1] == addresses[1:]) & (programs[origins[:-1]] == programs[origins[1:]])
    addresses, values, origins = (
        each[np.append(~overwritten, True)] for each in (addresses, values, origins)
    )
    earlier, later = values[:-1], values[1:]
    differ = (earlier != later) & ((earlier == earlier) | (later == later))
    for at in np.flatnonzero(differ & (addresses[:-1] == addresses[1:]))[:1]:
        first, second = stores[origins[at]], stores[origins[at + 1]]
        elsewhere = f" (at {first.place})" * (first.place != second.place)
        raise DeviceError(
            f"{second.place} stores {later[at]!s} to {argument.name} at offset "
            f"{argument.offset(int(addresses[at])):,} in program {second.program}, and program "
            f"{first.program} stores {earlier[at]!s} there{elsewhere}; on a GPU either may come last"
        )
