import ml_dtypes

from tests.stored import stored


def test_cast_to_bfloat16_rounds_ties_to_even(hw):
    hw.check(
        lambda x: x.astype(ml_dtypes.bfloat16),
        inputs=lambda rng: (stored("bfloat16-rounding", "input.bin"),),
        reference=lambda x: stored("bfloat16-rounding", "rounded.bin"),
    )
