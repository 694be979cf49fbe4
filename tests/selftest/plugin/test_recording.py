"""The record of a test, and the views of it."""

import json
import os
import signal
import subprocess
import sys

import pytest

from pytest_hwparity.report.folder import read_report
from pytest_hwparity.results import MOST_REASONS, with_coverage

THREADS = """
    import threading
    from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
    from multiprocessing.pool import ThreadPool
    from hypothesis import given, strategies as st

    def check(hw, kernel=abs): hw.check(kernel, inputs=one, reference=double)

    def finished(*call):
        with ThreadPoolExecutor() as pool:
            return pool.submit(*call)

    @pytest.fixture
    def at_teardown(hw):
        yield
        finished(check, hw)

    def test_lost_check(hw): finished(check, hw)

    def test_lost_exception(hw): finished(check, hw, lambda x: 1 / 0)

    def test_lost_assertion(): finished(assert_bitwise, 1.0, 2.0)

    def test_lost_though_waited_for(hw):
        wait([finished(check, hw)], return_when=FIRST_EXCEPTION)

    def test_lost_among_many_that_are_caught(hw):
        finished(check, hw)
        for _ in range(100):
            with pytest.raises(ParityError):
                finished(assert_bitwise, 1.0, 2.0).result()

    @pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
    def test_lost_thread(hw):
        thread = threading.Thread(target=check, args=[hw])
        thread.start()
        thread.join()

    def test_lost_in_the_other_pool(hw):
        with ThreadPool(1) as pool:
            pool.apply_async(check, [hw]).wait()

    def test_lost_in_teardown(at_teardown): pass

    def test_lost_in_a_map(hw):
        with ThreadPoolExecutor(1) as pool:
            results = pool.map(check, [hw] * 2, [double, abs])
        next(results)
        results.close()

    def test_seen_first_of_a_map(hw):
        with ThreadPoolExecutor(1) as pool:
            results = pool.map(check, [hw] * 3)
        with pytest.raises(ParityError):
            list(results)

    def test_seen_nothing(hw): finished(check, hw, double)

    def test_seen_here(hw):
        with pytest.raises(ParityError):
            check(hw)

    def test_seen_there(hw): finished(pytest.raises, ParityError, check, hw).result()

    def test_seen_as_a_result(hw):
        with pytest.raises(ParityError):
            finished(check, hw).result()

    def test_seen_as_an_exception(hw): assert isinstance(finished(check, hw).exception(), ParityError)

    @given(st.integers(1, 300))
    def test_shrunk(hw, n):
        kernel, inputs = abs if n > 40 else double, lambda rng: (np.ones(n),)
        finished(lambda: hw.check(kernel, inputs=inputs, reference=double)).result()
"""


def results(suite):
    report = read_report(suite.path / "out")
    return report, {test["id"].partition("::")[2]: test for test in (*report["tests"], *report["others"])}


def page(suite):
    return (suite.path / "out/index.html").read_text()


def test_a_failure_in_a_thread_fails_the_test_unless_the_test_saw_it(suite):
    suite.write(THREADS)
    result = suite.run("--hw-report=out", "--tb=short")
    tests = results(suite)[1]
    failed = {name for name, test in tests.items() if test["outcome"] == "failed"}
    assert len(tests) == 16 and failed == {name for name in tests if "_seen_" not in name}
    assert result.stdout.str().count("the test never saw it") == 9
    (lost,), (raised,) = tests["test_lost_check"]["failures"], tests["test_lost_exception"]["failures"]
    assert (lost["stage"], raised["stage"], "inputs" in lost["files"]) == ("eager-1", "eager-1", True)
    assert tests["test_shrunk"]["failures"][0]["outputs"][0]["metrics"]["size"] == 41


def test_a_failure_in_an_asyncio_task_fails_the_test_unless_it_was_awaited(suite):
    suite.write("""
        import asyncio

        def wrong(hw):
            hw.check(abs, inputs=one, reference=double)

        async def plain(hw):
            wrong(hw)

        @pytest.mark.parametrize("work", [plain, lambda hw: asyncio.to_thread(wrong, hw)])
        @pytest.mark.parametrize("awaited", ["read", "unread"])
        def test_it(hw, work, awaited):
            async def main():
                await asyncio.wait([task := asyncio.create_task(work(hw))])
                if awaited == "read":
                    with pytest.raises(ParityError):
                        await task
            asyncio.run(main())
    """)
    result = suite.run("-rf")
    result.assert_outcomes(passed=2, failed=2)
    assert all("unread" in line for line in result.outlines if line.startswith("FAILED"))


