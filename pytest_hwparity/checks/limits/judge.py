"""The criterion for one set of inputs. It runs only as many trials as it takes to be sure."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from pytest_hwparity.checks.limits.reference import RecordedReference
from pytest_hwparity.checks.limits.spread import Limits, Spread, Terms
from pytest_hwparity.checks.limits.trials import Arithmetic, Carry, Drift, Kind, Noise, Probe, Trial
from pytest_hwparity.numerics.comparison import Comparison, TensorComparison, TensorVerdict
from pytest_hwparity.numerics.criteria import Criterion, PerOutput, Rule
from pytest_hwparity.tensors.convert import to_numpy
from pytest_hwparity.tensors.formats import Array, Format, format_of
from pytest_hwparity.tensors.trees import map_leaves, named_leaves

# Keeps pytest from printing the arguments.
__tracebackhide__ = True


class RoundingLimit(Criterion):
    """Most right results pass on no trial or on three. Nothing fails before it has had them all."""

    def __init__(
        self, reference: RecordedReference, arithmetic: Arithmetic, spreads: dict[str, Spread]
    ) -> None:
        self._reference, self._arithmetic, self._spreads = reference, arithmetic, spreads
        self._limits: dict[tuple[str, str], Limits] = {}
        self._runs = 1
        has_nan = any(np.isnan(spread.values).any() for spread in spreads.values())
        self._batches: list[list[tuple[Any, Any]]] = [
            [(Noise, number) for number in range(3)],
            [(Carry, not reference.survey.blind_spot)] * has_nan
            + [(Noise, number) for number in range(3, 7)],
            [(Drift, number) for number in range(Drift.COUNT)],
            [(Noise, number) for number in range(7, 24)] + [(Probe, number) for number in range(10)],
        ]

    @property
    def work(self) -> float:
        """What the limits have cost so far. A million is about 10 ms."""
        return self._reference.survey.work * max(self._runs / 4, 1)

    @abstractmethod
    def _terms(self, name: str, fmt: Format) -> Terms:
        """What the output `name` is held to, when the kernel gives it in `fmt`."""

    @abstractmethod
    def _too_coarse(self, name: str, fmt: Format) -> str | None:
        """Why the kernel may not give that output in `fmt`."""

    @abstractmethod
    def _outputs_of(self, trial: Trial) -> dict[str, Array]:
        """Those that have the exact result's shape."""

    def _passed(self, name: str, result: Array) -> None:
        """Told of each output that passes."""

    def __call__(self, actual: Any, expected: Any) -> Comparison:
        results = named_leaves(actual)
        rules, targets = {}, []
        with np.errstate(all="ignore"):
            for name, target in named_leaves(expected).items():
                result = None if results.get(name) is None else np.asarray(to_numpy(results[name]))
                if result is not None and result.shape == self._spreads[name].shape:
                    verdict, excused = self._verdict(name, result)
                    if excused.any():  # or a failure's figures would count them
                        target = np.where(excused, result.astype(target.dtype), target)
                    rules[name] = _Decided(verdict)
                targets.append(target)
        remaining = iter(targets)
        return PerOutput(rules)(actual, map_leaves(lambda _: next(remaining), expected))

    def takes(self, name: str, fmt: Format) -> bool:
        """Whether the kernel may give that output in `fmt`."""
        return not self._too_coarse(name, fmt)

    def final_limits(self, name: str, fmt: Format) -> Limits:
        """Those that a result must break before it fails."""
        while self._batches:
            self._run_more_trials()
        return self._limits_of(name, fmt)

    def _verdict(self, name: str, result: Array) -> tuple[TensorVerdict, Array]:
        fmt = format_of(result.dtype)
        if reason := self._too_coarse(name, fmt):
            return TensorVerdict(False, self._terms(name, fmt).words, (reason,)), np.asarray(False)
        while True:
            limits = self._limits_of(name, fmt)
            verdict, excused = limits.judge(result)
            if verdict.passed:
                self._passed(name, result)
                return replace(verdict, weakness=limits.weakness(fmt)), excused
            if not self._batches:
                return verdict, excused
            self._run_more_trials()

    def _limits_of(self, name: str, fmt: Format) -> Limits:
        if (name, fmt.name) not in self._limits:
            self._limits[name, fmt.name] = Limits(self._spreads[name], self._terms(name, fmt))
        return self._limits[name, fmt.name]

    def _run_more_trials(self) -> None:
        self._limits.clear()
        with np.errstate(all="ignore"):
            for kind, argument in self._batches.pop(0):
                trial = kind(self._arithmetic, argument)
                self._runs += 1
                for name, output in self._outputs_of(trial).items():
                    self._spreads[name].add(trial, output)

    def _usual_terms(self, name: str, fmt: Format, words: str) -> Terms:
        reference, arithmetic = self._reference, self._arithmetic
        return Terms(
            words,
            fmt,
            floor=64 * arithmetic.working.smallest_normal,  # devices flush subnormals, and may add up several
            relative=arithmetic.unseen_terms * arithmetic.unit / 2,
            loose_infinities=self._loose_infinities(name),
            indexes=any(step.kind is Kind.SELECT for step in reference.survey.steps),
            sees_every_step=not arithmetic.unseen_terms,
        )

    def _loose_infinities(self, name: str) -> tuple[float, ...]:
        """One operator, or a function of one tensor, must give its infinities. Longer formulas have equals
        that do not, such as a * c + b * c for (a + b) * c. The trials find those that come through a sum."""
        reference = self._reference
        steps, shapes = reference.survey.arithmetic, [array.shape for array in reference.floats]
        if reference.tape and name in reference.tape.gradients:
            return -math.inf, math.inf
        if reference.survey.blind_spot:
            is_simple = shapes == [self._spreads[name].shape]
        else:
            is_simple = len(steps) <= 1 or len(shapes) <= 1
        # torch's own gelu gives NaN for +inf.
        if is_simple and not any(step.kind in (Kind.BESIDE_ONE, Kind.GATED) for step in steps):
            return ()
        # Under a logarithm, -inf is a mask or a probability of zero, and so is ordinary data.
        return (math.inf,) if any(step.name.startswith("log") for step in steps) else (-math.inf, math.inf)


class _Decided(Rule):
    def __init__(self, verdict: TensorVerdict) -> None:
        self._verdict = verdict

    def judge(self, pair: TensorComparison) -> TensorVerdict:
        return self._verdict

    def rejects_zeros(self, pair: TensorComparison, largest: float, squares: float) -> bool:
        return True  # or else the verdict has its weakness
