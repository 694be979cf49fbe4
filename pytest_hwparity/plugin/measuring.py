"""Puts a test's metrics and evidence on its reports, in whichever process runs the test."""

from __future__ import annotations

from collections.abc import Generator
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import pytest

from pytest_hwparity.numerics.errors import ParityError
from pytest_hwparity.numerics.listeners import listening
from pytest_hwparity.plugin.identity import rerun_line
from pytest_hwparity.plugin.placement import uses_hw
from pytest_hwparity.plugin.shapes import drawn_case

if TYPE_CHECKING:
    from pytest_hwparity.checks.observer import Judgement
    from pytest_hwparity.numerics.comparison import Comparison
    from pytest_hwparity.report.digests import Digests
    from pytest_hwparity.report.failure import Tensors
    from pytest_hwparity.report.ledger import Ledger

#: Attributes of a TestReport, all plain JSON.
CHECKS, EVIDENCE = "hwparity_checks", "hwparity_evidence"
DIGESTS, ENVIRONMENT, DRAWN = "hwparity_digests", "hwparity_environment", "hwparity_drawn"

PLUGIN_NAME = "hwparity-measuring"

_LEDGER = pytest.StashKey["Ledger"]()
_DIGESTS = pytest.StashKey["Digests"]()
_PROPERTIES = pytest.StashKey[dict[str, object]]()


class Measuring:
    """Registered only if JUnit or a report is written. `limit` is in bytes, and None for JUnit alone."""

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        # Of all the failures that Hypothesis tries, only one that is still alive can be reported.
        self._behind: WeakKeyDictionary[BaseException, Tensors] = WeakKeyDictionary()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        __tracebackhide__ = True
        with listening(partial(self._passed, item), partial(self._computed, item)):
            return (yield)

    def _passed(self, item: pytest.Item, comparison: Comparison) -> None:
        _ledger(item).add(None, "expected", True, comparison)
        if self._limit is not None:
            _digests(item).add_comparison(comparison)

    def _computed(self, item: pytest.Item, against: str, inputs: Any, actual: Any, expected: Any) -> None:
        if self._limit is not None:
            _digests(item).add(None, against, inputs, actual, expected)

    def pytest_hwparity_judged(self, item: pytest.Item, judgement: Judgement) -> None:
        from pytest_hwparity.report.failure import Tensors

        _ledger(item).add(judgement.stage, judgement.against, not judgement.error, judgement.comparison)
        # A second call that repeats the first has nothing to add.
        repeated = judgement.stage == "eager-2" and judgement.deterministic and not judgement.error
        if self._limit is not None and judgement.actual is not None and not repeated:
            _digests(item).add(
                judgement.stage,
                judgement.against,
                judgement.inputs,
                judgement.actual,
                judgement.expected,
                judgement.comparison,
                passed=not judgement.error,
                deterministic=judgement.deterministic,
            )
        if judgement.error:
            tensors = Tensors(judgement.against, judgement.actual, judgement.expected, judgement.inputs)
            self._behind[judgement.error] = tensors

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        error = parity_error(call.excinfo.value) if call.excinfo else None
        if error and error not in self._behind:
            _ledger(item).add(error.stage, "expected", False, error.comparison)
            if self._limit is not None and error.comparison:
                _digests(item).add_comparison(error.comparison, passed=False)
        if self._limit is not None:
            _set_provenance(item, report)
        if _LEDGER in item.stash:
            if call.when == "call" or error:
                _set_properties(item, report, error)
            if self._limit is not None:
                setattr(report, CHECKS, item.stash[_LEDGER].rows())
            if call.when == "teardown":
                del item.stash[_LEDGER]
        if error and report.failed and self._limit is not None:
            found = self._evidence(item, error, self._limit)
            if call.excinfo and call.excinfo.value is not error:
                found["message"] += f"\nraised as {call.excinfo.exconly()}"
            setattr(report, EVIDENCE, found)
        if call.when == "teardown":
            self._behind.clear()
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        """pytest keeps every report to the end of the run. By now the tensors are sent on, or on disk."""
        try:
            return (yield)
        finally:
            for name in (EVIDENCE, DIGESTS, ENVIRONMENT, DRAWN):
                vars(report).pop(name, None)

    def _evidence(self, item: pytest.Item, error: ParityError, limit: int) -> dict[str, Any]:
        from pytest_hwparity.report.failure import evidence

        tensors = self._behind.get(error)
        found = {
            "message": "\n".join([str(error), *map(str, getattr(error, "__notes__", ()))]),
            "stage": error.stage,
            "against": tensors.against if tensors else None,
            "rerun": rerun_line(item).removeprefix("rerun: "),
        }
        try:
            return found | evidence(error, tensors, limit)
        except Exception as problem:  # the test's own failure matters more
            return found | {"notes": [f"The evidence could not be gathered: {problem!r}"]}


