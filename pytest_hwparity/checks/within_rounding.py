"""Limits from a reference that computes in float64, for `hw.check` and `hw.sweep`.

A fixed tolerance cannot serve both easy and ill-conditioned inputs. Loose enough for a sum that cancels, it
misses a narrow accumulator; tight enough for that, it fails right kernels.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pytest_hwparity.checks.limits import float_format
from pytest_hwparity.checks.limits.judge import RoundingLimit
from pytest_hwparity.checks.limits.reference import RecordedReference, widened
from pytest_hwparity.checks.limits.spread import Spread, Terms
from pytest_hwparity.checks.limits.trials import Arithmetic, Probe, Trial
from pytest_hwparity.numerics.comparison import Comparison, TensorVerdict, subject
from pytest_hwparity.numerics.criteria import Criterion, optional_limit
from pytest_hwparity.numerics.errors import WeakCheckWarning
from pytest_hwparity.tensors.formats import FORMATS, Array, Format, format_of

# Keeps pytest from printing the arguments.
__tracebackhide__ = True

# Stock formulas such as x * (1 + erf(x)) are accurate only beside 1: torch's gelu errs by 17 roundings of 1.
_ROUNDINGS_OF_ONE = 64
# These exist to keep small results accurate, so a reference that calls one gets no such floor.
_FOR_SMALL_RESULTS = ("log1p", "logaddexp", "logaddexp2", "softplus")
# No right kernel adds more than this one after another, and allowing for it would pass errors of a percent.
_MOST_TERMS = 2**16


class TieWarning(WeakCheckWarning):
    """A kernel and its reference took different sides of a tie, which rounding may or may not explain."""


def within_rounding(
    *, intermediates: Any = None, result: Any = None, terms: int | None = None, atol: float | None = None
) -> WithinRounding:
    """An `accept` for `hw.check` and `hw.sweep`: the kernel may err as float32 arithmetic does, and no more.

    The reference is given float64 in place of every float input, and must compute in it.

    Args:
        intermediates: a narrower format to which the kernel rounds operands or partial results, though
            not its sums; or "tf32" for matrix products in that.
        result: the least precise format that an output may have. By default, the least precise input's.
        terms: the length of the kernel's longest sum. By default, the longest last axis of an input, or the
            elements of an input for each element of the output if that is more.
        atol: an error allowed everywhere. By default about 4e-6; less if every input is below 1; and none if
            the reference calls log1p, logaddexp or softplus.
    """
    whole = isinstance(terms, int | np.integer) and not isinstance(terms, bool)
    if terms is not None and not (whole and 1 <= terms <= _MOST_TERMS):
        raise ValueError(f"terms must be a whole number from 1 to {_MOST_TERMS:,}, not {terms!r}")
    formats = float_format("intermediates", intermediates), float_format("result", result)
    return WithinRounding(*formats, terms, optional_limit("atol", atol))


@dataclass(frozen=True)
class WithinRounding(Criterion):
    intermediates: Format | None
    result: Format | None
    terms: int | None
    atol: float | None

    needs_reference = True

    def __call__(self, actual: Any, expected: Any) -> Comparison:
        raise TypeError(
            "within_rounding() needs inputs and a reference; pass it as `accept` to hw.check or hw.sweep"
        )

    def expect(self, reference: Callable[[Any], Any], values: Any) -> tuple[Any, Criterion]:
        """What `reference(values)` gives, and the judge of a kernel's result beside it."""
        with np.errstate(all="ignore"):
            ran = RecordedReference(reference, values, in_float64=True)
            for output in ran.outputs.values():
                if (fmt := format_of(output.dtype)).inexact and fmt.precision < 53:
                    raise TypeError(
                        f"the reference returned {fmt}, but within_rounding needs the exact result; "
                        "it passes float64, so leave out the casts"
                    )
            return ran.result, _Float64Judge(self, ran)


