"""Faults with a known cause, on drawn shapes, formats, data and noise."""

import pytest

from pytest_hwparity.numerics.causes import explain
from tests.selftest.numerics.causes.plants import PLANTS, planted, unrelated

pytestmark = pytest.mark.filterwarnings("error")

SEEDS = range(40)


def test_every_cause_has_a_plant():
    assert len(PLANTS) == 19


@pytest.mark.parametrize("cause", PLANTS)
def test_the_planted_cause_is_named_first(cause):
    misses = []
    for seed in SEEDS:
        actual, expected, label = planted(cause, seed)
        named = [found.id for found in explain(actual, expected)]
        if named[:1] != [cause]:
            misses.append((seed, label, named))
    assert len(misses) <= 0.05 * len(SEEDS), misses


def test_unrelated_data_has_no_cause():
    draws = (unrelated(seed) for seed in range(150))
    assert [(label, found) for actual, expected, label in draws if (found := explain(actual, expected))] == []
