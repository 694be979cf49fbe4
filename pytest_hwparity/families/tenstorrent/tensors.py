"""numpy arrays as ttnn host tensors, without torch."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import ttnn

from pytest_hwparity.numerics.formats import Array, format_of

_INTEGERS = ("int32", "uint32", "uint16", "uint8", "int8")
_PLAIN = ("float32", "bfloat16", *_INTEGERS)
#: The bits of each value's magnitude, under an exponent that `_BLOCK` values of a row share.
_BLOCK_FLOATS = {"bfloat8_b": 7, "bfloat4_b": 3}
_BLOCK = 16


def data_type(dtype: Any, array: Array) -> Any:
    """ttnn's type for a `dtype` option. Without one, it is the array's own."""
    if dtype is None and array.dtype.name not in _PLAIN:
        raise TypeError(
            f"ttnn has no {array.dtype.name}; convert the array to one of {', '.join(_PLAIN)}, "
            "or upload it with a dtype"
        )
    if isinstance(dtype, np.dtype) or (isinstance(dtype, type) and issubclass(dtype, np.generic)):
        dtype = np.dtype(dtype).name
    return _choose("dtype", array.dtype.name if dtype is None else dtype, _data_types())


def layout_of(layout: Any) -> Any:
    return _choose("layout", layout, {"tile": ttnn.TILE_LAYOUT, "row_major": ttnn.ROW_MAJOR_LAYOUT})


def memory_of(config: Any) -> Any:
    if isinstance(config, ttnn.MemoryConfig):
        return config
    return _choose("memory_config", config, {"dram": ttnn.DRAM_MEMORY_CONFIG, "l1": ttnn.L1_MEMORY_CONFIG})


def host_tensor(array: Array, dtype: Any, layout: Any, pad_value: float) -> Any:
    name = _name_of(dtype)
    if name in _BLOCK_FLOATS and layout != ttnn.TILE_LAYOUT:
        raise ValueError(f"{name} exists only in tiles; leave `layout` out")
    if pad_value != 0:
        _require_paddable(name, layout, pad_value)
    return ttnn.Tensor(
        tensor=_staged(array, name), data_type=dtype, layout=layout, pad_value=float(pad_value)
    )


def require_values_survive(array: Array, dtype: Any, pad_value: float) -> None:
    """Padding that erases the data would let a kernel and its baseline agree on zeros."""
    name = _name_of(dtype)
    if pad_value == 0 or name not in _BLOCK_FLOATS or np.atleast_1d(array).shape[-1] % _BLOCK == 0:
        return
    sizes = np.abs(_staged(array, name))
    peak = float(sizes.max(initial=0, where=np.isfinite(sizes)))
    if 0 < peak * 2 ** _BLOCK_FLOATS[name] <= abs(pad_value):
        raise ValueError(_erased_by(name, pad_value) + f", which is at most {peak:g}")


def _erased_by(name: str, pad_value: float) -> str:
    return (
        f"{name} shares one exponent among {_BLOCK} values, so padding of {pad_value} would turn its "
        "neighbours into zeros; pad with a value of the data's own size"
    )


def _require_paddable(name: str, layout: Any, pad_value: float) -> None:
    if layout != ttnn.TILE_LAYOUT:
        raise ValueError("only tiles have padding; leave out `pad_value` or `layout`")
    if name in _BLOCK_FLOATS and not math.isfinite(pad_value):
        raise ValueError(_erased_by(name, pad_value))
    if name in _INTEGERS and not (
        pad_value % 1 == 0 and np.iinfo(name).min <= pad_value <= np.iinfo(name).max
    ):
        raise ValueError(f"{name} cannot hold a pad_value of {pad_value}")


def _staged(array: Array, name: str) -> Array:
    """A copy, because ttnn refuses read-only arrays and ml_dtypes formats, and may keep the memory."""
    if array.dtype.kind == "c":
        raise TypeError("ttnn has no complex format; upload the real and imaginary parts apart")
    with np.errstate(all="ignore"):
        staged = np.array(array, dtype=name if name in _INTEGERS else np.float32, order="C")
    if name in _INTEGERS and not np.array_equal(staged, array):
        raise ValueError(f"these {format_of(array.dtype).name} values do not all fit {name}")
    return staged


def _data_types() -> dict[str, Any]:
    return {name: getattr(ttnn, name) for name in (*_PLAIN, *_BLOCK_FLOATS) if hasattr(ttnn, name)}


def _name_of(dtype: Any) -> str:
    for name, known in _data_types().items():
        if known == dtype:
            return name
    raise TypeError(f"a tensor of {dtype} cannot be written from numpy")


def _choose(option: str, value: Any, choices: dict[str, Any]) -> Any:
    """`value` is a name, or ttnn's own object."""
    for name, choice in choices.items():
        if (
            value.lower() == name
            if isinstance(value, str)
            else type(value) is type(choice) and value == choice
        ):
            return choice
    raise ValueError(f"{option}={value!r} is unknown; give ttnn's own object, or one of {', '.join(choices)}")
