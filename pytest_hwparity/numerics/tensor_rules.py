"""Rules that judge a tensor as a whole: PSNR and correlation. Any NaN or infinity fails them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

from pytest_hwparity.numerics.correlation import Moments
from pytest_hwparity.numerics.messages import number
from pytest_hwparity.numerics.metrics import psnr_db
from pytest_hwparity.numerics.pair import TensorComparison, Verdict
from pytest_hwparity.numerics.screen import SUM_MARGIN
from pytest_hwparity.numerics.weakness import Rule

# Far more than float64 sums round by.
_PCC_MARGIN = 1e-10


@dataclass(frozen=True)
class Psnr(Rule):
    min_db: float
    max_abs: float | None
    peak: float | None

    def judge(self, pair: TensorComparison) -> Verdict:
        if (peak := self._proven_peak(pair)) is not None:
            return Verdict(True, self._limit(peak), peak=peak)
        pair.measure()
        limit = self._limit(pair.peak)
        if pair.errors.non_finite.count:
            return _not_finite(pair, limit, "PSNR")
        reasons = []
        if not pair.psnr_db >= self.min_db:
            allowed = pair.peak * 10 ** (-self.min_db / 20)
            reasons.append(
                f"PSNR {number(pair.psnr_db, self.min_db)} dB with peak {number(pair.peak)}, at least "
                f"{number(self.min_db, pair.psnr_db)} dB required: RMS error up to {number(allowed)} allowed"
            )
        if self.max_abs is not None and not pair.max_abs <= self.max_abs:
            reasons.append(
                f"error {number(pair.max_abs, self.max_abs)} there, "
                f"up to {number(self.max_abs, pair.max_abs)} allowed (max_abs)"
            )
        return Verdict(not reasons, limit, tuple(reasons), peak=pair.peak)

    def rejects_zeros(self, pair: TensorComparison, largest: float, squares: float) -> bool:
        if self.max_abs is not None and largest > self.max_abs:
            return True
        peak = pair.verdict.peak if pair.verdict else None
        if peak is None or not math.isfinite(peak + squares):
            return False
        return psnr_db(Fraction(peak), Fraction(squares * (1 - SUM_MARGIN)) / pair.size) < self.min_db

    def _proven_peak(self, pair: TensorComparison) -> float | None:
        """The peak, if the screen shows that the pair passes."""
        bounds = pair.screen().error_bounds(with_largest=self.max_abs is not None) if pair.size else None
        if bounds is None or not math.isfinite(bounds.squares):
            return None
        if self.max_abs is not None and bounds.largest > self.max_abs:
            return None
        peak = bounds.peak if self.peak is None else self.peak
        return peak if psnr_db(Fraction(peak), Fraction(bounds.squares) / pair.size) >= self.min_db else None

    def _limit(self, peak: float) -> str:
        bound = "" if self.max_abs is None else f" and error up to {number(self.max_abs)}"
        return f"PSNR at least {number(self.min_db)} dB with peak {number(peak)}{bound}"


@dataclass(frozen=True)
class Pcc(Rule):
    min_pcc: float

    def judge(self, pair: TensorComparison) -> Verdict:
        limit = f"PCC at least {self.min_pcc!r}"
        moments = pair.screen().moments() if pair.size else None
        if moments is not None and moments.pcc >= self.min_pcc + _PCC_MARGIN:
            return Verdict(True, limit, weakness=_hidden(moments, pair))
        if pair.moments.count < pair.size:
            return _not_finite(pair, limit, "PCC")
        pcc = pair.moments.pcc
        if pcc >= self.min_pcc:
            return Verdict(True, limit, weakness=_hidden(pair.moments, pair))
        if pair.max_abs == 0:
            return Verdict(True, limit)
        if math.isnan(pcc):
            side = "expected" if pair.moments.expected_squares == 0 else "the result"
            reason = (
                f"PCC is undefined, because {side} is constant, and the two are not equal; limit: {limit}"
            )
        else:
            reason = f"PCC {number(pcc, self.min_pcc)}, at least {self.min_pcc!r} required"
        return Verdict(False, limit, (reason,))

    def rejects_zeros(self, pair: TensorComparison, largest: float, squares: float) -> bool:
        return largest > 0


def _not_finite(pair: TensorComparison, limit: str, metric: str) -> Verdict:
    found = pair.errors.non_finite
    reason = (
        f"{metric} is undefined: NaN or infinity at {found.count:,} of {pair.size:,} places, first at "
        f"{pair.index_of(found.first or 0)}; if they belong there, use assert_close or assert_ulp"
    )
    return Verdict(False, limit, (reason, f"limit: {limit}"))


def _hidden(moments: Moments, pair: TensorComparison) -> str | None:
    line = moments.hidden_line(pair.formats)
    if line is None:
        return None
    return (
        f"PCC hid a gain (scale) of {line[0]:.6g} and an offset of {line[1]:.6g}; "
        "use assert_psnr or assert_close, which see both"
    )
