"""Puts a test's metrics and evidence on its reports, in whichever process runs the test."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import pytest

from pytest_hwparity.numerics.errors import ParityError
from pytest_hwparity.numerics.listeners import listening
from pytest_hwparity.plugin.identity import rerun_line

if TYPE_CHECKING:
    from pytest_hwparity.checks.observer import Judgement
    from pytest_hwparity.report.failure import Tensors
    from pytest_hwparity.report.ledger import Ledger

#: Attributes of a TestReport, both plain JSON.
CHECKS, EVIDENCE = "hwparity_checks", "hwparity_evidence"

PLUGIN_NAME = "hwparity-measuring"

_LEDGER = pytest.StashKey["Ledger"]()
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
        with listening(lambda comparison: _ledger(item).add(None, "expected", True, comparison)):
            return (yield)

    def pytest_hwparity_judged(self, item: pytest.Item, judgement: Judgement) -> None:
        from pytest_hwparity.report.failure import Tensors

        _ledger(item).add(judgement.stage, judgement.against, not judgement.error, judgement.comparison)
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
            vars(report).pop(EVIDENCE, None)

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
