"""Running the plan, and keeping count of what was tried."""

from __future__ import annotations

import math
import operator
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pytest_hwparity.checks.engine import EAGER, HANG_PROTOCOL, ONE_CALL, Stage
from pytest_hwparity.checks.frameworks import NoGradients
from pytest_hwparity.checks.judging import Judge
from pytest_hwparity.checks.sweep import names_left_out
from pytest_hwparity.checks.verify.axes import (
    AXES,
    BACKWARD,
    FAR_ROWS,
    OTHER_FORMATS,
    VALUE_ROUNDS,
    Plan,
    Planned,
)
from pytest_hwparity.checks.verify.calls import Call, Calls
from pytest_hwparity.checks.verify.dimensions import AllowedSizes, Sizes
from pytest_hwparity.checks.verify.example import Example
from pytest_hwparity.checks.verify.shrinking import FailedCall, Shrinker, words_for
from pytest_hwparity.checks.verify.trials import TOO_MUCH_WORK, Outcome, Trials, VerifyOptions
from pytest_hwparity.device import Device, Launches, NotSimulated
from pytest_hwparity.inputs.rounds import ROUNDS
from pytest_hwparity.numerics.errors import WeakCheckWarning
from pytest_hwparity.numerics.listeners import listening
from pytest_hwparity.results import GAPS, AxisCoverage, Judgement
from pytest_hwparity.words import counted

__tracebackhide__ = True

EXAMPLE = "example"
#: Work is counted and never timed, so that a seed always gives the same cases. 1e6 is about 10 ms.
_WORK_OF_A_CASE, _WORK_OF_AN_AXIS, _WORK_OF_THE_EXAMPLE = 2e7, 4e8, 1e9
#: An axis gets so many cases whatever they cost, and with --smallest no more.
_FEWEST_CASES = 3
_TILES = (2, 8, 16, 32, 64, 128)
#: Where each costs a compilation: the programs for one axis or one scalar, and the shapes for shrinking.
_PROGRAMS, _SHAPES_TO_SHRINK = 3, 6


@dataclass(frozen=True)
class Verification:
    """What a passing `verify` covered."""

    #: The device, and whether it is hardware, a simulator or a stand-in.
    ran_on: str
    axes: Mapping[str, AxisCoverage]

    def __str__(self) -> str:
        lines = [f"verified on {self.ran_on}"]
        for axis, coverage in self.axes.items():
            lines.append(f"  {axis}: {coverage['tried']} tried")
            lines += [f"    {gap.replace('_', ' ')}: {reason}" for gap in GAPS for reason in coverage[gap]]
        return "\n".join(lines)


@dataclass(frozen=True)
class Effort:
    """What the options of a run make of a search."""

    seed: int = 0
    budget: int = 1
    smallest: bool = False
    no_trace: str = ""


def parts_left_out(without: str | Collection[str]) -> set[str]:
    return names_left_out(without, dict.fromkeys([*AXES, FAR_ROWS, OTHER_FORMATS, *ROUNDS, *VALUE_ROUNDS]))


