"""Which results of one call are wrong, and in what way."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from pytest_hwparity.checks.operators.references import working_type
from pytest_hwparity.checks.operators.table import Operator
from pytest_hwparity.numerics.formats import FORMATS, Array, Format

ASPECTS = ("accuracy", "specials", "subnormals")

#: Each kind of deviation, with its aspect and its meaning.
KINDS = {
    "inexact": ("accuracy", "beyond the error bound"),
    "wrong-sign": ("accuracy", "the wrong sign"),
    "vanished": ("accuracy", "zero for a normal number"),
    "non-finite": ("accuracy", "infinity or NaN for a finite number"),
    "nan": ("specials", "wrong where an operand or the result is NaN"),
    "infinity": ("specials", "wrong for an infinite operand"),
    "overflow": ("specials", "wrong at an overflow or a pole"),
    "zero": ("specials", "wrong for a zero operand, or a zero of the wrong sign"),
    "flushed": ("subnormals", "a subnormal operand or result taken as zero"),
    "subnormal": ("subnormals", "wrong below the normal range, and not by flushing"),
}

# The reference's own error, in ULPs of the format under test.
_DOUBT = 2.0**-7


class Judged(NamedTuple):
    #: The right results, before and after rounding.
    exact: Array
    expected: Array
    #: In ULPs; for integers, in units.
    error: Array
    limit: Array
    #: Masks of the results that each aspect covers, and of the wrong ones of each kind.
    covered: dict[str, Array]
    wrong: dict[str, Array]


def judge(operator: Operator, fmt: Format, operands: Sequence[Array], got: Array) -> Judged:
    target = FORMATS[operator.result or fmt.name]
    if target.kind == "int":
        return _integers(operator, fmt, operands, got)
    wide = working_type(fmt, target)
    return _floats(operator, fmt, target, [operand.astype(wide) for operand in operands], got.astype(wide))


def _integers(operator: Operator, fmt: Format, operands: Sequence[Array], got: Array) -> Judged:
    wide = object if fmt.kind == "int" else np.float64
    exact = operator.reference(*(operand.astype(wide) for operand in operands)).astype(got.dtype)
    wrong, error = got != exact, np.zeros(len(got))
    error[wrong] = abs(got[wrong].astype(object) - exact[wrong].astype(object))
    return Judged(
        exact, exact, error, np.zeros(len(got)), {"accuracy": np.ones_like(wrong)}, {"inexact": wrong}
    )


class _Measured(NamedTuple):
    exact: Array
    expected: Array
    error: Array
    limit: Array
    close: Array
    #: Whether an acceptable result could be subnormal, and so be flushed.
    flushable: Array


def _measure(operator: Operator, target: Format, operands: Sequence[Array], got: Array) -> _Measured:
    exact = operator.reference(*operands)
    size, normal = np.abs(exact), target.smallest_normal
    ulp = np.ldexp(exact.dtype.type(1), np.frexp(np.clip(size, normal, target.max))[1] - target.precision)
    steps = exact / ulp
    expected = np.rint(steps) * ulp
    if target.bits == 64 and operator.bound.limit is None and operator.form in ("unary", "binary"):
        # A long double may itself have been rounded onto a tie. IEEE arithmetic on the host settles those.
        tie = np.abs(steps - np.rint(steps)) == 0.5
        expected[tie] = operator.reference(*(operand[tie].astype(np.float64) for operand in operands))
    beyond = np.abs(expected) > target.max
    expected[beyond] *= np.inf if target.has_inf else np.nan
    close = (got == expected) | (np.isnan(got) & np.isnan(expected))
    if target.bits == 8:  # these formats may saturate
        close |= beyond & (got == np.copysign(target.max, exact))
    error = np.abs(got - exact) / ulp
    error = np.where(close & ~np.isfinite(expected), 0, np.where(np.isnan(error), np.inf, error))
    limit = np.full(len(got), 0.5)
    if operator.bound.limit:
        limit[:] = operator.bound.limit(target, operands, exact, ulp)
        limit[~np.isfinite(limit)] = 0
        overflowed = got == np.copysign(np.inf, exact) if target.has_inf else np.isnan(got)
        just_overflowed = overflowed & (target.max / ulp + 1 - size / ulp <= limit)
        error[just_overflowed] = 0
        close |= error <= limit + _DOUBT
    flushable = size < normal + (limit * ulp if operator.bound.limit else 0)
    return _Measured(exact, expected, error.astype(np.float64), limit, close, flushable)


def _any(masks: Sequence[Array]) -> Array:
    """Whether it holds of any operand of each result."""
    found: Array = np.logical_or.reduce([mask if mask.ndim == 1 else mask.any(-1) for mask in masks])
    return found


def _subnormal(values: Array, fmt: Format) -> Array:
    found: Array = (values != 0) & (np.abs(values) < fmt.smallest_normal)
    return found


def _floats(operator: Operator, fmt: Format, target: Format, operands: Sequence[Array], got: Array) -> Judged:
    exact, expected, error, limit, close, flushable = _measure(operator, target, operands, got)
    infinite = _any([np.isinf(operand) for operand in operands])
    given_nan = _any([np.isnan(operand) for operand in operands])
    elementwise = operands[0].ndim == 1
    # A bound in ULPs does not excuse exp(0), log(1) or tanh(inf), nor the sign of sin(-0).
    round_result = (exact == 0) | (np.abs(exact) == 1)
    zero = _any([operand == 0 for operand in operands]) & (round_result | (len(operands) == 1)) & elementwise
    pinned = (zero | infinite) & round_result & elementwise
    bad = ~close | (pinned & (got != exact))
    other_zero = (got == 0) & (expected == 0) & (np.signbit(got) != np.signbit(expected))
    other_zero &= (pinned | (operator.bound.limit is None)) & operator.signed_zero
    bad |= other_zero

    tiny = (_any([_subnormal(operand, fmt) for operand in operands]) | _subnormal(exact, target)) & ~given_nan
    flushed = bad & (got == 0) & flushable & (exact != 0) & ~other_zero
    if (suspects := bad & tiny & ~flushed).any():
        some = [operand[suspects] for operand in operands]
        flushed[suspects] = _flushing_explains(operator, fmt, target, some, got[suspects])

    # The first that fits names each result.
    classes = {
        "flushed": flushed,
        "zero": other_zero & ~tiny,
        "subnormal": tiny,
        "nan": given_nan | np.isnan(exact),
        "infinity": infinite,
        "overflow": ~np.isfinite(expected),
    }
    left, members = np.ones(len(got), bool), {}
    for kind, mask in classes.items():
        members[kind], left = left & mask, left & ~mask
    members["zero"] |= left & zero
    left &= ~zero
    covered = {"accuracy": left, "subnormals": flushed | tiny, "specials": ~(left | flushed | tiny)}
    ways = {
        "non-finite": ~np.isfinite(got),
        "vanished": got == 0,
        "wrong-sign": np.sign(got) == -np.sign(exact),
    }
    for kind, mask in ways.items():
        members[kind], left = left & mask, left & ~mask
    members["inexact"] = left
    return Judged(
        exact, expected, error, limit, covered, {kind: bad & mask for kind, mask in members.items()}
    )


def _flushing_explains(
    operator: Operator, fmt: Format, target: Format, operands: Sequence[Array], got: Array
) -> Array:
    """As OpenCL has it: any subnormal operand may become a zero of either sign, and so may the result."""
    explained = np.zeros(len(got), bool)
    choices = [[x, *(np.where(_subnormal(x, fmt), zero, x) for zero in (0.0, -0.0))] for x in operands]
    for changed in product(*choices):
        measured = _measure(operator, target, changed, got)
        explained |= measured.close | ((got == 0) & measured.flushable)
    return explained
