import json
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from safetensors.numpy import load_file

from pytest_hwparity.plugin.summary import results_of
from pytest_hwparity.report import folder, measurements
from pytest_hwparity.report.folder import read_report

SUITE = """
    @pytest.mark.toy
    def test_right(hw):
        close = lambda a, e: assert_close(a, e, rtol=1e-3)
        hw.check(lambda x: x * np.float32(2.001), inputs=one, reference=double, accept=close, trace=False)

    def test_wrong(hw):
        hw.check(lambda x: {"hi": x * 4, "lo": x}, inputs=one, reference=lambda x: {"hi": x * 2, "lo": x})

    @pytest.mark.shapes((1,), (2,))
    def test_crash(hw, shape):
        import os
        hw.check(lambda x: os._exit(9), inputs=one, reference=double)

    def test_bare():
        assert_bitwise(np.arange(6.0)[::-2], np.arange(3.0))

    def test_unrelated():
        pass
"""
WRONG = "def test_wrong(hw): hw.check(lambda x: x * 4, inputs=one, reference=double)"


def results(suite):
    report = read_report(suite.path / "out")
    return report, {test["id"].partition("::")[2]: test for test in report["tests"]}


def saved(suite, test):
    return {role: load_file(suite.path / "out" / path) for role, path in test["failures"][0]["files"].items()}


def properties(suite):
    cases = ElementTree.parse(suite.path / "junit.xml").iter("testcase")
    return {
        case.get("name"): {p.get("name"): p.get("value") for p in case.iter("property")} for case in cases
    }


def test_everything_comes_back_from_a_supervised_child_of_an_xdist_worker(suite):
    suite.write(SUITE)
    suite.spawn("--hw-report=out", "--junitxml=junit.xml", "--hw-seed=3", "-n1")
    report, tests = results(suite)
    assert (report["version"], report["seed"], report["finished"]) == (1, 3, True)
    assert (report["outcomes"], report["other_tests"]) == (
        {"passed": 1, "failed": 3, "skipped": 1},
        {"passed": 1},
    )

    right = tests["test_right"]
    assert (right["device"], right["kind"], right["stages"]["capture"]) == ("toy:0", "stand-in", "not run")
    assert [row["stage"] for row in right["checks"]] == ["eager-1", "eager-2"]
    assert right["checks"][0]["metrics"]["max_rel"] == pytest.approx(5e-4, rel=0.01)

    (wrong,), tensors = tests["test_wrong"]["failures"], saved(suite, tests["test_wrong"])
    assert (wrong["stage"], wrong["rerun"]) == ("eager-1", "pytest test_it.py::test_wrong --hw-seed 3")
    assert [(out["name"], out["explanations"][0]["id"]) for out in wrong["outputs"]] == [("hi", "scale")]
    assert np.array_equal(tensors["actual"]["hi"], tensors["inputs"]["0"] * 4)
    assert np.array_equal(tensors["expected"]["hi"], tensors["inputs"]["0"] * 2)

    assert tests["test_bare"]["kind"] == "unknown"
    assert saved(suite, tests["test_bare"])["actual"]["result"].tolist() == [5, 3, 1]

    crashed, blocked = tests["test_crash[1]"], tests["test_crash[2]"]
    assert (crashed["fault"], crashed["failures"][0]["stage"], blocked["fault"]) == (
        "CRASH",
        "eager-1",
        "BLOCKED",
    )
    page = (suite.path / "out/index.html").read_text()
    assert page.count("data-heatmap=") == 2
    assert ">CRASH</span></a>" in page and ">BLOCKED</span></a>" in page

    junit = properties(suite)
    assert float(junit["test_right"]["hw_max_rel"]) == pytest.approx(5e-4, rel=0.01)
    assert junit["test_right"]["hw_stages_not_run"] == "capture,replay-1,replay-2"
    assert junit["test_wrong"]["hw_causes"].startswith("scale")
    assert (junit["test_bare"]["hw_max_abs"], junit["test_unrelated"]) == ("5.0", {})


def test_a_message_does_not_begin_with_the_name_of_an_xdist_worker(suite):
    suite.write("def test_a(): assert 1 == 2")
    suite.spawn("--hw-report=out", "-n1")
    (test,) = results(suite)[0]["others"]
    message = test["failures"][0]["message"]
    assert "assert 1 == 2" in message and "[gw0]" not in message


