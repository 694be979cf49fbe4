"""A raster plot of two spike trains, as plain data for the page's `raster` macro."""

from __future__ import annotations

from typing import Any

import numpy as np

from pytest_hwparity.numerics.formats import Array

MOST_STEPS, MOST_NEURONS = 128, 64
#: Silent, extra, missing, on both sides.
_MARKS = np.array(list(".+-|"))


def raster(name: str, actual: Array, expected: Array, step: int, neuron: int) -> dict[str, Any]:
    """Boolean arrays of steps by neurons, as a string for each neuron, in a window around one spike."""
    steps, neurons = (
        _window(step, actual.shape[0], MOST_STEPS),
        _window(neuron, actual.shape[1], MOST_NEURONS),
    )
    marks = _MARKS[actual[steps, neurons] + 2 * expected[steps, neurons]]
    return {
        "name": name,
        "shape": list(actual.shape),
        "origin": [steps.start, neurons.start],
        "step": step,
        "rows": ["".join(row) for row in marks.T],
    }


def _window(focus: int, length: int, most: int) -> slice:
    start = max(0, min(focus - most // 4, length - most))
    return slice(start, start + most)
