"""Makes each test's record in the process that runs the test, and puts it on the test's reports."""

from __future__ import annotations

import os
import platform
import sys
import tempfile
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_hwparity.family import declared
from pytest_hwparity.numerics.errors import ParityError
from pytest_hwparity.numerics.listeners import listening
from pytest_hwparity.plugin.identity import rerun_line
from pytest_hwparity.plugin.isolation import DEFAULT_DEADLINE_SECONDS, deadline_of
from pytest_hwparity.plugin.options import settings
from pytest_hwparity.plugin.placement import locate, placement_of, uses_hw
from pytest_hwparity.plugin.private import base_temp, given_seed, given_settings
from pytest_hwparity.plugin.processes import is_child, remote_host
from pytest_hwparity.plugin.shapes import drawn_case
from pytest_hwparity.plugin.threads import ThreadFailures
from pytest_hwparity.results import (
    STAGES,
    AxisCoverage,
    Failure,
    Judgement,
    Observer,
    Record,
    Status,
    new_failure,
    new_record,
    record_on,
    with_coverage,
    with_stage,
)

if TYPE_CHECKING:
    from pytest_hwparity.checks.attempt import Attempt
    from pytest_hwparity.device import FaultKind
    from pytest_hwparity.numerics.comparison import Comparison
    from pytest_hwparity.report.measurements import Measurements
    from pytest_hwparity.report.reproducer.keeper import Keeper

#: Set if JUnit or a report is written: the bytes of tensors that a failure keeps, or None for JUnit alone.
EVIDENCE_LIMIT = pytest.StashKey["int | None"]()

#: What draws the inputs, and what references are usually written with. Families add their own `LIBRARIES`.
_LIBRARIES = ("pytest-hwparity", "pytest", "numpy", "ml_dtypes", "hypothesis", "scipy")

_RECORDER = pytest.StashKey["Recorder"]()
_PROPERTIES = pytest.StashKey[set[str]]()


