"""What the calls of one operator in one format add up to. Its size does not grow with the sweep's."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from pytest_hwparity.checks.operators.judging import ASPECTS, KINDS, Judged
from pytest_hwparity.numerics.formats import Array, Format, format_of
from pytest_hwparity.numerics.values import hex_bits

_BINS_A_SIGN = 80


def plain(value: Any) -> Any:
    """A number or a row of them for JSON, which has no NaN or infinity. `float()` reads every one back."""
    if np.ndim(value):
        return [plain(element) for element in value]
    if isinstance(value, np.integer):
        return int(value)
    return float(value) if math.isfinite(value) else str(float(value))


def axis_position(x: Array, fmt: Format) -> Array:
    """From -1 to 1 across a format's range, logarithmic, with most room for the binades near 1."""
    low = fmt.min_exponent - fmt.precision if fmt.kind == "float" else -1
    with np.errstate(all="ignore"):
        first, last = np.arcsinh(np.array([low, math.log2(fmt.max)]) / 4)
        position: Array = np.sign(x) * np.clip(
            (np.arcsinh(np.log2(np.abs(x)) / 4) - first) / (last - first), 0, 1
        )
    return position


class Tally:
    def __init__(self, fmt: Format, plotted: bool) -> None:
        self._format = fmt
        self._covered: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()
        self._worst: dict[str, tuple[tuple[float, float], dict[str, Any]]] = {}
        self._ranges: dict[str, dict[tuple[int, bool], tuple[Any, Any]]] = {}
        self._max_ulp = 0.0
        # For each stretch of the axis: the largest error, and whether any result there is wrong.
        self._curve = np.full((2, 2 * _BINS_A_SIGN + 1), -1.0) if plotted else None

    def add(self, operands: Sequence[Array], got: Array, judged: Judged) -> None:
        self._covered.update({aspect: int(mask.sum()) for aspect, mask in judged.covered.items()})
        ordinary = judged.covered["accuracy"]
        self._max_ulp = max(self._max_ulp, float(judged.error[ordinary].max(initial=0)))
        for kind, mask in judged.wrong.items():
            if (where := np.flatnonzero(mask)).size:
                self._counts[kind] += where.size
                self._note_worst(kind, where, operands, got, judged)
                self._widen(kind, [operand[where] for operand in operands])
        if self._curve is not None:
            x = operands[0].reshape(len(got), -1)[ordinary, 0].astype(np.float64)
            bins = np.rint((axis_position(x, self._format) + 1) * _BINS_A_SIGN).astype(int)
            np.maximum.at(self._curve[0], bins, judged.error[ordinary])
            self._curve[1, bins[np.logical_or.reduce(list(judged.wrong.values()))[ordinary]]] = 1

    def _note_worst(
        self, kind: str, where: Array, operands: Sequence[Array], got: Array, judged: Judged
    ) -> None:
        # Of equally wrong results, the one whose operands are nearest 1 is the easiest to read.
        error = judged.error[where].max()
        where = where[judged.error[where] == error]
        sizes = [np.abs(operand[where].astype(np.float64)).reshape(len(where), -1) for operand in operands]
        oddness = sum(np.nan_to_num(np.abs(np.log2(size)), nan=2e3, posinf=2e3).sum(-1) for size in sizes)
        index, rank = int(where[np.argmin(oddness)]), (float(error), -float(np.min(oddness)))
        if kind in self._worst and self._worst[kind][0] >= rank:
            return
        example = {
            "inputs": [plain(operand[index]) for operand in operands],
            "input_bits": [hex_bits(operand[[index]]) for operand in operands if operand.ndim == 1],
            "got": plain(got[index]),
            "got_bits": hex_bits(got[[index]]),
            "expected": plain(judged.expected[index]),
            "ulp": plain(error),
            "limit_ulp": plain(judged.limit[index]),
        }
        self._worst[kind] = rank, example

    def _widen(self, kind: str, operands: Sequence[Array]) -> None:
        ranges = self._ranges.setdefault(kind, {})
        for position, operand in enumerate(operands):
            values = operand.astype(np.float64) if format_of(operand.dtype).kind == "float" else operand
            values = values[~np.isnan(values)]
            for negative in (True, False):
                if (side := values[np.signbit(values) == negative]).size:
                    low, high = ranges.get((position, negative), (side[0], side[0]))
                    ranges[position, negative] = min(low, side.min()), max(high, side.max())

    def _deviation(self, kind: str) -> dict[str, Any]:
        worst, ranges = self._worst[kind][1], self._ranges[kind]
        affected = [
            [
                plain(ranges[position, negative])
                for negative in (True, False)
                if (position, negative) in ranges
            ]
            for position in range(len(worst["inputs"]))
        ]
        aspect, meaning = KINDS[kind]
        about = {"kind": kind, "aspect": aspect, "meaning": meaning}
        return {**about, "count": self._counts[kind], "worst": worst, "ranges": affected}

    def details(self) -> dict[str, Any]:
        deviations = [self._deviation(kind) for kind in KINDS if kind in self._counts]
        aspects = {}
        for aspect in ASPECTS:
            wrong = sum(found["count"] for found in deviations if found["aspect"] == aspect)
            verdict = "deviates" if wrong else "conforms" if self._covered[aspect] else "not tested"
            aspects[aspect] = {"verdict": verdict, "tested": self._covered[aspect], "wrong": wrong}
        details = {
            "tested": sum(self._covered.values()),
            "max_ulp": plain(self._max_ulp),
            "aspects": aspects,
            "deviations": deviations,
        }
        if self._curve is not None:
            details["curve"] = [
                (number / _BINS_A_SIGN - 1, error, wrong > 0)
                for number, (error, wrong) in enumerate(self._curve.T.tolist())
                if error >= 0
            ]
        return details
