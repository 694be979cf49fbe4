"""Why two tensors differ."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pytest_hwparity.numerics.blocks import blocks
from pytest_hwparity.numerics.formats import Array, format_of

__all__ = ["Cause", "explain"]


@dataclass(frozen=True)
class Cause:
    """One explanation of a mismatch, with a sentence that gives the figures behind it."""

    id: str
    evidence: str


def explain(actual: Array, expected: Array) -> list[Cause]:
    """The causes that fit the difference, likeliest first."""
    if not (format_of(actual.dtype).kind == format_of(expected.dtype).kind == "float"):
        return []
    flipped = 0
    with np.errstate(all="ignore"):
        for _, pieces in blocks(actual, expected):
            got, want = (piece.astype(np.float64) for piece in pieces)
            flipped += int(np.count_nonzero((got == 0) & (want == 0) & (np.signbit(got) != np.signbit(want))))
    return [Cause("signed-zero", f"{flipped:,} zeros have the other sign")] if flipped else []
