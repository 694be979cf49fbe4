"""What a result is held to. Every check in the package judges through one of these."""

from __future__ import annotations

import math
import numbers
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from pytest_hwparity.numerics.comparison import Comparison, TensorComparison, TensorVerdict, number
from pytest_hwparity.numerics.differences import Differences, differences, steps_between
from pytest_hwparity.numerics.errors import ParityError, WeakCheckWarning
from pytest_hwparity.numerics.metrics import Moments, psnr_db
from pytest_hwparity.numerics.screen import SUM_MARGIN
from pytest_hwparity.tensors.blocks import bits_differ, blocks, element_at
from pytest_hwparity.tensors.formats import FORMATS, Array

# Keeps pytest from printing the arguments, which may be device tensors.
__tracebackhide__ = True

_LARGEST = FORMATS["float64"].max
# Far more than float64 sums round by.
_PCC_MARGIN = 1e-10


class Criterion(ABC):
    """Judges a result, and says what it needs of whoever runs the check."""

    #: Only the same bits pass, so a sweep may use values that overflow.
    exact = False
    #: Its limits come from running the reference, so a baseline cannot serve.
    needs_reference = False

    @abstractmethod
    def __call__(self, actual: Any, expected: Any) -> Comparison:
        """The comparison of a pass, after a `WeakCheckWarning` if it proves little. Else `ParityError`."""

    def expect(self, reference: Callable[[Any], Any], values: Any) -> tuple[Any, Criterion]:
        """What `reference(values)` gives, and the criterion for a result beside it."""
        return reference(values), self

    def evaluate(self, actual: Any, expected: Any) -> Comparison:
        """The judged comparison, with no error or warning: see its `passed`, `message` and `weaknesses`."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", WeakCheckWarning)
            try:
                return self(actual, expected)
            except ParityError as error:
                if error.comparison is not None and error.comparison.message:
                    error.comparison.raised = False
                    return error.comparison
                comparison = Comparison(actual, expected)
                comparison.unpaired = [str(error)]
                return comparison


class _ByRule(Criterion):
    """Judges each output on its own."""

    #: What the comparison's PSNR is relative to, if not the largest magnitude in expected.
    peak: float | None = None

    @abstractmethod
    def rule_for(self, output: str) -> Rule: ...

    def __call__(self, actual: Any, expected: Any) -> Comparison:
        comparison = self.evaluate(actual, expected)
        if not comparison.passed:
            raise comparison.error()
        for weakness in comparison.weaknesses:
            warnings.warn(weakness, WeakCheckWarning, stacklevel=4)  # at the caller of the assertion
        return comparison

    def evaluate(self, actual: Any, expected: Any) -> Comparison:
        comparison = Comparison(actual, expected, self.peak)
        comparison.exact = self.exact
        with np.errstate(all="ignore"):
            for name, pair in comparison.outputs.items():
                rule = pair.rule = self.rule_for(name)
                pair.verdict = rule.judge(pair)
                if pair.verdict.passed and (weakness := rule.weakness(pair)):
                    pair.verdict = replace(pair.verdict, weakness=weakness)
        return comparison


class PerOutput(_ByRule):
    """Holds each output to the rule under its name."""

    def __init__(self, rules: Mapping[str, Rule]) -> None:
        self._rules = rules
        self.exact = all(rule.exact for rule in rules.values())

    def rule_for(self, output: str) -> Rule:
        return self._rules[output]


class Rule(_ByRule):
    """One way to judge a pair of tensors. Its methods are called with numpy's warnings silenced."""

    @abstractmethod
    def judge(self, pair: TensorComparison) -> TensorVerdict: ...

    @abstractmethod
    def rejects_zeros(self, pair: TensorComparison, largest: float, squares: float) -> bool:
        """Whether zeros surely fail, given the largest magnitude and sum of squares of part of expected."""

    def rule_for(self, output: str) -> Rule:
        return self

    def weakness(self, pair: TensorComparison) -> str | None:
        """Why a pair that passed proves little, if it does."""
        if pair.size == 0:
            return f"it is empty, with shape {pair.shape}, so nothing was compared; use a larger shape"
        if pair.weakness:
            return pair.weakness
        squares = 0.0
        for largest, block_squares in pair.screen.expected_sizes():
            squares += block_squares
            if self.rejects_zeros(pair, largest, squares):
                return None
        if all((block != block).all() for _, (block,) in blocks(pair.expected)):
            return "it is all NaN; use inputs that give finite results"
        zeros = TensorComparison(
            np.broadcast_to(np.zeros((), pair.formats[0].dtype), pair.shape), pair.expected, self.peak
        )
        if not self.judge(zeros).passed:
            return None
        if zeros.mismatches == 0:
            return "expected is all zeros, so unwritten zeros would have passed too; use other inputs"
        return f"zeros would have passed too ({pair.limit}); tighten the limit, or use larger values"


