"""Which candidate answers which problem, and the verdict on a pair. None of this needs torch."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pytest_hwparity.results import AxisCoverage

Word = Literal["passed", "wrong", "wrong beyond", "proves nothing", "no verdict"]
EXIT_CODES: dict[Word, int] = {
    "passed": 0,
    "wrong": 1,
    "wrong beyond": 1,
    "proves nothing": 2,
    "no verdict": 2,
}

# As KernelBench saves a run's kernels: level_1_problem_19_sample_0_kernel.py answers level1/19_ReLU.py.
_NUMBERED = re.compile(r"(?:level_?(\d+)_)?problem_?(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Job:
    """The command's options, which hold for every pair."""

    settings: dict[str, Any] = field(default_factory=dict)
    without: tuple[str, ...] = ()
    intermediates: str | None = None
    shrink: bool = True
    seed: int = 0


@dataclass
class Verdict:
    name: str
    problem: str | None
    candidate: str | None
    verdict: Word = "no verdict"
    reason: str = "it did not run"
    #: For a failure: the kind of change that exposed it, or HANG or CRASH if the process was lost.
    axis: str | None = None
    fault: str | None = None
    ran_on: str = ""
    #: By each size that changed: as it is written, as it was used, and the longest that was tried.
    sizes: dict[str, dict[str, int]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    coverage: dict[str, AxisCoverage] = field(default_factory=dict)


class FilePair(NamedTuple):
    name: str
    problem: Path | None
    candidate: Path | None

    def verdict(self) -> Verdict:
        """The verdict before anything has run."""
        problem, candidate = (str(path) if path else None for path in self[1:])
        verdict = Verdict(self.name, problem, candidate)
        if not self.candidate:
            verdict.reason = "no candidate has this problem's name or number"
        elif not self.problem:
            verdict.reason = "no single problem has this candidate's name or number"
        return verdict


def find_pairs(problems: Path, candidates: Path) -> list[FilePair]:
    """Every Python file on either side is in some pair, so that none is passed over in silence."""
    asked, given = _files(problems), _files(candidates)
    pairs = [
        FilePair(name, problems if problems.is_file() else _problem_for(name, asked), path)
        for name, path in given.items()
    ]
    if candidates.is_dir():
        answered = {pair.problem for pair in pairs}
        pairs += [FilePair(name, path, None) for name, path in asked.items() if path not in answered]
    return sorted(pairs, key=lambda pair: list(_in_natural_order(pair.name)))


def _files(path: Path) -> dict[str, Path]:
    if path.is_file():
        return {path.name: path}
    if not path.is_dir():
        raise ValueError(f"{path}: there is no such file or folder")
    found = {str(file.relative_to(path)): file for file in sorted(path.rglob("*.[pP][yY]"))}
    found = {name: file for name, file in found.items() if not any(p[0] in "._" for p in Path(name).parts)}
    if not found:
        raise ValueError(f"{path} holds no Python file")
    return found


def _problem_for(candidate: str, problems: dict[str, Path]) -> Path | None:
    if candidate in problems:
        return problems[candidate]
    found = [path for name, path in problems.items() if name.lower() == candidate.lower()]
    if not found and (numbered := _NUMBERED.search(candidate)):
        level, number = numbered.groups()
        for path in problems.values():
            folder = re.fullmatch(r"level_?(\d+)", path.resolve().parent.name, re.IGNORECASE)
            if path.name.startswith(f"{int(number)}_") and not (level and folder and folder[1] != level):
                found.append(path)
    return found[0] if len(found) == 1 else None


def _in_natural_order(name: str) -> Iterator[tuple[str, int]]:
    return ((text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", name))
