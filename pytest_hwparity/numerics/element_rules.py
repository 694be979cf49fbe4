"""Rules that judge each element on its own: bitwise, tolerance and ULP."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from pytest_hwparity.numerics.blocks import element_at
from pytest_hwparity.numerics.differences import Differences
from pytest_hwparity.numerics.formats import Array, Format
from pytest_hwparity.numerics.messages import number
from pytest_hwparity.numerics.pair import TensorComparison, Verdict
from pytest_hwparity.numerics.ulp import steps_between
from pytest_hwparity.numerics.values import bits_differ
from pytest_hwparity.numerics.weakness import Rule

# (rtol, atol), as in torch.testing.assert_close
_TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex64": (1.3e-6, 1e-5),
    "complex128": (1e-7, 1e-7),
}


def default_tolerance(fmt: Format) -> tuple[float, float]:
    """(rtol, atol). Floats of 8 bits and under get one step, or half a step if one is half the value."""
    if not fmt.inexact:
        return 0.0, 0.0
    if fmt.name in _TOLERANCES:
        return _TOLERANCES[fmt.name]
    rtol = fmt.epsilon * (1 if fmt.precision > 2 else 0.5)
    return rtol, rtol * fmt.smallest_normal


class ElementRule(Rule, ABC):
    """NaN matches NaN and an infinity matches only itself, whatever the limit."""

    @abstractmethod
    def limit(self, pair: TensorComparison) -> str: ...

    @abstractmethod
    def is_proven(self, pair: TensorComparison) -> bool:
        """Whether the screen shows that the pair passes."""

    @abstractmethod
    def offenders(self, pair: TensorComparison, block: Differences) -> tuple[Array, Array]:
        """The places that break the rule, unmatched NaNs and infinities apart, and how badly."""

    @abstractmethod
    def reason(self, pair: TensorComparison, offset: int, badness: float) -> str:
        """The worst offender beside the limit."""

    def judge(self, pair: TensorComparison) -> Verdict:
        limit = self.limit(pair)
        if pair.size == 0 or self.is_proven(pair):
            return Verdict(True, limit)
        count, worst_at, worst = 0, None, 0.0

        def watch(block: Differences) -> None:
            nonlocal count, worst_at, worst
            places, badness = self.offenders(pair, block)
            count += places.size
            if places.size and (worst_at is None or float(badness.max()) > worst):
                worst, worst_at = float(badness.max()), block.offset + int(places[badness.argmax()])

        pair.measure(watch)
        unmatched = pair.errors.unmatched
        if worst_at is not None:
            reason = self.reason(pair, worst_at, worst)
            return Verdict(False, limit, (reason,), count + unmatched.count, worst_at)
        if unmatched.count:
            return Verdict(False, limit, (f"limit: {limit}",), unmatched.count, unmatched.first)
        return Verdict(True, limit)


@dataclass(frozen=True)
class Bitwise(ElementRule):
    any_nan: bool

    def limit(self, pair: TensorComparison) -> str:
        return "the same bits, except that any NaN matches any NaN" if self.any_nan else "the same bits"

    def judge(self, pair: TensorComparison) -> Verdict:
        actual, expected = pair.formats
        if actual is expected:
            return super().judge(pair)
        reason = (
            f"got format {actual}, expected {expected}; bits compare only within one format: "
            "convert one side, or use assert_ulp or assert_close"
        )
        return Verdict(False, self.limit(pair), (reason,))

    def is_proven(self, pair: TensorComparison) -> bool:
        return pair.screen().same_bits(self.any_nan)

    def offenders(self, pair: TensorComparison, block: Differences) -> tuple[Array, Array]:
        differ = bits_differ(block.actual, block.expected, any_nan=self.any_nan)
        places = np.flatnonzero(differ if block.unmatched is None else differ & ~block.unmatched)
        return places, block.error[places]

    def reason(self, pair: TensorComparison, offset: int, badness: float) -> str:
        return f"limit: {self.limit(pair)}; up to 0 differing elements allowed"

    def rejects_zeros(self, pair: TensorComparison, largest: float, squares: float) -> bool:
        return largest > 0


@dataclass(frozen=True)
class Close(ElementRule):
    rtol: float | None
    atol: float | None

    def tolerance(self, pair: TensorComparison) -> tuple[float, float]:
        """An omitted tolerance is that of the coarser format, or zero if the result is an integer."""
        formats = pair.formats if pair.formats[0].inexact else pair.formats[:1]
        rtol, atol = map(max, zip(*map(default_tolerance, formats), strict=True))
        return rtol if self.rtol is None else self.rtol, atol if self.atol is None else self.atol

    def limit(self, pair: TensorComparison) -> str:
        rtol, atol = self.tolerance(pair)
        return f"error up to atol {number(atol)} + rtol {number(rtol)} * |expected|"

    def is_proven(self, pair: TensorComparison) -> bool:
        return pair.screen().within(*self.tolerance(pair))

    def offenders(self, pair: TensorComparison, block: Differences) -> tuple[Array, Array]:
        places = np.flatnonzero(block.beyond(*self.tolerance(pair)))
        return places, block.error[places]

    def reason(self, pair: TensorComparison, offset: int, badness: float) -> str:
        rtol, atol = self.tolerance(pair)
        want = element_at(pair.expected, pair.index_of(offset)).item()
        allowed = atol + math.hypot(rtol * want.real, rtol * want.imag)
        return (
            f"error {number(badness, allowed)} there, up to {number(allowed, badness)} allowed "
            f"(atol {number(atol)} + rtol {number(rtol)} * |expected|)"
        )

    def rejects_zeros(self, pair: TensorComparison, largest: float, squares: float) -> bool:
        rtol, atol = self.tolerance(pair)
        return largest > atol + rtol * largest


@dataclass(frozen=True)
class Ulp(ElementRule):
    max_ulp: float

    def limit(self, pair: TensorComparison) -> str:
        return f"up to {number(self.max_ulp)} ULP of {pair.formats[0]}"

    def is_proven(self, pair: TensorComparison) -> bool:
        return pair.screen().within_ulp(self.max_ulp)

    def offenders(self, pair: TensorComparison, block: Differences) -> tuple[Array, Array]:
        return block.ulps(above=self.max_ulp)

    def reason(self, pair: TensorComparison, offset: int, badness: float) -> str:
        distance, allowed = number(badness, self.max_ulp), number(self.max_ulp, badness)
        return f"{distance} ULP of {pair.formats[0]} apart there, up to {allowed} allowed"

    def rejects_zeros(self, pair: TensorComparison, largest: float, squares: float) -> bool:
        if not pair.formats[0].inexact:
            return largest > self.max_ulp
        # Halved, because a complex magnitude is larger than the parts that are judged.
        return bool(steps_between(np.array([largest / 2]), np.zeros(1), pair.formats[0])[0] > self.max_ulp)
