import base64
import json
import zlib

import numpy as np
import pytest

from pytest_hwparity import compare, within_rounding
from pytest_hwparity.numerics.criteria import Close, Psnr, Ulp, Within
from pytest_hwparity.report.finding import (
    FIRST_SHADE,
    MOST_CELLS,
    NON_FINITE,
    OTHER_BITS,
    SAME,
    WITHIN_LIMIT,
    finding,
)
from pytest_hwparity.tensors.formats import FORMATS


def draw(actual, expected, judge=compare):
    found = finding("", judge(actual, expected).outputs[""], draw=True)
    json.dumps(found, allow_nan=False)
    heatmap = found["heatmap"]
    levels = np.frombuffer(
        zlib.decompress(base64.b64decode(heatmap["levels"])), np.uint8, np.prod(heatmap["grid"])
    )
    return heatmap, levels.reshape(heatmap["grid"]), {bar["ulp"]: bar["count"] for bar in found["histogram"]}


@pytest.mark.parametrize(
    "shape",
    [
        (),
        (1,),
        (100_003,),
        (5001, 97),
        (257, 385),
        (7, 5, 1, 1),
        (3, 1, 300, 400),
        (9000, 4, 3),
        (40, 200, 130),
    ],
    ids=str,
)
def test_one_wrong_element_marks_exactly_its_cell(shape):
    expected = np.ones(shape, np.float32)
    for offset in (expected.size - 1, expected.size // 3):
        actual = expected.copy()
        actual.reshape(-1).view(np.uint32)[offset] += 1
        heatmap, levels, _ = draw(actual, expected)
        cell = np.array(np.unravel_index(offset, heatmap["shape"])) // heatmap["steps"]
        assert np.argwhere(levels).tolist() == [cell.tolist()]
        assert levels.reshape(-1)[heatmap["worst"]] == NON_FINITE - 1
        assert levels.size <= MOST_CELLS


def test_an_outlier_stands_out_from_noise():
    rng = np.random.default_rng(0)
    expected = rng.normal(size=(2000, 500))
    actual = expected + rng.normal(size=expected.shape) * 1e-6
    actual[1500, 100] += 1e-3
    _, levels, _ = draw(actual, expected)
    assert np.count_nonzero(levels > FIRST_SHADE + 6) == 1


def test_each_kind_of_difference_has_its_level_and_its_bar():
    expected = np.array([1, 0.0, 1, 1, np.nan, -1.7e308])
    actual = np.array([1, -0.0, 1 + 3 * 2**-52, np.nan, np.nan, 1.7e308])
    _, levels, bars = draw(actual, expected)
    assert levels.ravel().tolist() == [SAME, OTHER_BITS, FIRST_SHADE, NON_FINITE, SAME, NON_FINITE - 1]
    assert {ulp: n for ulp, n in bars.items() if n} == {"0": 3, "3-4": 1, "over 1M": 1, "NaN or inf": 1}


@pytest.mark.parametrize(
    "rule", [Close(0, 0.01), Ulp(2**17), Within(np.full(5, 0.01), "given")], ids=["close", "ulp", "within"]
)
def test_under_a_tolerance_only_what_is_beyond_it_is_shaded(rule):
    expected = np.float32([1, 1, 0, 1, 1])
    _, levels, _ = draw(np.float32([1, 1.001, -0.0, 2, np.nan]), expected, rule.evaluate)
    assert levels.tolist() == [SAME, WITHIN_LIMIT, WITHIN_LIMIT, NON_FINITE - 1, NON_FINITE]


def test_under_limits_from_the_reference_only_what_is_beyond_rounding_is_shaded():
    x = np.random.default_rng(0).normal(size=200).astype(np.float32)
    expected, criterion = within_rounding().expect(lambda values: np.exp(values[0]), (x,))
    actual = np.exp(x)
    actual[77] += 1
    _, levels, _ = draw(actual, expected, criterion.evaluate)
    assert np.flatnonzero(levels > WITHIN_LIMIT).tolist() == [77] and (levels == WITHIN_LIMIT).sum() > 150


def test_a_limit_on_the_whole_tensor_shades_every_difference():
    heatmap, levels, _ = draw(np.float32([1, 1.001, 2]), np.ones(3, np.float32), Psnr().evaluate)
    assert not heatmap["limited"] and (levels >= FIRST_SHADE).tolist() == [False, True, True]


def test_an_element_beyond_the_limit_is_not_hidden_by_a_larger_error_within_it():
    expected = np.full(1000, 1000, np.float32)
    expected[501] = 1
    actual = expected + 1
    actual[501] = 1.5
    heatmap, levels, _ = draw(actual, expected, Close(0.01, 0).evaluate)
    assert np.flatnonzero(levels > WITHIN_LIMIT).tolist() == [501 // heatmap["steps"][0]]


@pytest.mark.parametrize(
    ("shape", "wrong", "axes"),
    [
        ((8, 512, 7, 7), np.s_[:, 301], [2, 3]),
        ((2, 14, 14, 32), np.s_[..., 11], [1, 2]),
        ((1, 14, 14, 32), np.s_[..., [3, 11]], [1, 2]),
        ((4, 80, 64), np.s_[:, 64:], [1, 2]),
        ((4, 80, 64), np.s_[2, 5], [1, 2]),
        ((80, 64), np.s_[:, 11], [0, 1]),
    ],
    ids=["nchw", "nhwc", "two channels", "tail", "one row", "matrix"],
)
def test_slices_follow_the_axis_that_the_cause_names_and_are_not_merged_along_it(shape, wrong, axes):
    expected = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    actual = expected.copy()
    actual[wrong] += 5
    heatmap, _, _ = draw(actual, expected)
    assert heatmap["axes"] == axes and set(heatmap["steps"][1:]) == {1}


def test_the_edges_of_the_bars():
    distances = np.array([0, 1, 2, 3, 4, 5, 16, 17, 256, 257], np.uint32)
    expected = np.ones(distances.size, np.float32)
    _, _, bars = draw((expected.view(np.uint32) + distances).view(np.float32), expected)
    assert bars == {"0": 1, "1": 1, "2": 1, "3-4": 2, "5-8": 1, "9-16": 1, "17-256": 2, "257-4K": 1}


@pytest.mark.parametrize("fmt", FORMATS.values(), ids=str)
def test_every_format_is_drawn(fmt):
    top = 1 if fmt.max >= 1 else 0
    actual = np.array([top, top]).astype(fmt.dtype)
    _, levels, bars = draw(actual, np.array([top, 4.0]))
    assert (levels.ravel() > 0).tolist() == [False, True]
    assert bars["0"] == 1 and sum(bars.values()) == 2
