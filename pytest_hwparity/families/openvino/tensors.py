"""From numpy arrays to OpenVINO tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from pytest_hwparity.families.openvino.runtime import ov
from pytest_hwparity.families.staging import native_bytes
from pytest_hwparity.numerics.formats import Array, format_of

ELEMENT_TYPES = {
    "bool": "boolean",
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8e4m3",
    "float8_e5m2": "f8e5m2",
    "float8_e8m0fnu": "f8e8m0",
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
}


def new_tensor(array: Array) -> Any:
    """An `ov.Tensor` with its own copy of `array`'s bits."""
    name = format_of(array.dtype).name
    if name not in ELEMENT_TYPES:
        raise TypeError(f"{name} cannot be given to OpenVINO; use one of: {', '.join(ELEMENT_TYPES)}")
    tensor = ov.Tensor(getattr(ov.Type, ELEMENT_TYPES[name]), list(array.shape))
    fill(tensor, array)
    return tensor


def fill(tensor: Any, array: Array) -> None:
    # Bytes, not values: `data` labels bf16 as float16 and the 8-bit floats as integers.
    if array.size:
        tensor.data.reshape(-1).view(np.uint8)[:] = native_bytes(array)
