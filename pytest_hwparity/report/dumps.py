"""Judging two IEB dumps, layer by layer."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pytest_hwparity.files.ieb_folder import Dump, settle
from pytest_hwparity.files.matching import Match
from pytest_hwparity.numerics.assertions import assert_close
from pytest_hwparity.numerics.comparison import Comparison
from pytest_hwparity.numerics.errors import ParityError, WeakCheckWarning
from pytest_hwparity.numerics.formats import Array, format_of
from pytest_hwparity.report.file_comparison import MOST_DRAWN, Assertion
from pytest_hwparity.report.finding import finding
from pytest_hwparity.report.page import figure

DumpPair = tuple[Dump | None, Dump | None]


def pair_dumps(first: Sequence[Dump], second: Sequence[Dump]) -> list[DumpPair]:
    """By the name after the execution index, and repeated names in order. Constants are left out."""
    left, right = dict(_keyed(first)), dict(_keyed(second))
    pairs = [(left.get(key), right.get(key)) for key in {**left, **right}]
    return sorted(pairs, key=lambda pair: next(dump.index for dump in pair if dump))


def _keyed(dumps: Sequence[Dump]) -> Iterator[tuple[tuple[str, bool, int], Dump]]:
    seen: Counter[str] = Counter()
    for dump in dumps:
        if dump.is_output or not dump.name.startswith("Input_Constant"):
            seen[dump.name] += 1
            yield (dump.name, dump.is_output, seen[dump.name]), dump


def settle_dumps(matches: dict[str, Match], assertions: Sequence[Assertion]) -> list[str]:
    """For `hwparity compare`: fix the format of each IEB file in `matches`, and give the notes on that."""

    def passes(got: Array, want: Array) -> bool:
        return not any(_failure(assertion, got, want)[0] for assertion in assertions)

    notes = []
    for name, (got, want) in matches.items():
        if got and want:
            got, want, said = settle(got, want, passes, "give the format with --dtype")
            matches[name] = got, want
            notes += said
    return list(dict.fromkeys(notes))


def _failure(assertion: Assertion, got: Array, want: Array) -> tuple[str, Comparison | None]:
    with warnings.catch_warnings():
        # A layer of zeros is ordinary inside a network.
        warnings.simplefilter("ignore", WeakCheckWarning)
        try:
            return "", assertion(got, want)
        except ParityError as error:
            return str(error), error.comparison


@dataclass
class DumpJudge:
    """`outputs` names the layers that give the model's outputs. `flatten` lets shapes of one size meet."""

    rtol: float
    atol: float
    outputs: Collection[str] = ()
    flatten: bool = False
    draw: bool = False
    _drawn = 0

    def __call__(self, first: Dump | None, second: Dump | None) -> dict[str, Any]:
        dump = first or second
        assert dump
        output = dump.is_output or dump.name.partition("_")[2] in self.outputs
        result: dict[str, Any] = {
            "name": dump.name,
            "first": first and first.where,
            "second": second and second.where,
            "output": output,
            "metrics": None,
            "explanations": [],
            "notes": [],
        }
        if first is None or second is None:
            message = f"{'this model output is ' * output}only in {dump.file.path.parent}"
            return result | {"status": "FAILED" if output else "SKIPPED", "message": message}
        remedy = "give the release with --ov-version, as in --ov-version 2024.6"
        got, want, result["notes"] = settle(first, second, lambda *pair: not self._judge(*pair)[0], remedy)
        if self.flatten and got.shape != want.shape and got.size == want.size:
            result["notes"].append(f"the shapes {got.shape} and {want.shape} differ; compared flattened")
        problems, comparison = self._judge(got.load(), want.load())
        if comparison:
            draw = self.draw and bool(problems) and self._drawn < MOST_DRAWN
            self._drawn += draw
            result |= finding(dump.name, comparison.outputs[""], draw=draw)
        return result | {"status": "FAILED" if problems else "OK", "message": "\n".join(problems)}

    def _judge(self, got: Array, want: Array) -> tuple[list[str], Comparison | None]:
        kinds = [format_of(side.dtype).kind for side in (got, want)]
        if kinds[0] != kinds[1]:
            return [f"the types differ: {got.dtype.name} against {want.dtype.name}"], None
        if self.flatten and got.shape != want.shape and got.size == want.size:
            got, want = got.reshape(-1), want.reshape(-1)
        if got.shape != want.shape:
            return [f"the shapes differ: {got.shape} against {want.shape}"], None
        problems = []
        if kinds[0] == "float" and any(nans := [np.count_nonzero(np.isnan(side)) for side in (got, want)]):
            problems.append(f"NaN: {nans[0]:,} in the first and {nans[1]:,} in the second")
        rtol, atol = (self.rtol, self.atol) if kinds[0] == "float" else (0, 0)
        message, comparison = _failure(partial(assert_close, rtol=rtol, atol=atol), got, want)
        return problems + [message] * bool(message), comparison


def largest_errors(results: Sequence[dict[str, Any]]) -> dict[str, float | str]:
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