def test_a_stage_that_the_failing_check_never_reached_is_not_credited(suite):
    suite.write("""
        from hypothesis import given, strategies as st

        @given(st.integers(1, 300))
        def test_given(hw, n): hw.check(abs if n > 40 else double, inputs=one, reference=double)

        def test_sweep(hw):
            wrong_for_nan = lambda x: np.where(np.isnan(x), np.float32(0), x)
            hw.sweep(wrong_for_nan, inputs=lambda draw: (draw((4,), "float32"),), reference=lambda x: x)

        def test_two_checks(hw):
            for kernel in (double, abs):
                hw.check(kernel, inputs=one, reference=double)
    """)
    result = suite.run("--hw-report=out", "--junitxml=junit.xml")
    result.stdout.re_match_lines([r"cpu:0 +hardware +0 +3 +0 +0/3 +not run"])
    stages = [test["stages"] for test in results(suite)[1].values()]
    assert [(test["eager-1"], test["eager-2"]) for test in stages] == [("failed", "not run")] * 3
    assert (suite.path / "junit.xml").read_text().count('value="eager-2,capture,replay-1,replay-2"') == 3


def test_every_failure_is_in_the_report(suite):
    suite.write("""
        import os, time

        @pytest.mark.toy
        def test_passes(): assert_bitwise(1.0, 1.0)

        @pytest.mark.toy
        def test_fails_early(): raise OSError("no such kernel")

        @pytest.mark.toy
        def test_crashes(): os._exit(9)

        def test_unrelated(): raise OSError("no such file")

        @pytest.mark.parametrize("act", ["fused-relu", "relu"])
        @pytest.mark.parametrize("op", ["matmul", "matmul-fused"])
        def test_twins(op, act): assert_bitwise(1.0, 2.0)
    """)
    suite.run("--hw-report=out", "--hw-isolate=all").assert_outcomes(failed=7, passed=1)
    report, tests = results(suite)
    assert (report["outcomes"], report["other_tests"]) == ({"passed": 1, "failed": 6}, {"failed": 1})
    assert (tests["test_crashes"]["fault"], report["finished"]) == ("CRASH", True)
    assert tests["test_unrelated"]["failures"][0]["rerun"].startswith("pytest test_it.py::test_unrelated")
    for text in ("6 of 7 tests failed, and 1 of the other tests", "no such kernel", "no such file"):
        assert text in page(suite)
    assert page(suite).count('class="rerun"') == 7


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_a_run_that_is_stopped_says_so_and_keeps_its_results(suite, stop):
    suite.write(f"""
        import os, time

        def test_right(hw): hw.check(double, inputs=one, reference=double)

        def test_wrong(hw): hw.check(abs, inputs=one, reference=double)

        def test_last(hw):
            while not os.path.exists("pid"):
                time.sleep(0.01)
            os.kill(int(open("pid").read()), {int(stop)})
            time.sleep(60)
    """)
    isolate = "hw" if stop == signal.SIGTERM else "off"
    command = [sys.executable, "-m", "pytest", "--hw-report=out", "--maxfail=2", f"--hw-isolate={isolate}"]
    with subprocess.Popen(command, cwd=suite.path, stdout=subprocess.DEVNULL) as run:
        (suite.path / "draft").write_text(str(run.pid))
        os.rename(suite.path / "draft", suite.path / "pid")
    report, tests = results(suite)
    assert (report["finished"], tests["test_right"]["outcome"]) == (False, "passed")
    assert (suite.path / "out" / tests["test_wrong"]["failures"][0]["files"]["actual"]).is_file()
    assert "The run did not finish" in page(suite)


def test_a_run_that_exits_early_with_status_0_did_not_finish_and_one_under_x_did(suite):
    suite.write("def test_a(hw): assert 0\ndef test_b(hw): pytest.exit('enough', returncode=0)")
    for option, finished in (("-ktest_b", False), ("-x", True)):
        suite.run("--hw-report=out", option)
        assert results(suite)[0]["finished"] is finished


