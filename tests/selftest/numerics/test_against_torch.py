"""`assert_close` beside `torch.testing.assert_close`."""

import itertools
import math

import numpy as np
import pytest

from pytest_hwparity import Comparison, ParityError, assert_close

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::pytest_hwparity.WeakCheckWarning")

AS_TORCH = {"equal_nan": False, "check_dtype": True, "check_device": True}
FORMATS = [
    torch.float64,
    torch.float32,
    torch.float16,
    torch.bfloat16,
    torch.complex64,
    torch.int32,
    torch.bool,
]
VALUES = [0.0, -0.0, 1.0, 1 + 1e-6, 1.0004, 1.01, 1.5, 3e-6, math.inf, -math.inf, math.nan]


def passes(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except AssertionError:
        return False
    return True


def test_with_torchs_flags_the_verdicts_are_torchs(monkeypatch):
    monkeypatch.setattr(Comparison, "error", lambda self: ParityError(""))  # explaining takes the time
    verdicts = set()
    for dtype, limits in itertools.product(FORMATS, [{}, {"rtol": 0.1, "atol": 0}]):
        values = torch.tensor(VALUES, dtype=torch.float64).to(dtype).unsqueeze(1)
        values = values if dtype.is_floating_point and not limits else values[[0, 2, 5, 6, 8, 10]]
        for actual, expected in itertools.product(values, repeat=2):
            theirs = passes(torch.testing.assert_close, actual, expected, **limits)
            assert passes(assert_close, actual, expected, **limits, **AS_TORCH) == theirs, (actual, expected)
            verdicts.add(theirs)
    assert verdicts == {True, False}


ONES = torch.ones(2, 3)


@pytest.mark.parametrize(
    ("actual", "expected", "flag", "words"),
    [
        (ONES * math.nan, ONES * math.nan, {"equal_nan": False}, "both sides are NaN"),
        (ONES, ONES.double(), {"check_dtype": True}, "got format float32, expected float64"),
        (ONES, torch.ones(3, 2).T, {"check_stride": True}, r"got stride \(3, 1\), expected \(1, 2\)"),
        (ONES.numpy(), np.ones((2, 3), "f", order="F"), {"check_stride": True}, r"got stride \(3, 1\)"),
        (ONES, torch.nn.Parameter(ONES), {"allow_subclasses": False}, "got type torch.Tensor"),
    ],
)
def test_each_flag_refuses_what_passes_without_it(actual, expected, flag, words):
    assert_close({"y": actual}, {"y": expected})
    assert_close(ONES, ONES.clone(), **flag)
    with pytest.raises(ParityError, match=words):
        assert_close({"y": actual}, {"y": expected}, **flag)
    with pytest.raises((AssertionError, TypeError)):
        torch.testing.assert_close(actual, expected, **flag)


def test_devices_are_compared_on_request():
    class OnCard:
        """A stand-in for a device's array."""

        device = "card:0"

        def __array__(self, dtype=None, copy=None):
            return ONES.numpy()

    assert_close(OnCard(), ONES)
    with pytest.raises(ParityError, match="got device card:0, expected cpu"):
        assert_close(OnCard(), ONES, check_device=True)


def test_a_message_adds_to_the_diagnosis():
    with pytest.raises(ParityError, match=r"^layer 3\nthe result differs") as caught:
        assert_close(ONES, ONES * 2, msg="layer 3")
    assert caught.value.comparison.mismatches == 6
    with pytest.raises(ParityError, match=r"(?s)^the result differs.* in layer 3$"):
        assert_close(ONES, ONES * 2, msg=lambda text: f"{text} in layer 3")
    assert assert_close(ONES, ONES, msg=lambda text: 1 / 0).passed
