"""One layer's verdict and cause. Each layer is a numpy function, so no runtime is needed."""

import math
from functools import partial

import ml_dtypes
import numpy as np
import pytest

from pytest_hwparity import ParityError, WeakCheckWarning, compare
from pytest_hwparity.blame.errors import ErrorLimits, error_of
from pytest_hwparity.blame.judging import judge_layer
from pytest_hwparity.blame.options import Options
from pytest_hwparity.blame.outputs import OutputCheck
from pytest_hwparity.blame.search import assert_judged

X = np.random.default_rng(0).standard_normal((64, 96), np.float32)
WEIGHTS = np.random.default_rng(1).standard_normal((96, 96), np.float32)


def through(dtype):
    return lambda x: x.astype(dtype).astype(np.float32)


bf16, f16 = through(ml_dtypes.bfloat16), through(np.float16)


def judged(tested, reference, x=X, precision="f32", **options):
    limits = ErrorLimits(precisions=(precision,))
    options |= {"operands": [x], "rerun": lambda change: tested(change(x))}
    return judge_layer("layer", "Kind", tested(x), reference(x), limits, **options)


def causes(layer):
    return [cause["id"] for cause in layer.finding["explanations"]]


def test_one_huge_activation_hides_no_fault():
    x = X.copy()
    x[0, 0] = 3000
    layer = judged(lambda x: bf16(x + 0.5), lambda x: x, x, "bf16")
    assert error_of(x + 0.5, x).worst < layer.limit < layer.local


def test_rounding_that_ruins_the_mean_does_not_excuse_the_peak():
    want = X.copy()
    want[0, 0] = 500
    rounded = np.round(want / 2) * 2
    judge = partial(judge_layer, "layer", "Kind", want=want, limits=ErrorLimits(), rounded=rounded)
    assert error_of(rounded, want).mean > 0.5
    assert not judge(got=np.round(want / 2.1) * 2.1).over
    assert judge(got=0 * want).over and judge(got=rounded * 1.1).over


def test_a_layer_whose_rounding_would_excuse_zeros_makes_a_weak_pass():
    layer = judge_layer("coarse", "Kind", 0 * X, X, ErrorLimits(), rounded=X / 2)
    side = {"model": "m", "asked": "cpu", "device": "cpu", "precision": "f32"}
    check = OutputCheck(["y"], {0: X}, {0: X}, Options(), side, side)
    with pytest.warns(WeakCheckWarning, match="zeros would pass for coarse"):
        assert_judged(check, [layer], Options())


def test_a_curve_that_lies_near_a_line_is_another_formula():
    softsign = judged(lambda x: x / (1 + abs(x)), np.tanh, X[:8, :64])
    assert causes(softsign) == ["other-formula"]
    assert causes(judged(lambda x: np.tanh(x) * np.float32(0.7), np.tanh)) == ["scale"]
    assert "give or take" in compare(X / (1 + abs(X)), np.tanh(X)).explanations[0].evidence


@pytest.mark.parametrize("lowest", [-np.inf, -65504])
def test_a_mask_that_the_format_cannot_hold_is_no_error_but_a_missing_one_is(lowest):
    want = np.where(X > 1, np.finfo(np.float32).min, X)
    assert error_of(np.where(X > 1, lowest, X), want) == (0, 0)
    assert error_of(X, want).worst == pytest.approx(1)
    assert error_of(np.where(X > 1, -np.inf, X), X).worst == math.inf


def test_rounding_that_a_layer_magnifies_is_explained_and_a_fault_in_it_is_not():
    def wave(x):
        return np.sin(8 * x)

    clean = judged(lambda x: bf16(wave(bf16(x))), wave, precision="bf16")
    assert 0.02 < clean.local <= clean.limit
    assert judged(lambda x: -bf16(wave(bf16(x))), wave, precision="bf16").over


def test_cancellation_in_float32_is_explained():
    x = X - X.mean(1, keepdims=True)
    layer = judged(lambda x: x.cumsum(1)[:, -1], lambda x: x.sum(1), x)
    assert layer.local > 0.1 and not layer.over


