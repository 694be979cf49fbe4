"""Faults planted in real networks, under the noise of float16 weights, must be blamed and nothing else."""

from functools import cache, partial

import pytest

from pytest_hwparity import ParityError
from pytest_hwparity.plugin.options import settings
from tests.models import minilm_path
from tests.openvino.networks import one_element, one_percent, openvino, planted, resnet18, with_one_bad_output

LAYERS = {
    "resnet18": ("layer2.1.conv1", "layer4.0.conv2"),
    "minilm": ("/encoder/layer.1/attention/self/value/MatMul", "/encoder/layer.4/output/dense/MatMul"),
}
SHAPES = {"resnet18": {}, "minilm": {"": (1, 32)}}

networks = pytest.mark.parametrize("network", LAYERS)


@pytest.fixture
def thorough(pytestconfig):
    if pytestconfig.getoption("--smallest"):
        pytest.skip("blame on a real network is left out of --smallest")


@pytest.fixture
def check_layers(hw, pytestconfig):
    """On the inputs of the run's seed, so that each night tries others."""
    return partial(hw.check_layers, seed=settings(pytestconfig).seed)


@cache
def original(network):
    return resnet18() if network == "resnet18" else openvino().Core().read_model(minilm_path())


@networks
def test_a_network_passes_against_itself(check_layers, network):
    report = check_layers(original(network), reference=original(network), shapes=SHAPES[network])
    assert report["outputs"][0]["error"] < 1e-4


@networks
@pytest.mark.parametrize(
    "changes",
    # The bad weight is in the early layer. Noise leaves most of ResNet's late channels at zero, and a weight
    # on one of those changes nothing.
    [(None, one_percent), (one_percent, one_percent), (one_element, None)],
    ids=["scale", "two-faults", "one-weight"],
)
def test_planted_faults_are_blamed(thorough, check_layers, tmp_path, network, changes):
    faults = {name: change for name, change in zip(LAYERS[network], changes, strict=True) if change}
    faulty = planted(original(network), faults, tmp_path / "faulty.xml")
    with pytest.raises(ParityError) as caught:
        check_layers(faulty, reference=original(network), shapes=SHAPES[network])
    assert sorted(caught.value.blamed) == sorted(faults)
    assert caught.value.report["not_tapped"] == caught.value.report["unmatched"] == []


@networks
def test_one_bad_output_element_is_blamed(thorough, check_layers, tmp_path, network):
    shape = {"resnet18": (1, 128, 28, 28), "minilm": (1, 32, 384)}[network]
    faulty = planted(
        with_one_bad_output(original(network), LAYERS[network][0], shape), {}, tmp_path / "faulty.xml"
    )
    with pytest.raises(ParityError) as caught:
        check_layers(faulty, reference=original(network), shapes=SHAPES[network])
    assert caught.value.blamed == ["stray"]


def test_a_planted_fault_is_blamed_against_onnx_runtime(thorough, check_layers, minilm, tmp_path):
    guilty = LAYERS["minilm"][0]
    faulty = planted(original("minilm"), {guilty: one_percent}, tmp_path / "faulty.xml")
    with pytest.raises(ParityError) as caught:
        check_layers(faulty, reference=f"onnxruntime:{minilm}", shapes=SHAPES["minilm"])
    assert caught.value.blamed == [guilty]
