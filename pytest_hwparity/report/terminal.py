"""The summary at the end of a run."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from pytest_hwparity.report.tables import table_lines
from pytest_hwparity.results import GAPS, STAGES, Record, TestResult
from pytest_hwparity.words import counted


def summary_lines(results: Sequence[TestResult]) -> list[str]:
    """A row for each device: its tests by outcome, then how many passed each stage. Notes follow."""
    by_device = defaultdict(list)
    for result in results:
        by_device[result.record["device"], result.record["kind"]].append(result)
    outcomes = list(dict.fromkeys(["passed", "failed", "skipped", *(result.outcome for result in results)]))

    rows, notes = [], []
    for (device, kind), tests in sorted(by_device.items()):
        counts, records = Counter(test.outcome for test in tests), [test.record for test in tests]
        rows.append(
            [device, kind, *(counts[o] for o in outcomes), *(_stage_cell(records, s) for s in STAGES)]
        )
        for label, reasons in (
            ("not traced", Counter(record["not_run"] for record in records)),
            ("not run", Counter(record["unavailable"] for record in records)),
        ):
            notes += [f"{device}: {_tests(n)} {label}: {reason}" for reason, n in reasons.items() if reason]
        notes += _coverage_lines(device, [record for record in records if record["coverage"]])
    header = ["device", "kind", *outcomes, *STAGES]
    return [*table_lines(header, rows, text_columns=2), *notes] if rows else []


def _stage_cell(records: list[Record], stage: str) -> str:
    statuses = Counter(record["stages"].get(stage) for record in records)
    ran = statuses["passed"] + statuses["failed"]
    return f"{statuses['passed']}/{ran}" if ran else "not run"


def _coverage_lines(device: str, verified: list[Record]) -> Iterator[str]:
    """The cases that were tried along each axis, then a line for each gap, with its commonest reason."""
    by_axis = defaultdict(list)
    for record in verified:
        for axis, covered in record["coverage"].items():
            by_axis[axis].append(covered)
    if by_axis:
        counts = {axis: sum(test["tried"] for test in tests) for axis, tests in by_axis.items()}
        tried = [f"{axis} {count:,}" for axis, count in counts.items() if count] or ["none"]
        yield f"{device}: cases tried in {_tests(len(verified))}: {', '.join(tried)}"
    for axis, tests in by_axis.items():
        for gap in GAPS:
            if reasons := Counter(reason for test in tests for reason in test[gap]):
                among = _tests(sum(bool(test[gap]) for test in tests))
                commonest = " ".join(reasons.most_common(1)[0][0].split())
                more = f" (and {len(reasons) - 1:,} more)" if len(reasons) > 1 else ""
                yield f"  {axis} {gap.replace('_', ' ')} in {among}: {commonest}{more}"


def _tests(count: int) -> str:
    return counted(count, "test")
