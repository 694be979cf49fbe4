"""What the trials show of one output, and the verdict on a kernel's result beside that."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pytest_hwparity.checks.limits.reference import widened
from pytest_hwparity.checks.limits.trials import Carry, Drift, Probe, Trial
from pytest_hwparity.numerics.comparison import TensorVerdict, number
from pytest_hwparity.numerics.rounding import round_to
from pytest_hwparity.tensors.formats import Array, Format, format_of

# The limits, in sigmas: of one element, of the rms, and of the mean. The last two get a margin for chance.
_WORST, _RMS, _BIAS = 7.0, 1.4, 0.15
_CHANCE = 5.0
# A probe that moves an element by more than this many sigmas has found a jump.
_JUMP = 24.0
# The rms and the mean are taken over about this many elements.
_SAMPLE = 16384


def _numbers(array: Array) -> Array:
    flat = array.reshape(-1)
    return flat.astype(np.complex128 if np.iscomplexobj(flat) else np.float64, copy=False)


def _finite(values: Array) -> Array:
    """With 0 for NaN and infinity."""
    finite = np.isfinite(values)
    return values if finite.all() else np.where(finite, values, 0)


class Spread:
    """How far the trials moved each element of one output. Callers silence numpy's warnings."""

    def __init__(self, exact: Array, own: Array | None = None) -> None:
        """`own` is what the reference gave in its own formats."""
        self.shape, self.exact = exact.shape, widened(exact)
        self.is_float = format_of(exact.dtype).inexact
        self.values, self.own = _numbers(self.exact), None if own is None else _numbers(own)
        self.size, self.is_finite = _finite(abs(self.values)), np.isfinite(self.values)
        self.sampled = slice(None, None, max(exact.size // _SAMPLE, 1) | 1)
        #: The sampled errors of each `Noise` trial.
        self.samples: list[Array] = []
        #: The sum of the errors of the `Noise` trials, and the largest of a `Drift` and of a `Probe`.
        self._total = self.drift = self.reach = np.zeros(())
        #: Where a finite or infinite result may be NaN or infinite, and where anything goes.
        self.may_overflow, self.undefined = np.zeros(exact.size, bool), np.zeros(exact.size, bool)
        if self.own is not None and not (self.is_finite.all() and np.isfinite(self.own).all()):
            self.may_overflow = self.is_finite & ~np.isfinite(self.own)
            same = (self.own == self.values) | (np.isnan(self.own) & np.isnan(self.values))
            self.undefined = ~self.is_finite & ~same

    def add(self, trial: Trial, output: Array) -> None:
        values = _numbers(output)
        if isinstance(trial, Carry):
            self.undefined |= np.isnan(self.values) & ~np.isnan(values)
            return
        errors = values - self.values
        # A nudged input may have left the reference's domain, which says nothing of a kernel.
        telling = not isinstance(trial, Probe) and not trial.arithmetic.unseen_terms
        if not (finite := np.isfinite(errors)).all():
            errors = np.where(finite, errors, 0)
            if isinstance(trial, Drift):
                self.may_overflow |= np.isnan(values) | (np.isinf(values) & self.is_finite)
            elif telling:
                # Rounding alone decides whether it is finite.
                self.undefined |= np.isfinite(values) != self.is_finite
                self.may_overflow |= np.isnan(values)
        if isinstance(trial, Probe) or not self.is_float:
            self.reach = np.maximum(self.reach, abs(errors))
        elif isinstance(trial, Drift):
            self.drift = np.maximum(self.drift, abs(errors))
        else:
            self._total = self._total + abs(errors)
            self.samples.append(errors[self.sampled].copy())

    @property
    def is_copied(self) -> bool:
        """Whether no step rounds it. Before any trial, the reference's own result must tell."""
        if self.samples or self.own is None:
            return not self._total.any()
        return np.array_equal(self.own, self.values, equal_nan=True)

    @property
    def sigma(self) -> Array:
        # From the mean magnitude, since squares would overflow.
        return self._total * (1.2 / max(len(self.samples), 1))


@dataclass(frozen=True)
class Terms:
    """What one output is held to, besides its spread."""

    #: The limit, for a message.
    words: str
    #: The format whose rounding is allowed for.
    fmt: Format
    #: Errors that are allowed everywhere: an absolute one, and one relative to the result.
    floor: float = 0.0
    relative: float = 0.0
    #: The infinities for which some equal formula gives NaN.
    loose_infinities: tuple[float, ...] = ()
    #: Whether an integer that a trial changed is an index among ties, and so may be any.
    indexes: bool = False
    #: Whether an output that no trial moved was only copied, and so must be exact.
    sees_every_step: bool = True


class _Figures(NamedTuple):
    """Of errors in sigmas: the rms, the mean away from zero, and the mean."""

    rms: float = 0.0
    gain: float = 0.0
    offset: float = 0.0


@dataclass(frozen=True)
class _Sample:
    """The elements whose errors are judged together."""

    #: Picks them from all of the output's.
    of: Callable[[Array], Array]
    exact: Array
    sigma: Array
    slack: Array
    own: Array | None
    #: Their errors in each `Noise` trial.
    trials: list[Array]

    def unlike_rounding(self, got: Array, terms: Terms) -> str | None:
        """Why errors that are each small enough are too large together, or lean one way."""
        errors, fmt = got - self.exact, terms.fmt
        rms, gain, offset = self._figures(errors)
        if rms <= _RMS and max(abs(gain), abs(offset)) <= _BIAS:
            return None
        most = self._most()
        if rms > most.rms:
            return (
                f"the errors are {rms:.3g} times as large as rounding makes them (rms), and up to "
                f"{most.rms:.3g} times is allowed: {terms.words}"
            )
        if fmt.kind == "float" and not np.iscomplexobj(self.exact):
            # With few distinct results, even perfect rounding leans one way.
            rounded = self._figures(_finite(got - round_to(self.exact, fmt).astype(np.float64)))
            gain, offset = min(gain, rounded.gain, key=abs), min(offset, rounded.offset, key=abs)
        if abs(gain) > most.gain:
            weights = 1 / self.sigma  # or the least certain results would decide
            share = abs(np.vdot(_direction(self.exact), errors * weights)) / (abs(self.exact) * weights).sum()
            lean = f"{100 * share:.2g}% too {'large' if gain > 0 else 'small'} on average"
            if gain < 0 and fmt.inexact and 0.25 < share / fmt.epsilon < 0.5:
                lean += f", as if rounded toward zero, not to the nearest {fmt}"
            bias, allowed = abs(gain), most.gain
        elif abs(offset) > most.offset:
            lean = f"{abs(errors.mean()):.2g} too {'high' if offset > 0 else 'low'} on average"
            bias, allowed = abs(offset), most.offset
        else:
            return None
        return f"the results are {lean}: {bias:.2g} times the rounding error, up to {allowed:.2g} allowed"

    def _figures(self, errors: Array) -> _Figures:
        # One large error is the business of the limit for one element.
        sizes = np.clip((abs(errors) - self.slack) / self.sigma, 0, _WORST)
        sigmas, count = _direction(errors) * sizes, sizes.size
        gain = np.vdot(_direction(self.exact), sigmas).real
        return _Figures(math.sqrt(sizes @ sizes / count), gain / count, sigmas.sum().real / count)

    def _most(self) -> _Figures:
        """The limits of the figures. They are wider where errors go together, as in a row with one factor."""
        rms, gain, offset = np.array([self._figures(errors) for errors in self.trials] or [_Figures()]).T
        # Equal results are rounded alike, and so count as one.
        repeats = np.unique(abs(self.exact), return_counts=True)[1]
        variance = float(np.square(repeats / self.exact.size).sum()) / 2
        own = _Figures() if self.own is None else self._figures(_finite(self.own - self.exact))
        return _Figures(
            max(_RMS, 1.25 * own.rms) + _CHANCE * math.sqrt(rms.var() + variance),
            max(_BIAS, abs(own.gain)) + _CHANCE * math.sqrt(np.mean(gain**2) + variance),
            max(_BIAS, abs(own.offset)) + _CHANCE * math.sqrt(np.mean(offset**2) + variance),
        )


class Limits:
    """The limits of one output, from the trials so far.

    An element may err by its `slack`, for errors that do not average out, and then by some `sigma`s.
    """

    def __init__(self, spread: Spread, terms: Terms) -> None:
        self._spread, self._terms, fmt = spread, terms, terms.fmt
        sigma, slack = spread.sigma, 1.25 * spread.drift + terms.floor
        if terms.relative:
            slack = slack + terms.relative * spread.size
        if spread.is_float and fmt.inexact and not (terms.sees_every_step and spread.is_copied):
            rounding = np.maximum(spread.size, fmt.smallest_normal)
            if fmt.bits <= 8:
                # Once, since a second rounding would allow anything.
                slack = slack + rounding * (0.999 * 2.0**-fmt.precision)
            else:
                # Two roundings for 16 bits, since kernels often round a factor of the result too.
                rounding *= (0.6 if fmt.bits == 16 else 1.5) * 2.0**-fmt.precision
                rounding[(spread.size == 0) & (sigma == 0)] = 0
                sigma = np.hypot(sigma, rounding) if spread.samples else rounding
        jumps = spread.reach > _JUMP * sigma if spread.reach.ndim else np.zeros((), bool)
        if spread.is_float:
            sigma, slack = self._as_wide_as_the_reference(sigma, slack + 1.5 * spread.reach * jumps)
            # A few trials understate some sigmas badly. In 32 bits, a wider limit for one loses little.
            worst = _WORST * (3 if fmt.bits >= 32 and 0 < len(spread.samples) <= 3 else 1)
            allowed = _finite(slack + np.maximum(worst * sigma, spread.reach))
        else:
            allowed = slack = np.where(jumps & terms.indexes, np.inf, spread.reach)
        #: `jumps` is where rounding may set one off.
        each: list[Array] = [np.broadcast_to(x, spread.values.shape) for x in (sigma, slack, allowed, jumps)]
        self.sigma, self.slack, self.allowed, self.jumps = each

    def _as_wide_as_the_reference(self, sigma: Array, slack: Array) -> tuple[Array, Array]:
        """No kernel is held to more than the reference achieves: in the tensor, a row or an element."""
        spread = self._spread
        if spread.own is None:
            return sigma, slack
        error = _finite(abs(spread.own - spread.values))
        if not (error > 2.5 * sigma).any():
            return sigma, slack
        if spread.samples and sigma.ndim and (error > sigma + slack).mean() > 0.05:
            excess = np.maximum(error - slack, 0)
            sigma = sigma * max(1.0, 1.5 * float(np.median(_finite(excess / sigma)[sigma > 0])))
            if spread.shape and (width := spread.shape[-1]) >= 4:
                rows = _finite(excess / sigma).reshape(-1, width)
                sigma = sigma * np.maximum(1.5 * np.median(rows, axis=1), 1).repeat(width)
        return sigma, np.maximum(slack, (error > 2.5 * sigma) * error * (1 + 1e-9))

    def judge(self, actual: Array) -> tuple[TensorVerdict, Array]:
        """The verdict, and where the result has a NaN or an infinity that is excused."""
        spread, words = self._spread, self._terms.words
        got = _numbers(actual)
        errors, excused = got - spread.values, self._excused(got, format_of(actual.dtype))
        if not (spread.is_float or format_of(actual.dtype).inexact):
            # float64 cannot tell large integers apart.
            errors = np.where((errors == 0) & (actual.reshape(-1) != spread.exact.reshape(-1)), 1, errors)
        errors[excused] = 0
        excused_special = (excused & ~(np.isfinite(got) & spread.is_finite)).reshape(spread.shape)
        beyond = ~(abs(errors) <= self.allowed)
        if not beyond.any():
            sample = self._sample(excused)
            reason = sample.unlike_rounding(sample.of(got), self._terms) if sample.exact.size else None
            return TensorVerdict(not reason, words, (reason,) if reason else ()), excused_special
        excess = np.where(beyond & np.isfinite(errors), abs(errors) / self.allowed, 0)
        worst = int(excess.argmax() if excess.any() else beyond.argmax())
        error, allowed = float(abs(errors[worst])), float(self.allowed[worst])
        reason = f"limit: {words}"
        if math.isfinite(error):
            sizes = f"{number(error, allowed)} from the exact result, up to {number(allowed, error)} allowed"
            reason = f"beyond rounding: {sizes}: {words}"
        return TensorVerdict(
            False, words, (reason,), int(beyond.sum()), worst, offenders=beyond
        ), excused_special

    def tabulated(self, fmt: Format) -> dict[str, Array]:
        """All that `judge` knows. A reproducer applies it with `within_rounding` in its script.py."""
        spread = self._spread
        sample, exact = self._sample(spread.undefined), spread.values
        excused = [self._excused(np.full_like(exact, x), fmt) for x in (1, 0, np.nan, np.inf, -np.inf)]
        rounds = fmt.kind == "float" and not np.iscomplexobj(exact)
        return {
            "exact": spread.exact.reshape(-1),
            "allowed": self.allowed,
            "excused": np.packbits(excused, axis=0, bitorder="little")[0],
            "sample": sample.of(np.arange(exact.size)),
            "sigma": sample.sigma,
            "slack": sample.slack,
            "rounded": round_to(sample.exact, fmt).astype(np.float64) if rounds else sample.exact,
            "most": np.array(sample._most() if sample.exact.size else _Figures()),
        }

    def _excused(self, got: Array, fmt: Format) -> Array:
        """Where the result is right, or may be, though no distance can show it."""
        spread, exact = self._spread, self._spread.values
        excused: Array = spread.undefined.copy()
        if fmt.inexact and fmt.bits >= 16:
            excused |= (got == 0) & (spread.size > 0) & (spread.size < fmt.smallest_normal)  # flushed
        if (special := ~np.isfinite(got)).any():
            excused |= special & spread.may_overflow & ~np.isnan(exact) & (got != -exact)
            excused |= special & ((got == exact) | (np.isnan(got) & np.isnan(exact)))
            if np.iscomplexobj(exact) or fmt.kind != "float":
                excused |= special & (~spread.is_finite | (spread.size + self.allowed > fmt.max))
            else:
                excused |= np.isnan(got) & np.isin(exact, self._terms.loose_infinities)
                for side in (-self.allowed, self.allowed):
                    end = round_to(_finite(exact) + side, fmt).astype(np.float64)
                    excused |= special & spread.is_finite & ((got == end) | (np.isnan(got) & np.isnan(end)))
        return excused

    def _sample(self, excused: Array) -> _Sample:
        spread, among = self._spread, self._spread.sampled
        counted = (self.sigma[among] > 0) & ~excused[among] & ~self.jumps[among] & spread.is_finite[among]

        def of(values: Array) -> Array:
            return np.asarray(values[among][counted])

        return _Sample(
            of,
            exact=of(spread.values),
            sigma=of(self.sigma),
            slack=of(self.slack),
            own=None if spread.own is None else of(spread.own),
            trials=[errors[counted] for errors in spread.samples],
        )

    def weakness(self, fmt: Format) -> str | None:
        """Why a pass proves little, if it does."""
        spread = self._spread
        smallest = fmt.smallest_normal if fmt.inexact and fmt.bits >= 16 else 0
        telling = (spread.size > self.allowed) & (spread.size >= smallest)
        if not spread.exact.size or (telling & ~spread.undefined).any():
            return None
        if not spread.is_finite.any():
            return "it has no finite element; use inputs that give finite results"
        if not spread.size.any():
            return "every finite result is zero, so unwritten zeros would have passed too; use other inputs"
        if self.judge(np.where(spread.is_finite, 0, spread.values).astype(fmt.dtype))[0].passed:
            return "zeros would have passed too, for every finite result; use larger values or a smaller atol"
        return None


def _direction(values: Array) -> Array:
    return _finite(values / abs(values) if np.iscomplexobj(values) else np.sign(values))
