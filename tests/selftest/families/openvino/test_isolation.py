from dataclasses import replace
from functools import partial

import pytest

from pytest_hwparity import DeviceInfo
from pytest_hwparity.cli import main
from pytest_hwparity.guard import quarantine
from pytest_hwparity.guard.lease import Lease
from tests.selftest.cli.test_turns import stranger_holding, undying  # noqa: F401
from tests.selftest.families.openvino.graphs import perceptron, saved
from tests.selftest.processes import finish

crashing = pytest.importorskip("tests.selftest.families.openvino.crashing")


@pytest.fixture
def failing(tmp_path):
    from pytest_hwparity.blame.options import ModelOptions

    bad = saved(perceptron({"dense1": 1.01}, depth=2), tmp_path / "bad.xml")
    options = ModelOptions(bad, saved(perceptron(depth=2), tmp_path / "good.xml"))
    return lambda layer, fail: partial(crashing.blame_failing_at, layer, fail, options)


def isolated(work, seconds=600, lease=None):
    from pytest_hwparity.cli.model_runs import isolated

    return isolated(work, "openvino", lease or Lease(), seconds, lambda step, done: None)


def test_a_layer_that_crashes_when_tapped_is_listed_and_the_search_goes_on(failing):
    report = isolated(failing("tanh0", crashing.crash))
    assert report["blamed"] == ["dense1"]
    ((name, reason),) = [(layer["name"], layer["reason"]) for layer in report["not_tapped"]]
    assert name == "tanh0" and reason.startswith("CRASH: the process was killed by SIGSEGV")
    assert report["crashes"][0].startswith("tapping layers 1 to 4 of 4: CRASH")


def test_a_lost_device_gets_a_new_process(failing):
    report = isolated(failing("tanh1", crashing.lose_the_device))
    assert (report["passed"], report["fault"]) == (False, "crash")
    assert report["crashes"][0].startswith("running the model: CRASH: RuntimeError")


def test_a_layer_that_is_refused_is_listed(failing):
    from pytest_hwparity.blame.steps import Steps

    report = failing("tanh0", crashing.refuse)(Steps())
    assert report["blamed"] == ["dense1"]
    assert [layer["reason"] for layer in report["not_tapped"]] == ["unsupported output"]


def test_a_match_says_that_a_layer_could_not_be_judged():
    from pytest_hwparity.blame.options import ModelOptions
    from pytest_hwparity.blame.steps import Steps

    report = crashing.blame_failing_at("tanh0", crashing.refuse, ModelOptions(perceptron(), "CPU"), Steps())
    assert report["summary"] == "match: 1 output on CPU in f32, but not every layer could be judged"


def test_a_crash_of_the_untapped_model_is_a_mismatch(failing):
    from pytest_hwparity.blame.report import layer_lines

    report = isolated(failing("tanh1", crashing.crash))
    assert (report["passed"], report["fault"]) == (False, "crash")
    assert layer_lines(report)[-2].startswith("running the model: CRASH")


def test_a_hang_ends_the_search_but_keeps_the_verdict(failing):
    report = isolated(failing("tanh0", crashing.hang), seconds=4)
    assert report["crashes"] == ["tapping layers 1 to 4 of 4: HANG: no answer in 4 s"]
    assert (report["passed"], report["blamed"], len(report["not_tapped"])) == (False, [], 4)


@pytest.fixture
def model(cpu, tmp_path, monkeypatch):
    monkeypatch.setattr(type(cpu), "discovery_starts_runtime", False)  # which spares a child
    monkeypatch.chdir(tmp_path)
    saved(perceptron(depth=1), "m.xml")


@pytest.mark.parametrize(
    "line",
    [
        "layers m.xml --reference onnxruntime:m.onnx --device openvino:cpu,NUM_STREAMS=1",
        "layers m.xml --device GPU.9 --reference CPU",
        "layers m.xml --device GPU.9 --reference m.xml",
        "dump-check -m m.xml dumps",
    ],
)
def test_a_model_is_not_run_on_a_quarantined_device(model, capsys, line):
    quarantine.impose("openvino:CPU", "it was wedged")
    assert main(line.split()) == 2
    assert "QUARANTINED: openvino:CPU: it was wedged" in capsys.readouterr().err


@pytest.mark.usefixtures("undying")
def test_a_model_waits_for_its_card_and_quarantines_it_if_the_child_will_not_die(model, monkeypatch):
    from pytest_hwparity.families.openvino import OpenVinoDevice

    as_a_card = replace(OpenVinoDevice.find("CPU"), shared=False)
    monkeypatch.setattr(OpenVinoDevice, "discover", lambda: [as_a_card])
    stranger, said = stranger_holding(as_a_card.card), []

    def say(news):
        said.append(news)
        if stranger.returncode is None:
            finish(stranger)

    monkeypatch.setattr("pytest_hwparity.cli.model_runs.say", say)
    assert main(["layers", "m.xml", "--reference", "CPU"]) == 0
    assert said[0].startswith("waiting for openvino:CPU")
    assert said[-1].startswith("QUARANTINED: openvino:CPU") and "will not die" in said[-1]


@pytest.mark.usefixtures("undying")
def test_a_child_that_will_not_die_is_not_replaced():
    with (
        Lease([DeviceInfo("toy", "0", "a test double")]) as lease,
        pytest.raises(OSError, match=r"running: CRASH: .*\nQUARANTINED: toy:0"),
    ):
        isolated(crashing.die_in_a_step, 60, lease)
