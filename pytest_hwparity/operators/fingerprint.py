"""Probes that tell how a device's arithmetic works. Each possible answer predicts exact bits."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from math import inf, nan
from typing import Any

import numpy as np

from pytest_hwparity.device import Device, DeviceUnavailable
from pytest_hwparity.numerics.rounding import round_to
from pytest_hwparity.operators.cases import call
from pytest_hwparity.tensors.formats import FORMATS, Array, Format

# Enough for a library's vector loop, whose scalar tail may compute differently.
_COPIES = 64
# Operands that give 3 in any arithmetic. They ride along with each probe's own.
_CONTROLS = {
    "add": (2, 1),
    "multiply": (2, 1.5),
    "minimum": (4, 3),
    "multiply_add": (2, 1, 1),
    "astype": (3,),
}
_WIDEST_ACCUMULATOR = 80
_NARROWER = "in a narrower format"

# Each is a sign, the last bit of a value beside 1, and a fraction of an ULP on top of it.
_BETWEEN = [(sign, odd, part) for sign in (1, -1) for odd in (0, 1) for part in (0.25, 0.5, 0.75)]
_ROUNDS_AWAY: dict[str, Callable[[int, int, float], bool]] = {
    "nearest even": lambda sign, odd, part: part > 0.5 or (part == 0.5 and bool(odd)),
    "nearest away": lambda sign, odd, part: part >= 0.5,
    "nearest toward zero": lambda sign, odd, part: part > 0.5,
    "toward zero": lambda sign, odd, part: False,
    "up": lambda sign, odd, part: sign > 0,
    "down": lambda sign, odd, part: sign < 0,
    "to odd": lambda sign, odd, part: not odd,
}


@dataclass(frozen=True)
class Experiment:
    name: str
    dtype: str

    def __str__(self) -> str:
        return f"{self.name}-{self.dtype}"

    def __call__(self, device: Device, alive: Callable[[], None] = lambda: None) -> dict[str, str]:
        try:
            with np.errstate(all="ignore"):
                return self.row(PROBES[self.name](ExactOperators(device, FORMATS[self.dtype])))
        except DeviceUnavailable as reason:
            return self.row("unsupported", reason=str(reason))
        except ControlFailed as failure:
            return self.row(f"other: {failure}", reason=str(failure))

    def row(self, answer: str, **details: str) -> dict[str, str]:
        return {"probe": self.name, "dtype": self.dtype, "answer": answer, **details}


class ControlFailed(Exception):
    """The operator is plainly wrong, so its results say nothing of how it rounds or flushes."""


class ExactOperators:
    """A device's operators in one format, on exactly representable values."""

    def __init__(self, device: Device, fmt: Format) -> None:
        self.device, self.format = device, fmt
        self.ulp, self.normal, self.max = fmt.epsilon, fmt.smallest_normal, fmt.max
        self.top_exponent = math.frexp(fmt.max)[1] - 1

    def raw(self, name: str, *operands: Array) -> Array:
        function = call(self.device, name, operands[0].dtype.name, self.format.name)
        size = len(operands[0]) + 1
        sent = (np.append(x, np.array(c, x.dtype)) for x, c in zip(operands, _CONTROLS[name], strict=True))
        got = function((size * _COPIES,), *(np.tile(operand, _COPIES) for operand in sent))
        return _without_control(name, got[:size])

    def run(self, name: str, *operands: Sequence[float]) -> Any:
        return self.raw(name, *(round_to(x, self.format) for x in operands)).astype(np.float64).tolist()

    def cast(self, values: Sequence[float]) -> Any:
        if self.format.bits == 64:
            raise DeviceUnavailable("no wider format to cast from")
        wider = round_to(values, "float64" if self.format.bits == 32 else "float32")
        return self.raw("astype", wider).astype(np.float64).tolist()

    def dots(self, rows: Any, columns: Any) -> Any:
        """Each row times its own column."""
        padding = [0] * (len(rows[0]) - 2)
        rows, columns = [*rows, [2, 1, *padding]], [*columns, [1, 1, *padding]]
        a, b = round_to(rows, self.format), round_to(columns, self.format).T.copy()
        got = call(self.device, "matmul", self.format.name)((len(a), len(a)), a, b)
        return _without_control("matmul", got.diagonal()).astype(np.float64).tolist()


