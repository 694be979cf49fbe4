"""Any supported tensor as a numpy array with the same format and bits.

A vendor's tensor can only exist once its library is loaded, so vendors are looked up in `sys.modules` and
never imported. Messages name a tensor's type, never its value: printing a device tensor can hang.
"""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from pytest_hwparity.numerics.formats import FORMATS, Array, Format, format_of

# Keeps pytest from printing the arguments.
__tracebackhide__ = True

_OPENVINO_FORMATS = {
    "boolean": "bool",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e8m0": "float8_e8m0fnu",
    "f4e2m1": "float4_e2m1fn",
    "i4": "int4",
    "u4": "uint4",
}


def to_numpy(tensor: Any) -> Array:
    """`tensor` on the host. The result shares its memory where it can."""
    if _is_instance(tensor, "numpy.ma", "MaskedArray") or _is_instance(
        tensor, "torch.masked", "MaskedTensor"
    ):
        raise TypeError(
            f"a masked array ({_type_name(tensor)}) cannot be compared, because its mask would hide wrong "
            "values; fill the masked elements on both sides, or select the others"
        )
    if isinstance(tensor, np.ndarray | np.generic | bool | int | float | complex):
        return _from_numpy(tensor)
    if is_torch(tensor):
        return _from_torch(tensor)
    if _is_instance(tensor, "openvino", "Tensor"):
        return _from_openvino(tensor)
    if _is_instance(tensor, "ttnn", "Tensor"):
        return _from_ttnn(tensor)
    if tensor is None:
        raise TypeError("None (NoneType) is not a tensor; make the function return its result")
    raise TypeError(
        f"{_type_name(tensor)} is not a supported tensor type; pass a numpy array, a number, or a torch, "
        "OpenVINO or ttnn tensor, for example by converting it with numpy.asarray"
    )


def is_torch(tensor: Any) -> bool:
    return _is_instance(tensor, "torch", "Tensor")


def is_openvino_port(key: Any) -> bool:
    return _is_instance(key, "openvino", "ConstOutput") or _is_instance(key, "openvino", "Output")


def labelled_by_port(value: Any, port: Any) -> Any:
    """An OpenVINO result in its port's format: bfloat16 arrives labelled float16, and float8 as uint8."""
    name = port.get_element_type().get_type_name()
    label = np.float16 if name == "bf16" else np.uint8 if name.startswith("f8") else None
    if label is not None and isinstance(value, np.ndarray) and value.dtype == label:
        return value.view(_openvino_format(name).dtype)
    return value


def torch_format(tensor: Any) -> Format:
    """The format of a torch tensor, or a TypeError if its elements cannot be read one by one."""
    if tensor.is_meta:
        raise TypeError("a torch.Tensor on the meta device has no values; run on a real device")
    if tensor.is_nested:
        raise TypeError("a nested torch.Tensor has no single shape; pass tensor.unbind()")
    if tensor.layout != sys.modules["torch"].strided:
        raise TypeError(
            f"a torch.Tensor with layout {tensor.layout} is not supported; pass tensor.to_dense()"
        )
    if tensor.is_quantized:
        raise TypeError(
            "a quantized torch.Tensor is ambiguous; pass tensor.int_repr() or tensor.dequantize()"
        )
    return format_of(tensor.dtype)


def _is_instance(value: Any, module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(value, kind)


def _type_name(value: Any) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")


def _from_numpy(tensor: Any) -> Array:
    array = np.asarray(tensor)
    if array.dtype.name in FORMATS:
        return array
    if isinstance(tensor, int):
        raise TypeError("an int of more than 64 bits fits no format; convert it to a float, or split it")
    remedy = "convert it with .astype() to a bool, integer, float or complex format"
    if array.dtype.type is np.void and array.dtype.names is None:
        remedy = "numpy.save drops formats such as bfloat16; restore it with .view(ml_dtypes.bfloat16)"
    raise TypeError(f"a {_type_name(tensor)} of dtype {array.dtype} cannot be compared; {remedy}")


def _from_torch(tensor: Any) -> Array:
    fmt = torch_format(tensor)
    host = tensor.detach().cpu().resolve_conj().resolve_neg()
    if fmt.kind == "float" and fmt.bits <= 16:
        # torch cannot hand bfloat16 or float8 to numpy, but it can hand over their bits.
        host = host.view(getattr(sys.modules["torch"], f"int{fmt.bits}"))
    array: Array = host.numpy().view(fmt.dtype)
    return array


def _openvino_format(name: str) -> Format:
    try:
        return format_of(_OPENVINO_FORMATS.get(name, name))
    except TypeError:
        raise TypeError(
            f"an openvino.Tensor of element type {name} cannot be compared; convert it in the model, "
            "or pass tensor.data to compare its bytes"
        ) from None


def _from_openvino(tensor: Any) -> Array:
    fmt = _openvino_format(tensor.element_type.get_type_name())
    data: Array = tensor.data
    if fmt.bits == 4:
        shape = tuple(tensor.shape)
        packed = data.view(np.uint8).reshape(-1)
        data = np.stack([packed & 0xF, packed >> 4], axis=1).reshape(-1)[: math.prod(shape)].reshape(shape)
    return data.view(fmt.dtype)


def _from_ttnn(tensor: Any) -> Array:
    ttnn = sys.modules["ttnn"]
    if not tensor.is_allocated():  # ttnn would crash the process
        raise TypeError("this ttnn.Tensor has been deallocated; read it before freeing it")
    host = tensor.cpu()
    if host.dtype not in (ttnn.bfloat16, ttnn.bfloat8_b, ttnn.bfloat4_b):
        return _from_numpy(host.to_numpy())
    # These come back as objects unless widened. All their values are bfloat16 values, and taking the
    # upper half keeps NaN payloads that a cast would lose.
    wide = np.asarray(ttnn.to_dtype(host, ttnn.float32).to_numpy(), dtype=np.float32)
    return np.asarray(wide.view(np.uint32) >> 16).astype(np.uint16).view(FORMATS["bfloat16"].dtype)
