"""Number formats, as data.

`dtype.kind` is "V" for bfloat16 and "f" for float8_e5m2, so code asks `Format.kind` instead.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_ML_DTYPES: Any = ml_dtypes  # its iinfo and finfo have no annotations

# (rtol, atol): the customary defaults, so that a test can move here from another `assert_close`
_TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex64": (1.3e-6, 1e-5),
    "complex128": (1e-7, 1e-7),
}


@dataclass(frozen=True)
class Format:
    """One element type. A complex format has the precision and range of its parts."""

    name: str
    dtype: np.dtype[Any]
    kind: Literal["bool", "int", "float", "complex"]
    bits: int
    min: float  # the lowest finite value; a Python int for integer formats
    max: float
    precision: int = 0  # significand bits, the hidden one included
    min_exponent: int = 0  # the smallest normal value is 2**min_exponent
    has_nan: bool = False
    has_inf: bool = False
    has_negative_zero: bool = False

    @property
    def inexact(self) -> bool:
        return self.kind in ("float", "complex")

    @property
    def epsilon(self) -> float:
        """The step above 1. This and the next two are for inexact formats."""
        return 2.0 ** (1 - self.precision)

    @property
    def smallest_normal(self) -> float:
        return 2.0**self.min_exponent

    @property
    def smallest_subnormal(self) -> float:
        return self.smallest_normal * self.epsilon

    @property
    def default_tolerance(self) -> tuple[float, float]:
        """(rtol, atol). Floats of 8 bits and under get one step, or half a step if one is half the value."""
        if not self.inexact:
            return 0.0, 0.0
        rtol = self.epsilon * (1 if self.precision > 2 else 0.5)
        return _TOLERANCES.get(self.name, (rtol, rtol * self.smallest_normal))

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return format_of, (self.name,)  # formats are compared by identity


def _integer(scalar: Any) -> Format:
    info = _ML_DTYPES.iinfo(scalar)
    return Format(np.dtype(scalar).name, np.dtype(scalar), "int", info.bits, int(info.min), int(info.max))


def _floating(scalar: Any, kind: Literal["float", "complex"]) -> Format:
    dtype = np.dtype(scalar)
    info = _ML_DTYPES.finfo(scalar)
    with np.errstate(all="ignore"):
        nan, inf, zero = np.array([np.nan, np.inf, -0.0]).astype(info.dtype).astype(np.float64)
    return Format(
        name=dtype.name,
        dtype=dtype,
        kind=kind,
        bits=info.bits * (2 if kind == "complex" else 1),
        min=float(info.min),
        max=float(info.max),
        precision=int(info.nmant) + 1,
        min_exponent=int(info.minexp),
        has_nan=bool(np.isnan(nan)),
        has_inf=bool(np.isinf(inf)),
        has_negative_zero=bool(zero == 0 and np.signbit(zero)),
    )


def _from_ml_dtypes(*prefixes: str) -> list[Any]:
    return [getattr(ml_dtypes, name) for name in ml_dtypes.__all__ if name.startswith(prefixes)]


_INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
_FLOATS = [np.float64, np.float32, np.float16]

FORMATS: dict[str, Format] = {
    fmt.name: fmt
    for fmt in (
        Format("bool", np.dtype(bool), "bool", 1, 0, 1),
        *(_integer(scalar) for scalar in _INTEGERS + _from_ml_dtypes("int", "uint")),
        *(_floating(scalar, "float") for scalar in _FLOATS + _from_ml_dtypes("bfloat", "float")),
        *(_floating(scalar, "complex") for scalar in (np.complex64, np.complex128)),
    )
}

#: numpy works out a dtype's name anew each time, which takes longer than a small tensor's arithmetic.
BY_DTYPE = {fmt.dtype: fmt for fmt in FORMATS.values()}

_SHORT_NAMES = {
    **{f"{prefix}{bits}": f"float{bits}" for prefix in ("f", "fp") for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "bf16": "bfloat16",
    "half": "float16",
    "double": "float64",
}


def format_of(spec: Any) -> Format:
    """The format that a name ("bfloat16", "f32"), or any library's dtype, stands for."""
    if isinstance(spec, Format):
        return spec
    if isinstance(spec, np.dtype) and spec in BY_DTYPE:
        return BY_DTYPE[spec]
    if isinstance(spec, np.dtype | type):
        name = np.dtype(spec).name
    else:
        name = str(spec).strip().lower().rpartition(".")[2]
    try:
        return FORMATS[_SHORT_NAMES.get(name, name)]
    except KeyError:
        raise TypeError(f"{spec!s} is not a supported format; use one of: {', '.join(FORMATS)}") from None
