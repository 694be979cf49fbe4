"""How a run's page arranges its tests: failures by test and cause, and the rest by file."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pytest_hwparity.words import counted

#: An entry of `tests` or `others` in report.json.
Test = Mapping[str, Any]


class FailedCase(NamedTuple):
    """`position` is the test's in the run. A test that fails in two phases is two cases."""

    position: int
    test: Test
    failure: Mapping[str, Any]

    @property
    def size(self) -> float:
        """The elements in its wrong outputs. A failure that has none shows less, and so comes last."""
        return sum(output["metrics"]["size"] for output in self.failure["outputs"]) or math.inf

    @property
    def cause(self) -> str:
        failure = self.failure
        if failure["phase"] == "teardown":
            return "error in teardown"
        likeliest = (cause["id"] for output in failure["outputs"] for cause in output["explanations"])
        otherwise = "no known cause" if failure["outputs"] else "error"
        # What `verify` had to change says more than a pattern in the few elements that shrinking left.
        axis = failure["axis"] != "example" and failure["axis"]
        return str(self.test["fault"] or axis or next(likeliest, otherwise))


@dataclass(frozen=True)
class FailureGroup:
    #: The test's id without its parameters, and how many cases it has in all.
    function: str
    total: int
    cause: str
    cases: list[FailedCase]

    @property
    def devices(self) -> list[str]:
        return sorted({case.test["device"] for case in self.cases if case.test.get("family")})


def failure_groups(tests: Sequence[Test]) -> list[FailureGroup]:
    """In the order in which they first failed, but with hangs and crashes first, and tests never run last."""
    totals = Counter(map(_function, tests))
    by_key = defaultdict(list)
    for position, test in enumerate(tests):
        for failure in test["failures"]:
            case = FailedCase(position, test, failure)
            by_key[_function(test), case.cause].append(case)
    groups = [
        FailureGroup(function, totals[function], cause, sorted(cases, key=lambda case: case.size))
        for (function, cause), cases in by_key.items()
    ]
    return sorted(groups, key=lambda group: {"HANG": -1, "CRASH": -1, "QUARANTINED": 1}.get(group.cause, 0))


def _function(test: Test) -> str:
    file, separator, name = str(test["id"]).partition("::")
    return file + separator + name.partition("[")[0]


@dataclass(frozen=True)
class FileOfTests:
    """A row for each test's name, with a cell for each of `devices`. A cell lists positions in the run."""

    name: str
    devices: list[tuple[str, str]]
    rows: dict[str, list[list[int]]]
    summary: str


def files_of_tests(tests: Sequence[Test]) -> list[FileOfTests]:
    by_file: dict[str, dict[int, Test]] = defaultdict(dict)
    for position, test in enumerate(tests):
        by_file[test["name"].partition("::")[0]][position] = test
    files = []
    for name, own in by_file.items():
        devices = sorted({(test["device"], test["kind"]) for test in own.values()})
        rows: dict[str, list[list[int]]] = {}
        for position, test in own.items():
            cells = rows.setdefault(test["name"].partition("::")[2], [[] for _ in devices])
            cells[devices.index((test["device"], test["kind"]))].append(position)
        files.append(FileOfTests(name, devices, rows, _summary(own.values())))
    return files


def _summary(tests: Collection[Test]) -> str:
    """What can be seen of a file's tests while they are folded."""
    outcomes = Counter(test["outcome"] for test in tests)
    summary = ", ".join(f"{count:,} {outcome}" for outcome, count in sorted(outcomes.items()))
    if axes := [axis for test in tests for axis in test["coverage"].values()]:
        summary += f"; verify tried {sum(axis['tried'] for axis in axes):,} cases"
        if declining := sum(any(axis["declined"] for axis in test["coverage"].values()) for test in tests):
            summary += f", and the kernel declined others in {counted(declining, 'test')}"
    return summary
