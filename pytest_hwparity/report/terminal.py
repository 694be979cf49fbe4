"""The summary at the end of a run."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from pytest_hwparity.report.record import Record
from pytest_hwparity.report.tables import table_lines
from pytest_hwparity.stages import STAGES


def summary_lines(results: Sequence[tuple[str, Record]]) -> list[str]:
    """A row for each device: its tests by outcome, then how many passed each stage. Notes follow."""
    if not results:
        return []
    by_device: dict[tuple[str, str], list[tuple[str, Record]]] = defaultdict(list)
    for outcome, record in results:
        by_device[record["device"], record["kind"]].append((outcome, record))
    outcomes = list(dict.fromkeys(["passed", "failed", "skipped", *(outcome for outcome, _ in results)]))

    rows, notes = [], []
    for (device, kind), tests in sorted(by_device.items()):
        counts = Counter(outcome for outcome, _ in tests)
        records = [record for _, record in tests]
        rows.append(
            [device, kind, *(counts[o] for o in outcomes), *(_stage_cell(records, s) for s in STAGES)]
        )
        for label, reasons in (
            ("not traced", Counter(record["not_run"] for record in records)),
            ("not run", Counter(record["unavailable"] for record in records)),
        ):
            notes += [
                f"{device}: {count} test{'s' * (count != 1)} {label}: {reason}"
                for reason, count in reasons.items()
                if reason
            ]
    return [*table_lines(["device", "kind", *outcomes, *STAGES], rows, text_columns=2), *notes]


def _stage_cell(records: list[Record], stage: str) -> str:
    statuses = Counter(record["stages"].get(stage) for record in records)
    ran = statuses["passed"] + statuses["failed"]
    return f"{statuses['passed']}/{ran}" if ran else "not run"
