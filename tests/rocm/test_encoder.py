"""The fp16 encoder against its float64 model: finite, within 0.001, and above 60 dB."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_hwparity import assert_psnr, mixed
from pytest_hwparity.strategies import tensors
from tests.rocm import encoder

images = st.tuples(st.integers(1, 2), st.sampled_from([8, 16]), st.sampled_from([8, 16]), st.just(64))
seeds = st.integers(0, 2**32 - 1)


@pytest.mark.shapes(encoder.ONE_WINDOW, (1, 8, 16, 64), (1, 24, 8, 64), (2, 16, 24, 64), (2, 32, 40, 64))
def test_encoder(hw, shape):
    hw.check(encoder.launcher(hw), inputs=partial(encoder.inputs, shape=shape), **encoder.judged())


@settings(max_examples=10)
@given(size=images, seed=seeds, scales=st.lists(st.sampled_from([1e-7, 1e-5, 1e-3, 0.03, 0.2]), min_size=1))
def test_mixed_magnitudes(hw, size, seed, scales):
    """From fp16's subnormals up to where 0.001 is still more than a rounding error."""
    rng = np.random.default_rng(seed)
    values = mixed(rng, size, "float16", scales=scales), encoder.random_weights(rng)
    hw.check(encoder.launcher(hw), inputs=lambda _: values, **encoder.judged())


@settings(max_examples=6)
@given(image=tensors(images, "float16", recipes=["mixed", "normal", "negative", "constant-rows"]), seed=seeds)
def test_large_magnitudes(hw, image, seed):
    """Above 4, rounding to fp16 alone exceeds 0.001, so only the PSNR can be asked for."""
    values = image, encoder.random_weights(np.random.default_rng(seed))
    hw.check(encoder.launcher(hw), inputs=lambda _: values, reference=encoder.reference, accept=assert_psnr)


@pytest.mark.shapes(encoder.ONE_WINDOW, (2, 16, 24, 64))
def test_zero_weights_leave_the_residual_and_the_bias_bit_for_bit(hw, shape):
    def inputs(rng):
        weights = np.zeros(encoder.WEIGHT_COUNT, "float16")
        encoder.named(weights)["merge_bias"][:] = rng.uniform(0.5, 1, 64)
        # Adding the zero layers turns -0 into +0, so the input has none.
        return mixed(rng, shape, "float16") + np.float16(0), weights

    def unchanged(image, weights):
        bias = encoder.named(weights)["merge_bias"]
        return {"full": image, "merged": np.broadcast_to(bias, image[:, ::2, ::2].shape)}

    hw.check(encoder.launcher(hw), inputs=inputs, reference=unchanged)
