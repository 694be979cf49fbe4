"""Judging two IEB dumps, layer by layer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pytest_hwparity.blame.errors import has_signal
from pytest_hwparity.families.openvino.readers import Dump, is_ours, read_dump, read_folder, settle
from pytest_hwparity.files.versions import FORMAT_VERSION
from pytest_hwparity.numerics.comparison import TensorComparison
from pytest_hwparity.numerics.criteria import Close
from pytest_hwparity.report.file_comparison import MOST_DRAWN
from pytest_hwparity.report.finding import finding
from pytest_hwparity.report.page import figure
from pytest_hwparity.report.progress import progress
from pytest_hwparity.tensors.formats import Array, format_of

DumpPair = tuple[Dump | None, Dump | None]

_REMEDY = "give the release with --ov-version, as in --ov-version 2024.6"


class DumpComparison:
    """Two folders, or two files. `versions` is the release that wrote both, or one for each with a comma."""

    def __init__(self, first: Path, second: Path, versions: str | None, rtol: float, atol: float) -> None:
        for path in (first, second):
            if not path.exists():
                raise ValueError(f"{path} does not exist")
        if first.is_dir() != second.is_dir():
            raise ValueError(f"one of {first} and {second} is a folder and one is a file; give two of a kind")
        self._first, self._second, self._folders = first, second, first.is_dir()
        self._close, self._notes, self._drawn = Close(rtol, atol), list[str](), 0
        #: The layers that passed but prove little, and why.
        self._weak: list[tuple[str, str]] = []
        self._proved = False
        left, comma, right = (versions or "").partition(",")
        sides = (first, left or None), (second, (right if comma else left) or None)
        self._pairs: list[DumpPair] = (
            _pair_folders(sides) if self._folders else [(read_dump(*sides[0]), read_dump(*sides[1]))]
        )

    def report(self, outputs: Collection[str], draw: bool) -> dict[str, Any]:
        """`outputs` names the layers that give the model's outputs."""
        results = []
        steps = {next(dump.where for dump in pair if dump): pair for pair in self._pairs}
        sizes = {step: got.size if got and want else 0 for step, (got, want) in steps.items()}
        with progress(sizes) as begin:
            for step, pair in steps.items():
                begin(step)
                results.append(self._result(*pair, outputs, draw))
        counts = Counter(result["status"] for result in results)
        tally = ", ".join(
            f"{counts[status]:,} {status}" for status in ("OK", "FAILED", "SKIPPED") if counts[status]
        )
        if not counts["FAILED"] and (problem := self._why_hollow()):
            raise ValueError(f"nothing to compare: {problem}")
        if self._folders and not any(result["output"] for result in results):
            self._notes.append("neither folder holds a model output")
        if self._weak:
            # A layer of zeros is ordinary inside a network, so only the first has a note.
            (name, weakness), more = self._weak[0], len(self._weak) - 1
            self._notes.append(
                f"{name} passed, but {weakness}" + f" ({more:,} more prove little)" * bool(more)
            )
        return {
            "format": "hwparity-dump-check",
            "version": FORMAT_VERSION,
            "first": str(self._first),
            "second": str(self._second),
            "passed": not counts["FAILED"],
            "summary": f"{'Fail' if counts['FAILED'] else 'Pass'}: {tally}",
            "largest_error": _largest_errors(results),
            "notes": list(dict.fromkeys(self._notes)),
            "layers": results,
        }

    def _why_hollow(self) -> str:
        """Why a pass would prove nothing, if it would."""
        if self._first.samefile(self._second):
            return "both sides are the same path"
        dumps = [dump for pair in self._pairs for dump in pair if dump]
        if not any(dump.size for dump in dumps):
            return "every tensor is empty"
        if self._folders and not self._proved:
            return "every layer that both folders have is empty, or holds no finite value but zero"
        ours = [path for path in (self._first, self._second) if self._folders and is_ours(path)]
        if ours and not any(dump.is_output for dump in dumps):
            return f"the dump in {ours[0]} was cut short, and holds no model output; dump again"
        return ""

    def _result(
        self, first: Dump | None, second: Dump | None, outputs: Collection[str], draw: bool
    ) -> dict[str, Any]:
        dump = first or second
        assert dump
        output = dump.is_output or dump.name.partition("_")[2] in outputs
        result: dict[str, Any] = {
            "name": dump.name,
            "first": first and first.where,
            "second": second and second.where,
            "output": output,
            "metrics": None,
            "explanations": [],
        }
        if first is None or second is None:
            message = f"{'this model output is ' * output}only in {dump.file.path.parent}"
            return result | {"status": "FAILED" if output else "SKIPPED", "message": message}
        got, want, notes = settle(first, second, lambda *pair: not self._judge(*pair)[0], _REMEDY)
        self._notes += notes
        problems, pair = self._judge(got.load(), want.load())
        if pair is not None:
            draw = draw and bool(problems) and self._drawn < MOST_DRAWN
            self._drawn += draw
            result |= finding(dump.name, pair, draw=draw)
            self._proved = self._proved or (not _is_input(dump) and has_signal(pair.expected))
            if pair.weakness and not problems:
                self._weak.insert(0 if output else len(self._weak), (dump.name, pair.weakness))
        return result | {"status": "FAILED" if problems else "OK", "message": "\n".join(problems)}

    def _judge(self, got: Array, want: Array) -> tuple[list[str], TensorComparison | None]:
        kind = format_of(got.dtype).kind
        if kind != format_of(want.dtype).kind:
            return [f"the types differ: {got.dtype.name} against {want.dtype.name}"], None
        if got.shape != want.shape:
            if self._folders or got.size != want.size:
                return [f"the shapes differ: {got.shape} against {want.shape}"], None
            self._notes.append(f"the shapes {got.shape} and {want.shape} differ; compared flattened")
            got, want = got.reshape(-1), want.reshape(-1)
        comparison = (self._close if kind == "float" else Close(0, 0)).evaluate(got, want)
        problems = [comparison.message]
        if kind == "float" and any(nans := [np.count_nonzero(np.isnan(side)) for side in (got, want)]):
            problems.insert(0, f"NaN: {nans[0]:,} in the first and {nans[1]:,} in the second")
        return list(filter(None, problems)), comparison.outputs[""]


