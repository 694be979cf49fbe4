"""The operators, under their array API names where they have one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pytest_hwparity.checks.operators import references as ref
from pytest_hwparity.checks.operators.bounds import (
    EXACT,
    GELU,
    ROUNDED,
    SOFTMAX,
    Bound,
    composed,
    forward,
    opencl,
)

WIDE_FLOATS = ("float64", "float32", "float16", "bfloat16")
FLOATS = (*WIDE_FLOATS, "float8_e4m3fn", "float8_e5m2")
SIGNED = ("int8", "int16", "int32", "int64")
INTEGERS = (*SIGNED, "uint8", "uint16", "uint32", "uint64")
ALL = FLOATS + INTEGERS

Form = Literal["unary", "binary", "division", "shift", "cast", "reduction", "product", "softmax", "matmul"]


@dataclass(frozen=True)
class Operator:
    name: str
    #: Decides the inputs. A "division" has no integer divisor of 0, and a "product" has factors near 1.
    form: Form
    #: From the operands of each result to its exact value. A reduction's operands are rows.
    reference: Callable[..., Any]
    #: For floats. Integers are exact.
    bound: Bound
    #: Such as "-inf:0 0:1", or "inf,0:nan" for two operands. A NaN gives NaN unless listed.
    specials: str = ""
    formats: tuple[str, ...] = FLOATS
    #: False where no standard gives the sign of a zero result.
    signed_zero: bool = True
    #: A cast's format.
    result: str = ""

    @property
    def special_cases(self) -> list[tuple[tuple[float, ...], float]]:
        cases = (case.split(":") for case in self.specials.split())
        return [(tuple(map(float, operands.split(","))), float(result)) for operands, result in cases]


def _activation(name: str, reference: Callable[..., Any], bound: Bound, specials: str) -> Operator:
    return Operator(name, "unary", reference, bound, specials, signed_zero=False)


def _rows(
    name: str, form: Form, reference: Callable[..., Any], bound: Bound, specials: str, ints: bool
) -> Operator:
    return Operator(name, form, reference, bound, specials, WIDE_FLOATS + INTEGERS * ints, signed_zero=False)


def _cast(target: str) -> Operator:
    if target in INTEGERS:
        return Operator(f"astype_{target}", "cast", np.trunc, EXACT, "", FLOATS, result=target)
    sources = tuple(name for name in (*FLOATS, "int32", "int64") if name != target)
    return Operator(f"astype_{target}", "cast", np.positive, ROUNDED, _KEPT, sources, result=target)


def _sum(rows: Any) -> Any:
    return rows.sum(-1)


def _mean(rows: Any) -> Any:
    return rows.mean(-1)


def _product(rows: Any) -> Any:
    return rows.prod(-1)


def _dot(rows: Any, columns: Any) -> Any:
    return (rows * columns).sum(-1)


_KEPT = "-0:-0 0:0 inf:inf -inf:-inf"
_LOG = "0:-inf -0:-inf 1:0 -1:nan inf:inf"
_ODD_PERIODIC = "0:0 -0:-0 inf:nan -inf:nan"
_ODD_TO_ONE = "0:0 -0:-0 inf:1 -inf:-1"
_RAMP = "-inf:0 inf:inf"

_TABLE = (
    Operator("abs", "unary", np.abs, EXACT, "-0:0 -inf:inf", FLOATS + SIGNED),
    Operator("negative", "unary", np.negative, EXACT, "0:-0 -0:0 inf:-inf", FLOATS + SIGNED),
    Operator("sign", "unary", np.sign, EXACT, "0:0 -inf:-1", FLOATS + SIGNED, signed_zero=False),
    Operator("ceil", "unary", np.ceil, EXACT, f"{_KEPT} -0.5:-0"),
    Operator("floor", "unary", np.floor, EXACT, _KEPT),
    Operator("trunc", "unary", np.trunc, EXACT, f"{_KEPT} -0.5:-0"),
    Operator("round", "unary", np.rint, EXACT, f"{_KEPT} 0.5:0 -0.5:-0 2.5:2"),
    Operator("square", "unary", np.square, ROUNDED, "-0:0 -inf:inf"),
    Operator("sqrt", "unary", np.sqrt, ROUNDED, "-0:-0 -1:nan inf:inf"),
    Operator("reciprocal", "unary", lambda x: 1 / x, ROUNDED, "0:inf -0:-inf -inf:-0"),
    Operator("rsqrt", "unary", lambda x: 1 / np.sqrt(x), opencl(2, 1), "0:inf -0:-inf -1:nan inf:0"),
    Operator("exp", "unary", np.exp, opencl(3, 2), "0:1 -inf:0 inf:inf"),
    Operator("expm1", "unary", np.expm1, opencl(3, 2), "-0:-0 -inf:-1 inf:inf"),
    Operator("log", "unary", np.log, opencl(3, 2), _LOG),
    Operator("log2", "unary", np.log2, opencl(3, 2), _LOG),
    Operator("log10", "unary", np.log10, opencl(3, 2), _LOG),
    Operator("log1p", "unary", np.log1p, opencl(2, 2), "-0:-0 -1:-inf -2:nan inf:inf"),
    Operator("sin", "unary", np.sin, opencl(4, 2), _ODD_PERIODIC),
    Operator("cos", "unary", np.cos, opencl(4, 2), "0:1 inf:nan"),
    Operator("tan", "unary", np.tan, opencl(5, 2.5), _ODD_PERIODIC),
    Operator("asin", "unary", np.arcsin, opencl(4, 2), "-0:-0 2:nan"),
    Operator("acos", "unary", np.arccos, opencl(4, 2), "1:0 2:nan"),
    Operator("atan", "unary", np.arctan, opencl(5, 2), "0:0 -0:-0"),
    Operator("sinh", "unary", np.sinh, opencl(4, 2), _KEPT),
    Operator("cosh", "unary", np.cosh, opencl(4, 2), "0:1 -inf:inf"),
    Operator("tanh", "unary", np.tanh, opencl(5, 2), _ODD_TO_ONE),
    Operator("asinh", "unary", np.arcsinh, opencl(4, 2), _KEPT),
    Operator("acosh", "unary", np.arccosh, opencl(4, 2), "1:0 0:nan inf:inf"),
    Operator("atanh", "unary", np.arctanh, opencl(5, 2), "-0:-0 1:inf -1:-inf 2:nan"),
    Operator("erf", "unary", ref.erf, opencl(16, 4), _ODD_TO_ONE),
    _activation("relu", lambda x: np.maximum(x, 0), EXACT, _RAMP),
    _activation("elu", ref.elu, opencl(3, 2, "OpenCL's limit for expm1"), "-inf:-1 0:0 inf:inf"),
    _activation("sigmoid", ref.sigmoid, composed("1 / (1 + exp(-x))", 6, 3.5), "-inf:0 inf:1"),
    _activation("silu", ref.silu, composed("x / (1 + exp(-x))", 6, 3.5), _RAMP),
    _activation("softplus", ref.softplus, composed("log1p(exp(x))", 5, 4), _RAMP),
    _activation("gelu", ref.gelu, GELU, _RAMP),
    Operator("add", "binary", np.add, ROUNDED, "-0,-0:-0 0,-0:0 1,-1:0 inf,-inf:nan", ALL),
    Operator("subtract", "binary", np.subtract, ROUNDED, "-0,0:-0 1,1:0 inf,inf:nan", ALL),
    Operator("multiply", "binary", np.multiply, ROUNDED, "-1,0:-0 inf,0:nan", ALL),
    Operator("divide", "binary", np.divide, ROUNDED, "1,-0:-inf 0,0:nan inf,inf:nan -1,inf:-0"),
    Operator("minimum", "binary", np.minimum, EXACT, "nan,1:nan 1,nan:nan", ALL, signed_zero=False),
    Operator("maximum", "binary", np.maximum, EXACT, "nan,1:nan 1,nan:nan", ALL, signed_zero=False),
    Operator("pow", "binary", np.power, opencl(16, 4), "nan,0:1 1,nan:1 -1,inf:1 -0,-1:-inf -1,0.5:nan"),
    Operator("atan2", "binary", np.arctan2, opencl(6, 2), "0,0:0 -0,1:-0 1,inf:0"),
    Operator("hypot", "binary", np.hypot, opencl(4, 2), "inf,nan:inf -0,-0:0"),
    Operator("fmod", "division", ref.fmod, EXACT, "1,0:nan inf,1:nan 1,inf:1 -0,1:-0", ALL),
    Operator("floor_divide", "division", np.floor_divide, EXACT, formats=INTEGERS),
    Operator("remainder", "division", np.remainder, EXACT, formats=INTEGERS),
    Operator("bitwise_and", "binary", np.bitwise_and, EXACT, formats=INTEGERS),
    Operator("bitwise_or", "binary", np.bitwise_or, EXACT, formats=INTEGERS),
    Operator("bitwise_xor", "binary", np.bitwise_xor, EXACT, formats=INTEGERS),
    Operator("bitwise_left_shift", "shift", np.left_shift, EXACT, formats=INTEGERS),
    Operator("bitwise_right_shift", "shift", np.right_shift, EXACT, formats=INTEGERS),
    *map(_cast, (*FLOATS, "int32", "int64")),
    _rows("sum", "reduction", _sum, forward("sum(abs(x))", _sum), "inf,1:inf inf,-inf:nan", True),
    _rows("mean", "reduction", _mean, forward("mean(abs(x))", _mean), "inf,1:inf inf,-inf:nan", False),
    _rows("prod", "product", _product, forward("abs(prod(x))", _product, 1), "inf,-inf:-inf", False),
    _rows("max", "reduction", lambda rows: rows.max(-1), EXACT, "1,nan:nan -inf,-inf:-inf", True),
    _rows("min", "reduction", lambda rows: rows.min(-1), EXACT, "1,nan:nan inf,inf:inf", True),
    _rows("softmax", "softmax", ref.first_of_softmax, SOFTMAX, "-inf,1:0 1,nan:nan", False),
    _rows("matmul", "matmul", _dot, forward("abs(a) @ abs(b)", _dot), "inf,1:inf inf,0:nan", True),
)

OPERATORS = {operator.name: operator for operator in _TABLE}
