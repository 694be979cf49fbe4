"""The figures of one test's comparisons and the evidence of its failure, as plain data of bounded size."""

from __future__ import annotations

import base64
import json
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any
from weakref import WeakKeyDictionary

from pytest_hwparity.files.safetensors import BARE_NAME, encode
from pytest_hwparity.numerics.comparison import TensorComparison
from pytest_hwparity.numerics.errors import ParityError
from pytest_hwparity.report.digests import Digests, outputs_of
from pytest_hwparity.report.finding import finding
from pytest_hwparity.results import Failure, Judgement
from pytest_hwparity.tensors.convert import to_numpy
from pytest_hwparity.tensors.trees import named_leaves

MOST_ROWS, MOST_OUTPUTS, MOST_DRAWN = 100, 32, 4
MIB = 1 << 20
#: Of JSON, for each section that a family adds to a failure.
LARGEST_SECTION = MIB

_WORST: dict[str, Any] = {
    **dict.fromkeys(("mismatches", "non_finite", "max_abs", "max_rel", "max_ulp", "rms"), max),
    **dict.fromkeys(("psnr_db", "pcc"), min),
}


class Measurements:
    """`limit` is how many bytes of tensors a failure keeps. With None, only the figures are taken."""

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._comparisons = 0
        self._rows: dict[tuple[object, ...], dict[str, Any]] = {}
        self._digests = Digests()
        # Of all the failures that Hypothesis tries, only one that is still alive can be reported.
        self._behind: WeakKeyDictionary[BaseException, Judgement] = WeakKeyDictionary()

    def add(self, judgement: Judgement, has_verdict: bool = True) -> None:
        comparison = judgement.comparison
        if judgement.actual is None and comparison is not None:  # an assertion that was called directly
            pairs = comparison.outputs.items()
            actual, expected = {n: p.actual for n, p in pairs}, {n: p.expected for n, p in pairs}
            judgement = replace(judgement, actual=actual, expected=expected)
        if has_verdict:
            self._count(judgement)
        if judgement.error:
            self._behind[judgement.error] = replace(judgement, error=None)
        # A second call that repeats the first has nothing to add.
        repeated = judgement.stage == "eager-2" and judgement.deterministic and not judgement.error
        if self._limit is not None and judgement.actual is not None and not repeated:
            self._digests.add(judgement)

    def knows(self, error: ParityError) -> bool:
        return error in self._behind

    def _count(self, judgement: Judgement) -> None:
        self._comparisons += 1
        for output, pair in outputs_of(judgement.comparison).items() or [("", None)]:
            passed = not judgement.error if pair is None or pair.passed is None else pair.passed
            key: tuple[object, ...] = (judgement.stage, judgement.against, output, passed)
            if key not in self._rows and len(self._rows) >= MOST_ROWS:
                key = (None, "other comparisons", "", passed)
            labels = dict(zip(("stage", "against", "output", "passed"), key, strict=True))
            row = self._rows.setdefault(key, {**labels, "count": 0, "metrics": None})
            row["count"] += 1
            # Equal bits cannot worsen a row, and are far quicker to establish than the figures.
            if pair is not None and (row["metrics"] is None or pair.mismatches):
                row["metrics"] = _worst_of([found for found in (row["metrics"], pair.metrics()) if found])

    def rows(self) -> list[dict[str, Any]]:
        """A row for each stage, oracle, output and verdict: a count, and each figure's worst value."""
        return [dict(row) for row in self._rows.values()]

    def digests(self) -> dict[str, Any] | None:
        data = self._digests.data()
        return data if data["entries"] else None

    def figures(self, error: ParityError | None) -> dict[str, Any]:
        """Those of the failure that is reported or, without one, the worst of the checks that passed."""
        if not self._comparisons:
            return {}
        if error:
            metrics = [pair.metrics() for pair in _failed_outputs(error).values()]
        else:
            metrics = [row["metrics"] for row in self._rows.values() if row["passed"] and row["metrics"]]
        figures: dict[str, Any] = {"comparisons": self._comparisons}
        if metrics:
            worst = _worst_of(metrics)
            figures |= {name: "undefined" if worst[name] is None else worst[name] for name in _WORST}
        figures["causes"] = ",".join(dict.fromkeys(cause for found in metrics for cause in found["causes"]))
        figures["failed_stage"] = (error.stage or "") if error else ""
        return figures

    def add_evidence(self, failure: Failure, error: ParityError) -> None:
        if self._limit is not None:
            try:
                _gather(failure, error, self._behind[error], self._limit)
            except Exception as problem:  # the test's own failure matters more
                failure["notes"].append(f"The evidence could not be gathered: {problem!r}")


