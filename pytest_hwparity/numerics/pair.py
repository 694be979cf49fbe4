"""One tensor beside what it should equal."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from pytest_hwparity.numerics.causes import Cause, explain
from pytest_hwparity.numerics.convert import to_numpy, torch_format
from pytest_hwparity.numerics.correlation import Correlator, Moments
from pytest_hwparity.numerics.differences import Differences
from pytest_hwparity.numerics.formats import Array, Format, format_of
from pytest_hwparity.numerics.metrics import Errors, finite_peak, psnr_db, square_root, survey
from pytest_hwparity.numerics.screen import HostScreen, Screen
from pytest_hwparity.numerics.torch_screen import TorchScreen, share_an_accelerator

FIGURES = ("size", "mismatches", "non_finite", "max_abs", "max_rel", "max_ulp", "rms", "psnr_db", "pcc")


@dataclass(frozen=True)
class Verdict:
    """What a rule made of one pair."""

    passed: bool
    limit: str
    reasons: tuple[str, ...] = ()  # how a failure compares with the limit, a line each
    beyond: int | None = None  # how many elements break a rule that judges each on its own
    worst_at: int | None = None  # the row-major offset of the worst of them
    weakness: str | None = None  # why a pass proves little
    peak: float | None = None  # what a PSNR was relative to


class TensorComparison:
    """How one tensor differs from what it should equal.

    Figures are computed on first use, from the caller's own buffers: see `freeze`. The error sizes cover
    the places where both sides are finite, and `non_finite` counts the mismatches elsewhere.
    """

    def __init__(self, actual: Any, expected: Any, peak: float | None = None) -> None:
        __tracebackhide__ = True
        self._on_device = share_an_accelerator(actual, expected)
        if self._on_device:
            self.formats: tuple[Format, Format] = torch_format(actual), torch_format(expected)
        else:
            actual, expected = to_numpy(actual), to_numpy(expected)
            self.formats = format_of(actual.dtype), format_of(expected.dtype)
        self._sources = actual, expected
        self._given_peak = peak
        self.shape: tuple[int, ...] = tuple(actual.shape)
        self.expected_shape: tuple[int, ...] = tuple(expected.shape)
        self.size = math.prod(self.shape)
        self.verdict: Verdict | None = None

    def __repr__(self) -> str:
        return f"<TensorComparison of {self.formats[0]} {self.shape}, passed={self.passed}>"

    @cached_property
    def actual(self) -> Array:
        return to_numpy(self._sources[0])

    @cached_property
    def expected(self) -> Array:
        return to_numpy(self._sources[1])

    @property
    def passed(self) -> bool | None:
        """None if no rule was applied."""
        return None if self.verdict is None else self.verdict.passed

    @property
    def limit(self) -> str | None:
        return None if self.verdict is None else self.verdict.limit

    @cached_property
    def mismatches(self) -> int:
        """Elements whose bits differ or, between two formats, whose values do."""
        if self.size == 0 or ("errors" not in vars(self) and self.screen().same_bits()):
            return 0
        return self.errors.mismatched.count

    @property
    def non_finite(self) -> int:
        """Places with a NaN or an infinity that the other side does not have."""
        return self.errors.unmatched.count

    @property
    def max_abs(self) -> float:
        return self.errors.if_measured(self.errors.max_abs)

    @property
    def max_rel(self) -> float:
        return self.errors.if_measured(self.errors.max_rel)

    @property
    def max_ulp(self) -> float:
        return self.errors.if_measured(self.errors.max_ulp)

    @property
    def rms(self) -> float:
        return self.errors.if_measured(square_root(self.errors.mean_square))

    @property
    def peak(self) -> float:
        """What `psnr_db` is relative to."""
        return square_root(self._peak**2)

    @property
    def psnr_db(self) -> float:
        return math.nan if self.non_finite else psnr_db(self._peak, self.errors.mean_square)

    @property
    def pcc(self) -> float:
        return math.nan if self.non_finite else self.moments.pcc

    @property
    def worst_index(self) -> tuple[int, ...] | None:
        """The worst element that broke the rule, or else the largest error. None if nothing differs."""
        offset = self.verdict.worst_at if self.verdict else None
        if offset is None:
            offset = self.errors.worst_at
        return None if offset is None else self.index_of(offset)

    @cached_property
    def explanations(self) -> list[Cause]:
        return explain(self.actual, self.expected) if self.mismatches else []

    @property
    def causes(self) -> list[str]:
        return [cause.id for cause in self.explanations]

    def metrics(self) -> dict[str, Any]:
        """The figures as strict JSON values. Causes are looked for unless the check passed."""
        index = self.worst_index
        return {
            **{name: json_number(getattr(self, name)) for name in (*FIGURES, "peak")},
            "worst_index": None if index is None else list(index),
            "causes": [] if self.passed else self.causes,
            "passed": self.passed,
            "limit": self.limit,
            "shape": list(self.shape),
            "actual_format": self.formats[0].name,
            "expected_format": self.formats[1].name,
        }

    def freeze(self) -> None:
        """Compute every figure and cause now, so that later writes to the tensors cannot change them."""
        for name in (*FIGURES, "peak", "explanations"):
            getattr(self, name)
        self._sources, self._on_device = (self.actual, self.expected), False  # lets go of device memory

    def index_of(self, offset: int) -> tuple[int, ...]:
        return tuple(int(position) for position in np.unravel_index(offset, self.shape))

    def screen(self) -> Screen:
        return (TorchScreen if self._on_device else HostScreen)(*self._sources, self.formats)

    def measure(self, *watchers: Callable[[Differences], None]) -> None:
        """Gather the errors and the moments in one reading of the tensors, which `watchers` share."""
        errors, correlator = Errors(self.size), Correlator(self.actual, self.expected)
        survey(self.actual, self.expected, errors.add, correlator.add, *watchers)
        self.errors, self.moments = errors, correlator.result()

    @cached_property
    def errors(self) -> Errors:
        errors = Errors(self.size)
        survey(self.actual, self.expected, errors.add)
        return errors

    @cached_property
    def moments(self) -> Moments:
        correlator = Correlator(self.actual, self.expected)
        survey(self.actual, self.expected, correlator.add)
        return correlator.result()

    @cached_property
    def _peak(self) -> Fraction:
        return finite_peak(self.expected) if self._given_peak is None else Fraction(self._given_peak)


def json_number(value: float) -> float | str | None:
    """JSON has no NaN or infinity: an undefined figure is None, and an infinite one "inf" or "-inf"."""
    if math.isnan(value):
        return None
    return value if math.isfinite(value) else str(value)
