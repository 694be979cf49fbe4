"""The operator suite's names as ONNX models of one node each."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from typing import Any

from onnx import helper

from pytest_hwparity.device import DeviceUnavailable
from pytest_hwparity.families.onnxruntime.device import OnnxRuntimeDevice
from pytest_hwparity.families.onnxruntime.session import ELEMENT_TYPES, Session
from pytest_hwparity.numerics.errors import WeakCheckWarning
from pytest_hwparity.tensors.formats import Array

_OPSET, _IR_VERSION = 22, 10

_SAME_NAME = """abs sign ceil floor round sqrt reciprocal exp log sin cos tan asin acos atan sinh cosh tanh
    asinh acosh atanh erf relu elu sigmoid softplus gelu add pow softmax"""
_RENAMED = {
    "negative": "Neg",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "minimum": "Min",
    "maximum": "Max",
    "remainder": "Mod",
    "bitwise_and": "BitwiseAnd",
    "bitwise_or": "BitwiseOr",
    "bitwise_xor": "BitwiseXor",
    "matmul": "MatMul",
}


def _node(kind: str, inputs: str = "", output: str = "y", **attributes: Any) -> Any:
    return helper.make_node(kind, inputs.split(), [output], **attributes)


def _reduction(name: str) -> list[Any]:
    return [
        _node("Constant", "", "axes", value_ints=[1]),
        _node(f"Reduce{name.title()}", "a axes", keepdims=0),
    ]


def _nodes(name: str, inputs: str, result: str) -> list[Any]:
    """Empty for an operator that ONNX does not have."""
    if name in _RENAMED or name in _SAME_NAME.split():
        return [_node(_RENAMED.get(name, name.title()), inputs)]
    match name:
        case "sum" | "mean" | "prod" | "max" | "min":
            return _reduction(name)
        case "fmod":
            return [_node("Mod", inputs, fmod=1)]
        case "bitwise_left_shift" | "bitwise_right_shift":
            return [_node("BitShift", inputs, direction=name.split("_")[1].upper())]
        case "multiply_add":
            return [_node("Mul", "a b", "product"), _node("Add", "product c")]
        case "astype":
            return [_node("Cast", inputs, to=ELEMENT_TYPES[result])]
    return []


# The provider has no kernel for the format, or ONNX does not define the operator on it.
_LACKING = re.compile(r"NOT_IMPLEMENTED|Type Error: Type '\S+' of input parameter")


def operator(device: OnnxRuntimeDevice, name: str, dtype: str, result: str) -> Callable[..., Array] | None:
    if not _nodes(name, "", result):
        return None
    sessions: dict[object, Session] = {}

    def run(*arrays: Array) -> Array:
        # Fixed shapes, because many providers leave a node of unknown shape to the CPU.
        shapes = tuple(array.shape for array in arrays)
        try:
            if shapes not in sessions:
                sessions[shapes] = device.compile(_model(name, dtype, result, shapes))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", WeakCheckWarning)
                (output,) = sessions[shapes].infer(arrays)
        except Exception as error:  # its errors share no base class
            if _LACKING.search(str(error)):
                raise DeviceUnavailable(f"{device.info.id} has no {name} for {dtype}") from None
            raise
        if left := sessions[shapes].left_to_cpu:
            raise DeviceUnavailable(f"{device.info.id} left {', '.join(left.values())} to the CPU")
        return output

    return run


def _model(name: str, dtype: str, result: str, shapes: tuple[tuple[int, ...], ...]) -> Any:
    inputs = [
        helper.make_tensor_value_info(letter, ELEMENT_TYPES[dtype], shape)
        for letter, shape in zip("abc", shapes, strict=False)
    ]
    output = helper.make_tensor_value_info("y", ELEMENT_TYPES[result], None)
    graph = helper.make_graph(_nodes(name, " ".join(i.name for i in inputs), result), name, inputs, [output])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
