"""Small graphs built in code, each with its float64 oracle."""

import numpy as np

from tests import oracles
from tests.openvino.networks import openvino

WEIGHTS = np.random.default_rng(0).standard_normal((512, 48), np.float32)


def _dense(ops, x, width):
    return ops.relu(ops.matmul(x, WEIGHTS[:width], False, False))


GRAPHS = {
    "dense": (_dense, lambda x: np.maximum(x @ WEIGHTS[: x.shape[1]].astype(float), 0)),
    "softmax": (lambda ops, x, width: ops.softmax(x, 1), oracles.softmax),
    "normalise": (
        lambda ops, x, width: ops.mvn(x, np.array([1]), True, 1e-5, "inside_sqrt"),
        lambda x: (x - x.mean(1, float, keepdims=True)) / np.sqrt(x.var(1, float, keepdims=True) + 1e-5),
    ),
}


def model_of(build, shape):
    """`build(ops, x, width)` gives the output."""
    ov = openvino()
    x = ov.opset13.parameter(list(shape), np.float32)
    return ov.Model([build(ov.opset13, x, shape[1])], [x])


def normal(shape):
    return lambda rng: (rng.standard_normal(shape, np.float32),)
