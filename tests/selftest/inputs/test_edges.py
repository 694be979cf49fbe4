import itertools
import math

import pytest

from pytest_hwparity import edge_shapes


@pytest.mark.parametrize("rank", range(1, 7))
def test_every_axis_meets_one_and_a_long_side(rank):
    shapes = edge_shapes(rank)
    assert shapes[0] == (1,) * rank
    assert len(set(shapes)) == len(shapes)
    assert all({1, 4099, 65537} <= {shape[axis] for shape in shapes} for axis in range(rank))
    assert max(map(math.prod, shapes)) < 2**21


def test_two_small_shapes_follow_larger_ones():
    steps = itertools.pairwise(edge_shapes())
    down = [(first, then) for first, then in steps if math.prod(then) < math.prod(first)]
    assert down == [((64, 96), (61, 90)), ((257, 131), (37, 45))]


def test_the_tile_and_the_longest_side_can_be_set():
    assert {(15, 17), (16, 16), (17, 15)} <= set(edge_shapes(tile=16))
    assert {side for shape in edge_shapes(3, tile=1, max_side=3) for side in shape} == {1, 2, 3}


@pytest.mark.parametrize("options", [{"rank": 0}, {"rank": 7}, {"tile": 1.5}, {"max_side": True}])
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        edge_shapes(**options)