class Recorder(Observer):
    """`record` is kept up to date and small, since a supervised child sends it at every stage."""

    def __init__(self, item: pytest.Item) -> None:
        self.record = _first_record(item)
        self.in_threads = ThreadFailures()
        #: Recognises an error by which the vendor's library says that the test's device is lost.
        self.fault_in: Callable[[BaseException], FaultKind | None] | None = None
        #: Assertions count only in the test's body: a shared fixture's would go to whichever test is first.
        self.in_body = False
        #: Under --hw-adopt, what stands for the error of another library's assertion until the next report.
        self.diagnosis: ParityError | None = None
        self._item = item
        self._lock = threading.Lock()
        self._measurements: Measurements | None = None
        #: HANG, CRASH or RESTART, and the error that showed it, until a report has said so.
        self._fault: tuple[str, str] | None = None
        #: The exception that last failed a stage, with that stage and its case.
        self._last_failed: tuple[BaseException | None, str, str] = (None, "", "")
        self._keeper: Keeper | None = None
        #: The exception that a kernel last caused, and the calls that led to it.
        self._last_attempt: tuple[BaseException | None, Attempt] | None = None

    def case(self, label: str) -> None:
        self.record.update({"case": label, "running": ""})
        self._item.ihook.pytest_hwparity_round(item=self._item, label=label)

    def started(self, stage: str) -> None:
        self.record["running"] = stage
        with self._lock:
            if self._keeper is None and _writes_report(self._item.config):
                self._keeper = self._new_keeper()
        self._item.ihook.pytest_hwparity_stage(item=self._item, stage=stage, running=True)

    def _new_keeper(self) -> Keeper:
        from pytest_hwparity.report.reproducer.keeper import Keeper

        config, ahead = self._item.config, None
        if is_child(config):
            with suppress(OSError):
                descriptor, self.record["ahead"] = tempfile.mkstemp(".call", dir=base_temp(config))
                os.close(descriptor)
                ahead = Path(self.record["ahead"])
        seconds = deadline_of(self._item)[0]
        return Keeper(config.stash[EVIDENCE_LIMIT] or 0, ahead, min(seconds, DEFAULT_DEADLINE_SECONDS))

    def calling(self, attempt: Attempt) -> AbstractContextManager[object]:
        return self._keeper.calling(attempt) if self._keeper else nullcontext()

    def failed_on(self, attempt: Attempt) -> None:
        if self._keeper:
            self._last_attempt = sys.exc_info()[1], attempt

    def close(self) -> None:
        if self._keeper:
            self._keeper.close()

    def finished(self, stage: str, status: Status, reason: str = "") -> None:
        record = self.record
        with self._lock:
            record["stages"] = with_stage(record["stages"], stage, status)
            record.update({"running": "", "not_run": reason or record["not_run"]})
        if self._keeper and (stage, status) == (STAGES[0], "passed"):
            self._keeper.first_call_passed()
        if status == "failed" and (error := sys.exc_info()[1]):
            self._last_failed = error, stage, record["case"]
            self.raised(error)
            self.device_lost(error)
        self._item.ihook.pytest_hwparity_stage(item=self._item, stage=stage, running=False)

    def judged(self, judgement: Judgement) -> None:
        self.record["compared"] = True
        self._add(judgement)
        if judgement.error:
            self.raised(judgement.error)
        self._item.ihook.pytest_hwparity_judged(item=self._item, judgement=judgement)

    def tried(self, coverage: Mapping[str, AxisCoverage]) -> None:
        with self._lock:
            self.record["coverage"] = with_coverage(self.record["coverage"], coverage)

    def passed(self, comparison: Comparison) -> None:
        self.adopted(comparison)
        self.record["compared"] = True

    def adopted(self, comparison: Comparison) -> None:
        """It does not count as comparing, or --hw-adopt could change what --hw-require makes of a run."""
        if self.in_body:
            self._add(Judgement(None, "expected", None, None, None, comparison))

    def computed(self, against: str, inputs: Any, actual: Any, expected: Any) -> None:
        if self.in_body:
            self._add(Judgement(None, against, inputs, actual, expected), has_verdict=False)
        self.record["compared"] = True

    def raised(self, error: BaseException) -> None:
        self.in_threads.add(error)

    def device_lost(self, error: BaseException | None) -> bool:
        """Whether the device is lost: by this error, by one that led to it, or by an earlier one.

        Catching the error does not undo that.
        """
        if self.fault_in and not self._is_lost():
            from pytest_hwparity.device import error_chain

            for link in error_chain(error):
                if kind := self.fault_in(link):
                    self._fault = kind, f"{type(link).__name__}: {link}"
                    if self._is_lost():
                        break
        return self._is_lost()

    def _is_lost(self) -> bool:
        return self._fault is not None and self._fault[0] != "RESTART"

    def _add(self, judgement: Judgement, has_verdict: bool = True) -> None:
        if EVIDENCE_LIMIT in self._item.config.stash:
            from pytest_hwparity.report.measurements import Measurements

            with self._lock:
                if self._measurements is None:
                    self._measurements = Measurements(self._item.config.stash[EVIDENCE_LIMIT])
                self._measurements.add(judgement, has_verdict)

    def conclude(self, report: pytest.TestReport, raised: BaseException | None) -> None:
        """Put the record so far on the report of a phase, which ended by raising `raised` if it is set."""
        error = parity_error(raised) if raised else None
        self.record["compared"] |= bool(error)
        error, self.diagnosis = error or self.diagnosis, None
        if error and not (self._measurements and self._measurements.knows(error)):
            # Without a comparison, the two sides could not even be paired.
            self._add(Judgement(error.stage, "expected", None, None, None, error.comparison, error))
        lost = self.device_lost(raised)
        (fault, cause), self._fault = self._fault or ("", ""), None
        if lost:
            if not (raised and hasattr(report.longrepr, "addsection")):
                report.longrepr = f"the test caught {cause}"
            report.outcome = "failed"
            vars(report).pop("wasxfail", None)

        if self._measurements and (report.when == "call" or error):
            self.record["figures"] = self._measurements.figures(error)
        record = self.record.copy()
        record.update({"fault": fault if lost else None, "running": ""})
        record["restart"] |= fault == "RESTART"
        is_ours = any(map(record.get, ("family", "compared", "goldens", "captured", "audit")))
        if not (is_ours or _writes_report(self._item.config)):
            return
        if self._measurements:
            record["checks"] = self._measurements.rows()
            if digests := self._measurements.digests():
                record["digests"] = {"examples": _examples(self._item), **digests}
        if report.failed:
            record["failure"] = failure = self._failure(report, raised, error, lost)
            if record["family"] and (lost or failure["rerun"] not in report.longreprtext):
                report.longrepr = with_section(report.longrepr, "hwparity", _footer(record, failure))
        _put_on(report, self._item, record)

    def _failure(
        self, report: pytest.TestReport, raised: BaseException | None, error: ParityError | None, lost: bool
    ) -> Failure:
        from pytest_hwparity.device import error_chain

        failure = new_failure(report.when, _rerun(self._item), example=self.record["example"])
        culprit, stage, case = self._last_failed
        if culprit and (lost or any(link is culprit for link in (error, *error_chain(raised)))):
            failure.update({"stage": stage, "case": case})
        if error:
            lines = [str(error), *map(str, getattr(error, "__notes__", ()))]
            if raised is not error:
                lines.append(f"raised as {type(raised).__name__}: {raised}")
            failure["message"] = "\n".join(lines)
            failure.update({"stage": error.stage or failure["stage"], "axis": error.axis})
            if self._measurements:
                self._measurements.add_evidence(failure, error)
        (culprit, attempt), self._last_attempt = self._last_attempt or (None, None), None
        if self._keeper and culprit and attempt and (lost or _led_to(culprit, raised)):
            with _noting_errors(failure):
                message = str(culprit) if isinstance(culprit, ParityError) else repr(culprit)
                self._keeper.draft_of(attempt, culprit, lost).attach_to(
                    failure, self.record["headline"], message
                )
        return failure


