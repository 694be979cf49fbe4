"""The tensors inside a module's arguments and results, and a store that keeps them out of memory."""

from __future__ import annotations

import copy
import hashlib
import os
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pytest_hwparity.tensors.convert import to_numpy
from pytest_hwparity.tensors.formats import Array

#: The keys, indices and attributes that lead to a tensor.
Place = tuple[Any, ...]

_DEEPEST = 8
_NOT_DATA = (nn.Module, type, types.ModuleType, types.FunctionType, types.MethodType)


class Attribute(str):
    """A step of a `Place` into an object, such as a Hugging Face cache."""


def _parts(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, tuple | list):
        return list(enumerate(value))
    if isinstance(value, _NOT_DATA):
        return []
    return [(Attribute(name), part) for name, part in getattr(value, "__dict__", {}).items()]


def _walk(value: Any, place: Place, visited: set[int]) -> Iterator[tuple[Place, Tensor]]:
    if isinstance(value, Tensor):
        if value.layout == torch.strided and not (value.is_nested or value.is_meta):
            yield place, value
    elif len(place) < _DEEPEST and id(value) not in visited:
        visited.add(id(value))
        for key, part in _parts(value):
            yield from _walk(part, (*place, key), visited)


def tensors_in(value: Any) -> dict[Place, Tensor]:
    """Those that are dense. A bare tensor has the place that it would have first in a tuple."""
    return dict(_walk((value,) if isinstance(value, Tensor) else value, (), set()))


def is_held(place: Place) -> bool:
    return any(isinstance(key, Attribute) for key in place)


def dotted(place: Place) -> str:
    return ".".join(map(str, place))


def replaced(value: Any, place: Place, tensor: Tensor) -> Any:
    """`value` with `tensor` at `place`. Only tuples are copied, since a caller may still hold the others."""
    if isinstance(value, Tensor):
        return tensor
    key, rest = place[0], place[1:]
    if isinstance(value, tuple):
        items = [replaced(item, rest, tensor) if at == key else item for at, item in enumerate(value)]
        return getattr(value, "_make", type(value))(items)
    holder = vars(value) if isinstance(key, Attribute) else value
    holder[key] = replaced(holder[key], rest, tensor)
    return value


def copied(value: Any, convert: Callable[[Tensor], Tensor]) -> Any:
    """A deep copy whose tensors are converted clones. Modules are not copied."""
    tensors = {id(tensor): tensor for tensor in tensors_in(value).values()}
    memo = {key: convert(tensor.detach().clone()) for key, tensor in tensors.items()}
    modules = {id(part): part for _, part in _parts(value) if isinstance(part, nn.Module)}
    return copy.deepcopy(value, memo | modules)


def version_of(tensor: Tensor) -> int:
    """Grows with each write in place. Tensors of inference mode do not count theirs."""
    return 0 if tensor.is_inference() else int(tensor._version)


def array_of(tensor: Tensor) -> Array:
    return to_numpy(tensor.dequantize() if tensor.is_quantized else tensor)


def tensor_like(own: Tensor, array: Array) -> Tensor:
    """A new tensor with the values of `array`, and the format, device and strides of `own`."""
    if array.dtype.isbuiltin != 1:  # bfloat16 and the 8-bit floats
        array = array.astype(np.float32)
    with torch.inference_mode(False):
        values = torch.from_numpy(array.copy())
        if own.is_quantized:
            return torch.quantize_per_tensor(values.float(), own.q_scale(), own.q_zero_point(), own.dtype)
        return torch.empty_like(own, requires_grad=False).copy_(values)


@dataclass(frozen=True)
class Kept:
    """A tensor that can be read back. Two are equal if the store found the same values in them."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    load: Callable[[], Array]
    #: The scale of a quantised tensor, and the least and the most that it can hold.
    grid: tuple[float, float, float] | None = None


class Store:
    """Holds `memory` MiB, and moves to a temporary file beyond that. Equal tensors are kept once."""

    def __init__(self, memory: float) -> None:
        self._file = SpooledTemporaryFile(max(int(memory * 2**20), 1))  # noqa: SIM115
        self._kept: dict[tuple[Any, ...], Kept] = {}

    def close(self) -> None:
        self._file.close()

    def keep(self, tensor: Tensor) -> Kept:
        array, grid = array_of(tensor), _grid_of(tensor)
        shape, dtype, data = array.shape, array.dtype, array.tobytes()
        key = (shape, dtype, grid, hashlib.sha256(data).digest())
        if key not in self._kept:
            start, size = self._file.seek(0, os.SEEK_END), self._file.write(data)

            def load() -> Array:
                self._file.seek(start)
                return np.frombuffer(self._file.read(size), dtype).reshape(shape)

            self._kept[key] = Kept(shape, dtype, load, grid)
        return self._kept[key]


def _grid_of(tensor: Tensor) -> tuple[float, float, float] | None:
    if not tensor.is_quantized or tensor.qscheme() != torch.per_tensor_affine:
        return None
    scale, zero, steps = tensor.q_scale(), tensor.q_zero_point(), torch.iinfo(tensor.dtype)
    return scale, (steps.min - zero) * scale, (steps.max - zero) * scale