def test_a_layer_that_varies_by_itself_is_not_excused():
    rng = np.random.default_rng(0)
    assert judged(lambda x: x + rng.standard_normal(x.shape, np.float32), lambda x: x).over


def test_a_tie_in_a_quantiser_is_no_fault_and_rounding_down_is():
    x = X * 20
    x[3, 5] = 2.5

    def quantiser(rounding):
        return lambda x: rounding(x).astype(np.int8)

    tie = judged(quantiser(lambda x: np.floor(x + 0.5)), quantiser(np.rint), x, quantiser=True)
    assert tie.local > 0 and not tie.over
    assert judged(quantiser(np.floor), quantiser(np.rint), x, quantiser=True).over


def test_a_comparison_in_float32_has_no_ties():
    x = X.copy()
    x[0, 0] = 0.25
    assert judged(lambda x: x >= 0.25, lambda x: x > 0.25, x).over


def test_a_reference_that_rounds_alike_sets_the_limit():
    limits = ErrorLimits(precisions=("bf16",))
    assert not judge_layer("", "", X * 1.1, X, limits, rounded=X * 0.95).over
    assert judge_layer("", "", X * 1.3, X, limits, rounded=X * 0.95).over
    assert judge_layer("", "", X * 1.3, X, limits, rounded=X * np.nan).over


@pytest.mark.parametrize(
    ("tested", "reference", "named"),
    [
        (lambda x: x / (1 + np.abs(x) ** 2.9) ** (1 / 2.9), np.tanh, ["other-formula"]),
        (lambda x: np.tanh(x) + 4e-4 * np.sin(3 * x), np.tanh, ["other-formula"]),
        (lambda x: np.tanh(bf16(x)), np.tanh, ["lower-precision"]),
        (lambda x: f16(x) @ WEIGHTS, lambda x: x @ WEIGHTS, ["lower-precision"]),
        (lambda x: bf16(x @ WEIGHTS), lambda x: x @ WEIGHTS, ["lower-precision"]),
        (lambda x: x @ (WEIGHTS + 1e-3 * WEIGHTS.T), lambda x: x @ WEIGHTS, []),
    ],
    ids=["formula", "close-formula", "bf16-input", "f16-input", "bf16-result", "other-weights"],
)
def test_a_cause_is_named_only_if_it_fits(tested, reference, named):
    assert causes(judged(tested, reference)) == named


def conclude(output, local, precision="bf16", rounded=None, **limits):
    """A model of one layer, which is off by `local`."""
    options = Options(**limits)
    side = {"model": "m", "device": "d", "runtime": "r", "precision": precision}
    check = OutputCheck(["y"], {0: output}, {0: X}, options, side, side)
    check.rounded = {} if rounded is None else {0: rounded}
    layer = judge_layer(
        "only", "Kind", X * (1 + local), X, check.limits, accumulated=error_of(output, X).worst
    )
    return assert_judged(check, [layer], options)


def test_a_wrong_layer_is_blamed_though_the_outputs_match():
    with pytest.raises(ParityError, match="blamed only, though the outputs are within their limit"):
        conclude(X, 0.5)
    with pytest.raises(ParityError, match="blamed only"):
        conclude(X, 0.5, tolerance=0.1)
    assert conclude(X, 0.05, tolerance=0.1)["passed"]


def test_the_drift_of_right_layers_passes_only_in_a_narrow_format_with_no_limit_given():
    assert "rounding of layers that are each right" in conclude(X * 1.1, 0)["outputs"][0]["message"]
    for output, options in [
        (X * 1.1, {"precision": "f32"}),
        (X * 1.1, {"tolerance": 0.05}),
        (X * 1.5, {}),
        (np.where(X > 3, np.nan, X), {}),
    ]:
        with pytest.raises(ParityError, match="no layer is wrong alone"):
            conclude(output, 0, **options)


def test_a_drift_that_the_rounded_reference_shares_passes_with_a_note():
    assert "the format is too coarse" in conclude(X * 1.5, 0, rounded=X * 0.7)["notes"][0]
    with pytest.raises(ParityError):
        conclude(X * 1.5, 0, rounded=X * 0.99)
