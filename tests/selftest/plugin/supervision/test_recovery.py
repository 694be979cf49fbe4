"""Resets, quarantine, deadlines and the watcher."""

import json
import math

import pytest

from pytest_hwparity.cli import main
from pytest_hwparity.guard import quarantine
from pytest_hwparity.plugin.isolation import deadline_of
from tests.selftest.processes import FAULTS, left_running

CRASH_THEN_PASS = (
    FAULTS
    + """
    def test_crash(hw): os.abort()
    def test_after(hw): note("after")
    """
)


def test_the_reset_runs_between_the_fault_and_the_next_test(suite):
    suite.write(CRASH_THEN_PASS)
    result = suite.spawn("--hw-reset", "echo reset $HWPARITY_DEVICE >> log; echo link trained")
    result.assert_outcomes(passed=1, failed=1)
    assert (suite.path / "log").read_text() == "reset cpu:0\nafter\n"
    result.stdout.fnmatch_lines(["the reset command * exited with code 0", "link trained"])


def test_an_ini_files_reset_script_is_found_beside_it(suite):
    suite.write(CRASH_THEN_PASS)
    (lab := suite.path / "lab").mkdir()
    (lab / "pytest.ini").write_text("[pytest]\nhw_reset = ./reset.sh\n")
    (lab / "reset.sh").write_text("#!/bin/sh\ntouch was-reset\n")
    (lab / "reset.sh").chmod(0o755)
    suite.spawn("-c", "lab/pytest.ini", "--confcutdir=.", ".").assert_outcomes(passed=1, failed=1)
    assert (lab / "was-reset").exists()


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--hw-reset", "exit 3"], "exited with code 3"),
        (["--hw-reset", "sleep 600", "--hw-reset-timeout", "0.5"], "did not finish within 0.5 s"),
    ],
)
def test_a_failed_reset_quarantines_until_cleared(suite, capsys, flags, reason):
    suite.write(CRASH_THEN_PASS + "pytestmark = pytest.mark.toy")
    suite.spawn(*flags).stdout.fnmatch_lines([f"QUARANTINED: toy:0: the reset command * {reason} *"])
    assert left_running() == []
    assert not (suite.path / "log").exists()
    suite.run("-k", "after").assert_outcomes(errors=1)

    capsys.readouterr()
    assert main(["devices", "cpu", "--json"]) == 0
    assert reason in json.loads(capsys.readouterr().out)["quarantined"]["toy:0"]
    assert main(["devices", "--clear", "toy:1"]) == 0
    assert main(["devices", "cpu"]) == 0
    assert "hwparity devices --clear toy:0" in capsys.readouterr().out
    assert main(["devices", "--clear", "toy:0"]) == 0
    suite.run("-k", "after").assert_outcomes(passed=1)


def test_hangs_quarantine_neither_a_cpu_nor_a_card_that_is_still_sound(suite):
    suite.write(
        FAULTS
        + """
    @pytest.mark.timeout(0.5, func_only=True)
    @pytest.mark.parametrize("n", range(3))
    def test_cpu(hw, n): time.sleep(600)

    @pytest.mark.toy
    @pytest.mark.parametrize("n", range(3))
    def test_card(hw, n): raise RuntimeError("device timeout")

    @pytest.mark.parametrize("family", ["cpu", pytest.param("toy", marks=pytest.mark.toy)])
    def test_after(hw, family): pass
    """
    )
    suite.spawn().assert_outcomes(passed=2, failed=6)
    assert quarantine.listing() == {}


def test_only_hangs_in_a_row_quarantine(suite):
    suite.write(
        FAULTS
        + """
    @pytest.mark.toy
    @pytest.mark.parametrize("step", ["hang1", "pass1", "hang2", "hang3", "pass2"])
    def test_a(hw, step):
        if "hang" in step:
            raise RuntimeError("device timeout")
    """
    )
    result = suite.spawn("--hw-max-hangs=2")
    result.assert_outcomes(passed=1, failed=3, errors=2)
    result.stdout.fnmatch_lines(["*setup of test_a?pass2?*", "QUARANTINED: toy:0: it hung 2 times running*"])


@pytest.mark.parametrize(
    ("marker", "flags", "deadline"),
    [
        ("", [], (600, False)),
        ("", ["--timeout=7"], (7, False)),
        ("", ["-o", "timeout=8"], (8, False)),
        ("", ["--timeout=0"], (math.inf, False)),
        ("", ["-p", "no:timeout"], (600, False)),
        ("@pytest.mark.timeout(9, func_only=True)", ["--timeout=7"], (9, True)),
    ],
)
def test_the_deadline_is_pytest_timeouts(pytester, marker, flags, deadline):
    pytester.makepyfile(f"import pytest\n{marker}\ndef test_a(): pass")
    (item,), _ = pytester.inline_genitems(*flags)
    assert deadline_of(item) == deadline


def test_func_only_leaves_set_up_out(suite):
    suite.write(
        FAULTS
        + """
    @pytest.fixture
    def slow(): time.sleep(1.5)

    @pytest.mark.timeout(1, func_only=True)
    @pytest.mark.parametrize("seconds", [0, 600])
    def test_a(hw, slow, seconds): time.sleep(seconds)
    """
    )
    suite.spawn().assert_outcomes(passed=1, failed=1)


def test_the_watcher_is_set_in_the_child_and_its_output_reaches_failures(suite, monkeypatch):
    monkeypatch.setenv("TOY_LEVEL", "mine")
    suite.write(
        FAULTS
        + """
    pytestmark = pytest.mark.toy

    def test_environment(hw):
        names = "TOY_WATCHER", "TOY_LEVEL", "TT_METAL_WATCHER"
        assert [os.environ[name] for name in names] == ["on", "mine", "2"]

    def test_crash(hw):
        note("bad address on core 3", "watcher.log"); os.abort()

    def test_failure(hw):
        assert False
    """
    )
    result = suite.spawn("--hw-watcher")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(
        ["CRASH*", "*bad address on core 3", "*- watcher -*", "bad address on core 3"]
    )
    suite.spawn("-k", "environment").assert_outcomes(failed=1)
