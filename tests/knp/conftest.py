from functools import cache

import numpy as np
import pytest

from tests.knp.goldens import golden
from tests.knp.stand_in.build import build, library
from tests.knp.stand_in.files import OUTPUTS, write_inputs


@pytest.fixture(scope="session")
def _builds(tmp_path_factory):
    return cache(lambda second: build(tmp_path_factory.mktemp("stand-in"), "cpu", second))


@pytest.fixture
def stand_in(hw, _builds):
    """The settings that run the stand-in: its C backend against the one that the device is named after."""
    if hw.info.name == "build":
        pytest.skip("this test writes the stand-in's files; KNP's own formats are not public")
    backends = {name: library(name) for name in ("cpu", hw.info.name)}
    return {"build": _builds(hw.info.name), "backends": backends, "outputs": OUTPUTS}


@pytest.fixture
def workload(hw, request, tmp_path):
    """A user's build takes its model and images from the options. The stand-in gets 32 random images."""
    if hw.info.name == "build":
        return {}
    network = golden("03_subtract_or_keep")
    images = (hw.rng().random((32, network["steps"], network["input_size"])) < 0.3).astype(np.uint8)
    layout = {"dtype": "int32", "shape": network["populations"][-1]["size"], "counts": (8, 32)}
    return {**request.getfixturevalue("stand_in"), **write_inputs(tmp_path, network, images), **layout}
