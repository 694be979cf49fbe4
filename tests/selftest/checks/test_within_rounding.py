"""Each thing that the limit allows, beside the nearest thing that it must not."""

import warnings

import ml_dtypes
import numpy as np
import pytest

from pytest_hwparity import ParityError, WeakCheckWarning, sample, within_rounding
from tests.selftest.checks.test_protocol import run

F32, BF16 = np.float32, ml_dtypes.bfloat16


def passes(kernel, reference, *values, **options):
    try:
        with np.errstate(all="ignore"):
            run(kernel, inputs=lambda rng: values, reference=reference, accept=within_rounding(**options))
    except ParityError:
        return False
    return True


def make(recipe="normal", shape=(40, 100), dtype="float32", seed=0):
    return sample(np.random.default_rng(seed), shape, dtype, recipe=recipe)


def row_sums(x):
    return x.sum(1)


def test_a_wrong_sum_beside_a_nan_is_a_failure_and_no_error():
    x = make(shape=(20, 6))
    x[0, 0] = np.nan
    assert passes(row_sums, row_sums, x)
    assert not passes(lambda x: row_sums(x) + 1, row_sums, x)


@pytest.mark.parametrize("recipe", ["normal", "cancellation", "negative", "constant-rows"])
def test_any_order_of_a_sum_passes_and_a_narrow_one_fails(recipe):
    x = make(recipe)
    assert passes(lambda x: x.cumsum(1)[:, -1], row_sums, x)
    assert not passes(lambda x: x.astype(BF16).cumsum(1)[:, -1].astype(F32), row_sums, x)


def test_the_reference_runs_again_only_for_a_doubtful_result():
    x, calls = make(), []

    def reference(x):
        calls.append(x)
        return x / 3

    def calls_for(kernel):
        calls.clear()
        return passes(kernel, reference, x), len(calls)

    assert calls_for(lambda x: x / F32(3)) == (True, 1)
    passed, count = calls_for(lambda x: x / F32(3.001))
    assert not passed
    assert count > 40


def test_no_element_of_many_that_cancel_is_held_too_tightly():
    x = make(shape=(400_000,)) * F32(1000)
    y = np.nextafter(-x, 0)
    y[0] = 1  # or zeros would pass
    assert passes(lambda x, y: x / F32(3) + y / F32(3), lambda x, y: (x + y) / 3, x, y, terms=2)


def test_each_element_has_a_limit_of_its_own():
    x = make() * F32([[1e4], [1]] * 20)
    assert passes(lambda x: x.sum(1) + F32([0.01, 0] * 20), row_sums, x)
    assert not passes(lambda x: x.sum(1) + F32([0, 0.01] * 20), row_sums, x)


def test_each_output_has_a_limit_of_its_own():
    def reference(x):
        return {"large": x.sum(1) * 1e4, "small": x.sum(1)}

    assert passes(lambda x: {**reference(x), "large": x.sum(1) * 1e4 + 0.01}, reference, make())
    assert not passes(lambda x: {**reference(x), "small": x.sum(1) + 0.01}, reference, make())


def test_a_rounded_mean_passes_where_no_input_could_imitate_it():
    def norm(x):
        centred = x - x.mean(1, keepdims=True)
        return centred / np.sqrt((centred * centred).mean(1, keepdims=True) + 1e-5)

    x = make(shape=(500, 2)) + F32(300)
    assert np.abs(norm(x) - norm(x.astype(np.float64))).max() > 1e-4
    assert passes(norm, norm, x)
    assert not passes(lambda x: norm(x) * F32(1.01), norm, x)


def test_terms_sets_the_length_of_a_sum_down_the_columns():
    x = np.full((20000, 2), 0.1, F32)
    assert not passes(lambda x: x.cumsum(0), lambda x: x.cumsum(0), x)
    assert passes(lambda x: x.cumsum(0), lambda x: x.cumsum(0), x, terms=20000)


def test_narrow_intermediates_must_be_declared():
    def through(dtype):
        return lambda a, b: a.astype(dtype).astype(F32) @ b.astype(dtype).astype(F32)

    a, b = make(), make(shape=(100, 30))
    assert not passes(through(np.float16), np.matmul, a, b)
    assert passes(through(np.float16), np.matmul, a, b, intermediates="float16")
    assert not passes(through(BF16), np.matmul, a, b, intermediates="float16")


def test_float64_is_held_to_float64():
    x = make(dtype="float64")
    assert passes(lambda x: x.cumsum(1)[:, -1], row_sums, x)
    assert not passes(lambda x: x.sum(1).astype(F32).astype(np.float64), row_sums, x)


def test_the_floor_shrinks_with_the_inputs_unless_it_is_given():
    assert passes(lambda x: np.exp(x) - 1, np.expm1, make())
    assert not passes(lambda x: np.exp(x) - 1, np.expm1, make() * F32(1e-4))
    assert passes(lambda x: np.exp(x) - 1, np.expm1, make() * F32(1e-4), atol=1e-6)
    assert not passes(lambda x: np.exp(x) - 1, np.expm1, make(), atol=0)


def test_rounding_twice_passes_and_truncating_once_fails():
    def truncated(x, y):
        return ((x.astype(F32) * y.astype(F32) / 3).view(np.uint32) >> 16).astype(np.uint16).view(BF16)

    x, y = make(dtype="bfloat16"), make(dtype="bfloat16", seed=1)
    assert passes(lambda x, y: x * y / BF16(3), lambda x, y: x * y / 3, x, y)
    with pytest.raises(ParityError, match="rounded toward zero, not to the nearest bfloat16"):
        run(truncated, inputs=lambda rng: (x, y), reference=lambda x, y: x * y / 3, accept=within_rounding())