def _without_control(name: str, got: Array) -> Array:
    if float(got[-1]) != 3:
        raise ControlFailed(f"{name} gives {float(got[-1])} where exactly 3 is right")
    return got[:-1]


def _answer(got: Sequence[float], answers: Mapping[str, Sequence[float]]) -> str:
    """Compared as text, so that NaN equals NaN and the zeros differ."""
    shown = [repr(value) for value in got]
    matches = (answer for answer, wanted in answers.items() if shown == [repr(float(v)) for v in wanted])
    return next(matches, f"other: {', '.join(shown)}")


def _kept_or_flushed(got: Sequence[float], right: float) -> str:
    return _answer(got, {"kept": [right], "flushed": [0]})


def _overflow(got: Sequence[float], largest: float) -> str:
    return _answer(got, {"infinity": [inf, -inf], "saturates": [largest, -largest], "NaN": [nan, nan]})


def _cast_overflow(on: ExactOperators) -> str:
    # Past the tie above the largest value, yet finite in float32 where the format is bfloat16.
    size = on.max + 0.75 * on.ulp * 2.0**on.top_exponent
    return _overflow(on.cast([size, -size]), on.max)


def _rounding(ulp: float, add: Callable[..., list[float]]) -> str:
    got = add(
        [sign * (1 + odd * ulp) for sign, odd, _ in _BETWEEN],
        [sign * part * ulp for sign, _, part in _BETWEEN],
    )
    answers = {
        mode: [sign * (1 + (odd + away(sign, odd, part)) * ulp) for sign, odd, part in _BETWEEN]
        for mode, away in _ROUNDS_AWAY.items()
    }
    return _NARROWER if all(abs(value) == 1 for value in got) else _answer(got, answers)


def _multiply_add(on: ExactOperators) -> str:
    # (1 + e)^2 - (1 + 2e) is e^2, the very part that rounding the product loses. Scaled by 1/e.
    e = on.ulp
    square, check = on.run("multiply_add", [(1 + e) / e, 1 + e], [1 + e, 1], [-(1 + 2 * e) / e, -1])
    return _answer([square], {"fused": [e], "not fused": [0]}) if check == e else _NARROWER


def _nan_payload(on: ExactOperators) -> str:
    if on.format.precision < 5:
        raise DeviceUnavailable("the format has no room for a payload")
    bits = f"uint{on.format.bits}"
    marked = round_to([nan] * 2, on.format).view(bits) | np.array([5, 10], bits)
    got = on.raw("add", marked.view(on.format.dtype), round_to([1, 1], on.format))
    if not np.isnan(got).all():
        return "not NaN"
    first, second = got.view(bits).tolist()
    if [first, second] == marked.tolist():
        return "kept"
    return f"replaced by {first:#x}" if first == second else f"other: {first:#x}, {second:#x}"


def _leading(right: Sequence[bool]) -> int:
    return [*right, False].index(False)


def _input_bits(on: ExactOperators) -> int:
    values = [1 + 2.0**-bit for bit in range(1, on.format.precision)]
    rows, ones = [[value, 0] for value in values], [[1, 0]] * len(values)
    got = on.dots(rows + ones, ones + rows)
    return 1 + _leading([got[n] == value == got[n + len(values)] for n, value in enumerate(values)])