def test_junit_alone_gets_metrics_and_without_it_none_is_computed(suite):
    suite.write("""
        def test_a(hw):
            made = []
            def accept(actual, expected):
                made.append(assert_close(actual, expected))
                return made[-1]
            hw.check(double, inputs=one, reference=double, accept=accept)
            print("measured:", "errors" in vars(made[0].outputs[""]))
    """)
    assert "measured: False" in suite.run("-s").stdout.str()
    assert "measured: True" in suite.run("-rP", "--junitxml=junit.xml", "--hw-isolate=hw").stdout.str()
    assert properties(suite)["test_a"]["hw_psnr_db"] == "inf"


def test_a_bare_assertion_that_passes_is_recorded_and_no_check_counts_twice(suite):
    suite.write("""
        def test_bare(): assert_close(np.array([8.25, 1]), np.array([8.0, 1]), atol=0.5)

        def test_checked(hw): hw.check(double, inputs=one, reference=double)
    """)
    suite.run("--hw-report=out", "--junitxml=junit.xml").assert_outcomes(passed=2)
    assert results(suite)[1]["test_bare"]["checks"][0]["metrics"]["max_abs"] == 0.25
    assert [found["hw_comparisons"] for found in properties(suite).values()] == ["1", "2"]


def test_under_given_the_evidence_is_that_of_the_reported_example(suite):
    suite.write("""
        from hypothesis import given, strategies as st

        @given(st.integers(1, 300))
        def test_a(hw, n):
            hw.check(lambda x: x * (4 if n > 40 else 2), inputs=lambda rng: (np.ones(n),), reference=double)
    """)
    result = suite.run("--hw-report=out")
    result.assert_outcomes(failed=1)
    test = results(suite)[1]["test_a"]
    assert saved(suite, test)["inputs"]["0"].shape == (41,)
    assert len(test["checks"]) == 3 < sum(row["count"] for row in test["checks"])
    assert len(list((suite.path / "out/tensors").iterdir())) == 3
    assert not any(report.hwparity["failure"]["files"] for report in result.reprec.getfailures())
    (finish,) = result.reprec.getcalls("pytest_sessionfinish")
    assert [kept.record["failure"] for kept in results_of(finish.session.config)] == [None]


def test_failures_of_every_sort(suite):
    suite.write("""
        @pytest.fixture
        def checked():
            yield
            assert_bitwise(1.0, 2.0)

        def test_teardown(checked): pass

        def test_caught(hw):
            with pytest.raises(ParityError):
                hw.check(lambda x: x, inputs=one, reference=double)

        def test_wrapped(hw):
            try:
                hw.check(lambda x: x, inputs=one, reference=double)
            except ParityError as error:
                raise RuntimeError("layer 3") from error

        def test_shape(hw): hw.check(lambda x: x[1:], inputs=one, reference=double)

        def test_raises(hw): hw.check(lambda x: 1 / 0, inputs=one, reference=double)

        def test_false(hw): hw.check(lambda x: x, inputs=one, reference=double, accept=np.allclose)

        @pytest.mark.xfail(reason="known")
        def test_known(hw): hw.check(lambda x: x, inputs=one, reference=double)

        def test_overwritten():
            x = np.ones(4)
            try:
                assert_bitwise(x, np.zeros(4))
            finally:
                x[:] = 0
    """)
    suite.run("--hw-report=out")
    tests = results(suite)[1]
    first = {name: test["failures"][0] for name, test in tests.items() if test["failures"]}
    assert (tests["test_teardown"]["outcome"], first["test_teardown"]["phase"]) == ("failed", "teardown")
    assert [tests[name]["outcome"] for name in ("test_caught", "test_known")] == ["passed", "xfailed"]
    assert first.keys().isdisjoint({"test_caught", "test_known"})
    assert "inputs" in first["test_wrapped"]["files"] and "layer 3" in first["test_wrapped"]["message"]
    assert saved(suite, tests["test_shape"])["actual"]["result"].shape == (7, 8)
    assert "ZeroDivisionError" in first["test_raises"]["message"]
    assert first["test_false"]["outputs"][0]["metrics"]["causes"][0] == "scale"
    assert "overwritten after the check" in first["test_overwritten"]["notes"][0]


