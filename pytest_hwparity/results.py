"""The one record of what a test did, and the observer through which a check adds to it.

A `Record` is plain data of bounded size. It travels on `TestReport.hwparity`, and the terminal summary,
JUnit, report.json, the page and drift are all views of it. pytest imports this at every start, so it has
no numpy.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import TYPE_CHECKING, Any, Literal, TypedDict, cast

from pytest_hwparity.numerics.listeners import Listener, current_listener

if TYPE_CHECKING:
    from pytest_hwparity.numerics.comparison import Comparison
    from pytest_hwparity.numerics.errors import ParityError

#: The stages of the hang protocol, in order.
STAGES = ("eager-1", "eager-2", "capture", "replay-1", "replay-2")
TRACE_STAGES = STAGES[2:]

Status = Literal["passed", "failed", "not run"]

#: The lists of reasons in an `AxisCoverage`, and how much of each a record keeps.
GAPS: tuple[Literal["declined", "left_alone", "not_run"], ...] = ("declined", "left_alone", "not_run")
MOST_REASONS, LONGEST_REASON = 8, 200
_MORE_REASONS = "further reasons are not listed"


@dataclass(frozen=True)
class Judgement:
    """One comparison, with the host tensors behind it. `stage` is None outside the hang protocol."""

    stage: str | None
    against: str
    inputs: Any
    actual: Any
    expected: Any
    comparison: Comparison | None = None
    error: ParityError | None = None
    #: False if the test says that the kernel's bits may vary from run to run.
    deterministic: bool = True


class AxisCoverage(TypedDict):
    """How many cases `verify` tried along one axis, and why it has no verdict on others."""

    tried: int
    declined: list[str]
    left_alone: list[str]
    not_run: list[str]


class Observer(Listener):
    """Follows a check. This one does nothing."""

    def case(self, label: str) -> None:
        """A round or a case is about to run or, if `label` is empty, has ended."""

    def started(self, stage: str) -> None:
        """Called before the stage touches the device."""

    def finished(self, stage: str, status: Status, reason: str = "") -> None:
        """`reason` says why a stage was not run. For a failure, call this while handling its exception."""

    def calling(self, attempt: Any) -> AbstractContextManager[object]:
        """Surrounds each call of the kernel, and the wait for its outputs. See checks/attempt.py."""
        return nullcontext()

    def failed_on(self, attempt: Any) -> None:
        """Comes before `finished` if the failure is the kernel's, while handling its exception."""

    def judged(self, judgement: Judgement) -> None:
        """Called for each comparison of outputs, passed or failed."""

    def tried(self, coverage: Mapping[str, AxisCoverage]) -> None:
        """What one call of `verify` covered, by axis."""

    def device_lost(self, error: BaseException | None) -> bool:
        """Told of an error that fails nothing, but may have spoilt the device or this process."""
        return False


def current_observer() -> Observer:
    """What records the running test. Outside pytest, an observer that does nothing."""
    listener = current_listener()
    return listener if isinstance(listener, Observer) else Observer()


class Failure(TypedDict):
    """Why one phase of a test failed."""

    phase: str
    message: str  # empty where pytest's own text says it all
    stage: str | None
    case: str
    example: str  # Hypothesis's
    axis: str | None
    against: str | None
    rerun: str
    # The evidence, which only --hw-report gathers.
    outputs: list[dict[str, Any]]
    files: dict[str, str]  # by role: a safetensors file in base64 or, once it is saved, its path
    reproducer: str  # the path of repro.py, once it is saved. Until then it and its tensors are in `files`
    sections: dict[str, Any]  # by the name of a family's template: the data that it draws
    notes: list[str]


