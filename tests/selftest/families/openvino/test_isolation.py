from functools import partial

import pytest

from tests.selftest.families.openvino.graphs import perceptron, saved

crashing = pytest.importorskip("tests.selftest.families.openvino.crashing")


@pytest.fixture
def failing(tmp_path):
    from pytest_hwparity.families.openvino.layers.job import Job

    bad = saved(perceptron({"dense1": 1.01}, depth=2), tmp_path / "bad.xml")
    job = Job(bad, saved(perceptron(depth=2), tmp_path / "good.xml"))
    return lambda layer, fail: partial(crashing.blame_failing_at, layer, fail, job)


def isolated(work, seconds=600):
    from pytest_hwparity.families.openvino.isolation import isolated

    return isolated(work, lambda step, done: None, seconds)


def test_a_layer_that_crashes_when_tapped_is_listed_and_the_search_goes_on(failing):
    report = isolated(failing("tanh0", crashing.crash))
    assert report["blamed"] == ["dense1"]
    ((name, reason),) = [(layer["name"], layer["reason"]) for layer in report["not_tapped"]]
    assert name == "tanh0" and reason.startswith("CRASH: the process was killed by SIGSEGV")
    assert report["crashes"][0].startswith("tapping layers 1 to 4 of 4: CRASH")


def test_a_layer_that_is_refused_is_listed(failing):
    from pytest_hwparity.families.openvino.steps import Steps

    report = failing("tanh0", crashing.refuse)(Steps())
    assert report["blamed"] == ["dense1"]
    assert [layer["reason"] for layer in report["not_tapped"]] == ["unsupported output"]


def test_a_crash_of_the_untapped_model_is_a_mismatch(failing):
    from pytest_hwparity.report.layers import layer_lines, summary_of

    report = isolated(failing("tanh1", crashing.crash))
    assert (report["passed"], report["fault"]) == (False, "crash")
    assert layer_lines(report | {"summary": summary_of(report)})[-2].startswith("running the model: CRASH")


def test_a_hang_ends_the_search_but_keeps_the_verdict(failing):
    report = isolated(failing("tanh0", crashing.hang), seconds=4)
    assert report["crashes"] == ["tapping layers 1 to 4 of 4: HANG: no answer in 4 s"]
    assert (report["passed"], report["blamed"], len(report["not_tapped"])) == (False, [], 4)