def test_an_overflow_passes_only_where_the_result_is_out_of_range():
    x = F32([100, 300, -300])
    assert passes(lambda x: (x * np.abs(x)).astype(np.float16), lambda x: x * np.abs(x), x, result="f16")
    for wrong in ([np.inf, np.inf, -np.inf], [1e4, 65504, -np.inf], [1e4, np.inf, np.inf]):
        assert not passes(lambda x, wrong=wrong: np.float16(wrong), lambda x: x * np.abs(x), x, result="f16")


@pytest.mark.parametrize(
    ("given", "got", "accepted"),
    [
        (np.inf, np.inf, True),
        (np.inf, np.nan, False),
        (np.inf, -np.inf, False),
        (-np.inf, -np.inf, True),
        (-np.inf, np.nan, False),
        (np.inf, 3e38, False),
        (np.nan, np.nan, True),
        (np.nan, np.inf, False),
        (np.nan, 0, False),
        (2, np.nan, False),
        (2, np.inf, False),
    ],
)
def test_special_values(given, got, accepted):
    assert passes(lambda x: F32([got, 1]), lambda x: x, F32([given, 1])) is accepted


def test_nan_for_an_infinity_needs_an_infinite_input():
    assert not passes(lambda x: F32([np.nan, 1]), lambda x: 1 / x, F32([0, 1]))


def test_an_integer_may_differ_only_beside_a_threshold():
    def reference(x):
        return np.floor(x).astype(np.int32)

    x = F32([np.nextafter(F32(3), F32(0)), 7.5])
    assert passes(lambda x: np.int32([3, 7]), reference, x)
    assert not passes(lambda x: np.int32([2, 8]), reference, x)


def test_the_other_side_of_an_exact_tie_warns():
    def reference(x):
        return np.where(x > 1, x, 0)

    assert passes(reference, reference, F32([1, 2]))
    with pytest.warns(WeakCheckWarning, match="1 of its elements lie exactly on a tie"):
        passes(lambda x: np.where(x >= 1, x, 0), reference, F32([1, 2]))


def test_a_result_narrower_than_the_inputs_must_be_declared():
    assert not passes(lambda x: x.sum(1).astype(BF16), row_sums, make())
    assert passes(lambda x: x.sum(1).astype(BF16), row_sums, make(), result="bfloat16")


def test_the_limit_stops_growing_with_the_sum():
    x = make("negative", (1024, 1024))
    assert passes(np.mean, np.mean, x)
    assert not passes(lambda x: x.mean() * F32(1.02), np.mean, x)


def test_large_integers_are_not_narrowed():
    assert not passes(lambda x: x + 1, lambda x: x, np.int64([2**60]))


def test_complex_values_and_scalars():
    z = make(dtype="complex64")
    assert passes(lambda z: (z * z).sum(), lambda z: (z * z).sum(), z)
    assert not passes(lambda z: (z * z).sum().conj(), lambda z: (z * z).sum(), z)
    assert passes(lambda s: s / F32(3), lambda s: s / 3, F32(2))


def test_a_limit_that_would_pass_zeros_warns():
    with warnings.catch_warnings(), pytest.raises(WeakCheckWarning, match="zeros would have passed"):
        warnings.simplefilter("error")
        passes(row_sums, row_sums, make(), atol=1e3)


def test_the_failure_gives_the_limit_at_the_worst_element():
    with pytest.raises(ParityError, match=r"up to \S+ allowed: the rounding of float32 .* up to 100 terms"):
        run(
            lambda x: x.sum(1) + 1, inputs=lambda rng: (make(),), reference=row_sums, accept=within_rounding()
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reference": lambda x: x.astype(F32)}, "returned float32"),
        ({"baseline": lambda x: x}, "a `baseline` does not give"),
        ({"accept": within_rounding}, "call it"),
        ({"accept": lambda a, e: within_rounding()(a, e)}, "pass it as `accept`"),
        ({"reference": lambda x: x[x >= 1]}, "shapes depend on its inputs' values"),
    ],
)
def test_misuse_is_refused(arguments, message):
    with pytest.raises(TypeError, match=message):
        run(lambda x: x, inputs=lambda rng: (np.ones(9, F32),), **{"accept": within_rounding(), **arguments})


@pytest.mark.parametrize(
    "options",
    [
        {"terms": 0},
        {"terms": 1.5},
        {"terms": 2**20},
        {"result": "int8"},
        {"atol": -1},
        {"intermediates": "int8"},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        within_rounding(**options)


def test_an_elementwise_function_must_give_its_infinity():
    def log1p(x):
        return x * np.log(1 + x) / ((1 + x) - 1)

    assert passes(log1p, np.log1p, F32([1, 2]))
    assert not passes(log1p, np.log1p, F32([1, np.inf]))


def test_an_infinity_inside_a_sum_may_become_nan():
    assert passes(lambda x: F32([np.nan, 3]), row_sums, F32([[np.inf, 1], [1, 2]]))


@pytest.mark.parametrize("softplus", [lambda x: np.logaddexp(x, 0), lambda x: np.log1p(np.exp(x))])
def test_a_reference_written_for_small_results_has_no_floor(softplus):
    assert passes(lambda x: np.log1p(np.exp(x)), softplus, F32([-20, 1]))
    assert not passes(lambda x: np.log(1 + np.exp(x)), softplus, F32([-20, 1]))


def test_declared_intermediates_do_not_hide_a_gain():
    a, b = make(), make(shape=(100, 30))
    assert not passes(lambda a, b: a @ b * F32(1.02), np.matmul, a, b, intermediates="bfloat16")