def _worst_of(metrics: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Each figure's worst value. The shape, limit and the like are those beside the largest error."""
    # A tensor that is constant and right has no correlation, and should not hide that of the others.
    telling = [found for found in metrics if found["mismatches"]] or list(metrics)
    merged = dict(max(telling, key=lambda found: float(found["max_abs"] or 0)))
    for name, pick in _WORST.items():
        values = [found[name] for found in telling]
        merged[name] = None if None in values else pick(values, key=float)
    return merged


def _failed_outputs(error: ParityError) -> dict[str, TensorComparison]:
    outputs = outputs_of(error.comparison)
    failed = {name: pair for name, pair in outputs.items() if pair.passed is False}
    return failed or {name: pair for name, pair in outputs.items() if pair.mismatches} or outputs


def _reasons(pair: TensorComparison) -> list[str]:
    """How an output compares with its limit. A user's `accept` may word that at any length."""
    return [textwrap.shorten(reason, 500) for reason in (pair.verdict.reasons if pair.verdict else ())]


def _gather(failure: Failure, error: ParityError, tensors: Judgement, limit: int) -> None:
    failed, notes = _failed_outputs(error), failure["notes"]
    shown = list(failed.items())[:MOST_OUTPUTS]
    outputs: list[dict[str, Any]] = [
        finding(name, pair, draw=rank < MOST_DRAWN) | {"reasons": _reasons(pair)}
        for rank, (name, pair) in enumerate(shown)
    ]
    if len(failed) > MOST_DRAWN:
        notes.append(f"Of {len(failed):,} wrong outputs, {len(shown)} are listed and {MOST_DRAWN} drawn.")
    if any(
        out["heatmap"]["mismatches"] != out["metrics"]["mismatches"] for out in outputs if "heatmap" in out
    ):
        notes.append(
            "The tensors were overwritten after the check; the values shown and saved are the new ones."
        )
    failure["outputs"] = outputs
    failure["against"] = None if tensors.against == "expected" else tensors.against
    if tensors.actual is not None:
        failure["files"] = _pack(tensors, list(failed), limit, notes)
    for template, data in error.sections.items():
        text = json.dumps(data, allow_nan=False)
        if PurePosixPath(template).stem in failure:
            raise ValueError(f"a failure already has a key by the name of {template}; rename the template")
        if len(text) > LARGEST_SECTION:
            notes.append(f"The section {template} is left out: it has over {LARGEST_SECTION // MIB} MiB.")
        else:
            failure["sections"][template] = json.loads(text)


def _pack(tensors: Judgement, failed: list[str], limit: int, notes: list[str]) -> dict[str, str]:
    """Wrong outputs come first, then inputs, then right outputs. An output keeps both sides or neither."""
    sides = {
        role: {name: to_numpy(leaf) for name, leaf in named_leaves(tree).items()}
        for role in ("actual", "expected", "inputs")
        if (tree := getattr(tensors, role)) is not None
    }
    both, inputs = ("actual", "expected"), ("inputs",)
    others = [name for name in sides["actual"] | sides["expected"] if name not in failed]
    wanted: list[tuple[str, str, tuple[str, ...]]] = [
        *(("output", name, both) for name in failed),
        *(("input", name, inputs) for name in sides.get("inputs", ())),
        *(("output", name, both) for name in others),
    ]
    kept: dict[str, dict[str, Any]] = {}
    left_out, room, total = [], limit, 0
    for noun, name, roles in wanted:
        arrays = {role: sides[role][name] for role in roles if name in sides[role]}
        size = sum(array.nbytes for array in arrays.values())
        total += size
        if size > room:
            left_out.append(f'{noun} "{name}"' if name else f"the {noun}")
            continue
        room -= size
        for role, array in arrays.items():
            kept.setdefault(role, {})[name or BARE_NAME] = array
    if left_out:
        names = ", ".join(left_out[:8]) + (f" and {len(left_out) - 8:,} more" if len(left_out) > 8 else "")
        notes.append(
            f"Not saved, because the limit is {limit / MIB:g} MiB a failure: {names}. "
            f"--hw-report-limit {-(-total // MIB)} saves everything."
        )
    return {role: base64.b64encode(encode(arrays, kind="evidence")).decode() for role, arrays in kept.items()}
