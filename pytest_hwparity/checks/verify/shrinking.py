"""From a failing call to the smallest one, and to the one change that turns a pass into a failure."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from pytest_hwparity.checks.engine import EAGER
from pytest_hwparity.checks.verify.axes import BACKWARD, with_config
from pytest_hwparity.checks.verify.calls import Call, Calls, Change
from pytest_hwparity.checks.verify.dimensions import Sizes
from pytest_hwparity.checks.verify.domains import ORDINARY
from pytest_hwparity.checks.verify.trials import Outcome
from pytest_hwparity.numerics.errors import ParityError

__tracebackhide__ = True

#: Sizes to try in turn, before halving the gap to the smallest that fails.
_STEPS = (1, 2, 3, 4, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 256, 257, 512, 513, 1024, 1025)
_MOST_CALLS, _MOST_CONFIGS = 120, 8
#: Shrinking stops once it has done about 20 s of work.
_MOST_WORK = 2e9

_LIKELY = {
    "layout": "the kernel may ignore a stride or an offset",
    "far": "an offset may overflow 32 bits, as it would in a tensor of more than 2^31 elements",
    "upstream": "the backward pass may ignore the strides of its upstream gradient",
    "interleaved": "what the backward pass needs may be kept in a buffer that all calls share",
    "guards": "the kernel reads or writes memory that is not its own, or reads what it has not written",
    "scalar": "the kernel may ignore that argument, or keep an earlier value of it",
}


@dataclass(frozen=True)
class FailedCall:
    axis: str
    #: What the call has that the example lacks, to follow "when". Empty for the example itself.
    when: str
    call: str
    outcome: Outcome
    lines: Sequence[str] = ()

    @property
    def label(self) -> str:
        return f"case {self.when or 'of the example'}"

    @property
    def cause(self) -> BaseException | None:
        """What the kernel or the device raised, whose traceback is worth showing."""
        return None if isinstance(self.outcome.error, ParityError) else self.outcome.error

    def error(self, where: str, footer: str) -> ParityError:
        outcome = self.outcome
        comparison = getattr(outcome.error, "comparison", None)
        problem = outcome.reason
        if outcome.judgement and comparison is not None and comparison.worst_output is not None:
            name = comparison.worst_output
            subject = (
                f"the {name}"
                if name.startswith("gradient of ")
                else f'output "{name}"'
                if name
                else "the result"
            )
            problem = f"{subject} is wrong" if outcome.judgement.against == "the reference" else problem
        where = outcome.launches.relabel(where)
        when = f"when {self.when}" if self.when else "on the example"
        lines = [f"smallest failing call: {self.call}", *self.lines, *outcome.details, footer]
        body = textwrap.indent("\n".join(filter(None, lines)), "  ")
        message = f"{problem} {when} ({self.axis}), at stage {outcome.stage} on {where}\n{body}"
        error = ParityError(message, comparison, outcome.stage, self.axis)
        error.sections["smallest.html"] = {"call": self.call, "notes": list(self.lines)}
        return error


def words_for(calls: Calls, call: Call, base: Sizes, most: int = 3) -> str:
    """How a call differs from the example, leaving out what nearly every call has."""
    telling = [
        one for one in call.changes if one != BACKWARD and (one.value != ORDINARY or one.axis != "values")
    ]
    sizes = calls.describe_sizes(call.sizes, calls.dimensions.of_example)
    words = [one.words for one in telling][:most]
    if sizes and (len(words) < most or most > 1) and (call.sizes != base or not words):
        words.append(sizes)
    return " and ".join(words or [one.words for one in call.changes][-1:])


class Shrinker:
    def __init__(
        self, calls: Calls, base: Sizes, outcome_of: Callable[..., Outcome], most_shapes: float
    ) -> None:
        self._calls, self._base, self._outcome_of, self._most_shapes = calls, base, outcome_of, most_shapes
        self._tried: dict[Call, Outcome] = {}

    def explain(self, found: Call, axis: str) -> FailedCall:
        calls, first = self._calls, self._outcome_of(found)
        self._raises = first.reason == "the kernel raises"
        if first.work < _MOST_WORK / 8 and not self._is_failure(self._outcome_of(found, again=EAGER)):
            note = (
                "the same call passed when it was run again: look for a race, or for state kept between calls"
            )
            if first.attempt:
                first.attempt.doubt = "the call passed in the test too when it was repeated; rerun the test"
            return FailedCall(axis, words_for(calls, found, self._base), calls.describe(found), first, [note])

        call = self._without_needless_changes(found)
        resized = call.sizes not in (self._base, calls.dimensions.of_example)
        culprit = self._culprit(call, axis, resized)
        if not self._raises:
            call = self._smallest(call, culprit)
        others = [
            one.words for one in call.changes if one not in (culprit, BACKWARD) and one.value != ORDINARY
        ]
        lines = [f"it also takes this: {'; '.join(others)}"] if others else []

        if culprit:
            axis, when = culprit.axis, culprit.words
            if self._passes(call.without(culprit)):
                kind = "far" if getattr(culprit.value, "far", False) else culprit.kind
                likely = f": {_LIKELY[kind]}" if kind in _LIKELY else ""
                lines.insert(0, f"the same call passes when {culprit.undone}{likely}")
            if resized:
                lines += self._nearest_pass(call)
        elif resized:
            axis, when = "shapes", calls.describe_sizes(call.sizes, calls.dimensions.of_example)
            lines = [*self._nearest_pass(call), *lines]
        else:
            axis, when = "example", ""
        outcome = first if call == found else self._outcome_of(call)
        if not call.settings("config") and (right := self._right_config(call, outcome)):
            used = " and ".join(words for words, ran in outcome.launches.configs.items() if ran)
            lines.insert(0, f"the same call passes when {right}")
            axis, when = axis if culprit else "configs", " and ".join(filter(None, [used, when]))
        return FailedCall(axis, when, calls.describe(call), outcome, lines)

    def _right_config(self, call: Call, failed: Outcome) -> str:
        """Tuning may have chosen the one configuration that is wrong."""
        others = [words for words, ran in failed.launches.configs.items() if not ran][:_MOST_CONFIGS]
        return next((words for words in others if self._passes(with_config(call, words))), "")

    def _without_needless_changes(self, call: Call) -> Call:
        """A fault that the example has too is the example's, whichever case met it first."""
        for plain in (Call(self._base), Call(self._base, (BACKWARD,) * (BACKWARD in call.changes))):
            if self._fails(plain):
                return plain
        if self._fails(at_base := replace(call, sizes=self._base)):
            call = at_base
        for change in call.changes:
            if self._fails(call.without(change)):
                call = call.without(change)
        return call

    def _culprit(self, call: Call, axis: str, resized: bool) -> Change | None:
        """None if the sizes are to blame, or the example itself."""
        telling = [
            one for one in call.changes if one != BACKWARD and (one.value != ORDINARY or one.axis != "values")
        ]
        if telling:
            return next((one for one in telling if one.axis == axis), telling[0])
        return None if resized or not call.changes else call.changes[-1]

    def _smallest(self, call: Call, culprit: Change | None) -> Call:
        def still_shows(other: Call) -> bool:
            # A smaller call that fails in another way, or without the culprit, shows another fault.
            alike = self._fails(other) and _manner(self._outcome(other)) == manner
            return alike and not (culprit and self._fails(other.without(culprit)))

        dimensions, manner = self._calls.dimensions.found, _manner(self._outcome_of(call))
        # The longest last, since each of its steps is cheap once the others are short.
        for position in sorted(range(len(dimensions)), key=call.sizes.__getitem__):
            nearest, passing = dimensions[position].nearest, 0
            for size in dict.fromkeys(map(nearest, _STEPS)):
                if size >= call.sizes[position]:
                    break
                if still_shows(smaller := _resized(call, position, size)):
                    call = smaller
                    break
                passing = size
            while (
                passing
                < (size := nearest(max(1, (passing + call.sizes[position]) // 2)))
                < call.sizes[position]
            ):
                if still_shows(smaller := _resized(call, position, size)):
                    call = smaller
                else:
                    passing = size
        return call

    def _nearest_pass(self, call: Call) -> list[str]:
        changed = [position for position, size in enumerate(call.sizes) if size != self._base[position]]
        # A dimension that shrank to nothing is the least likely to matter.
        changed.sort(key=lambda position: -call.sizes[position])
        nearest = [found.nearest for found in self._calls.dimensions.found]
        steps = [(position, call.sizes[position] - 1) for position in changed if call.sizes[position] > 1]
        for position, size in [*steps, *((position, self._base[position]) for position in changed)]:
            if self._passes(other := _resized(call, position, nearest[position](size))):
                return [f"the same call passes when {self._calls.describe_sizes(other.sizes, call.sizes)}"]
        return ["the same call passes at the example's sizes"]

    def _outcome(self, call: Call, whatever_it_costs: bool = False) -> Outcome:
        spent = sum(outcome.work for outcome in self._tried.values())
        if call not in self._tried:
            shapes = len({other.sizes for other in (call, *self._tried)})
            exhausted = len(self._tried) >= _MOST_CALLS or spent > _MOST_WORK or shapes > self._most_shapes
            if exhausted and not whatever_it_costs:
                return Outcome("not run")
            self._tried[call] = self._outcome_of(call, 16)
        return self._tried[call]

    def _is_failure(self, outcome: Outcome) -> bool:
        return outcome.status == "failed" or (self._raises and outcome.status == "declined")

    def _fails(self, call: Call) -> bool:
        return self._outcome(call).status == "failed"

    def _passes(self, call: Call) -> bool:
        return self._outcome(call, whatever_it_costs=True).status in ("passed", "weak")


def _manner(outcome: Outcome) -> tuple[str, bool]:
    """What went wrong, and whether the two sides could be compared element by element."""
    return outcome.reason, getattr(outcome.error, "comparison", None) is not None


def _resized(call: Call, position: int, size: int) -> Call:
    return replace(call, sizes=(*call.sizes[:position], size, *call.sizes[position + 1 :]))