def _is_input(dump: Dump) -> bool:
    return dump.name.startswith("Input_") and not dump.is_output


def _pair_folders(sides: Sequence[tuple[Path, str | None]]) -> list[DumpPair]:
    """By the name after the execution index, and repeated names in order."""
    found = [read_folder(*side) for side in sides]
    if empty := [str(path) for (path, _), dumps in zip(sides, found, strict=True) if not dumps]:
        raise ValueError(f"nothing to compare: no .ieb files in {' or '.join(empty)}")
    left, right = (dict(_keyed(dumps)) for dumps in found)
    common = [dump for key, dump in left.items() if key in right]
    if all(map(_is_input, common)):
        but = " but the model's inputs" * bool(common)
        raise ValueError(f"nothing to compare: the folders have no layer name in common{but}")
    pairs = [(left.get(key), right.get(key)) for key in {**left, **right}]
    return sorted(pairs, key=lambda pair: next(dump.index for dump in pair if dump))


def _keyed(dumps: Sequence[Dump]) -> Iterator[tuple[tuple[str, bool, int], Dump]]:
    """Constants are left out."""
    seen: Counter[str] = Counter()
    for dump in dumps:
        if dump.is_output or not dump.name.startswith("Input_Constant"):
            seen[dump.name] += 1
            yield (dump.name, dump.is_output, seen[dump.name]), dump


def _largest_errors(results: Sequence[dict[str, Any]]) -> dict[str, float | str]:
    """By the first side's format."""
    largest: dict[str, float | str] = {}
    for metrics in filter(None, (result["metrics"] for result in results)):
        fmt = metrics["actual_format"]
        error = "inf" if metrics["non_finite"] else metrics["max_abs"] or 0
        largest[fmt] = max(largest.get(fmt, 0), error, key=float)
    return largest


def dump_lines(report: dict[str, Any]) -> list[str]:
    lines = []
    for result in report["layers"]:
        line = f"[ {result['status']:^7} ] {result['name']}{'  (model output)' * result['output']}"
        if metrics := result["metrics"]:
            formats = " against ".join(dict.fromkeys([metrics["actual_format"], metrics["expected_format"]]))
            line += f"  {formats} {tuple(metrics['shape'])}"
            if metrics["non_finite"]:  # the sizes of the errors leave these out
                line += f"  non_finite {metrics['non_finite']:,}"
            if metrics["mismatches"]:
                line += "".join(f"  {name} {figure(metrics[name])}" for name in ("max_abs", "max_rel", "rms"))
        lines += [line, *(f"    {part}" for part in result["message"].splitlines())]
    return [
        *lines,
        "",
        *(f"largest error in {fmt}: {figure(error)}" for fmt, error in report["largest_error"].items()),
        *(f"note: {note}" for note in report["notes"]),
        report["summary"],
    ]
