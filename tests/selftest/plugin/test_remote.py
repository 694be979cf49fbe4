"""A lab on loopback: two socket workers, each with a folder, a lock folder and devices of its own."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from safetensors.numpy import load_file

from pytest_hwparity.guard import quarantine
from tests.selftest.processes import FAULTS, PYTEST, finish, start

SERVER = """
from execnet.gateway_base import get_execmodel
from execnet.script import socketserver
socketserver.execmodel = get_execmodel("main_thread_only")
listener = socketserver.bind_and_listen("127.0.0.1:0", socketserver.execmodel)
print(listener.getsockname()[1], flush=True)
socketserver.startserver(listener)
"""

TESTS = (
    FAULTS
    + """
    pytestmark = pytest.mark.toy

    @pytest.mark.shapes((2, 2), (1, 1))
    def test_right(hw, shape):
        note(f"{hw.info.name} {shape[0]} {hw.rng().random()}")

    def test_wrong(hw):
        kernel = (lambda x: x * 2 + 1) if hw.info.name == "1" else double
        hw.check(kernel, inputs=one, reference=double, trace=False)

    @pytest.mark.timeout(2, func_only=True)
    def test_stuck(hw):
        if hw.info.name == "b":
            deadlock()
    """
)


@pytest.fixture
def lab(suite, tmp_path, monkeypatch):
    """Runs the suite from a controller that has no card, on a host for each string of card names."""
    monkeypatch.setenv("TOY_CARDS", "")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # the others only take time
    monkeypatch.setenv("PYTEST_PLUGINS", "xdist.plugin,pytest_timeout,pytest_hwparity.plugin")

    def serve(cards, servers):
        folder = shutil.copytree(suite.path, tmp_path / f"host-{cards}", dirs_exist_ok=True)
        own = {"TOY_CARDS": cards, "HWPARITY_LOCK_DIR": str(folder / "locks"), "PYTHONPATH": str(folder)}
        server = subprocess.Popen(
            [sys.executable, "-c", SERVER], cwd=folder, env=os.environ | own, stdout=subprocess.PIPE
        )
        servers.enter_context(server)
        servers.callback(server.kill)
        return server, folder

    def run(hosts, *flags):
        with ExitStack() as servers:
            started = [serve(cards, servers) for cards in hosts]
            run.addresses = [f"127.0.0.1:{int(server.stdout.readline())}" for server, _ in started]
            workers = [
                f"--tx=socket={address}//chdir={folder}"
                for address, (_, folder) in zip(run.addresses, started, strict=True)
            ]
            # The hosts have pytest, and xdist's copy of it would be compiled anew on each.
            return finish(start(*PYTEST, "-q", "--dist=load", "--rsyncignore=*", *workers, *flags))

    return run


def notes(folder):
    return [line.split() for line in (folder / "log").read_text().splitlines()]


def test_each_test_runs_where_its_device_is_and_the_evidence_comes_back(suite, lab, tmp_path, monkeypatch):
    suite.write(TESTS)
    flags = ["--hw-device", "toy:all", "--hw-seed", "random", "--hw-max-hangs", "1", "--hw-report", "report"]
    code, output = lab(["1", "b"], *flags, "--hw-must-run", "toy")
    assert code == 1, output

    report = json.loads((suite.path / "report" / "report.json").read_text())
    tests = {test["id"].partition("::")[2]: test for test in report["tests"]}
    assert report["outcomes"] == {"passed": 6, "failed": 2}, output
    for test in tests.values():
        assert test["headline"].endswith(f"on {lab.addresses[test['device'] == 'toy:b']}")

    # One seed, and the shapes in order.
    first, second = notes(tmp_path / "host-1"), notes(tmp_path / "host-b")
    assert [row[:2] for row in first + second] == [["1", "1"], ["1", "2"], ["b", "1"], ["b", "2"]]
    assert [row[2] for row in first] == [row[2] for row in second]

    (failure,) = tests["test_wrong[toy:1]"]["failures"]
    assert f"--hw-seed {report['seed']} --hw-device toy:1 --hw-device toy:b" in failure["rerun"]
    (actual,), (expected,) = (
        load_file(suite.path / "report" / failure["files"][name]).values() for name in ("actual", "expected")
    )
    assert np.array_equal(actual, expected + 1)

    assert tests["test_stuck[toy:b]"]["fault"] == "HANG"
    assert "in deadlock" in tests["test_stuck[toy:b]"]["failures"][0]["message"]

    # Locks and quarantine are the host's, and the report is the controller's.
    assert not os.path.exists(os.environ["HWPARITY_LOCK_DIR"])
    for card, quarantined in (("1", []), ("b", ["toy:b"])):
        host = tmp_path / f"host-{card}"
        assert {path.stem for path in host.glob("locks/toy:?.lock")} == {f"toy:{card}"}
        assert not (host / "report").exists()
        monkeypatch.setenv("HWPARITY_LOCK_DIR", str(host / "locks"))
        assert list(quarantine.listing()) == quarantined


def test_no_test_goes_to_a_host_without_the_family(suite, lab):
    suite.write(TESTS)
    code, output = lab(["", "0"], "-k", "right or wrong", "--hw-isolate=off", "--junitxml=junit.xml")
    assert (code, "3 passed in" in output) == (0, True), output
    assert (suite.path / "junit.xml").read_text().count(f'"hw_host" value="{lab.addresses[1]}"') == 3


def test_a_mode_that_cannot_steer_refuses_unlike_hosts(suite, lab):
    suite.write(TESTS)
    code, output = lab(["", "0"], "--dist=loadfile")
    assert code == pytest.ExitCode.USAGE_ERROR
    assert "hosts have different devices" in output
