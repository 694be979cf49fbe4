"""What became of the checks of one test that ran both times."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pytest_hwparity.report.digests import DigestEntry, Label, fold
from pytest_hwparity.report.drift.pairing import Paired
from pytest_hwparity.report.drift.reading import Row, StoredTest
from pytest_hwparity.report.page import figure
from pytest_hwparity.results import STAGES

#: How many times larger an error that varies anyway must be to count. The worst of a few values varies most.
WORSE, WORSE_IF_SMALL, SMALL = 8, 100, 32
MISSING = "a check is missing"
_OTHER_FORM = "the format or shape of the result changed"


class Movement(NamedTuple):
    """`section` is a list of the diff, or one of its counts. The greatest `weight` is the example."""

    section: str
    what: str = ""
    example: str = ""
    checks: int = 1
    weight: float = 0.0
    folded: bool = False


def check_changes(old: StoredTest, new: StoredTest, *, same_seed: bool, digests: bool) -> list[Movement]:
    """`digests` says whether both reports have them."""
    random = "random" in (old.examples, new.examples)
    same_draws = same_seed and not random
    if digests and (old.entries or new.entries):
        # A check without inputs is taken to have had the same ones, unless they may have been drawn anew.
        trusted = same_draws or not (old.uses_hw or old.examples)
        folded = old.folded or new.folded
        changes = [change._replace(folded=folded) for change in _by_digests(old, new, same_draws, trusted)]
    else:
        changes = list(_by_figures(old, new, same_draws))
    # Rows count the checks whatever their inputs, and name them even if the entries are folded.
    stopped = stages_lost(old, new)
    lost = [
        Movement("no_longer_ran", MISSING, _where(label), count, count)
        for label, count in _fewer(old, new, same_draws).items()
        if label[0] not in stopped
    ]
    if lost or stopped:
        changes = [change for change in changes if change.section != "no_longer_ran"]
    return lost + changes


def stages_lost(old: StoredTest, new: StoredTest) -> list[str]:
    return [stage for stage in STAGES if old.stages.get(stage) == "passed" != new.stages.get(stage)]


def _where(label: Label) -> str:
    stage, against, output = label
    return f"{stage or ''} against {against}".strip() + (f', output "{output}"' if output else "")


def _fewer(old: StoredTest, new: StoredTest, same_draws: bool) -> dict[Label, int]:
    # A row names its output only if `accept` gave figures, which it may do in one run and not in the other.
    unnamed = {row.label[:2] for row in (*old.rows, *new.rows) if row.figures is None}

    def counted(rows: list[Row]) -> Counter[Label]:
        by_output, counts = Counter[Label](), Counter[Label]()
        for row in rows:
            by_output[row.label] += row.count
        for (stage, against, output), count in by_output.items():
            label = stage, against, "" if (stage, against) in unnamed else output
            counts[label] = max(counts[label], count)
        return counts

    before, after = counted(old.rows), counted(new.rows)
    # With other draws, Hypothesis may run another number of examples.
    uneven = (old.examples or new.examples) and not same_draws
    return {label: count for label, count in (before - after).items() if not (uneven and after[label])}


def _entries(test: StoredTest, folded: bool) -> list[DigestEntry]:
    return list(fold(test.entries, {}).values()) if folded and not test.folded else test.entries


def _question(entry: DigestEntry) -> object:
    return entry.against, entry.output, entry.inputs, entry.expected, entry.passed


def _by_digests(old: StoredTest, new: StoredTest, same_draws: bool, trusted: bool) -> Iterator[Movement]:
    folded = old.folded or new.folded
    before = _entries(old, folded)
    # Several checks can share their inputs, and a bare assertion has none.
    paired = Paired(
        before,
        _entries(new, folded),
        lambda entry: (entry.label, entry.inputs, entry.expected, entry.actual),
        lambda entry: (entry.label, entry.inputs, entry.expected),
        lambda entry: (entry.label, entry.inputs, entry.actual),
        lambda entry: (entry.label, entry.inputs),
    )
    # The stages that had the same inputs are all samples of one error.
    usual: dict[object, float] = defaultdict(float)
    for entry in before:
        usual[_question(entry)] = max(usual[_question(entry)], entry.steps)

    def where(entry: DigestEntry) -> str:
        return f"{entry.against} ({entry.checks:,} in it)" if folded else _where(entry.label)

    def other_inputs(entry: DigestEntry, what: str) -> Movement:
        if same_draws:
            return Movement("inputs_changed", what, where(entry), entry.checks)
        return Movement("not_compared", checks=entry.checks)

    for was, now in paired.pairs:
        same_actual, same_expected = was.actual == now.actual, was.expected == now.expected
        errors = where(was)
        if was.max_abs or now.max_abs:
            errors += f", max_abs {_from_to(was.max_abs, now.max_abs)}"
        growth = now.steps - was.steps if now.steps != was.steps else 0
        worst_before = usual[_question(was)] if was.inputs else was.steps
        if was.inputs is None and not (trusted or (same_actual and same_expected)):
            yield Movement("not_compared", checks=was.checks)
        elif was.passed != now.passed:
            section, what = ("fixes", "now passes") if now.passed else ("new_failures", "now fails")
            yield Movement(section, what, errors)
        elif was.inputs is None and not same_expected and (folded or (was.repeatable and not same_actual)):
            yield other_inputs(was, "both sides changed, with no inputs on record")
        elif same_actual and same_expected:
            yield Movement("same", checks=was.checks)
        elif was.form and now.form and was.form != now.form:
            forms = "" if folded else f", {was.form} -> {now.form}"
            yield Movement("moved", _OTHER_FORM, errors + forms, was.checks)
        elif was.repeatable and now.repeatable:
            what = "the result" if same_expected else "the reference" if same_actual else "both sides"
            yield Movement("moved", f"the bits of {what} moved", errors, was.checks, growth)
        elif _clearly_worse(worst_before, now.steps, now.size):
            yield Movement("moved", "the error is clearly worse", errors, was.checks, growth)
        else:
            yield Movement("no_worse", checks=was.checks)

    replaced = Paired(paired.gone, paired.added, lambda entry: entry.label)
    for was, _ in replaced.pairs:
        yield other_inputs(was, "other inputs from the same seed")
    for was in replaced.gone:
        if folded or not same_draws:
            yield other_inputs(was, "other inputs from the same seed")
        else:
            yield Movement("no_longer_ran", MISSING, where(was))


def _by_figures(old: StoredTest, new: StoredTest, same_draws: bool) -> Iterator[Movement]:
    """Without digests: the worst errors of each row, assuming that a seed gives the same inputs."""
    # Only a kernel that may vary has its second call judged as the first was.
    varies = any(
        row.label[0] == "eager-2" and row.label[1] in ("the reference", "the baseline")
        for row in (*old.rows, *new.rows)
    )
    paired = Paired[Row](old.rows, new.rows, lambda row: (row.label, row.passed))
    for was, now in paired.pairs:
        if not (same_draws and was.figures and now.figures and was.count == now.count):
            yield Movement("not_compared", checks=was.count)
            continue
        shown = zip(("mismatches", "max_abs", "rms"), was.figures, now.figures, strict=True)
        moved = [f"{name} {_from_to(*two)}" for name, *two in shown if not math.isclose(*two, rel_tol=1e-6)]
        example = ", ".join([_where(was.label), *moved])
        if was.form != now.form:
            change = Movement("moved", _OTHER_FORM, f"{example}, {was.form} -> {now.form}")
        elif varies or not was.passed:
            worse = _clearly_worse(was.steps, now.steps, now.size)
            change = (
                Movement("moved", "the error is clearly worse", example) if worse else Movement("no_worse")
            )
        else:
            change = Movement("moved", "the error moved", example) if moved else Movement("no_worse")
        yield change._replace(checks=was.count)


def _clearly_worse(old_steps: float, new_steps: float, size: int) -> bool:
    """Rounding alone can cost a step, so less than that counts as one."""
    return new_steps > max(old_steps, 1) * (WORSE_IF_SMALL if size < SMALL else WORSE)


def _from_to(old: float, new: float) -> str:
    return f"still {figure(old)}" if old == new else f"{figure(old)} -> {figure(new)}"
