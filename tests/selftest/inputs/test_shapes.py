import numpy as np
import pytest

from pytest_hwparity.inputs.shapes import as_shape, shape_id, size_order


def test_numpy_integers_become_plain_ones():
    assert repr(as_shape([np.int64(3), 4])) == "(3, 4)"


def test_ids():
    assert [shape_id(shape) for shape in [(32, 96), (5,), ()]] == ["32x96", "5", "scalar"]


def test_order_is_by_element_count():
    assert sorted([(2, 500), (100, 1), (3, 3, 3)], key=size_order) == [(3, 3, 3), (100, 1), (2, 500)]


@pytest.mark.parametrize("value", ["wide", None, ("a", 1), (True, True), -1])
def test_what_is_no_shape_has_no_order(value):
    assert size_order(value) is None