def test_a_report_folder_outside_the_project_does_not_lose_the_ini_file_in_silence(suite, tmp_path):
    suite.pytester.makeini("[pytest]\nhw_seed = 7")
    suite.write("def test_a(hw, pytestconfig): assert pytestconfig.getini('hw_seed') == '7'")
    # The child starts once the folder exists.
    first = suite.run("--hw-report", str(tmp_path / "out"), "--hw-isolate=hw")
    first.assert_outcomes(passed=1, warnings=0)
    second = suite.run("--hw-report", str(tmp_path / "out"))
    second.stdout.fnmatch_lines([f"*did not read *tox.ini; *--hw-report=DIR: --hw-report={tmp_path}/out"])
    suite.run("--hw-fixture-dir", str(tmp_path)).stdout.fnmatch_lines(["*: --hw-fixture-dir=*"])
    for same_run in ([f"--hw-report={tmp_path}/out"], ["--hw-report", "."]):
        suite.run(*same_run).assert_outcomes(passed=1, warnings=0)


def covered(tried=0, **reasons):
    return {"tried": tried, "declined": [], "left_alone": [], "not_run": [], **reasons}


def test_coverage_is_merged_and_bounded():
    merged = {}
    for number in range(100):
        merged = with_coverage(merged, {"shapes": covered(2, declined=["odd", f"{number}" + "x" * 9000])})
    assert (merged["shapes"]["tried"], len(merged["shapes"]["declined"])) == (200, MOST_REASONS + 1)
    assert len(json.dumps(merged)) < 2000 and "further reasons" in merged["shapes"]["declined"][-1]


def test_coverage_and_a_failures_axis_and_case_reach_every_view(suite):
    coverage = {"values": covered(20), "layouts": covered(1, declined=["<needs> contiguous", "no views"])}
    suite.pytester.makeconftest("def pytest_hwparity_round(label): print(f'round [{label}]')")
    suite.write(f"""
        def test_a(hw):
            hw.observer.tried({coverage})
            hw.observer.tried({coverage})
            hw.observer.case("x transposed")
            try:
                hw.check(abs, inputs=one, reference=double)
            except ParityError as error:
                error.axis = "layouts"
                raise
            finally:
                hw.observer.case("")
    """)
    suite.run("--hw-report=out").stdout.fnmatch_lines(
        [
            "round ?x transposed?",
            "round ??",
            "cpu:0: cases tried in 1 test: values 40, layouts 2",
            "  layouts declined in 1 test: <needs> contiguous (and 1 more)",
        ]
    )
    test = results(suite)[1]["test_a"]
    assert test["coverage"]["layouts"] == {**coverage["layouts"], "tried": 2}
    assert (test["failures"][0]["axis"], test["failures"][0]["case"]) == ("layouts", "x transposed")
    assert "&lt;needs&gt; contiguous; no views" in page(suite) and "on the axis layouts" in page(suite)


def test_a_third_partys_family_adds_a_section_to_a_failure(suite):
    templates = suite.path / "acme_family" / "templates"
    templates.mkdir(parents=True)
    (templates.parent / "__init__.py").touch()
    (templates / "lanes.html").write_text(
        '{% import "parts.html" as parts %}<p>{{ parts.badge(data.worst, "bad") }}</p>'
    )
    suite.install_family("acme", "acme_family")
    suite.write("""
        @pytest.mark.parametrize("template", ["acme/lanes.html", "acme/gone.html", "acme/stage.html"])
        def test_a(template):
            error = ParityError("a lane is wrong")
            error.sections[template] = {"worst": "<lane 3>"}
            raise error
    """)
    suite.run("--hw-report=out").assert_outcomes(failed=3)
    drawn, _, clashing = (test["failures"][0] for test in results(suite)[1].values())
    assert drawn["lanes"] == {"worst": "<lane 3>"} and "rename the template" in clashing["notes"][0]
    assert '<p><span class="badge bad">&lt;lane 3&gt;</span></p>' in page(suite)
    assert "The section acme/gone.html could not be drawn" in page(suite)


def test_a_test_that_is_run_again_is_one_result_with_the_last_attempts_stages(suite, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:randomly -p no:benchmark")
    suite.write("""
        kernels = [double, abs]
        def test_a(hw): hw.check(kernels.pop(), inputs=one, reference=double)
    """)
    suite.run("--hw-report=out", "--reruns=1", "--junitxml=junit.xml")
    (test,) = results(suite)[0]["tests"]
    assert (test["outcome"], test["stages"]["eager-1"]) == ("passed", "passed")
    assert "hw_failed_stage" not in (suite.path / "junit.xml").read_text().rpartition("<testcase")[2]
