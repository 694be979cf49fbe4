"""A real pretrained encoder on OpenVINO, against ONNX Runtime."""

from functools import cache, partial

import numpy as np
import pytest

from pytest_hwparity import assert_psnr, check_device

VOCABULARY = 30522


@cache
def onnx_runtime(path):
    return pytest.importorskip("onnxruntime").InferenceSession(path, providers=["CPUExecutionProvider"])


def sentences(rng, shape):
    """A batch of random tokens, each row padded after a length of its own."""
    lengths = rng.integers(1, shape[1] + 1, (shape[0], 1))
    lengths[0] = shape[1]
    mask = (np.arange(shape[1]) < lengths).astype(np.int64)
    return {
        "input_ids": rng.integers(1000, VOCABULARY, shape) * mask,
        "attention_mask": mask,
        "token_type_ids": np.zeros(shape, np.int64),
    }


def test_device_contract(hw):
    from pytest_hwparity.families.openvino.runtime import ov

    x = ov.opset13.parameter([32, 32], np.float32)
    double = ov.Model([ov.opset13.add(x, x)], [x])
    check_device(hw, double=double, formats=["bool", "uint8", "int64", "float8_e5m2", "bfloat16", "float32"])


@pytest.mark.shapes((1, 8), (2, 17), (1, 128), (8, 64), (3, 255))
def test_minilm(hw, minilm, shape):
    session = onnx_runtime(minilm)
    hw.check(
        minilm,
        inputs=partial(sentences, shape=shape),
        reference=lambda **inputs: session.run(None, inputs)[0],
        # Both compute in float32. Weights stored in float16 would be off by 3.5e-4, and fail.
        accept=partial(assert_psnr, min_db=100.0, max_abs=1e-4),
    )