def _products(on: ExactOperators) -> str:
    """(1 + 2^-i)(1 + 2^-j), less its leading terms, leaves 2^-(i+j) if the product has i + j + 1 bits."""
    last = _input_bits(on) - 1
    splits = [(total // 2, total - total // 2) for total in range(2, 2 * last + 1)]
    if not splits:
        return "other: the inputs keep too few bits to tell"
    scale = 2.0 ** min(last, on.top_exponent - 1)
    rows = [[-(1 + 2.0**-i + 2.0**-j) * scale, (1 + 2.0**-i) * scale] for i, j in splits]
    columns = [[1, 1 + 2.0**-j] for _, j in splits]
    # A chain of fused multiply-adds rounds its first product, so both orders are tried.
    got = on.dots(rows + [row[::-1] for row in rows], columns + [column[::-1] for column in columns])
    kept = _leading([scale * 2.0 ** -(i + j) in got[n :: len(splits)] for n, (i, j) in enumerate(splits)])
    return "exact" if kept == len(splits) else f"{kept + 2} bits"


def _accumulator(on: ExactOperators) -> str:
    """big + small - big. Whatever the order of summing, some arrangement adds small to big first."""
    low = max(on.format.min_exponent, -40)
    gaps = range(1, min(_WIDEST_ACCUMULATOR, 2 * on.top_exponent - low + 1))
    rows, columns = [], []
    for gap in gaps:
        half = (low + gap) // 2
        big = 2.0**half, 2.0 ** (low + gap - half)
        for order in permutations([big, (2.0**low, 1.0), (-big[0], big[1])]):
            rows.append([a for a, _ in order])
            columns.append([b for _, b in order])
    got = on.dots(rows, columns)
    kept = _leading([got[6 * n : 6 * n + 6] == [2.0**low] * 6 for n in range(len(gaps))])
    return f"{'at least ' * (kept == len(gaps))}{kept + 1} bits"


_NAN_FIRST_THEN_SECOND = [nan, 1], [1, nan]

PROBES: dict[str, Callable[[ExactOperators], str]] = {
    "subnormal_inputs": lambda on: _kept_or_flushed(on.run("multiply", [on.normal / 2], [4]), on.normal * 2),
    "subnormal_outputs": lambda on: _kept_or_flushed(on.run("multiply", [on.normal], [0.5]), on.normal / 2),
    "rounding": lambda on: _rounding(on.ulp, lambda a, b: on.run("add", a, b)),
    "multiply_add": _multiply_add,
    "nan": lambda on: _answer(
        on.run("add", *_NAN_FIRST_THEN_SECOND), {"propagated": [nan, nan], "infinity": [inf, inf]}
    ),
    "nan_payload": _nan_payload,
    "nan_in_minimum": lambda on: _answer(
        on.run("minimum", *_NAN_FIRST_THEN_SECOND),
        {"propagated": [nan, nan], "dropped": [1, 1], "first operand": [nan, 1], "second operand": [1, nan]},
    ),
    "signed_zero": lambda on: _answer(
        on.run("add", [-0.0], [-0.0]) + on.run("multiply", [-1], [0]),
        {"kept": [-0.0, -0.0], "lost": [0, 0], "lost by add": [0, -0.0], "lost by multiply": [-0.0, 0]},
    ),
    "overflow": lambda on: _overflow(on.run("multiply", [on.max, on.max], [2, -2]), on.max),
    "cast_rounding": lambda on: _rounding(on.ulp, lambda a, b: on.cast(np.add(a, b))),
    "cast_subnormals": lambda on: _kept_or_flushed(on.cast([on.normal / 2]), on.normal / 2),
    "cast_nan": lambda on: _answer(on.cast([nan]), {"kept": [nan], "infinity": [inf], "zero": [0]}),
    "cast_signed_zero": lambda on: _answer(on.cast([-0.0]), {"kept": [-0.0], "lost": [0]}),
    "cast_overflow": _cast_overflow,
    "matmul_inputs": lambda on: f"{_input_bits(on)} bits",
    "matmul_products": _products,
    "matmul_accumulator": _accumulator,
}
