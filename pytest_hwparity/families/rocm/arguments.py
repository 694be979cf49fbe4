"""A kernel's arguments as bytes, laid out as a C compiler does."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pytest_hwparity.families.rocm.errors import LaunchRefused
from pytest_hwparity.families.rocm.memory import Pointer, Tensor
from pytest_hwparity.families.rocm.program import Kind, Parameter
from pytest_hwparity.numerics.formats import format_of

__tracebackhide__ = True

_POINTER_BYTES = 8


@dataclass(frozen=True)
class Argument:
    data: bytes
    alignment: int
    kind: Kind
    #: The tensors that it points to, by the path to them, such as ".full". A bare pointer's is "".
    tensors: Mapping[str, Tensor] = field(default_factory=dict)

    def fits(self, parameter: Parameter) -> bool:
        if len(self.data) != parameter.size:
            return False
        # AMD's metadata calls a struct of one pointer a pointer, and a __half is a struct.
        if parameter.kind in ("unknown", "struct") or self.kind == "struct":
            return True
        return self.kind != "pointer" if parameter.kind == "value" else self.kind == parameter.kind


def struct_of(fields: Mapping[str, Any]) -> Argument:
    """The fields in order, each at its natural alignment."""
    if not fields:
        raise LaunchRefused("a struct needs at least one field")
    data, alignment = b"", 1
    tensors: dict[str, Tensor] = {}
    for name, value in fields.items():
        member = _member(value, f"the field {name}")
        data += bytes(-len(data) % member.alignment) + member.data
        alignment = max(alignment, member.alignment)
        tensors |= {f".{name}{path}": tensor for path, tensor in member.tensors.items()}
    return Argument(data + bytes(-len(data) % alignment), alignment, "struct", tensors)


def _member(value: Any, what: str) -> Argument:
    """Inside a struct, a list is an array."""
    if not isinstance(value, list | tuple):
        return argument_of(value, what)
    return struct_of({str(index): _member(item, f"{what}[{index}]") for index, item in enumerate(value)})


def argument_of(value: Any, what: str) -> Argument:
    if isinstance(value, Argument):
        return value
    if value is None:
        return Argument(bytes(_POINTER_BYTES), _POINTER_BYTES, "pointer")
    if isinstance(value, Tensor | Pointer):
        tensor = value.tensor if isinstance(value, Pointer) else value
        address = value.address.to_bytes(_POINTER_BYTES, "little")
        return Argument(address, _POINTER_BYTES, "pointer", {"": tensor})
    if isinstance(value, ctypes.Structure | ctypes.Union):
        return Argument(bytes(value), ctypes.alignment(value), "struct")
    if isinstance(value, np.generic | bool):
        scalar = np.asarray(value)
        kinds: dict[str, Kind] = {"float": "float", "complex": "struct"}
        kind = kinds.get(format_of(scalar.dtype).kind, "integer")
        return Argument(scalar.tobytes(), scalar.itemsize, kind)
    if isinstance(value, int | float):
        example = f"np.int32({value})" if isinstance(value, int) else f"np.float32({value})"
        raise LaunchRefused(f"{what} is a Python {type(value).__name__}, which has no size; write {example}")
    if isinstance(value, np.ndarray):
        raise LaunchRefused(f"{what} is an array on the host; pass hw.upload(array)")
    raise LaunchRefused(
        f"{what} is a {type(value).__name__}; pass a device tensor, a numpy scalar, hw.struct(...) or None"
    )
