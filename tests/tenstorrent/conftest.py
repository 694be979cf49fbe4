from importlib import import_module

import pytest

# These modules import ttnn. Taking them after `hw` makes each test skip with the reason where it is absent,
# and keeps ttnn out of the supervising process.


@pytest.fixture
def ttnn(hw):
    return hw.ttnn


@pytest.fixture
def fused(hw):
    return import_module(".fused", __package__)


@pytest.fixture
def stock(hw):
    return import_module(".stock", __package__)
