"""Which results of an operator are wrong, and in what way."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from pytest_hwparity.device import DeviceUnavailable
from pytest_hwparity.numerics.causes import explain
from pytest_hwparity.numerics.comparison import TensorComparison, TensorVerdict
from pytest_hwparity.numerics.criteria import Rule
from pytest_hwparity.operators.table import EXACT, Operator
from pytest_hwparity.tensors.formats import FORMATS, Array, Format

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
_REFERENCE_ERROR = 2.0**-7
# A sweep is in order of value, so a fault of some values would pass for a fault of some places. Nor is an
# error beyond the bound mere noise, however small beside the sweep's largest values.
_MISLEADING_CAUSES = ("unwritten", "tail", "block", "outlier", "rounding-noise")


class UlpErrors(NamedTuple):
    #: In ULPs; for integers, in units.
    ulp: Array
    #: Masks of the results that each aspect covers, and of the wrong ones of each kind.
    covered: dict[str, Array]
    wrong: dict[str, Array]


@dataclass(frozen=True, kw_only=True)
class OperatorVerdict(TensorVerdict):
    errors: UlpErrors


def working_type(*formats: Format) -> Any:
    """A float type with at least 11 bits more than these formats have."""
    if all(fmt.bits <= 32 for fmt in formats):
        return np.float64
    if np.finfo(np.longdouble).nmant < 63:
        raise DeviceUnavailable("this host's long double is too narrow to be a reference for 64-bit formats")
    return np.longdouble


class ErrorBound(Rule):
    """Holds the results of one call to the operator's bound around the exact ones."""

    def __init__(self, operator: Operator, fmt: Format, operands: Sequence[Array]) -> None:
        self.operator, self.format, self.target = operator, fmt, FORMATS[operator.result or fmt.name]
        self.bound = EXACT if self.target.kind == "int" else operator.bound
        if self.target.kind == "int":
            wide = object if fmt.kind == "int" else np.float64
            self.expected = operator.reference(*(x.astype(wide) for x in operands)).astype(self.target.dtype)
            self.limit = np.zeros(len(self.expected))
            return
        self._operands = [x.astype(working_type(fmt, self.target)) for x in operands]
        self._exact = exact = operator.reference(*self._operands)
        binade = np.frexp(np.clip(np.abs(exact), self.target.smallest_normal, self.target.max))[1]
        self._ulp = ulp = np.ldexp(exact.dtype.type(1), binade - self.target.precision)
        self.expected = np.rint(exact / ulp) * ulp
        if self.target.bits == 64 and self.bound.limit is None and operator.form in ("unary", "binary"):
            # A long double may itself have been rounded onto a tie. The host's own arithmetic settles those.
            tie = np.abs(exact - self.expected) / ulp == 0.5
            self.expected[tie] = operator.reference(*(x[tie].astype(np.float64) for x in operands))
        self._overflows = np.abs(self.expected) > self.target.max
        self.expected[self._overflows] *= np.inf if self.target.has_inf else np.nan
        self.limit = np.full(len(exact), 0.5)
        if self.bound.limit:
            self.limit[:] = self.bound.limit(self.target, self._operands, exact, ulp)
            self.limit[~np.isfinite(self.limit)] = 0

    def judge(self, pair: TensorComparison) -> OperatorVerdict:
        errors = (self._of_integers if self.target.kind == "int" else self._of_floats)(pair.actual.ravel())
        wrong = _any(errors.wrong.values()).reshape(pair.shape)
        if count := int(wrong.sum()):
            # Differences within the bound need no explaining.
            causes = explain(pair.actual, np.where(wrong, pair.expected, pair.actual))
            pair.explanations = [cause for cause in causes if cause.id not in _MISLEADING_CAUSES]
        return OperatorVerdict(not count, self.bound.text, beyond=count, errors=errors)

    def rejects_zeros(self, pair: TensorComparison, largest: float, squares: float) -> bool:
        if self.target.kind == "int":
            return largest > 0
        # The bound on a sum grows with its terms, not with its result.
        return self._operands[0].ndim == 1 and largest > 4 * self.target.smallest_normal

    def _of_integers(self, got: Array) -> UlpErrors:
        wrong, error = got != self.expected, np.zeros(len(got))
        error[wrong] = abs(got[wrong].astype(object) - self.expected[wrong].astype(object))
        return UlpErrors(error, {"accuracy": np.ones_like(wrong)}, {"inexact": wrong})

    def _measure(self, got: Array) -> tuple[Array, Array, Array]:
        """Each error in ULPs, whether it is allowed, and whether it is a zero where a subnormal would be."""
        exact, ulp, target = self._exact, self._ulp, self.target
        allowed = (got == self.expected) | (np.isnan(got) & np.isnan(self.expected))
        if target.bits == 8:  # these formats may saturate
            allowed |= self._overflows & (got == np.copysign(target.max, exact))
        error = np.abs(got - exact) / ulp
        error = np.where(allowed & ~np.isfinite(self.expected), 0, np.where(np.isnan(error), np.inf, error))
        if self.bound.limit:
            overflowed = got == np.copysign(np.inf, exact) if target.has_inf else np.isnan(got)
            error[overflowed & (target.max / ulp + 1 - np.abs(exact) / ulp <= self.limit)] = 0
            allowed |= error <= self.limit + _REFERENCE_ERROR
        may_be_subnormal = np.abs(exact) < target.smallest_normal + (
            self.limit * ulp if self.bound.limit else 0
        )
        return error.astype(np.float64), allowed, may_be_subnormal & (got == 0)

    def _of_floats(self, got: Array) -> UlpErrors:
        operands, exact, expected = self._operands, self._exact, self.expected
        got, elementwise = got.astype(exact.dtype), operands[0].ndim == 1
        error, allowed, flushed = self._measure(got)
        infinite, given_nan = _any(map(np.isinf, operands)), _any(map(np.isnan, operands))
        # A bound in ULPs does not excuse exp(0), log(1) or tanh(inf), nor the sign of sin(-0).
        round_result = (exact == 0) | (np.abs(exact) == 1)
        zero = _any(x == 0 for x in operands) & (round_result | (len(operands) == 1)) & elementwise
        must_be_exact = (zero | infinite) & round_result & elementwise
        other_zero = (got == 0) & (expected == 0) & (np.signbit(got) != np.signbit(expected))
        other_zero &= (must_be_exact | (self.bound.limit is None)) & self.operator.signed_zero
        bad = ~allowed | (must_be_exact & (got != exact)) | other_zero

        tiny = (
            _any(_subnormal(x, self.format) for x in operands) | _subnormal(exact, self.target)
        ) & ~given_nan
        flushed &= bad & (exact != 0) & ~other_zero
        if (suspects := bad & tiny & ~flushed).any():
            flushed[suspects] = self._flushing_explains([x[suspects] for x in operands], got[suspects])

        # The first that fits names each result.
        kinds = (
            ("flushed", flushed),
            ("zero", other_zero & ~tiny),
            ("subnormal", tiny),
            ("nan", given_nan | np.isnan(exact)),
            ("infinity", infinite),
            ("overflow", ~np.isfinite(expected)),
            ("zero", zero),
            ("non-finite", ~np.isfinite(got)),
            ("vanished", got == 0),
            ("wrong-sign", np.sign(got) == -np.sign(exact)),
            ("inexact", True),
        )
        left = np.ones(len(got), bool)
        covered, wrong = dict.fromkeys(ASPECTS, ~left), dict.fromkeys(KINDS, ~left)
        for kind, fits in kinds:
            named, aspect = left & fits, KINDS[kind][0]
            left, covered[aspect], wrong[kind] = (
                left ^ named,
                covered[aspect] | named,
                wrong[kind] | (named & bad),
            )
        return UlpErrors(error, covered, wrong)

    def _flushing_explains(self, operands: Sequence[Array], got: Array) -> Any:
        """As OpenCL has it: any subnormal operand may become a zero of either sign, and so may the result."""
        choices = [
            [x, *(np.where(_subnormal(x, self.format), zero, x) for zero in (0.0, -0.0))] for x in operands
        ]
        measured = (
            ErrorBound(self.operator, self.format, chosen)._measure(got) for chosen in product(*choices)
        )
        return _any(allowed | flushed for _, allowed, flushed in measured)


def _any(masks: Iterable[Array]) -> Any:
    """Whether it holds of any operand of each result."""
    return np.logical_or.reduce([mask if mask.ndim == 1 else mask.any(-1) for mask in masks])


def _subnormal(values: Array, fmt: Format) -> Any:
    return (values != 0) & (np.abs(values) < fmt.smallest_normal)
