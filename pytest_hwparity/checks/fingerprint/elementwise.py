"""Probes of sums, products and casts: rounding, subnormals, NaN, zeros and overflow."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from pytest_hwparity.checks.fingerprint.bench import Bench
from pytest_hwparity.device import DeviceUnavailable
from pytest_hwparity.numerics.rounding import round_to

_NARROWER = "in a narrower format"


def _name(got: Sequence[float], answers: dict[str, Sequence[float]]) -> str:
    """Compared as text, so that NaN equals NaN and the zeros differ."""
    shown = [repr(value) for value in got]
    matches = (answer for answer, wanted in answers.items() if shown == [repr(float(v)) for v in wanted])
    return next(matches, f"other: {', '.join(shown)}")


def subnormal_inputs(bench: Bench) -> str:
    return _name(bench.run("multiply", [bench.normal / 2], [4]), {"kept": [bench.normal * 2], "flushed": [0]})


def subnormal_outputs(bench: Bench) -> str:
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


def add_rounding(bench: Bench) -> str:
    return _rounding(bench, lambda a, b: bench.run("add", a, b))


def cast_rounding(bench: Bench) -> str:
    return _rounding(bench, lambda a, b: bench.cast([x + y for x, y in zip(a, b, strict=True)]))


def multiply_add(bench: Bench) -> str:
    # (1 + e)^2 - (1 + 2e) is e^2, the very part that rounding the product loses. Scaled by 1/e.
    e = bench.ulp
    square, check = bench.run("multiply_add", [(1 + e) / e, 1 + e], [1 + e, 1], [-(1 + 2 * e) / e, -1])
    if check != e:
        return _NARROWER
    return _name([square], {"fused": [e], "not fused": [0]})


def nan_arithmetic(bench: Bench) -> str:
    got = bench.run("add", [math.nan, 1], [1, math.nan])
    return "propagated" if all(map(math.isnan, got)) else _name(got, {"infinity": [math.inf] * 2})


def nan_payload(bench: Bench) -> str:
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


def nan_minimum(bench: Bench) -> str:
    answers: dict[str, Sequence[float]] = {
        "propagated": [math.nan, math.nan],
        "dropped": [1, 1],
        "first operand": [math.nan, 1],
        "second operand": [1, math.nan],
    }
    return _name(bench.run("minimum", [math.nan, 1], [1, math.nan]), answers)


def signed_zero(bench: Bench) -> str:
    got = bench.run("add", [-0.0], [-0.0]) + bench.run("multiply", [-1], [0])
    return _name(
        got, {"kept": [-0.0, -0.0], "lost": [0, 0], "lost by add": [0, -0.0], "lost by multiply": [-0.0, 0]}
    )


def _beyond(bench: Bench, got: Sequence[float]) -> str:
    top = bench.format.max
    return _name(got, {"infinity": [math.inf, -math.inf], "saturates": [top, -top], "NaN": [math.nan] * 2})


def overflow(bench: Bench) -> str:
    return _beyond(bench, bench.run("multiply", [bench.format.max] * 2, [2, -2]))


def cast_overflow(bench: Bench) -> str:
    # Past the tie above the largest value, yet finite in float32 where the format is bfloat16.
    size = bench.format.max + 0.75 * bench.ulp * 2.0**bench.top_exponent
    return _beyond(bench, bench.cast([size, -size]))


def cast_subnormals(bench: Bench) -> str:
    return _name(bench.cast([bench.normal / 2]), {"kept": [bench.normal / 2], "flushed": [0]})


def cast_nan(bench: Bench) -> str:
    return _name(bench.cast([math.nan]), {"kept": [math.nan], "infinity": [math.inf], "zero": [0]})


def cast_zero(bench: Bench) -> str:
    return _name(bench.cast([-0.0]), {"kept": [-0.0], "lost": [0]})