class ElementRule(Rule):
    """NaN matches NaN and an infinity matches only itself, whatever the limit."""

    @abstractmethod
    def limit(self, pair: TensorComparison) -> str: ...

    @abstractmethod
    def offenders(self, pair: TensorComparison, block: Differences) -> tuple[Array, Array]:
        """The places that break the rule, unmatched NaNs and infinities apart, and how badly."""

    @abstractmethod
    def reason(self, pair: TensorComparison, offset: int, badness: float) -> str:
        """The worst offender beside the limit."""

    def is_proven(self, pair: TensorComparison) -> bool:
        """Whether the pair surely passes, found without gathering its figures."""
        return not any(
            block.has_unmatched or self.offenders(pair, block)[0].size
            for block in differences(pair.actual, pair.expected)
        )

    def judge(self, pair: TensorComparison) -> TensorVerdict:
        limit = self.limit(pair)
        if pair.size == 0 or self.is_proven(pair):
            return TensorVerdict(True, limit)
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
            return TensorVerdict(False, limit, (reason,), count + unmatched.count, worst_at, offenders=self)
        if unmatched.count:
            return TensorVerdict(
                False, limit, (f"limit: {limit}",), unmatched.count, unmatched.first, offenders=self
            )
        return TensorVerdict(True, limit)


@dataclass(eq=False)
class Bitwise(ElementRule):
    """The same format and the same bits."""

    any_nan: bool = False
    exact = True

    def limit(self, pair: TensorComparison) -> str:
        return "the same bits, except that any NaN matches any NaN" if self.any_nan else "the same bits"

    def judge(self, pair: TensorComparison) -> TensorVerdict:
        actual, expected = pair.formats
        if actual is expected:
            return super().judge(pair)
        reason = (
            f"got format {actual}, expected {expected}; bits compare only within one format: "
            "convert one side, or use assert_ulp or assert_close"
        )
        return TensorVerdict(False, self.limit(pair), (reason,))

    def is_proven(self, pair: TensorComparison) -> bool:
        return pair.screen.same_bits(self.any_nan)

    def offenders(self, pair: TensorComparison, block: Differences) -> tuple[Array, Array]:
        differ = bits_differ(block.actual, block.expected, any_nan=self.any_nan)
        places = np.flatnonzero(differ if block.unmatched is None else differ & ~block.unmatched)
        return places, block.error[places]

    def reason(self, pair: TensorComparison, offset: int, badness: float) -> str:
        return f"limit: {self.limit(pair)}; up to 0 differing elements allowed"

    def rejects_zeros(self, pair: TensorComparison, largest: float, squares: float) -> bool:
        return largest > 0


@dataclass(eq=False)
class Close(ElementRule):
    """`abs(actual - expected) <= atol + rtol * abs(expected)`, with defaults by format."""

    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        self.rtol, self.atol = optional_limit("rtol", self.rtol), optional_limit("atol", self.atol)

    def tolerance(self, pair: TensorComparison) -> tuple[float, float]:
        rtol, atol = pair.default_tolerance()
        return rtol if self.rtol is None else self.rtol, atol if self.atol is None else self.atol

    def limit(self, pair: TensorComparison) -> str:
        rtol, atol = self.tolerance(pair)
        return f"error up to atol {number(atol)} + rtol {number(rtol)} * |expected|"

    def is_proven(self, pair: TensorComparison) -> bool:
        return pair.screen.within(*self.tolerance(pair))

    def offenders(self, pair: TensorComparison, block: Differences) -> tuple[Array, Array]:
        places = np.flatnonzero(block.beyond(*self.tolerance(pair)))
        return places, block.error[places]

    def reason(self, pair: TensorComparison, offset: int, badness: float) -> str:
        rtol, atol = self.tolerance(pair)
        want = element_at(pair.expected, pair.index_of(offset)).item()
        allowed = atol + math.hypot(rtol * want.real, rtol * want.imag)
        return f"{_beside(badness, allowed)} (atol {number(atol)} + rtol {number(rtol)} * |expected|)"

    def rejects_zeros(self, pair: TensorComparison, largest: float, squares: float) -> bool:
        rtol, atol = self.tolerance(pair)
        return largest > atol + rtol * largest


