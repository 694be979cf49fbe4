"""What the runs of one count show."""

from __future__ import annotations

import filecmp
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_hwparity.families.knp.job import Job, sha256_of
from pytest_hwparity.families.knp.outputs import bytes_of, first_difference, is_csv, misfit, shape_of
from pytest_hwparity.families.knp.runs import Run
from pytest_hwparity.files.versions import FORMAT_VERSION

FIRST, SECOND = "eager-1", "eager-2"


@dataclass
class Verdict:
    """`status` is match, mismatch, unrepeatable, bad-output, crash or hang."""

    count: int
    #: The stage that failed, and the runs that were made in each.
    stage: str = ""
    runs: dict[str, list[Run]] = field(default_factory=dict)
    status: str = "match"
    message: str = ""
    #: None where the backends were never compared, which no reader can take for true.
    byte_identical: dict[str, bool | None] = field(default_factory=dict)
    repeatable: dict[str, bool] = field(default_factory=dict)
    differences: dict[str, dict[str, Any]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def fail(self, status: str, stage: str, headline: str, *details: str) -> None:
        """Further failures of the same count add to the message."""
        if self.status == "match":
            self.status, self.stage = status, stage
        lines = [f"{status.upper()} at count {self.count}: {headline}"]
        lines += [textwrap.indent(detail, "  ") for detail in details]
        self.message = "\n".join(filter(None, [self.message, *lines]))

    def row(self) -> dict[str, Any]:
        """An entry of benchmark.json."""
        timing: dict[str, dict[str, Any]] = {
            run.backend.name: {**run.timing(), "command": run.command, "backend_sha256": run.backend.sha256}
            for run in self.runs[FIRST]
        }
        for run in self.runs.get(SECOND, ()):
            timing[run.backend.name]["repeat"] = run.timing()
        speedup = dict.fromkeys(("wall", "execution"))
        if self.status in ("match", "mismatch"):
            for clock in speedup:
                reference, other = (side[f"{clock}_seconds"] for side in timing.values())
                speedup[clock] = reference / other if reference and other else None
        return {
            "version": FORMAT_VERSION,
            "count": self.count,
            "timing": timing,
            "byte_identical": self.byte_identical,
            "status": self.status,
            "message": self.message,
            "repeatable": self.repeatable,
            "differences": self.differences,
            "speedup": speedup,
            "warnings": self.warnings,
        }


def judge_run(job: Job, verdict: Verdict, stage: str, run: Run) -> None:
    """A run must end well, and leave something to compare."""
    who = f"the {'first' if stage == FIRST else 'second'} run of {run.backend.name}"
    if run.fault:
        verdict.fail(run.fault, stage, f"{who} {run.ending}", run.account())
        return
    problems = []
    for suffix in job.outputs:
        path = run.file(suffix)
        if path.is_file() and not path.stat().st_size:
            problems.append(f"left {path.name} empty")
        elif not path.is_file() and suffix in job.required:
            problems.append(f"left {path.name} missing")
    earlier = [other for runs in verdict.runs.values() for other in runs if other is not run]
    problems += _trespasses(run, earlier)
    if problems:
        verdict.fail("bad-output", stage, f"{who} {' and '.join(problems)}", run.account())


def _trespasses(run: Run, earlier: Sequence[Run]) -> Iterator[str]:
    """Runs that share a file, or write each other's, would match whatever they computed."""
    for other in earlier:
        for path, digest in other.left.items():
            if not path.is_file() or sha256_of(path) != digest:
                yield f"changed an earlier run's {path}"
            elif shared := [own.name for own in run.left if own.samefile(path)]:
                yield f"left {shared[0]} as the same file as an earlier run's {path}"


def judge_repeats(job: Job, verdict: Verdict) -> None:
    for first, second in zip(verdict.runs[FIRST], verdict.runs[SECOND], strict=True):
        name, pair = first.backend.name, {"run 1": first, "run 2": second}
        verdict.repeatable[name] = True
        for suffix in _written(job, (first, second)):
            files = {label: run.file(suffix) for label, run in pair.items()}
            if absent := [label for label, path in files.items() if not path.is_file()]:
                details = [f"{absent[0]} did not write it", pair[absent[0]].account()]
            elif difference := first_difference(files, job.layout_of(suffix), verdict.count):
                details = [difference.text, f"files: {first.file(suffix)} and {second.file(suffix)}"]
            else:
                continue
            verdict.repeatable[name] = False
            verdict.fail("unrepeatable", SECOND, f"{name} does not repeat its own {suffix}", *details)


def judge_backends(job: Job, verdict: Verdict) -> None:
    runs = verdict.runs[FIRST]
    reference, other = (run.backend.name for run in runs)
    for suffix in _written(job, runs):
        files = {run.backend.name: run.file(suffix) for run in runs}
        verdict.byte_identical[suffix] = False
        if absent := [run for run in runs if not run.file(suffix).is_file()]:
            headline = f"{suffix} is one-sided: {absent[0].backend.name} did not write it"
            verdict.fail("bad-output", FIRST, headline, absent[0].account())
        elif difference := first_difference(files, job.layout_of(suffix), verdict.count):
            verdict.differences[suffix] = difference.place
            headline = f"{other} differs from {reference} in {suffix}; each repeats its own result"
            where = f"files: {files[reference]} and {files[other]}"
            verdict.fail("mismatch", FIRST, headline, difference.text, where)
        else:
            verdict.byte_identical[suffix] = True
    if verdict.status == "match":
        verdict.warnings += [*_weaknesses(job, runs[0], verdict.count), *_uncompared(job, *runs)]


def _written(job: Job, runs: Sequence[Run]) -> list[str]:
    return [suffix for suffix in job.outputs if any(run.file(suffix).is_file() for run in runs)]


def _uncompared(job: Job, reference: Run, other: Run) -> Iterator[str]:
    for suffix in sorted((reference.suffixes() | other.suffixes()) - {".log", *job.outputs}):
        files = reference.file(suffix), other.file(suffix)
        if not (all(path.is_file() for path in files) and filecmp.cmp(*files, shallow=False)):
            yield f"{suffix} is not the same on both backends; name it as an output to make that fail"


def _weaknesses(job: Job, run: Run, count: int) -> Iterator[str]:
    for suffix in _written(job, [run]):
        data, layout = bytes_of(run.file(suffix)), job.layout_of(suffix)
        if not data.any():
            yield f"{suffix} is all zeros at count {count}, so a backend that does nothing would match too"
        if layout.format and not is_csv(run.file(suffix)) and not shape_of(data.size, layout, count):
            yield f"{suffix} matches, but its {misfit(data.size, layout, count)}"
    reference, other = job.backends
    if reference.sha256 and reference.sha256 == other.sha256:
        yield f"the libraries of {reference.name} and {other.name} are the same bytes, so this proves little"