def test_the_limits_say_what_they_left_out(suite, monkeypatch):
    monkeypatch.setattr(folder, "MOST_HEATMAP_BYTES", 200)
    suite.write("""
        @pytest.mark.parametrize("n", range(32))
        def test_a(hw, n):
            hw.check(lambda x: x, inputs=lambda rng: (np.ones(64),), reference=double)
    """)
    suite.run("--hw-report=out", "--hw-report-limit=0.001", "--hw-report-total=0.03", "--tb=no")
    tests = results(suite)[1]
    first, last = (tests[f"test_a[{n}]"]["failures"][0] for n in (0, 31))
    assert list(first["files"]) == ["actual", "expected"]
    assert 'input "0". --hw-report-limit 1 saves everything' in first["notes"][0]
    assert not last["files"] and "reached its limit" in last["notes"][1] and "no room" in last["notes"][2]


def test_trouble_with_the_evidence_does_not_hide_the_failure(suite, monkeypatch):
    monkeypatch.setattr(measurements, "finding", None)
    suite.write(WRONG)
    suite.run("--hw-report=out").assert_outcomes(failed=1)
    assert "could not be gathered" in results(suite)[1]["test_wrong"]["failures"][0]["notes"][0]


def test_a_new_run_replaces_our_files_and_no_others(suite):
    suite.write(WRONG)
    suite.run("--hw-report=out")
    out = suite.path / "out"
    next(out.glob("tensors/*.actual.*")).rename(out / "tensors/kept.actual.safetensors")
    mine = ["notes.txt", "tensors/mine-0123456789ab.actual.safetensors"]
    for name in mine:
        (out / name).write_text("mine")
    suite.run("--hw-report=out", "--collect-only")
    assert results(suite)[0]["outcomes"] == {"failed": 1}

    suite.write("""
        import json

        def test_meanwhile(hw):
            report = json.load(open("out/report.json"))
            assert (report["finished"], report["tests"]) == (False, [])
    """)
    suite.run("--hw-report=out").assert_outcomes(passed=1)
    left = {path.relative_to(out).as_posix() for path in out.rglob("*.*")}
    assert left == {*mine, "tensors/kept.actual.safetensors", "report.json", "index.html"}


@pytest.mark.parametrize(
    ("source", "headline"),
    [
        ("def test_a(hw): pass\ndef test_b(hw): raise KeyboardInterrupt", "The run did not finish"),
        ("import nothing_of_the_kind", "The run did not finish"),
        ("def test_a(hw): pass\ndef test_b(): assert 0", "The run failed outside these tests"),
        ("def test_a(hw): pytest.skip()", "Nothing was checked"),
    ],
)
def test_the_page_is_not_green_unless_the_run_is(suite, source, headline):
    suite.write(source)
    suite.pytester.inline_run("--hw-report=out", "--hw-isolate=off", no_reraise_ctrlc=True)
    assert f'<h1 class="bad">{headline}</h1>' in (suite.path / "out/index.html").read_text()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("out", "mine", "is a file, not a folder"),
        ("out/index.html", "<p>mine", "is not a pytest-hwparity report"),
        ("out/report.json", "[]", "is not a pytest-hwparity report"),
        (
            "out/report.json",
            json.dumps({"format": "hwparity-report", "version": 2}),
            "upgrade pytest-hwparity",
        ),
    ],
)
def test_a_file_in_the_way_stops_the_run_untouched(suite, name, text, cause):
    (suite.path / name).parent.mkdir(exist_ok=True)
    (suite.path / name).write_text(text)
    result = suite.run("--hw-report=out")
    assert result.ret == pytest.ExitCode.USAGE_ERROR and cause in result.stderr.str()
    assert (suite.path / name).read_text() == text


def test_a_report_that_cannot_be_written_fails_the_run(suite):
    suite.write("import shutil\ndef test_a(): shutil.rmtree('out'); open('out', 'w').close()")
    result = suite.run("--hw-report=out")
    assert result.ret != 0 and "--hw-report could not be written" in result.stdout.str()


def test_a_bad_limit_and_a_missing_extra_are_usage_errors(suite, monkeypatch):
    assert "from 0 to 512" in suite.run("--hw-report=out", "--hw-report-limit=lots").stderr.str()
    monkeypatch.setitem(sys.modules, "jinja2", None)
    assert "needs jinja2: pip install 'pytest-hwparity[report]'" in suite.run("--hw-report=out").stderr.str()


def test_the_ini_key_is_relative_to_its_file(suite, monkeypatch):
    suite.pytester.makeini("[pytest]\nhw_report = out")
    suite.write(WRONG)
    monkeypatch.chdir(suite.pytester.mkdir("elsewhere"))
    suite.run("../test_it.py")
    assert results(suite)[0]["outcomes"] == {"failed": 1}