def _ledger(item: pytest.Item) -> Ledger:
    from pytest_hwparity.report.ledger import Ledger

    return item.stash.setdefault(_LEDGER, Ledger())


def _digests(item: pytest.Item) -> Digests:
    from pytest_hwparity.report.digests import Digests

    return item.stash.setdefault(_DIGESTS, Digests())


def _set_provenance(item: pytest.Item, report: pytest.TestReport) -> None:
    """What `hwparity diff` needs. The set-up's report has the environment, since a crash leaves no other."""
    from pytest_hwparity.report.environment import environment

    if drawn := drawn_case(item):
        setattr(report, DRAWN, drawn)
    if uses_hw(item) or _LEDGER in item.stash or _DIGESTS in item.stash:
        setattr(report, ENVIRONMENT, environment())
    if _DIGESTS in item.stash:
        setattr(report, DIGESTS, {"examples": _examples(item), **item.stash[_DIGESTS].data()})
        if report.when == "teardown":
            del item.stash[_DIGESTS]


def _examples(item: pytest.Item) -> str | None:
    """Whether Hypothesis would draw this test's examples again. None if it draws none."""
    test: Any = getattr(item, "obj", None)
    if not getattr(test, "is_hypothesis_test", False):
        return None
    seeds = (
        getattr(test, "_hypothesis_internal_use_seed", None),
        item.config.getoption("hypothesis_seed", None),
    )
    # A state machine's test case has no settings here.
    fixed = getattr(getattr(test, "_hypothesis_internal_use_settings", None), "derandomize", False)
    return "seeded" if uses_hw(item) or fixed or seeds != (None, None) else "random"


def parity_error(raised: BaseException) -> ParityError | None:
    """The error itself, or the first in a group or among its explicit causes."""
    queue, seen = [raised], set()
    for error in queue:
        if isinstance(error, ParityError):
            return error
        if id(error) not in seen:
            seen.add(id(error))
            members = getattr(error, "exceptions", ())
            related = [*(members if isinstance(members, tuple) else ()), error.__cause__]
            queue += [other for other in related if isinstance(other, BaseException)]
    return None


def _set_properties(item: pytest.Item, report: pytest.TestReport, error: ParityError | None) -> None:
    """The figures of the failure that is reported or, without one, the worst of the checks that passed."""
    from pytest_hwparity.report.failure import failed_outputs
    from pytest_hwparity.report.ledger import junit_properties
    from pytest_hwparity.stages import STAGES

    ledger = item.stash[_LEDGER]
    if error:
        metrics = [pair.metrics() for pair in failed_outputs(error).values()]
    else:
        metrics = [row["metrics"] for row in ledger.rows() if row["passed"] and row["metrics"]]
    properties = {"hw_comparisons": ledger.comparisons, **junit_properties(metrics)}
    if error and error.stage:
        properties["hw_failed_stage"] = error.stage
    if record := getattr(report, "hwparity", None):
        not_run = [stage for stage in STAGES if record["stages"].get(stage, "not run") == "not run"]
        properties |= {"hw_stages_not_run": ",".join(not_run)} if not_run else {}
    # A subtest, or a test that is run again, has set them before.
    earlier = item.stash.get(_PROPERTIES, {})
    item.stash[_PROPERTIES] = properties
    for held in (item.user_properties, report.user_properties):
        held[:] = [*(entry for entry in held if entry[0] not in earlier), *properties.items()]
