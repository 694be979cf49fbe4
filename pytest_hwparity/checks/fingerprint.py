"""Probes that tell how a device's arithmetic works. Each possible answer predicts exact bits."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np

from pytest_hwparity.checks.operators.cases import call
from pytest_hwparity.device import Device, DeviceUnavailable
from pytest_hwparity.numerics.formats import FORMATS, Array, Format
from pytest_hwparity.numerics.rounding import round_to

# Enough for a library's vector loop, whose scalar tail may compute differently.
_COPIES = 64
_WIDEST_ACCUMULATOR = 80
_NARROWER = "in a narrower format"
# Operands that give 3 in any arithmetic. They ride along with each probe's own.
_CONTROLS = {
    "add": (2, 1),
    "multiply": (2, 1.5),
    "minimum": (4, 3),
    "multiply_add": (2, 1, 1),
    "astype": (3,),
}


class _ControlFailed(Exception):
    """The operator is plainly wrong, so its results say nothing of how it rounds or flushes."""


def _without_control(name: str, got: Array) -> Array:
    if float(got[-1]) != 3:
        raise _ControlFailed(f"{name} gives {float(got[-1])} where exactly 3 is right")
    return got[:-1]


class Bench:
    """A device's operators in one format, on exactly representable values."""

    def __init__(self, device: Device, fmt: Format) -> None:
        self.device, self.format = device, fmt
        self.ulp = 2.0 ** (1 - fmt.precision)
        self.normal = 2.0**fmt.min_exponent
        self.top_exponent = math.frexp(fmt.max)[1] - 1

    def raw(self, name: str, *operands: Array) -> Array:
        function = call(self.device, name, operands[0].dtype.name, self.format.name)
        size = len(operands[0]) + 1
        sent = (np.append(x, np.array(c, x.dtype)) for x, c in zip(operands, _CONTROLS[name], strict=True))
        got = function((size * _COPIES,), *(np.tile(operand, _COPIES) for operand in sent))
        return _without_control(name, got[:size])

    def run(self, name: str, *operands: Sequence[float]) -> list[float]:
        return _floats(self.raw(name, *(round_to(operand, self.format) for operand in operands)))

    def cast(self, values: Sequence[float]) -> list[float]:
        if self.format.bits == 64:
            raise DeviceUnavailable("no wider format to cast from")
        return _floats(
            self.raw("astype", round_to(values, "float64" if self.format.bits == 32 else "float32"))
        )

    def dots(self, rows: Any, columns: Any) -> list[float]:
        """Each row times its own column."""
        padding = [0] * (len(rows[0]) - 2)
        rows, columns = [*rows, [2, 1, *padding]], [*columns, [1, 1, *padding]]
        a, b = round_to(rows, self.format), round_to(columns, self.format).T.copy()
        got = call(self.device, "matmul", self.format.name)((len(a), len(a)), a, b)
        return _floats(_without_control("matmul", got.diagonal()))


def _floats(array: Array) -> list[float]:
    return [float(value) for value in array.astype(np.float64)]


def _name(got: Sequence[float], answers: dict[str, Sequence[float]]) -> str:
    """Compared as text, so that NaN equals NaN and the zeros differ."""
    shown = [repr(value) for value in got]
    matches = (answer for answer, wanted in answers.items() if shown == [repr(float(v)) for v in wanted])
    return next(matches, f"other: {', '.join(shown)}")


def _subnormal_inputs(bench: Bench) -> str:
    return _name(bench.run("multiply", [bench.normal / 2], [4]), {"kept": [bench.normal * 2], "flushed": [0]})


def _subnormal_outputs(bench: Bench) -> str:
    return _name(bench.run("multiply", [bench.normal], [0.5]), {"kept": [bench.normal / 2], "flushed": [0]})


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


