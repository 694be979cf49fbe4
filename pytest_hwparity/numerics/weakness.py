"""What a rule must answer, and finding out whether a pass proved anything."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from pytest_hwparity.numerics.blocks import blocks
from pytest_hwparity.numerics.pair import TensorComparison, Verdict


class Rule(ABC):
    """One way to judge a pair. Callers silence numpy's floating-point warnings."""

    peak: float | None = None

    @abstractmethod
    def judge(self, pair: TensorComparison) -> Verdict: ...

    @abstractmethod
    def rejects_zeros(self, pair: TensorComparison, largest: float, squares: float) -> bool:
        """Whether zeros surely fail, given the largest magnitude and sum of squares of part of expected."""


def weakness_of(pair: TensorComparison, rule: Rule) -> str | None:
    """Why a pair that passed `rule` proves little, if it does."""
    if pair.size == 0:
        return f"it is empty, with shape {pair.shape}, so nothing was compared; use a larger shape"
    if pair.verdict is not None and pair.verdict.weakness:
        return pair.verdict.weakness
    squares = 0.0
    for largest, block_squares in pair.screen().expected_sizes():
        squares += block_squares
        if rule.rejects_zeros(pair, largest, squares):
            return None
    if all((block != block).all() for _, (block,) in blocks(pair.expected)):
        return "it is all NaN; use inputs that give finite results"
    zeros = TensorComparison(
        np.broadcast_to(np.zeros((), pair.formats[0].dtype), pair.shape), pair.expected, rule.peak
    )
    if not rule.judge(zeros).passed:
        return None
    if zeros.mismatches == 0:
        return "expected is all zeros, so unwritten zeros would have passed too; use other inputs"
    return f"zeros would have passed too ({pair.limit}); tighten the limit, or use larger values"