class _Float64Judge(RoundingLimit):
    def __init__(self, options: WithinRounding, reference: RecordedReference) -> None:
        formats = [format_of(array.dtype) for array in reference.floats]
        coarsest = min(formats, key=lambda fmt: fmt.precision, default=None)
        self._atol, self._coarsest_result = options.atol, options.result or coarsest
        sizes = (np.abs(widened(array)) for array in reference.floats)
        self._largest = max(
            (float(size.max(initial=0, where=np.isfinite(size))) for size in sizes), default=0
        )
        terms = options.terms or min(reference.longest_sum, _MOST_TERMS)
        arithmetic = Arithmetic(
            working=FORMATS["float64" if coarsest and coarsest.precision == 53 else "float32"],
            storage=coarsest
            if coarsest and coarsest.bits == 16 and coarsest == self._coarsest_result
            else None,
            intermediates=options.intermediates,
            serial_terms=max(terms, 1024),
            # `terms` describes the kernel, whose sums the reference need not show.
            unseen_terms=terms,
            unseen_format=options.intermediates,
            loose_ties=True,
            masks_by_multiplying=False,
        )
        super().__init__(reference, arithmetic, {name: Spread(x) for name, x in reference.outputs.items()})
        if any(step.name.startswith(("less", "greater")) for step in reference.survey.steps):
            self._run_more_trials()  # if a mask decides its shapes, it is refused whatever the kernel gives

    def _verdict(self, name: str, result: Array) -> tuple[TensorVerdict, Array]:
        """Most right results are within the slack that every element has, which is quick to see."""
        spread, fmt = self._spreads[name], format_of(result.dtype)
        if self._runs == 1 and fmt.kind == "float" and spread.is_float and self.takes(name, fmt):
            terms = self._terms(name, fmt)
            slack = terms.floor + terms.relative * spread.size
            is_near = (abs(widened(result).reshape(-1) - spread.values) <= slack).all()
            # A limit is at most a few roundings wider, so zeros would fail here.
            if is_near and fmt.bits >= 16 and (spread.size > 2 * slack + fmt.smallest_normal).any():
                return TensorVerdict(True, terms.words), np.asarray(False)
        return super()._verdict(name, result)

    def _outputs_of(self, trial: Trial) -> dict[str, Array]:
        outputs = self._reference.run(trial)
        if any(output.shape != self._spreads[name].shape for name, output in outputs.items()):
            raise TypeError(
                "the reference's shapes depend on its inputs' values, so within_rounding cannot tell how far "
                "each element may move; use another `accept`"
            )
        return outputs

    def _terms(self, name: str, fmt: Format) -> Terms:
        arithmetic = self._arithmetic
        words = (
            f"the rounding of {arithmetic.working} arithmetic on these inputs, "
            f"in sums of up to {arithmetic.unseen_terms:,} terms"
        )
        if arithmetic.intermediates:
            words += f", with {arithmetic.intermediates} intermediates"
        if len(self._reference.floats) < len(self._reference.inputs):
            words += ", with integer inputs taken as exact"
        terms = self._usual_terms(name, fmt, words)
        return replace(terms, floor=max(terms.floor, self._floor(fmt)) if self._atol is None else self._atol)

    def _floor(self, result: Format) -> float:
        """The error that is allowed however small the result."""
        floor = _ROUNDINGS_OF_ONE * 2.0**-self._arithmetic.working.precision * min(1.0, self._largest)
        if any(step.name in _FOR_SMALL_RESULTS for step in self._reference.survey.steps):
            floor = 0.0
        if result.name == "float16":
            # A factor that was rounded to a subnormal can then be multiplied by a large input.
            floor += result.smallest_subnormal / 2 * self._largest
        return floor if result.inexact else 0.0

    def _too_coarse(self, name: str, fmt: Format) -> str | None:
        if fmt.inexact and self._coarsest_result and fmt.precision < self._coarsest_result.precision:
            return (
                f"{subject(name)} is {fmt}, which is less precise than {self._coarsest_result}; "
                f'if it is meant to be, pass within_rounding(result="{fmt}")'
            )
        return None

    def _passed(self, name: str, result: Array) -> None:
        """Warn of ties. There the jump stays whole, however small the nudge."""
        if self._runs == 1:  # it passed with no trial, and so without the room that a jump gives
            return
        spread, limits = self._spreads[name], self._limits_of(name, format_of(result.dtype))
        errors = np.abs(widened(result).reshape(-1) - spread.values)
        # A jump that the first trials set off has gone into the sigma.
        scale = np.maximum(spread.reach, spread.sigma)
        suspects = (errors > scale / 8) & (errors > limits.slack * ~limits.jumps + 2.0**-6 * spread.size)
        if not suspects.any():
            return
        faint = Spread(spread.exact)
        for number in range(2):
            probe = Probe(self._arithmetic, number, strength=2.0**-20)
            faint.add(probe, self._outputs_of(probe)[name])
        if count := int((suspects & (faint.reach > scale / 8)).sum()):
            warnings.warn(
                f"{subject(name)} passed, but {count:,} of its elements lie exactly on a tie "
                "or threshold and took the other side; if that side is defined, check it bit for bit",
                TieWarning,
                stacklevel=2,
            )