def _rounding(bench: Bench, add: Callable[[list[float], list[float]], list[float]]) -> str:
    bases = [sign * (1 + odd * bench.ulp) for sign, odd, _ in _BETWEEN]
    got = add(bases, [sign * part * bench.ulp for sign, _, part in _BETWEEN])
    answers: dict[str, Sequence[float]] = {
        mode: [sign * (1 + (odd + away(sign, odd, part)) * bench.ulp) for sign, odd, part in _BETWEEN]
        for mode, away in _ROUNDS_AWAY.items()
    }
    return _NARROWER if all(abs(value) == 1 for value in got) else _name(got, answers)


def _add_rounding(bench: Bench) -> str:
    return _rounding(bench, lambda a, b: bench.run("add", a, b))


def _cast_rounding(bench: Bench) -> str:
    return _rounding(bench, lambda a, b: bench.cast([x + y for x, y in zip(a, b, strict=True)]))


def _multiply_add(bench: Bench) -> str:
    # (1 + e)^2 - (1 + 2e) is e^2, the very part that rounding the product loses. Scaled by 1/e.
    e = bench.ulp
    square, check = bench.run("multiply_add", [(1 + e) / e, 1 + e], [1 + e, 1], [-(1 + 2 * e) / e, -1])
    if check != e:
        return _NARROWER
    return _name([square], {"fused": [e], "not fused": [0]})


def _nan_arithmetic(bench: Bench) -> str:
    got = bench.run("add", [math.nan, 1], [1, math.nan])
    return "propagated" if all(map(math.isnan, got)) else _name(got, {"infinity": [math.inf] * 2})


def _nan_payload(bench: Bench) -> str:
    if bench.format.precision < 5:
        raise DeviceUnavailable("the format has no room for a payload")
    bits = f"uint{bench.format.bits}"
    marked = round_to([math.nan] * 2, bench.format).view(bits) | np.array([5, 10], bits)
    got = bench.raw("add", marked.view(bench.format.dtype), round_to([1, 1], bench.format))
    if not np.isnan(got).all():
        return "not NaN"
    first, second = got.view(bits).tolist()
    if [first, second] == marked.tolist():
        return "kept"
    return f"replaced by {first:#x}" if first == second else f"other: {first:#x}, {second:#x}"


def _nan_minimum(bench: Bench) -> str:
    answers: dict[str, Sequence[float]] = {
        "propagated": [math.nan, math.nan],
        "dropped": [1, 1],
        "first operand": [math.nan, 1],
        "second operand": [1, math.nan],
    }
    return _name(bench.run("minimum", [math.nan, 1], [1, math.nan]), answers)


def _signed_zero(bench: Bench) -> str:
    got = bench.run("add", [-0.0], [-0.0]) + bench.run("multiply", [-1], [0])
    return _name(
        got, {"kept": [-0.0, -0.0], "lost": [0, 0], "lost by add": [0, -0.0], "lost by multiply": [-0.0, 0]}
    )


def _beyond(bench: Bench, got: Sequence[float]) -> str:
    top = bench.format.max
    return _name(got, {"infinity": [math.inf, -math.inf], "saturates": [top, -top], "NaN": [math.nan] * 2})


def _overflow(bench: Bench) -> str:
    return _beyond(bench, bench.run("multiply", [bench.format.max] * 2, [2, -2]))


def _cast_overflow(bench: Bench) -> str:
    # Past the tie above the largest value, yet finite in float32 where the format is bfloat16.
    size = bench.format.max + 0.75 * bench.ulp * 2.0**bench.top_exponent
    return _beyond(bench, bench.cast([size, -size]))


def _cast_subnormals(bench: Bench) -> str:
    return _name(bench.cast([bench.normal / 2]), {"kept": [bench.normal / 2], "flushed": [0]})


def _cast_nan(bench: Bench) -> str:
    return _name(bench.cast([math.nan]), {"kept": [math.nan], "infinity": [math.inf], "zero": [0]})


def _cast_zero(bench: Bench) -> str:
    return _name(bench.cast([-0.0]), {"kept": [-0.0], "lost": [0]})


def _leading(right: Sequence[bool]) -> int:
    return [*right, False].index(False)