def _led_to(culprit: BaseException, raised: BaseException | None) -> bool:
    from pytest_hwparity.device import error_chain

    members = getattr(raised, "exceptions", ())
    is_member = isinstance(members, tuple) and any(_led_to(culprit, member) for member in members)
    return is_member or any(link is culprit for link in error_chain(raised))


@contextmanager
def _noting_errors(failure: Failure) -> Iterator[None]:
    """The test's own failure matters more."""
    try:
        yield
    except Exception as problem:
        failure["notes"].append(f"The reproducer could not be written: {problem!r}")


def recorder_of(item: pytest.Item) -> Recorder:
    if _RECORDER not in item.stash:
        item.stash[_RECORDER] = Recorder(item)
    return item.stash[_RECORDER]


def record_of(item: pytest.Item) -> Record:
    return recorder_of(item).record


def attach_record(
    report: pytest.TestReport, item: pytest.Item, last_known: Record | None, fault: str = ""
) -> None:
    """For a report that a supervisor makes itself. A failure is laid at the stage that was running."""
    record = (last_known or record_of(item)).copy()
    record.update({"fault": fault or None, "restart": False, "failure": None})
    if report.failed:
        stage = record["running"] if report.when == "call" else ""
        if stage:
            record["stages"] = with_stage(record["stages"], stage, "failed")
        record["failure"] = new_failure(
            report.when, _rerun(item), stage or None, record["case"], record["example"]
        )
        if stage and record["ahead"]:
            _recover_call(record, report)
    if last_known or fault or record["family"] or _writes_report(item.config):
        _put_on(report, item, record)


def _recover_call(record: Record, report: pytest.TestReport) -> None:
    """A reproducer for the call that the child was making when it hung or died."""
    from pytest_hwparity.report.reproducer.files import read_ahead

    failure, path = record["failure"], Path(record["ahead"])
    assert failure
    with _noting_errors(failure):
        if draft := read_ahead(path):
            draft.attach_to(failure, record["headline"], report.longreprtext.partition("\n")[0])
        path.unlink()


def with_section(longrepr: Any, title: str, text: str) -> Any:
    if not hasattr(longrepr, "addsection"):
        return f"{longrepr}\n{text}"
    longrepr.addsection(title, text)
    return longrepr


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