def run_verify(
    device: Device,
    example: Example,
    judge: Judge,
    effort: Effort,
    *,
    without: str | Collection[str] = (),
    sizes: AllowedSizes | None = None,
    huge: bool = False,
    intermediates: Any = None,
    inplace: bool | str | int | Collection[str | int] = (),
    deterministic: bool = False,
    upload: Mapping[Any, Any] | None = None,
    **unknown: object,
) -> Verification:
    left_out = parts_left_out(without)
    if unknown:
        name = min(unknown)
        advice = "see help(hw.verify)"
        if name in ("atol", "rtol", "accept"):
            advice = "it works out its own limits. Declare `intermediates`, or use hw.check with a tolerance"
        elif name in ("seed", "budget", "smallest", "device"):
            advice = f"under pytest, pass --{'hw-' * (name != 'smallest')}{name}"
        raise TypeError(f"verify has no argument {name!r}; {advice}")
    if not isinstance(huge, bool) or not isinstance(deterministic, bool):
        raise TypeError("`huge` and `deterministic` must be True or False")
    if not isinstance(sizes or {}, Mapping):
        raise TypeError('`sizes` is a dict, as in sizes={64: 64, ("x", 0): [1, 8, 32]}')
    by_name = upload and {example.name_of(key): value for key, value in upload.items()}
    options = VerifyOptions(
        intermediates, example.tensors_named(inplace), deterministic, by_name, effort.no_trace
    )
    # Unusual values make numpy and torch warn, and under `-W error` that would look like a refusal.
    with warnings.catch_warnings(), np.errstate(all="ignore"), listening(None):
        warnings.simplefilter("ignore")
        calls = Calls(example, effort.seed, None if "shapes" in left_out else sizes or {})
        trials, lacking = Trials(device, calls, options, judge.observer, effort.seed), ""
        try:
            failure = (search := _Search(trials, effort, left_out)).run(huge)
        except NoGradients as reason:
            lacking = str(reason)
        if lacking:
            failure = (search := _Search(trials, effort, {*left_out, "gradients"})).run(huge)
    coverage = search.coverage()
    if lacking:
        coverage["gradients"].update({"left_alone": [], "not_run": [lacking]})
    judge.observer.tried(coverage)
    if failure:
        _report(failure, judge)
    if weakness := search.weakness():
        warnings.warn(f"verify passed, but {weakness}", WeakCheckWarning, stacklevel=3)
    launches = max(search.launches(), key=lambda one: one.simulator, default=Launches())
    return Verification(launches.relabel(f"{device.info.id} ({device.info.kind})"), coverage)


def _report(failure: FailedCall, judge: Judge) -> None:
    error, outcome = failure.error(judge.where, judge.footer), failure.outcome
    if outcome.judgement:
        judge.observer.judged(replace(outcome.judgement, error=error))
    elif error.comparison is not None:
        judge.observer.judged(Judgement(error.stage, "its inputs", None, None, None, error.comparison, error))
    judge.observer.case(failure.label)
    try:
        raise error from failure.cause
    except type(error):
        if outcome.attempt:
            outcome.attempt.may_decline = failure.axis not in (EXAMPLE, "gradients")
            judge.observer.failed_on(outcome.attempt)
        judge.observer.finished(outcome.stage, "failed")
        raise
    finally:
        judge.observer.case("")