def _input_bits(bench: Bench) -> int:
    values = [1 + 2.0**-bit for bit in range(1, bench.format.precision)]
    rows, ones = [[value, 0] for value in values], [[1, 0]] * len(values)
    got = bench.dots(rows + ones, ones + rows)
    return 1 + _leading([got[n] == value == got[n + len(values)] for n, value in enumerate(values)])


def _matmul_inputs(bench: Bench) -> str:
    return f"{_input_bits(bench)} bits"


def _matmul_products(bench: Bench) -> str:
    """(1 + 2^-i)(1 + 2^-j), less its leading terms, leaves 2^-(i+j) if the product has i + j + 1 bits."""
    last = _input_bits(bench) - 1
    splits = [(total // 2, total - total // 2) for total in range(2, 2 * last + 1)]
    if not splits:
        return "other: the inputs keep too few bits to tell"
    scale = 2.0 ** min(last, bench.top_exponent - 1)
    rows = [[-(1 + 2.0**-i + 2.0**-j) * scale, (1 + 2.0**-i) * scale] for i, j in splits]
    columns = [[1, 1 + 2.0**-j] for _, j in splits]
    # A chain of fused multiply-adds rounds its first product, so both orders are tried.
    got = bench.dots(rows + [row[::-1] for row in rows], columns + [column[::-1] for column in columns])
    kept = _leading([scale * 2.0 ** -(i + j) in got[n :: len(splits)] for n, (i, j) in enumerate(splits)])
    return "exact" if kept == len(splits) else f"{kept + 2} bits"


def _matmul_accumulator(bench: Bench) -> str:
    """big + small - big. Whatever the order of summing, some arrangement adds small to big first."""
    low = max(bench.format.min_exponent, -40)
    gaps = range(1, min(_WIDEST_ACCUMULATOR, 2 * bench.top_exponent - low + 1))
    rows, columns = [], []
    for gap in gaps:
        half = (low + gap) // 2
        big = 2.0**half, 2.0 ** (low + gap - half)
        for order in permutations([big, (2.0**low, 1.0), (-big[0], big[1])]):
            rows.append([a for a, _ in order])
            columns.append([b for _, b in order])
    got = bench.dots(rows, columns)
    kept = _leading([got[6 * n : 6 * n + 6] == [2.0**low] * 6 for n in range(len(gaps))])
    return f"{'at least ' * (kept == len(gaps))}{kept + 1} bits"


PROBES: dict[str, Callable[[Bench], str]] = {
    "subnormal_inputs": _subnormal_inputs,
    "subnormal_outputs": _subnormal_outputs,
    "rounding": _add_rounding,
    "multiply_add": _multiply_add,
    "nan": _nan_arithmetic,
    "nan_payload": _nan_payload,
    "nan_in_minimum": _nan_minimum,
    "signed_zero": _signed_zero,
    "overflow": _overflow,
    "cast_rounding": _cast_rounding,
    "cast_subnormals": _cast_subnormals,
    "cast_nan": _cast_nan,
    "cast_signed_zero": _cast_zero,
    "cast_overflow": _cast_overflow,
    "matmul_inputs": _matmul_inputs,
    "matmul_products": _matmul_products,
    "matmul_accumulator": _matmul_accumulator,
}


@dataclass(frozen=True)
class Probe:
    name: str
    dtype: str

    def __str__(self) -> str:
        return f"{self.name}-{self.dtype}"

    def __call__(self, device: Device, alive: Callable[[], None] = lambda: None) -> dict[str, str]:
        try:
            with np.errstate(all="ignore"):
                return self.row(PROBES[self.name](Bench(device, FORMATS[self.dtype])))
        except DeviceUnavailable as reason:
            return self.row("unsupported", reason=str(reason))
        except _ControlFailed as failure:
            return self.row(f"other: {failure}")

    def row(self, answer: str, **details: str) -> dict[str, str]:
        return {"probe": self.name, "dtype": self.dtype, "answer": answer, **details}
