"""How many elements are how many ULP apart."""

from __future__ import annotations

from typing import Any

import numpy as np

from pytest_hwparity.numerics.differences import Differences

_EDGES = (1, 2, 4, 8, 16, 256, 4096, 65536, 1 << 20)
_LABELS = ("0", "1", "2", "3-4", "5-8", "9-16", "17-256", "257-4K", "4K-64K", "64K-1M", "over 1M")


class UlpHistogram:
    """Give `add` every block of a pair. Each element lands in one bar; a fraction of a step is rounded up."""

    def __init__(self) -> None:
        self._distant = np.zeros(len(_EDGES) + 1, np.int64)
        self._size = self._non_finite = 0

    def add(self, block: Differences) -> None:
        self._size += block.actual.size
        if block.unmatched is not None:
            self._non_finite += int(np.count_nonzero(block.unmatched))
        if block.largest:
            bars = np.searchsorted(_EDGES, block.ulps(above=0)[1].astype(np.float64))
            self._distant += np.bincount(bars, minlength=self._distant.size)

    def data(self) -> list[dict[str, Any]]:
        """The bars, from 0 ULP to the last that is not empty."""
        counts = [self._size - self._non_finite - int(self._distant.sum()), *self._distant.tolist()]
        while len(counts) > 1 and not counts[-1]:
            counts.pop()
        bars = [{"ulp": label, "count": count} for label, count in zip(_LABELS, counts, strict=False)]
        return bars + [{"ulp": "NaN or inf", "count": self._non_finite}] * bool(self._non_finite)