@dataclass(eq=False)
class Ulp(ElementRule):
    """At most `max_ulp` steps of the result's format apart."""

    max_ulp: float = 1

    def __post_init__(self) -> None:
        self.max_ulp = _limit("max_ulp", self.max_ulp)

    def limit(self, pair: TensorComparison) -> str:
        return f"up to {number(self.max_ulp)} ULP of {pair.formats[0]}"

    def is_proven(self, pair: TensorComparison) -> bool:
        return pair.screen.within_ulp(self.max_ulp)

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


@dataclass(eq=False)
class CloseToPeak(ElementRule):
    """An error of up to `tolerance * peak + atol + rtol * abs(expected)`, which suits tensors of any scale.

    `peak` defaults to the largest finite magnitude in expected. An element beyond it, such as one of a mask
    that the caller left out, is its own peak.
    """

    tolerance: float
    rtol: float = 0.0
    atol: float = 0.0
    peak: float | None = None

    def __post_init__(self) -> None:
        self.tolerance, self.peak = _limit("tolerance", self.tolerance), optional_limit("peak", self.peak)
        self.rtol, self.atol = _limit("rtol", self.rtol), _limit("atol", self.atol)

    def _peak(self, pair: TensorComparison) -> float:
        return min(pair.peak, _LARGEST) if self.peak is None else self.peak

    def _allowed(self, pair: TensorComparison, size: float) -> float:
        return self.tolerance * max(size, self._peak(pair)) + self.atol + self.rtol * size

    def limit(self, pair: TensorComparison) -> str:
        terms = {
            f"{number(self.tolerance)} of the peak {number(self._peak(pair))}": self.tolerance,
            f"atol {number(self.atol)}": self.atol,
            f"rtol {number(self.rtol)} * |expected|": self.rtol,
        }
        return f"error up to {' + '.join(words for words, value in terms.items() if value) or 0}"

    def is_proven(self, pair: TensorComparison) -> bool:
        return pair.screen.within(self.rtol, self._allowed(pair, 0))

    def offenders(self, pair: TensorComparison, block: Differences) -> tuple[Array, Array]:
        beyond_peaks_share = block.beyond(self.rtol, self._allowed(pair, 0))
        places = np.flatnonzero(beyond_peaks_share & block.beyond(self.rtol + self.tolerance, self.atol))
        return places, block.error[places]

    def reason(self, pair: TensorComparison, offset: int, badness: float) -> str:
        want = element_at(pair.expected, pair.index_of(offset)).item()
        return (
            f"{_beside(badness, self._allowed(pair, math.hypot(want.real, want.imag)))}: {self.limit(pair)}"
        )

    def rejects_zeros(self, pair: TensorComparison, largest: float, squares: float) -> bool:
        return largest > self._allowed(pair, largest)


class Within(ElementRule):
    """An error of up to `allowed`, an array of the result's shape. `words` say where it comes from."""

    def __init__(self, allowed: Array, words: str) -> None:
        self._shape, self._words = np.shape(allowed), words
        self._allowed = np.fmax(np.ravel(allowed), 0)  # a limit of NaN would accept anything
        self._most = float(self._allowed.max(initial=0))

    def limit(self, pair: TensorComparison) -> str:
        return self._words

    def judge(self, pair: TensorComparison) -> TensorVerdict:
        if self._shape != pair.shape:
            raise ValueError(f"the limits have shape {self._shape}, but the result has {pair.shape}")
        return super().judge(pair)

    def offenders(self, pair: TensorComparison, block: Differences) -> tuple[Array, Array]:
        places = np.flatnonzero(block.error > self._allowed[block.offset : block.offset + block.error.size])
        return places, block.error[places]

    def reason(self, pair: TensorComparison, offset: int, badness: float) -> str:
        return f"{_beside(badness, float(self._allowed[offset]))}: {self._words}"

    def rejects_zeros(self, pair: TensorComparison, largest: float, squares: float) -> bool:
        return largest > self._most