def _listen(item: pytest.Item, phase: str) -> Generator[None, object, object]:
    __tracebackhide__ = True
    recorder = recorder_of(item)
    recorder.in_body = phase == "call"
    suite_uses_us = "pytest_hwparity.numerics.comparison" in sys.modules
    with listening(recorder), recorder.in_threads.following_futures() if suite_uses_us else nullcontext():
        try:
            result = yield
        finally:
            # The body may yet read what a fixture's thread has raised.
            unseen = recorder.in_threads.take_unseen() if phase != "setup" else None
    if unseen:
        note = "This was raised in another thread, and the test never saw it. Read its future's result()."
        item.add_report_section(phase, "hwparity", note)
        raise unseen
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, object, object]:
    __tracebackhide__ = True
    return (yield from _listen(item, "setup"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    __tracebackhide__ = True
    return (yield from _listen(item, "call"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, object, object]:
    __tracebackhide__ = True
    return (yield from _listen(item, "teardown"))


@pytest.hookimpl(tryfirst=True)
def pytest_hwparity_example(item: pytest.Item, example: str) -> None:
    record_of(item)["example"] = example


# The outermost wrapper, so that xfail cannot excuse a lost device.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    recorder_of(item).conclude(report, call.excinfo.value if call.excinfo else None)
    if call.when == "teardown":  # a test that is run again starts afresh
        recorder_of(item).close()
        del item.stash[_RECORDER]
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_logreport(report: pytest.TestReport) -> Generator[None, None, None]:
    """pytest keeps every report to the end of the run. By now the bulk of it is sent on, or on disk."""
    try:
        return (yield)
    finally:
        if record := record_on(report):
            failure = record["failure"] and {**record["failure"], "outputs": [], "files": {}, "sections": {}}
            vars(report)["hwparity"] = {**record, "digests": None, "failure": failure}


def _first_record(item: pytest.Item) -> Record:
    record = new_record()
    if uses_hw(item):
        describe_device(record, item)
    if _writes_report(item.config):
        record["host"], record["libraries"] = platform.node(), _library_versions()
        record["drawn"] = drawn_case(item)
        record["marked"] = any(map(item.get_closest_marker, settings(item.config).families.names))
    return record


def describe_device(record: Record, item: pytest.Item) -> None:
    placement = placement_of(item)
    info = locate(item.config, placement)
    record.update({"family": placement.family, "remote": remote_host(item.config)})
    if isinstance(info, str):
        record.update({"device": str(placement), "kind": "absent", "headline": str(placement)})
    else:
        record.update({"device": info.id, "kind": info.kind, "headline": str(info)})
        record.update({"description": info.description, "versions": dict(info.versions)})
    if record["remote"]:
        record["headline"] += f", on {record['remote']}"


@cache
def _library_versions() -> dict[str, str]:
    """Installed, not imported: what is imported depends on which tests came earlier."""
    libraries = {"python": platform.python_version()}
    for name in chain(_LIBRARIES, *declared("LIBRARIES")):
        with suppress(PackageNotFoundError):
            libraries[name] = version(name)
    return libraries


def _writes_report(config: pytest.Config) -> bool:
    return config.stash.get(EVIDENCE_LIMIT, None) is not None


def _rerun(item: pytest.Item) -> str:
    return rerun_line(item).removeprefix("rerun: ")


def _footer(record: Record, failure: Failure) -> str:
    what = f"{record['fault']}: the device was lost" if record["fault"] else "failed"
    stage = f" at stage {failure['stage']}" if failure["stage"] else ""
    return f"{what}{stage} on {record['device']} ({record['kind']})\nrerun: {failure['rerun']}"


def _examples(item: pytest.Item) -> str | None:
    """Whether Hypothesis would draw this test's examples again. None if it draws none."""
    test = getattr(item, "obj", None)
    if not getattr(test, "is_hypothesis_test", False):
        return None
    seeds = given_seed(test), item.config.getoption("hypothesis_seed", None)
    fixed = getattr(given_settings(test), "derandomize", False)
    return "seeded" if uses_hw(item) or fixed or seeds != (None, None) else "random"


def _put_on(report: pytest.TestReport, item: pytest.Item, record: Record) -> None:
    """JUnit reads `user_properties`, so they get a view of the record, in place of any earlier one."""
    vars(report)["hwparity"] = record
    properties = _junit_properties(record)
    ours = item.stash[_PROPERTIES] = item.stash.get(_PROPERTIES, set()) | {name for name, _ in properties}
    for held in (item.user_properties, report.user_properties):
        held[:] = [*(entry for entry in held if entry[0] not in ours), *properties]


def _junit_properties(record: Record) -> list[tuple[str, object]]:
    found: dict[str, object] = {}
    if record["family"]:
        not_run = [stage for stage in STAGES if record["stages"].get(stage, "not run") == "not run"]
        found |= {"host": record["remote"], "device": record["device"], "kind": record["kind"]}
        found["stages_not_run"] = ",".join(not_run) if record["figures"] else ""
    properties = [(f"hw_{name}", value) for name, value in (found | record["figures"]).items() if value != ""]
    for folder, lines in record["captured"].items():
        properties += [("hw_captured_folder", folder), *(("hw_captured", line) for line in lines)]
    return properties
