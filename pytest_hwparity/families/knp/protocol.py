"""The hang protocol for a whole program: the smallest count first, each backend twice, stop at a failure."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pytest_hwparity.checks.observer import Observer
from pytest_hwparity.families.knp.job import Job
from pytest_hwparity.families.knp.runs import run_once
from pytest_hwparity.families.knp.verdicts import (
    FIRST,
    SECOND,
    Verdict,
    judge_backends,
    judge_repeats,
    judge_run,
)
from pytest_hwparity.files.writing import write_atomically
from pytest_hwparity.guard.holding import NOTHING_HELD, Hold

BENCHMARK = "benchmark.json"
#: The second runs have a folder of their own, so that OUT holds one set of files for each backend and count.
REPEATS = "repeat"


def compare_counts(job: Job, out: Path, observer: Observer, hold: Hold = NOTHING_HELD) -> Iterator[Verdict]:
    """A verdict for each count, once it is in benchmark.json. Only the last can be a failure."""
    out = out.expanduser().absolute()
    if os.path.lexists(out):
        raise ValueError(f"{out} exists already; name a new folder, so that no old output can pass for new")
    out.mkdir(parents=True)
    rows = []
    for count in job.counts:
        try:
            verdict = _compare(job, count, out, observer, hold)
        except ValueError:
            with suppress(OSError):
                out.rmdir()  # if nothing has run, so that the same command can be tried again
            raise
        rows.append(verdict.row())
        write_atomically(out / BENCHMARK, f"{json.dumps(rows, indent=2)}\n".encode())
        yield verdict
        if verdict.status != "match":
            return


def _compare(job: Job, count: int, out: Path, observer: Observer, hold: Hold) -> Verdict:
    verdict = Verdict(count, byte_identical=dict.fromkeys(job.required))
    for stage, folder in ((FIRST, out), (SECOND, out / REPEATS)):
        observer.started(stage)
        for backend in job.backends:
            run = run_once(job, backend, count, folder, hold)
            verdict.runs.setdefault(stage, []).append(run)
            judge_run(job, verdict, stage, run)
            if verdict.status != "match":
                return verdict
    # A difference between the backends means nothing until each agrees with itself.
    judge_repeats(job, verdict)
    if verdict.status == "match":
        judge_backends(job, verdict)
    return verdict
