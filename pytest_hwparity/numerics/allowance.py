"""A rule that gives each element a limit of its own. Callers silence numpy's floating-point warnings."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pytest_hwparity.numerics.differences import Differences
from pytest_hwparity.numerics.element_rules import ElementRule
from pytest_hwparity.numerics.formats import Array, Format
from pytest_hwparity.numerics.messages import number
from pytest_hwparity.numerics.pair import TensorComparison, Verdict

# With fewer distinct results, all could fall short of the exact ones by chance.
_RESULTS_THAT_SHOW_TRUNCATION = 256


class Allowance(ElementRule):
    """`inside` is the error that each element may have before it is rounded to the result's format."""

    def __init__(self, expected: Array, inside: Array, fmt: Format, limit: str) -> None:
        self._expected, self._limit = expected.reshape(-1), limit
        # A limit that overflowed would accept anything.
        self._inside = np.nan_to_num(inside.reshape(-1), posinf=0)
        self._allowed = self._inside
        if fmt.inexact:
            # Kernels often round a product's factors too. At 8 bits and under, that would allow anything.
            roundings = 3 if fmt.bits > 8 else 1
            size = np.maximum(np.nan_to_num(np.abs(self._expected), posinf=0), fmt.smallest_normal)
            self._allowed = self._inside + size * (roundings * 2.0**-fmt.precision)

    def limit(self, pair: TensorComparison) -> str:
        return self._limit

    def judge(self, pair: TensorComparison) -> Verdict:
        verdict = super().judge(pair)
        if verdict.passed and self._is_truncated(pair):
            reason = f"every result is rounded toward zero, not to the nearest {pair.formats[0]}"
            return Verdict(False, self._limit, (reason,))
        if verdict.passed and not self.rejects_zeros(pair, 0, 0):
            # Said here, since a NaN in its right place would pass for a strong check.
            weakness = (
                "zeros would have passed too, for every finite result; use larger values or a smaller atol"
            )
            return replace(verdict, weakness=weakness)
        return verdict

    def is_proven(self, pair: TensorComparison) -> bool:
        if any(fmt.kind != "float" for fmt in pair.formats):
            return False
        got, want = pair.actual.reshape(-1).astype(np.float64), self._expected
        alike = (got == want) | (np.isnan(got) & np.isnan(want))
        return bool((alike | (np.abs(got - want) <= self._allowed)).all())

    def offenders(self, pair: TensorComparison, block: Differences) -> tuple[Array, Array]:
        allowed = self._allowed[block.offset : block.offset + block.error.size]
        places = np.flatnonzero(block.error > allowed)
        return places, block.error[places]

    def reason(self, pair: TensorComparison, offset: int, badness: float) -> str:
        allowed = float(self._allowed[offset])
        return (
            f"error {number(badness, allowed)} there, up to {number(allowed, badness)} allowed: {self._limit}"
        )

    def rejects_zeros(self, pair: TensorComparison, largest: float, squares: float) -> bool:
        return bool((np.isfinite(self._expected) & (np.abs(self._expected) > self._allowed)).any())

    def _is_truncated(self, pair: TensorComparison) -> bool:
        """Truncation errs by less than a step, like harmless rounding, but always in one direction."""
        fmt = pair.formats[0]
        if fmt.kind != "float" or pair.formats[1].kind != "float" or fmt.bits > 16:
            return False
        size = np.abs(self._expected)
        step = np.ldexp(1.0, np.maximum(np.frexp(size)[1] - 1, fmt.min_exponent) + 1 - fmt.precision)
        known = (size > 0) & (size < fmt.max) & (self._inside < step / 8)
        short = (size - np.abs(pair.actual.reshape(-1).astype(np.float64)))[known] / step[known]
        slack = (self._inside / step)[known]
        return bool(
            ((short >= -slack) & (short <= 1 + slack)).all()
            and (short > 0.5 + slack).any()
            and np.unique(size[known]).size >= _RESULTS_THAT_SHOW_TRUNCATION
        )