class _Search:
    def __init__(self, trials: Trials, effort: Effort, left_out: Collection[str]) -> None:
        self._trials, self._calls, self._effort, self._left_out = trials, trials.calls, effort, left_out
        self._whole = self._calls.dimensions.of_example
        self._compiles = trials.device.compiles_each_shape
        self._plan = self._plan_at(self._calls.bases[0])
        self._outcomes: dict[Call, Outcome] = {}
        self._counted: dict[str, list[tuple[Call, Outcome]]] = defaultdict(list)
        self._skipped: dict[str, Counter[str]] = defaultdict(Counter)
        #: For sizes that got no verdict: those to use in their place.
        self._taken_for: dict[Sizes, Sizes] = {}
        #: By which dimensions a call changes: the tile that it last took, and how often no tile would do.
        self._tile: Counter[tuple[bool, ...]] = Counter()
        self._misses: Counter[tuple[bool, ...]] = Counter()
        self._most_work = _WORK_OF_A_CASE * effort.budget

    def run(self, huge: bool) -> FailedCall | None:
        if self._plan.base != self._whole and (failure := self._choose_base()):
            return failure
        plan, elements = self._plan, self._calls.dimensions.elements
        examples = [
            Planned(EXAMPLE, Call(self._whole)),
            *[Planned("gradients", Call(self._whole, (BACKWARD,)))] * plan.trains,
        ]
        if plan.base != self._whole:  # a large example runs only once
            examples = [Planned(EXAMPLE, replace(plan.start, sizes=self._whole))]
        device = self._trials.device
        far = device.reserves_freely or (huge and type(device).reserve is not Device.reserve)
        for planned in sorted(
            [*examples, *plan.variations(huge, far)], key=lambda case: elements(case.call.sizes)
        ):
            if failure := self._try(planned):
                return failure
        for planned in plan.configs(self._configs()):
            if failure := self._try(planned):
                return failure
        return self._come_back()

    def launches(self) -> list[Launches]:
        return [outcome.launches for outcome in self._outcomes.values()]

    def _configs(self) -> dict[str, Call]:
        """Each configuration that tuning may choose, with a call that passed and met it."""
        found: dict[str, Call] = {}
        if "configs" not in self._left_out:
            for call in sorted(self._outcomes, key=lambda call: call != self._plan.start):
                if (outcome := self._outcomes[call]).status == "passed":
                    found = dict.fromkeys(outcome.launches.configs, call) | found
            self._plan.left_alone["configs"] += ["no launch of an autotuned kernel was seen"] * (not found)
        return found

    def coverage(self) -> dict[str, AxisCoverage]:
        coverage = {}
        for axis in (EXAMPLE, *AXES):
            outcomes = self._counted[axis]
            left_alone = self._plan.left_alone.get(axis, []) + ["the test leaves it out"] * (
                axis in self._left_out
            )
            unproven = [
                (call, outcome)
                for call, outcome in outcomes
                if outcome.status in ("not run", "weak", "outside")
            ]
            skipped = [f"{counted(count, 'case')}: {why}" for why, count in self._skipped[axis].items()]
            coverage[axis] = AxisCoverage(
                tried=sum(outcome.status in ("passed", "failed") for _, outcome in outcomes),
                declined=self._grouped([pair for pair in outcomes if pair[1].status == "declined"]),
                left_alone=left_alone,
                not_run=[*self._plan.not_run.get(axis, []), *self._grouped(unproven), *skipped],
            )
        notes = dict.fromkeys(outcome.note for outcome in self._outcomes.values() if outcome.note)
        coverage[EXAMPLE]["not_run"] += [f"the usual limits: {note}" for note in notes]
        coverage[EXAMPLE]["not_run"] += sorted({gap for one in self.launches() for gap in one.not_run})
        return coverage

    def weakness(self) -> str:
        outcomes = [(axis, outcome.status) for axis, found in self._counted.items() for _, outcome in found]
        if not any(status == "passed" for _, status in outcomes):
            return "zeros would have passed too, in every case; use an example whose results are not all zero"
        at_base = self._outcomes.get(self._plan.start)
        varied = sum(status == "passed" for axis, status in outcomes if axis != EXAMPLE)
        varied -= bool(self._plan.trains and at_base and at_base.status == "passed")
        if varied <= 0 and any(status == "declined" for _, status in outcomes):
            return "the kernel declined every call but the example, so little else is known of it"
        if varied <= 0 and any(outcome.reason == TOO_MUCH_WORK for outcome in self._outcomes.values()):
            return "only the example ran, since it is too large to vary; give a smaller one"
        return ""

    def _plan_at(self, base: Sizes) -> Plan:
        effort, slow = self._effort, self._trials.device.info.kind != "hardware"
        return Plan(self._calls, base, self._left_out, effort.budget, effort.seed, slow, self._compiles)

    def _choose_base(self) -> FailedCall | None:
        """A large example is varied at the first smaller sizes that the kernel takes."""
        for base in self._calls.bases:
            plan = self._plan_at(base)
            earlier, self._plan = self._plan, plan
            if failure := self._try(Planned("shapes", plan.start)):
                return failure
            if self._outcomes[plan.start].status != "declined":
                return None
            self._plan = earlier
        return None

    def _try(self, planned: Planned) -> FailedCall | None:
        axis, call, elements = planned.axis, planned.call, self._calls.dimensions.elements
        if self._effort.smallest and axis == "values" and elements(call.sizes) > elements(self._plan.base):
            call = replace(call, sizes=self._plan.base)
            planned = planned._replace(call=call)
        is_example = (
            call.sizes == self._whole
            and set(call.changes) <= {BACKWARD}
            and (self._plan.trains or not call.changes)
        )
        if not is_example and (reason := self._reason_to_skip(planned)):
            self._skipped[axis][reason] += 1
            return None
        if axis != "shapes" and not is_example:
            call = replace(call, sizes=self._taken_for.get(call.sizes, call.sizes))
        outcome = self._outcome(call, planned.weight)
        if axis == "shapes" and not outcome.has_verdict and call != self._plan.start:
            self._counted[axis].append((call, outcome))
            if not (other := self._nearest_taken(planned, outcome)):
                return None
            call, outcome = other, self._outcome(other)
        elif planned.instead and outcome.status in ("declined", "outside") and axis != "shapes":
            return self._try(planned._replace(call=replace(call, sizes=planned.instead[0]), instead=()))
        if is_example and isinstance(outcome.error, NotSimulated):
            raise outcome.error
        if is_example and outcome.status == "outside":
            raise outcome.error or ValueError(
                f"on the example, {outcome.reason}; give an example that it takes"
            )
        if is_example and outcome.status == "declined":
            outcome.status, outcome.details = "failed", [outcome.reason, *self._advice()]
            outcome.reason = "the kernel raises"
        self._counted[axis].append((call, outcome))
        if outcome.status != "failed":
            return None
        most_shapes = _SHAPES_TO_SHRINK * self._effort.budget if self._compiles else math.inf
        return Shrinker(self._calls, self._plan.base, self._outcome, most_shapes).explain(call, axis)

    def _outcome(self, call: Call, weight: float = 1, *, again: Sequence[Stage] = ()) -> Outcome:
        """Each call runs once, unless `again` gives it stages to run now."""
        if call in self._outcomes and not again:
            return self._outcomes[call]
        plain = set(call.changes) <= {BACKWARD}
        large = weight == math.inf or (call.sizes == self._whole != self._plan.base)
        loosely = weight == math.inf or (plain and call.sizes == self._whole)
        most_work = self._most_work * weight
        if plain and call.sizes in (self._whole, self._plan.base):
            most_work = _WORK_OF_THE_EXAMPLE
        label = f"case {words_for(self._calls, call, self._plan.base) or 'of the example'}"
        # A simulator is slow and has no races, and `_come_back` looks for kept state.
        once = large or any(launches.simulator for launches in self.launches())
        outcome = self._trials.run(call, label, again or (ONE_CALL if once else EAGER), most_work, loosely)
        if plain and call.sizes == self._plan.base and outcome.work < _WORK_OF_THE_EXAMPLE:
            self._most_work = max(self._most_work, 4 * outcome.work)
        if outcome.status != "failed":  # its traceback would keep the call's tensors alive
            outcome = outcome if plain else replace(outcome, error=None, attempt=None)
        self._outcomes.setdefault(call, outcome)
        return outcome

    def _nearest_taken(self, planned: Planned, refusal: Outcome) -> Call | None:
        """A call like one that got no verdict, at new sizes that get one. The other axes use those too."""
        sizes, base = planned.call.sizes, self._plan.base
        changed = tuple(map(operator.ne, sizes, base))
        self._taken_for[sizes] = base
        others = dict.fromkeys(
            planned.instead if refusal.status != "not run" or planned.weight > 1 else (), 0
        )
        if refusal.status != "not run" and planned.weight == 1 and self._misses[changed] < 2:
            start = planned.instead[0] if planned.instead else sizes
            others |= {
                self._plan.in_whole(start, tile): tile
                for tile in reversed(_TILES)
                if tile >= self._tile[changed]
            }
        for other, tile in sorted(others.items(), key=lambda pair: pair[1]):
            call = replace(planned.call, sizes=other)
            is_new = call not in self._outcomes
            if other == base or self._plan.is_too_slow(other):
                continue
            if self._outcome(call, planned.weight).has_verdict:
                self._taken_for[sizes], self._tile[changed] = other, tile or self._tile[changed]
                return call if is_new else None
        self._misses[changed] += self._calls.dimensions.elements(sizes) > self._calls.dimensions.elements(
            base
        )
        return None

    def _reason_to_skip(self, planned: Planned) -> str:
        done = [outcome for _, outcome in self._counted[planned.axis] if outcome.status != "outside"]
        elements = self._calls.dimensions.elements
        if planned.weight == math.inf or (planned.required and not self._effort.smallest):
            return ""
        if self._effort.smallest:
            larger = elements(planned.call.sizes) > elements(self._plan.base)
            telling = sum(outcome.status == "passed" for outcome in done)
            return "--smallest" * (larger or telling >= _FEWEST_CASES)
        if self._plan.is_too_slow(planned.call.sizes):
            return "too large for a simulator or a stand-in; --hw-budget allows more"
        for call, outcome in self._outcomes.items():
            no_smaller = all(a >= b for a, b in zip(planned.call.sizes, call.sizes, strict=True))
            if outcome.reason == TOO_MUCH_WORK and no_smaller and planned.weight == 1:
                return TOO_MUCH_WORK
        if self._compiles and self._is_one_program_too_many(planned):
            return "each needs a compilation of its own; --hw-budget allows more"
        spent = sum(outcome.work for outcome in done)
        exhausted = len(done) >= _FEWEST_CASES and spent > _WORK_OF_AN_AXIS * self._effort.budget
        return "the axis has used its share of work; --hw-budget raises it" * exhausted

    def _is_one_program_too_many(self, planned: Planned) -> bool:
        def scalars(call: Call) -> set[str]:
            """Changes to several at once share one allowance."""
            return set(call.settings("scalar")) if len(call.settings("scalar")) == 1 else set()

        def compiles(call: Call) -> bool:
            return any(change.kind in ("scalar", "format", "no gradient") for change in call.changes)

        alike = [call for call, _ in self._counted[planned.axis] if scalars(call) == scalars(planned.call)]
        return compiles(planned.call) and sum(map(compiles, alike)) >= _PROGRAMS * self._effort.budget

    def _come_back(self) -> FailedCall | None:
        """The first call once more, which shows state that the others left. Only it is traced."""
        call = self._plan.start
        first = self._outcomes.get(call)
        if not first or first.status not in ("passed", "weak"):
            call = Call(self._plan.base)
            first = self._outcomes.get(call)
        if not first or first.status not in ("passed", "weak") or first.work >= _WORK_OF_THE_EXAMPLE:
            return None
        outcome = self._outcome(call, again=HANG_PROTOCOL)
        if outcome.status == "declined":
            outcome.status, outcome.details, outcome.reason = "failed", [outcome.reason], "the kernel raises"
        if outcome.status != "failed":
            return None
        eager = outcome.stage in (stage.name for stage in EAGER)
        when = "the example is called again, after other calls" if eager else "the example is traced"
        why = (
            "it passed at first: the kernel keeps state between calls"
            if eager
            else "trace=False leaves this out"
        )
        return FailedCall(EXAMPLE, when, self._calls.describe(call), outcome, [why])

    def _advice(self) -> list[str]:
        own = self._calls.example.device().partition(":")[0]
        if self._trials.device.info.family != "cpu" or own == "cpu":
            return []
        return [f"on cpu it is given numpy arrays; for {own} tensors, mark the test with @pytest.mark.{own}"]

    def _grouped(self, outcomes: list[tuple[Call, Outcome]]) -> list[str]:
        """A line for each kind of reason, with the first of its cases."""
        groups: dict[str, list[tuple[Call, Outcome]]] = defaultdict(list)
        for call, outcome in outcomes:
            kind = "".join(letter for letter in outcome.reason if letter.isalpha())
            groups[outcome.status if outcome.status in ("weak", "outside") else kind].append((call, outcome))
        lines = []
        for (call, outcome), *others in groups.values():
            more = f", and {counted(len(others), 'more case')}" if others else ""
            reason = "zeros would have passed too" if outcome.status == "weak" else outcome.reason
            words = words_for(self._calls, call, self._plan.base, most=1) or "the example"
            lines.append(f"{words}{more}: {reason}")
        return lines
