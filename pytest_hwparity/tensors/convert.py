"""Any tensor as a numpy array with the same format and bits.

Messages name a tensor's type, never its value: printing a device tensor can hang.
"""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

import numpy as np

from pytest_hwparity.family import parts
from pytest_hwparity.tensors.dlpack import from_dlpack
from pytest_hwparity.tensors.formats import BY_DTYPE, FORMATS, Array

# Keeps pytest from printing the arguments.
__tracebackhide__ = True

_SCALARS = (np.generic, bool, int, float, complex)
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")


class TensorType:
    """How to read one library's tensors. A family subclasses it in its `tensor_type.py`.

    This class itself reads whatever speaks DLPack, numpy's array protocols or the buffer protocol.
    """

    def owns(self, value: Any) -> bool:
        """Whether `value` is one of this library's tensors. `is_instance` tells without an import."""
        return False

    def to_numpy(self, tensor: Any) -> Array:
        """`tensor` on the host, or a TypeError that names the remedy."""
        has_array = any(hasattr(tensor, name) for name in _ARRAY_PROTOCOLS)
        # DLPack goes first, because an `__array__` may widen bfloat16, or label it as integers.
        if hasattr(tensor, "__dlpack__"):
            try:
                return from_dlpack(tensor)
            except (BufferError, RuntimeError, TypeError, ValueError) as error:
                if not has_array:
                    raise TypeError(
                        f"a {type_name(tensor)} cannot be read through DLPack ({error}); "
                        "copy it to the host, in a format of 8 bits or more"
                    ) from error
        if has_array:
            array: Array = np.asanyarray(tensor)  # a mask must get through, to be refused
            return array
        if _has_buffer(tensor):
            return np.asarray(memoryview(tensor))
        if tensor is None:
            raise TypeError("None (NoneType) is not a tensor; make the function return its result")
        raise TypeError(
            f"{type_name(tensor)} is not a supported tensor type; pass a number, or an array that speaks "
            "DLPack or numpy's array protocols, for example by converting it with numpy.asarray"
        )

    def screen(self, actual: Any, expected: Any) -> Any:
        """A `numerics.screen.Screen` that judges two of these tensors where they are, or None."""
        return None

    def output_names(self, key: Any) -> set[str] | None:
        """If `key` is this library's own kind of key in a mapping of results: the names that it goes by."""
        return None

    def keyed_output(self, key: Any, value: Any) -> Any:
        """The tensor that `value` stands for under such a key, which may know its format better."""
        return value


_ANY_ARRAY = TensorType()


@cache
def tensor_types() -> tuple[TensorType, ...]:
    """Those of the installed families. They are first looked for when a value is not numpy's."""
    return tuple(
        value()
        for module in parts("tensor_type")
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, TensorType) and value.__module__ == module.__name__
    )


def tensor_type_of(value: Any) -> TensorType:
    """The family's type that owns `value`, or else a plain `TensorType`."""
    if type(value) is np.ndarray or isinstance(value, _SCALARS):
        return _ANY_ARRAY
    return next((kind for kind in tensor_types() if kind.owns(value)), _ANY_ARRAY)


def is_tensor(value: Any) -> bool:
    """False for what a kernel takes as it is: Python's and numpy's scalars, None, strings, dtypes."""
    if value is None or isinstance(value, (*_SCALARS, str, bytes, type)):
        return False
    return (
        tensor_type_of(value) is not _ANY_ARRAY
        or any(hasattr(value, name) for name in ("__dlpack__", *_ARRAY_PROTOCOLS))
        or _has_buffer(value)
    )


def to_numpy(tensor: Any) -> Array:
    """`tensor`, or a number, on the host. The result shares its memory where it can."""
    kind = tensor_type_of(tensor)
    is_numpys = kind is _ANY_ARRAY and isinstance(tensor, (np.ndarray, *_SCALARS))
    host = tensor if is_numpys else kind.to_numpy(tensor)
    if is_instance(host, "numpy.ma", "MaskedArray"):
        raise masked_error(tensor)
    array = np.asarray(host)
    if array.dtype in BY_DTYPE or array.dtype.name in FORMATS:
        return array
    if isinstance(tensor, int):
        raise TypeError("an int of more than 64 bits fits no format; convert it to a float, or split it")
    remedy = "convert it with .astype() to a bool, integer, float or complex format"
    if array.dtype.type is np.void and array.dtype.names is None:
        remedy = "numpy.save drops formats such as bfloat16; restore it with .view(ml_dtypes.bfloat16)"
    raise TypeError(f"a {type_name(tensor)} of dtype {array.dtype} cannot be compared; {remedy}")


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` with no import: a library's object can only exist once the library is loaded."""
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(value, kind)


def masked_error(tensor: Any) -> TypeError:
    return TypeError(
        f"a masked array ({type_name(tensor)}) cannot be compared, because its mask would hide wrong "
        "values; fill the masked elements on both sides, or select the others"
    )


def type_name(value: Any) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")


def _has_buffer(value: Any) -> bool:
    try:
        memoryview(value).release()
    except TypeError:
        return False
    return True
