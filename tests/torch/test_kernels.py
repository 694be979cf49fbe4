"""torch's own kernels against float64 numpy."""

from functools import partial

import pytest

from pytest_hwparity import check_device, mixed, within_rounding
from tests import oracles
from tests.stored import stored

formats = pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
ladder = pytest.mark.shapes((32, 32), (33, 95), (200, 320), (224, 1152), (12800, 144))


def normal(rng, shape, dtype):
    return mixed(rng, shape, dtype, scales=[1.0], zeros=None)


def test_device_contract(hw):
    exact = [
        "bool",
        "uint8",
        "int32",
        "int64",
        "float8_e4m3fn",
        "bfloat16",
        "float16",
        "float32",
        "complex64",
    ]
    check_device(hw, double=lambda x: x * 2, formats=exact)


def test_cast_to_bfloat16_rounds_ties_to_even(hw, torch):
    hw.check(
        lambda x: x.to(torch.bfloat16),
        inputs=lambda rng: (stored("bfloat16-rounding", "input.bin"),),
        reference=lambda x: stored("bfloat16-rounding", "rounded.bin"),
    )


@formats
@ladder
def test_matmul(hw, torch, shape, dtype):
    hw.check(
        torch.matmul,
        inputs=lambda rng: (mixed(rng, shape, dtype), normal(rng, (shape[1], 80), dtype)),
        reference=oracles.matmul,
        accept=oracles.rowwise_psnr(dtype),
    )


@formats
@ladder
def test_softmax(hw, torch, shape, dtype):
    hw.check(
        partial(torch.softmax, dim=-1),
        inputs=lambda rng: (mixed(rng, shape, dtype),),
        reference=oracles.softmax,
        accept=oracles.rowwise_psnr(dtype),
    )


@formats
@ladder
def test_layer_norm(hw, torch, shape, dtype):
    row = shape[1:]
    hw.check(
        lambda x, gain, bias: torch.nn.functional.layer_norm(x, row, gain, bias),
        inputs=lambda rng: (mixed(rng, shape, dtype), normal(rng, row, dtype), normal(rng, row, dtype)),
        reference=oracles.layer_norm,
        accept=oracles.rowwise_psnr(dtype),
    )


@formats
@pytest.mark.parametrize("causal", [False, True], ids=["full", "causal"])
@pytest.mark.shapes((1, 1, 32, 32), (1, 2, 33, 64), (2, 4, 200, 64), (1, 4, 1025, 128))
def test_fused_attention(hw, torch, shape, dtype, causal):
    hw.check(
        partial(torch.nn.functional.scaled_dot_product_attention, is_causal=causal),
        inputs=lambda rng: tuple(normal(rng, shape, dtype) for _ in "qkv"),
        reference=partial(oracles.attention, causal=causal),
        accept=oracles.rowwise_psnr(dtype),
    )


@formats
@pytest.mark.shapes((2, 6), (33, 95))
def test_softmax_on_every_kind_of_input(hw, torch, shape, dtype):
    hw.sweep(
        partial(torch.softmax, dim=-1),
        inputs=lambda draw: (draw(shape, dtype),),
        reference=oracles.softmax,
        accept=within_rounding(),
    )
