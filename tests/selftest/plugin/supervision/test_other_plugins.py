"""Other plugins, and a suite's own hooks, keep their say over supervised tests."""

import json
import re
import shlex

import pytest

from tests.selftest.processes import FAULTS, junit

RECORDING = """
    import os, pytest, sys
    slow = []

    @pytest.fixture
    def record(): return slow.append
"""


@pytest.fixture
def enable(suite, monkeypatch):
    def enable(plugin):
        others = {"randomly", "benchmark", "rerunfailures"} - {plugin}
        monkeypatch.setenv("PYTEST_ADDOPTS", " ".join(f"-p no:{other}" for other in others))

    return enable


@pytest.mark.parametrize(
    ("verdict", "status"), [("session.exitstatus = 7", 7), ("sys.exit(9)", 9), ("assert not slow", 1)]
)
def test_a_verdict_at_the_end_of_the_childs_session_is_the_runs(suite, verdict, status):
    suite.pytester.makeconftest(f"""{RECORDING}
    def pytest_sessionfinish(session):
        if slow:
            print("too slow:", *slow); {verdict}
    """)
    suite.write("def test_a(record): record('matmul')")
    result = suite.spawn("--hw-isolate=all", "--hw-reset", "touch was-reset")
    result.assert_outcomes(passed=1)
    assert result.ret == status
    result.stdout.fnmatch_lines(["*from the child for the suite*", "too slow: matmul", f"*status {status}"])
    assert not (suite.path / "was-reset").exists()


def test_a_summary_is_shown_once_and_what_cannot_cross_is_named(suite):
    suite.pytester.makeconftest(f"""{RECORDING}
    def pytest_terminal_summary(terminalreporter):
        terminalreporter.section("lab 4")
        open("same.txt", "w").write("in every process")
        open("slow.txt", "w").write(str(slow))
    """)
    suite.write("def test_a(hw, record, record_testsuite_property): record('matmul')")
    result = suite.spawn("--junitxml=junit.xml", "--cov=test_it", "--durations=1")
    assert (result.ret, result.stdout.str().count("lab 4")) == (0, 1)
    result.stdout.no_fnmatch_line("*from the child*")
    result.stderr.fnmatch_lines(
        [
            "*WARNING*record_testsuite_property*",
            "*WARNING: the child for cpu:0 wrote *slow.txt*wrote over it*",
        ]
    )
    result.stderr.no_fnmatch_line("*same.txt*")


def test_what_a_child_leaves_for_xdists_controller_arrives(suite):
    suite.pytester.makeconftest(f"""{RECORDING}
    def pytest_sessionfinish(session):
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput.update(slow=slow, pid=os.getpid())
        elif slow:
            session.exitstatus = 7

    def pytest_testnodedown(node): slow.extend(node.workeroutput["slow"])
    """)
    suite.write("def test_a(hw, record): record('matmul')")
    result = suite.spawn("-n", "1")
    assert result.ret == 7
    result.stderr.fnmatch_lines(["*WARNING: workeroutput?'pid'? of the child for cpu:0 did not reach*"])


def test_deselecting_tests_under_xdist_loses_nothing(suite):
    suite.write("def test_kept(hw): pass\ndef test_dropped(hw): pass")
    suite.write("@pytest.mark.knp\ndef test_dropped(hw): pass", name="test_other")
    result = suite.spawn("-n", "1", "-k", "kept")
    result.assert_outcomes(passed=1)
    result.stderr.no_fnmatch_line("*WARNING*")


def test_pytest_benchmark_shows_saves_and_judges_a_supervised_test(suite, enable, monkeypatch):
    enable("benchmark")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # our own, which would turn benchmarks off
    suite.pytester.makeconftest("def pytest_benchmark_generate_machine_info(): return {}  # it takes seconds")
    source = "import time\ndef test_a(hw, benchmark): benchmark.pedantic(time.sleep, [{}], rounds=2)"
    suite.write(source.format(0))
    result = suite.spawn("--benchmark-json=quick.json")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["*benchmark: 1 tests*", "test_a *"])
    assert [found["name"] for found in json.loads((suite.path / "quick.json").read_text())["benchmarks"]] == [
        "test_a"
    ]
    suite.write(source.format(0.25))
    result = suite.spawn("--benchmark-compare=quick.json", "--benchmark-compare-fail=min:0.1")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*Performance has regressed*"])


def test_reruns_hide_neither_a_hang_nor_a_lost_device(suite, enable):
    enable("rerunfailures")
    suite.write(
        FAULTS
        + """
    def check(hw): hw.check(lambda x: time.sleep(25) or x * 2, inputs=one, reference=double)

    @pytest.mark.timeout(2, func_only=True)
    def test_body_only(hw): check(hw)

    @pytest.mark.timeout(2)
    def test_whole(hw): check(hw)

    @pytest.mark.toy
    def test_lost(hw): raise RuntimeError("sticky error")
    """
    )
    result = suite.spawn("--reruns=1", "--junitxml=junit.xml", "--hw-report=report")
    result.assert_outcomes(failed=3)
    cases = junit(suite.path / "junit.xml")
    assert "CRASH: the device was lost" in cases.pop("test_lost")
    assert all("failure: HANG: no result within 2 s at stage eager-1" in said for said in cases.values())
    for test in json.loads((suite.path / "report/report.json").read_text())["tests"]:
        (failure,) = test["failures"]
        assert failure["stage"] == {"HANG": "eager-1", "CRASH": None}[test["fault"]]
        assert failure["rerun"].startswith(f"pytest {test['id']} ")


def test_pytest_randomlys_seed_is_the_headers_and_the_rerun_lines(suite, enable):
    enable("randomly")
    suite.write(
        FAULTS
        + """
    import random

    def test_a(hw, pytestconfig):
        note(f"{pytestconfig.option.randomly_seed} {random.random()} {np.random.rand()}")
        assert False
    """
    )
    output = suite.spawn().stdout.str()
    suite.spawn("--hw-isolate=off", *shlex.split(re.search("rerun: pytest (.*)", output)[1]))
    first, again = (suite.path / "log").read_text().splitlines()
    assert first == again
    assert f"Using --randomly-seed={first.split()[0]}" in output
