"""How wrong a result may be, and on whose authority."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_hwparity.numerics.formats import Array, Format

#: From the format, the operands, the exact results and the size of one ULP at each, to a limit in ULPs.
Limit = Callable[[Format, Sequence[Array], Array, Array], "Array | float"]


@dataclass(frozen=True)
class Bound:
    """Without a `limit`, only the exact result rounded to nearest, ties to even, will do."""

    text: str
    source: str
    limit: Limit | None = None


EXACT = Bound("exact", "the result is representable")
ROUNDED = Bound("correctly rounded", "IEEE 754")

_OPENCL = "OpenCL's ULP limits, full profile"


def _by_width(fmt: Format, wide: float, half: float) -> float:
    # OpenCL has no bfloat16, which takes half's limit, and no 8-bit formats, where 2 ULP can be 50%.
    return wide if fmt.bits >= 32 else half if fmt.bits == 16 else 1


def opencl(wide: float, half: float, source: str = _OPENCL) -> Bound:
    return Bound(f"{wide:g} ULP ({half:g} in 16 bits)", source, lambda fmt, *_: _by_width(fmt, wide, half))


def composed(formula: str, wide: float, half: float) -> Bound:
    """Twice the sum of the steps' limits, since one relative error is up to twice the ULPs elsewhere."""
    return opencl(2 * wide, 2 * half, f"twice the sum of OpenCL's limits for {formula}")


def _gelu(fmt: Format, operands: Sequence[Array], exact: Array, ulp: Array) -> Array | float:
    # In the left tail, erfc magnifies the rounding of its argument by x^2. Past -40 every result is zero.
    return 33 + 2 * np.clip(operands[0], -40, 0) ** 2 if fmt.bits >= 32 else _by_width(fmt, 33, 9)


GELU = Bound(
    "33 ULP, plus 2x^2 below 0 (9 in 16 bits)",
    "twice the sum of OpenCL's limits for x/2 * erfc(-x/sqrt(2))",
    _gelu,
)


def _gamma(fmt: Format, roundings: Array | int) -> Array | float:
    growth = roundings * 2.0**-fmt.precision
    return growth / (1 - growth)


def forward(scale: str, magnitude: Callable[..., Array], neutral: int = 0) -> Bound:
    """The error of n operations in the format's own precision, in any order, each of which may underflow."""

    def limit(fmt: Format, operands: Sequence[Array], exact: Array, ulp: Array) -> Array:
        # Adding 0, or multiplying by 1, rounds nothing.
        terms = (operands[0] != neutral).sum(-1)
        underflow = terms * fmt.smallest_subnormal
        allowed: Array = (_gamma(fmt, terms + 1) * magnitude(*map(np.abs, operands)) + underflow) / ulp
        return allowed

    return Bound(f"gamma(n+1) * {scale}", "the forward error bound for any order of operations", limit)


def _softmax(fmt: Format, operands: Sequence[Array], exact: Array, ulp: Array) -> Array:
    (rows,) = operands
    below_peak = np.where(exact > 0, rows.max(-1) - rows[:, 0], 0)
    roundings = below_peak + 2 * rows.shape[-1] + 18
    allowed: Array = roundings * 2.0**-fmt.precision * exact / ulp + 3
    return allowed


SOFTMAX = Bound(
    "(max - x + 2n + 18) u, relative, plus 3 ULP",
    "the forward error of exp(x - max) / sum, with OpenCL's limits for exp and division",
    _softmax,
)
