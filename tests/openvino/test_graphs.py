"""Small graphs through the hang protocol, against numpy."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings

from pytest_hwparity import assert_bitwise, assert_psnr, mixed, strategies
from tests.openvino.graphs import GRAPHS, model_of, normal
from tests.openvino.networks import openvino


@pytest.mark.parametrize("graph", GRAPHS)
@settings(max_examples=10)
@given(shape=strategies.shapes(min_side=8))
def test_drawn_shapes(hw, graph, shape):
    build, oracle = GRAPHS[graph]
    hw.check(
        model_of(build, shape),
        inputs=normal(shape),
        reference=oracle,
        accept=partial(assert_psnr, min_db=110),
    )


@settings(max_examples=10)
@given(shape=strategies.shapes(min_side=2))
def test_a_dynamic_transpose_moves_bits_unchanged(hw, shape):
    model = model_of(lambda ops, x, _: ops.transpose(x, np.array([1, 0])), (-1, -1))
    hw.check(model, inputs=lambda rng: (mixed(rng, shape),), reference=np.transpose)


@pytest.mark.shapes((8, 32), (33, 95), (200, 320))
def test_float16_weights_cost_what_float16_should(hw, tmp_path, shape):
    build, oracle = GRAPHS["dense"]
    openvino().save_model(model_of(build, shape), tmp_path / "dense.xml", compress_to_fp16=True)

    def accept(actual, expected):
        # The upper bound shows that the weights were really rounded.
        assert assert_psnr(actual, expected, 70).psnr_db < 110

    hw.check(tmp_path / "dense.xml", inputs=normal(shape), reference=oracle, accept=accept)


@pytest.mark.shapes((4, 16), (33, 95))
def test_state_is_kept_within_a_request_and_reset_between_calls(hw, shape):
    ov = openvino()
    x = ov.opset13.parameter(list(shape), np.float32)
    total = ov.opset13.add(ov.opset6.read_value(ov.opset13.constant(np.ones(shape, np.float32)), "total"), x)
    model = hw.compile(ov.Model([ov.opset13.result(total)], [ov.opset6.assign(total, "total")], [x]))
    hw.check(model, inputs=normal(shape), reference=lambda x: x + 1)

    request, running = model.compiled.create_infer_request(), np.ones(shape, np.float32)
    for step in hw.rng().standard_normal((3, *shape), np.float32):
        running = running + step
        assert_bitwise(request.infer([step])[0], running)