@dataclass(eq=False)
class Psnr(Rule):
    """A PSNR of at least `min_db`, and no error above `max_abs`. Any NaN or infinity fails."""

    min_db: float = 60.0
    max_abs: float | None = None
    peak: float | None = None

    def __post_init__(self) -> None:
        self.min_db = _limit("min_db", self.min_db, highest=math.inf)
        self.max_abs, self.peak = optional_limit("max_abs", self.max_abs), optional_limit("peak", self.peak)
        if self.peak == 0:
            raise ValueError("peak must be above 0; leave it out to use the largest magnitude in expected")

    def judge(self, pair: TensorComparison) -> TensorVerdict:
        if (peak := self._proven_peak(pair)) is not None:
            return TensorVerdict(True, self._words(peak), peak=peak)
        pair.measure()
        limit = self._words(pair.peak)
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
            reasons.append(f"{_beside(pair.max_abs, self.max_abs)} (max_abs)")
        return TensorVerdict(not reasons, limit, tuple(reasons), peak=pair.peak)

    def rejects_zeros(self, pair: TensorComparison, largest: float, squares: float) -> bool:
        if self.max_abs is not None and largest > self.max_abs:
            return True
        peak = pair.verdict.peak if pair.verdict else None
        if peak is None or not math.isfinite(peak + squares):
            return False
        return psnr_db(Fraction(peak), Fraction(squares * (1 - SUM_MARGIN)) / pair.size) < self.min_db

    def _proven_peak(self, pair: TensorComparison) -> float | None:
        """The peak, if the screen shows that the pair passes."""
        bounds = pair.screen.error_bounds(with_largest=self.max_abs is not None) if pair.size else None
        if bounds is None or not math.isfinite(bounds.squares):
            return None
        if self.max_abs is not None and bounds.largest > self.max_abs:
            return None
        peak = bounds.peak if self.peak is None else self.peak
        return peak if psnr_db(Fraction(peak), Fraction(bounds.squares) / pair.size) >= self.min_db else None

    def _words(self, peak: float) -> str:
        bound = "" if self.max_abs is None else f" and error up to {number(self.max_abs)}"
        return f"PSNR at least {number(self.min_db)} dB with peak {number(peak)}{bound}"


@dataclass(eq=False)
class Pcc(Rule):
    """A Pearson correlation of at least `min_pcc`, or equal tensors. Any NaN or infinity fails."""

    min_pcc: float = 0.9999

    def __post_init__(self) -> None:
        self.min_pcc = _limit("min_pcc", self.min_pcc, highest=1)

    def judge(self, pair: TensorComparison) -> TensorVerdict:
        limit = f"PCC at least {self.min_pcc!r}"
        moments = pair.screen.moments() if pair.size else None
        if moments is not None and moments.pcc >= self.min_pcc + _PCC_MARGIN:
            return TensorVerdict(True, limit, weakness=_hidden(moments, pair))
        if pair.moments.count < pair.size:
            return _not_finite(pair, limit, "PCC")
        pcc = pair.moments.pcc
        if pcc >= self.min_pcc:
            return TensorVerdict(True, limit, weakness=_hidden(pair.moments, pair))
        if pair.max_abs == 0:
            return TensorVerdict(True, limit)
        if math.isnan(pcc):
            side = "expected" if pair.moments.expected_squares == 0 else "the result"
            reason = (
                f"PCC is undefined, because {side} is constant, and the two are not equal; limit: {limit}"
            )
        else:
            reason = f"PCC {number(pcc, self.min_pcc)}, at least {self.min_pcc!r} required"
        return TensorVerdict(False, limit, (reason,))

    def rejects_zeros(self, pair: TensorComparison, largest: float, squares: float) -> bool:
        return largest > 0


def _not_finite(pair: TensorComparison, limit: str, metric: str) -> TensorVerdict:
    found = pair.errors.non_finite
    reason = (
        f"{metric} is undefined: NaN or infinity at {found.count:,} of {pair.size:,} places, first at "
        f"{pair.index_of(found.first or 0)}; if they belong there, use assert_close or assert_ulp"
    )
    return TensorVerdict(False, limit, (reason, f"limit: {limit}"))


def _hidden(moments: Moments, pair: TensorComparison) -> str | None:
    line = moments.hidden_line(pair.formats)
    if line is None:
        return None
    return (
        f"PCC hid a gain (scale) of {line[0]:.6g} and an offset of {line[1]:.6g}; "
        "use assert_psnr or assert_close, which see both"
    )


def _beside(error: float, allowed: float) -> str:
    return f"error {number(error, allowed)} there, up to {number(allowed, error)} allowed"


def _limit(name: str, value: Any, highest: float = _LARGEST) -> float:
    is_number = isinstance(value, numbers.Real) or (
        isinstance(value, np.generic) and value.dtype.name in FORMATS
    )
    if is_number and not isinstance(value, bool | np.bool_ | np.complexfloating):
        exact = value.item() if isinstance(value, np.generic) else value
        if 0 <= exact <= min(highest, _LARGEST) or exact == highest:
            return float(exact)
    wanted = {1: "a number from 0 to 1", math.inf: "a number, 0 or more"}.get(
        highest, "a finite number, 0 or more"
    )
    raise ValueError(f"{name} must be {wanted}, not {shown(value)}")


def optional_limit(name: str, value: Any) -> float | None:
    return None if value is None else _limit(name, value)


def shown(value: Any) -> str:
    plain = value is None or isinstance(value, str | numbers.Number | np.generic)
    return repr(value) if plain else f"a {type(value).__name__}"
