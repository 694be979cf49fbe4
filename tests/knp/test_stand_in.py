"""Both backends of the stand-in, against KNP's recorded results and against the oracle."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pytest_hwparity import assert_bitwise
from pytest_hwparity.families.knp import assert_spikes, networks, simulate
from tests.knp.goldens import GOLDENS, golden
from tests.knp.stand_in.files import read_activity, write_inputs

# Only the last population is counted. It may be silent while the spikes and potentials are not.
QUIET_OUTPUT = pytest.mark.filterwarnings("ignore:_(counts|potentials).bin is all zeros")


@pytest.fixture
def run(hw, stand_in, tmp_path_factory):
    """Compares the backends on a network, and gives the prefix of each one's files."""

    def run(network, images=None):
        folder, count = tmp_path_factory.mktemp("network"), 1 if images is None else len(images)
        hw.compare_backends(folder / "out", **stand_in, **write_inputs(folder, network, images), counts=count)
        return [folder / "out" / f"{backend}_{count}" for backend in stand_in["backends"]]

    return run


@pytest.mark.parametrize("name", GOLDENS)
def test_golden(run, name):
    network = golden(name)
    for prefix in run(network):
        assert_spikes(read_activity(prefix, network), network)


@QUIET_OUTPUT
@pytest.mark.parametrize("revision", ["both", "release", "master"])
@settings(max_examples=15)
@given(data=st.data())
def test_drawn_network(run, revision, data):
    network = data.draw(networks(revision=revision))
    expected = simulate(network)
    assume(any(fired.any() for fired in expected.spikes.values()))
    for prefix in run(network):
        assert_spikes(read_activity(prefix, network), expected)


def test_each_image_of_a_network_wider_than_a_cuda_block(hw, run):
    rng, lines, size, steps = hw.rng(), 20, 300, 12

    def synapses(sources, count):
        return rng.integers([0, 0, -4, 1], [sources, size, 7, 4], (count, 4)).tolist()

    network = {
        "steps": steps,
        "input_size": lines,
        "populations": [{"name": "pool", "size": size, "params": {"activation_threshold": 6}}],
        "projections": [
            {"from": "input", "to": "pool", "synapses": synapses(lines, 2000)},
            {"from": "pool", "to": "pool", "synapses": synapses(size, 1000)},
        ],
        "input_spikes": [[]] * steps,
    }
    images = (rng.random((3, steps, lines)) < 0.3).astype(np.uint8)
    expected = [simulate({**network, "input_spikes": list(map(np.flatnonzero, image))}) for image in images]
    counts = np.array([activity.spikes["pool"].sum(axis=0) for activity in expected], np.int32)
    for prefix in run(network, images):
        for image, activity in enumerate(expected):
            assert_spikes(read_activity(prefix, network, image), activity)
        assert_bitwise(np.fromfile(f"{prefix}_counts.bin", "<i4").reshape(counts.shape), counts)
        classes = np.loadtxt(f"{prefix}_classes.csv", int, delimiter=",", skiprows=1)
        assert classes.tolist() == list(map(list, enumerate(counts.argmax(axis=1))))
