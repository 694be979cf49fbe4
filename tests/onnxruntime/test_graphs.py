"""Small graphs through the hang protocol, against numpy, and a real encoder against its unfused self."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings

from pytest_hwparity import assert_psnr, check_device, mixed, strategies
from tests import oracles
from tests.models import minilm_path
from tests.onnxruntime.graphs import model_of
from tests.openvino.test_minilm import sentences


def normalise(x):
    return (x - x.mean(1, float, keepdims=True)) / np.sqrt(x.var(1, float, keepdims=True) + 1e-5)


GRAPHS = {
    "gram": (
        "t = Transpose(x) p = MatMul(x, t) y = Relu(p)",
        lambda x: np.maximum(x @ x.T.astype(float), 0),
    ),
    "softmax": ("y = Softmax(x)", oracles.softmax),
    "normalise": (
        "n = Shape<start=1>(x) g = ConstantOfShape<value=float[1] {1}>(n) y = LayerNormalization(x, g)",
        normalise,
    ),
}


def test_device_contract(hw):
    double = model_of("double (float[m, n] x) => (float[m, n] y) { y = Add(x, x) }")
    check_device(hw, double=double, formats=["bool", "uint8", "int64", "float8_e5m2", "bfloat16", "float32"])


@pytest.mark.onnxruntime(on_cpu=["Shape", "Slice"])
@pytest.mark.parametrize("graph", GRAPHS)
@settings(max_examples=10)
@given(shape=strategies.shapes(min_side=8))
def test_drawn_shapes(hw, graph, shape):
    nodes, oracle = GRAPHS[graph]
    hw.check(
        model_of(f"{graph} (float[m, n] x) => (float[?, ?] y) {{ {nodes} }}"),
        inputs=lambda rng: (rng.standard_normal(shape, np.float32),),
        reference=oracle,
        accept=partial(assert_psnr, min_db=110),
    )


@settings(max_examples=10)
@given(shape=strategies.shapes(min_side=2))
def test_a_transpose_moves_bits_unchanged(hw, shape):
    model = model_of("transpose (float[m, n] x) => (float[n, m] y) { y = Transpose(x) }")
    hw.check(model, inputs=lambda rng: (mixed(rng, shape),), reference=np.transpose)


@pytest.mark.shapes((1, 8), (3, 65))
def test_fusions_keep_minilm_s_numbers(hw, shape):
    path = minilm_path()
    hw.check(
        path,
        inputs=partial(sentences, shape=shape),
        reference=hw.compile(path, {"optimization": "none"}),
        accept=partial(assert_psnr, min_db=100.0, max_abs=1e-4),
    )
