"""What the epilogue is given: float32 tensors of shape (1, 1, rows, cols), and single rows."""

import numpy as np

from pytest_hwparity import mixed


def proj_inputs(rng, shape, parts, residual=True):
    values = {
        "parts": [mixed(rng, (1, 1, *shape)) for _ in range(parts)],
        "bias": 0.5 * _normal_row(rng, shape),
    }
    if residual:
        values["residual"] = mixed(rng, (1, 1, *shape))
    return values


def gate_inputs(rng, shape):
    return {"value": mixed(rng, (1, 1, *shape)), "row": sigmoid_row(rng, shape)}


def sigmoid_row(rng, shape):
    return 1 / (1 + np.exp(-_normal_row(rng, shape)))


def _normal_row(rng, shape):
    return rng.standard_normal((1, 1, 1, shape[1]), dtype=np.float32)