class Record(TypedDict):
    """What one test has done so far. An empty value means that there is nothing to say."""

    family: str | None  # None without the `hw` fixture
    device: str
    kind: str  # hardware, simulator, stand-in, absent or unknown
    headline: str  # the device in one line, with its versions and any remote host
    description: str  # what the device calls itself
    versions: dict[str, str]
    remote: str  # a remote worker's host, as --tx spells it
    unavailable: str  # why the device could not run the test

    stages: dict[str, Status]  # a stage that was never reached is left out
    not_run: str  # why a stage was not run
    running: str  # the stage in progress
    case: str  # the round or case in progress
    example: str  # the latest Hypothesis example
    compared: bool  # whether anything was really compared
    coverage: dict[str, AxisCoverage]
    goldens: dict[str, Literal["written", "compared"]]  # by path
    captured: dict[str, list[str]]  # by folder that a file was read from: lines that describe it
    audit: dict[str, Any]  # by call site: what --hw-adopt found of the test's own assertions

    fault: str | None  # HANG, CRASH, BLOCKED or QUARANTINED
    ahead: str  # the file in which a supervised child writes each call of a kernel before it makes it
    restart: bool  # the device is sound, but this process can no longer use it
    failure: Failure | None

    # Only if JUnit or a report is written.
    checks: list[dict[str, Any]]  # a row for each stage, oracle, output and verdict
    figures: dict[str, Any]  # the test's own, by the names that JUnit gives them
    # Only if a report is written.
    marked: bool  # whether the test has a family's marker
    digests: dict[str, Any] | None
    drawn: dict[str, Any] | None  # the shape, if a strategy drew it
    host: str | None
    libraries: dict[str, str]


def new_record() -> Record:
    """The record of a test that has no device, and has done nothing."""
    return Record(
        family=None,
        device="no hw fixture",
        kind="unknown",
        headline="tests without the hw fixture, which do not say what they ran on",
        description="",
        versions={},
        remote="",
        unavailable="",
        stages={},
        not_run="",
        running="",
        case="",
        example="",
        compared=False,
        coverage={},
        goldens={},
        captured={},
        audit={},
        fault=None,
        ahead="",
        restart=False,
        failure=None,
        checks=[],
        figures={},
        marked=False,
        digests=None,
        drawn=None,
        host=None,
        libraries={},
    )


def new_failure(
    phase: str, rerun: str, stage: str | None = None, case: str = "", example: str = ""
) -> Failure:
    return Failure(
        phase=phase,
        message="",
        stage=stage,
        case=case,
        example=example,
        axis=None,
        against=None,
        rerun=rerun,
        outputs=[],
        files={},
        reproducer="",
        sections={},
        notes=[],
    )


def record_on(report: object) -> Record | None:
    """The record on one of pytest's reports. A test that has nothing to do with this plugin has none."""
    return getattr(report, "hwparity", None)


def with_stage(stages: Mapping[str, Status], stage: str, status: Status) -> dict[str, Status]:
    """A test may make many checks, and is credited only with what all of them did."""
    worst = max(stages.get(stage, status), status, key=["passed", "not run", "failed"].index)
    return reached({**stages, stage: worst})


def reached(stages: Mapping[str, Status]) -> dict[str, Status]:
    """A check that failed never reached the later stages, whatever the test's other checks did there."""
    later = list(dropwhile(lambda stage: stages.get(stage) != "failed", STAGES))
    return {stage: status for stage, status in stages.items() if status != "passed" or stage not in later}


def with_coverage(
    so_far: Mapping[str, AxisCoverage], more: Mapping[str, AxisCoverage]
) -> dict[str, AxisCoverage]:
    """Counts are added up, and each reason is kept once."""
    merged = dict(so_far)
    for axis, added in more.items():
        parts = [so_far[axis], added] if axis in so_far else [added]
        merged[axis] = AxisCoverage(
            tried=sum(int(part["tried"]) for part in parts), declined=[], left_alone=[], not_run=[]
        )
        for gap in GAPS:
            reasons = list(dict.fromkeys(reason[:LONGEST_REASON] for part in parts for reason in part[gap]))
            merged[axis][gap] = reasons[:MOST_REASONS] + [_MORE_REASONS] * (len(reasons) > MOST_REASONS)
    return merged


@dataclass(eq=False)
class TestResult:
    """One test, over all of its phases."""

    __test__ = False

    id: str
    record: Record = field(default_factory=new_record)
    outcome: str = "unfinished"
    reason: str = ""
    seconds: float = 0.0
    failures: list[Failure] = field(default_factory=list)

    def update(self, later: Record) -> None:
        """A report that is made for a dead process knows less than the last that it sent."""
        known = {key: value for key, value in later.items() if value}
        # A failure holds tensors until they are saved, and belongs in `failures`.
        self.record = cast(Record, {**self.record, **known, "failure": None})


def without_device(test: str, device: str) -> str:
    """A test's id without the parameter that a matrix of devices added."""
    part = re.escape(device)
    name, bracket, parameters = test.partition("[")
    return name + re.sub(rf"^\[{part}\]$|(?<=^\[){part}-|-{part}(?=[-\]])", "", bracket + parameters, count=1)
