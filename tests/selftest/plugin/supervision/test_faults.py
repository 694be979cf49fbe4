"""Real hangs and crashes each cost one test."""

import pytest

from benchmarks.soak import soak
from tests.selftest.processes import FAULTS, junit, left_running

# The faulty test's body, and what its JUnit entry must say.
ROWS = {
    "python sleep": ("time.sleep(600)", ["HANG: no result within 2 s", "in test_fault"]),
    "native wait, GIL released": ("deadlock(ctypes.CDLL)", ["HANG", "in deadlock"]),
    "native wait, GIL held": ("deadlock()", ["HANG", "in deadlock", "last words"]),
    "native wait that a signal ends": ("ctypes.PyDLL(None).pause()", ["HANG", "last words"]),
    "segfault": ("segfault()", ["CRASH", "SIGSEGV", "in segfault", "last words"]),
    "abort": ("os.write(2, b'Memory access fault'); os.abort()", ["CRASH", "SIGABRT", "Memory access fault"]),
    "exit 0": ("os._exit(0)", ["CRASH", "exited with code 0"]),
    "failure, then teardown hangs": (
        "request.addfinalizer(deadlock); assert 1 == 2",
        ["assert 1 == 2", "HANG", "in teardown"],
    ),
    "grandchildren": ("orphan(); deadlock()", ["HANG"]),
}
both_ways = pytest.mark.parametrize("flags", [[], ["-n", "2"]], ids=["plain", "xdist"])


def run(suite, source, *flags):
    suite.write(FAULTS + source)
    result = suite.spawn("--junitxml=junit.xml", *flags)
    assert left_running() == []
    return result, junit(suite.path / "junit.xml")


@both_ways
@pytest.mark.parametrize("row", ROWS)
def test_a_fault_costs_one_test(suite, row, flags):
    body, words = ROWS[row]
    source = f"""
    def test_before(hw): pass

    @pytest.mark.timeout(2 if "HANG" in {str(words)!r} else 100)
    def test_fault(hw, request):
        note("ran"); print("last words"); {body}

    def test_after(hw):
        hw.check(double, inputs=one, reference=double)
    """
    result, cases = run(suite, source, *flags)
    assert result.ret == 1
    fault = cases.pop("test_fault")
    assert [word for word in [*words, "rerun: pytest test_it.py::test_fault"] if word not in fault] == []
    assert cases == {"test_before": "", "test_after": ""}
    assert (suite.path / "log").read_text() == "ran\n"


@both_ways
@pytest.mark.parametrize(("at_exit", "kind"), [("deadlock", "HANG"), ("segfault", "CRASH")])
def test_a_fault_at_exit_fails_the_run(suite, at_exit, kind, flags):
    source = f"""
    def test_first(hw): atexit.register({at_exit})
    def test_second(hw): pass
    def test_third(): pass
    """
    result, cases = run(suite, source, "--timeout=2", *flags)
    assert result.ret == 1
    assert len(cases) == 3
    said = "".join(cases.values())
    assert all(words in said for words in (kind, "at the exit of the child for cpu:0", f"in {at_exit}"))


@both_ways
def test_a_process_that_will_not_die_quarantines_its_device(suite, flags):
    # Simulated: with its keeper stopped, the child is never reaped.
    suite.pytester.makeconftest("""
        import os, pathlib, signal, time
        from pytest_hwparity.guard import process
        process.KILL_SECONDS = 0.5

        def pytest_terminal_summary(config):
            if not hasattr(config, "workerinput") and os.path.exists("keeper"):
                os.kill(int(pathlib.Path("keeper").read_text()), signal.SIGCONT)
                time.sleep(1)
    """)
    source = """
    @pytest.mark.toy
    @pytest.mark.timeout(2)
    def test_fault(hw):
        note(os.getppid(), "keeper"); os.kill(os.getppid(), signal.SIGSTOP); deadlock()

    @pytest.mark.toy
    def test_same_device(hw): pass

    def test_other_device(hw): pass
    """
    result, cases = run(suite, source, "--hw-device=toy:0", "--hw-reset", "touch was-reset", *flags)
    assert result.ret == 1
    assert "HANG" in cases["test_fault"]
    assert "QUARANTINED: toy:0: process" in cases["test_same_device"]
    assert cases["test_other_device"] == ""
    assert not (suite.path / "was-reset").exists()


@both_ways
def test_a_hang_names_its_stage_and_shape_and_blocks_larger_shapes(suite, flags):
    source = """
    @pytest.mark.timeout(3)
    @pytest.mark.parametrize("k", ["bad", "good"])
    @pytest.mark.shapes((9, 9), (1, 1), (4, 4), (2, 2))
    def test_a(hw, shape, k):
        calls = []
        def kernel(x):
            calls.append(x)
            if (k, shape, len(calls)) == ("bad", (2, 2), 2):
                deadlock()
            return x * 2
        hw.check(kernel, inputs=one, reference=double)
    """
    result, cases = run(suite, source, *flags)
    result.assert_outcomes(passed=5, failed=1, skipped=2)
    assert "at stage eager-2 on cpu:0 (hardware), shape (2, 2)" in cases["test_a[bad-2x2]"]
    for shape in ("4x4", "9x9"):
        assert cases[f"test_a[bad-{shape}]"].startswith("skipped: BLOCKED: the smaller test_a[bad-2x2] hung")
    result.stdout.fnmatch_lines(["HANG test_it.py::test_a[[]bad-2x2]", "BLOCKED *bad-4x4]"])


def test_a_crash_names_its_hypothesis_example(suite):
    source = """
    from hypothesis import example, given

    @given(shape=strategies.shapes(), x=strategies.tensors((3, 5)))
    @example(shape=(33, 7), x=np.ones((3, 5), "float32"))
    def test_a(hw, shape, x): os.abort()
    """
    fault = run(suite, source)[1]["test_a"]
    assert "Hypothesis example: shape=(33, 7), x=<float32 tensor of shape (3, 5)>" in fault


def test_neither_xfail_nor_set_up_hides_a_fault(suite):
    source = """
    @pytest.fixture
    def wedged(): deadlock()

    @pytest.mark.timeout(2)
    def test_set_up(hw, wedged): pass

    @pytest.mark.xfail
    def test_expected(hw): segfault()
    """
    result, cases = run(suite, source)
    result.assert_outcomes(failed=1, errors=1)
    assert "HANG: no result within 2 s in set-up" in cases["test_set_up"]


def test_a_vendors_own_timeout_or_sticky_error_needs_a_new_child(suite):
    source = """
    from hypothesis import given, strategies as st
    pytestmark = pytest.mark.toy

    @pytest.mark.xfail
    @pytest.mark.shapes((1, 1), (2, 2))
    def test_timeout(hw, shape, request):
        request.addfinalizer(deadlock)
        note(os.getpid()); raise RuntimeError("device timeout")

    @given(n=st.integers())
    def test_sticky(hw, n):
        note(os.getpid()); raise RuntimeError("sticky error")

    def test_ordinary(hw):
        note(os.getpid()); raise RuntimeError("bad argument")

    def test_after(hw): note(os.getpid())
    """
    result, cases = run(suite, source, "--hw-reset", "echo >> resets")
    result.assert_outcomes(passed=1, failed=3, skipped=1)
    assert "HANG: the device was lost" in cases["test_timeout[1x1]"]
    assert "CRASH: the device was lost" in cases["test_sticky"]
    first, second, third, fourth = (suite.path / "log").read_text().split()
    assert first != second != third == fourth
    assert (suite.path / "resets").read_text() == "\n\n"


def test_catching_or_wrapping_a_vendors_timeout_does_not_hide_it(suite):
    source = """
    pytestmark = pytest.mark.toy

    def kernel(x): raise RuntimeError("device timeout")

    def test_caught(hw):
        with pytest.raises(RuntimeError):
            hw.check(kernel, inputs=one, reference=double)

    @pytest.mark.xfail
    def test_wrapped(hw):
        try:
            kernel(0)
        except RuntimeError as error:
            raise ValueError("launch failed") from error
    """
    result, cases = run(suite, source)
    result.assert_outcomes(failed=2)
    assert all("HANG: the device was lost" in said for said in cases.values())


def test_hw_is_never_silently_unsupervised(suite):
    source = """
    def test_late(request): request.getfixturevalue("hw"); os._exit(0)

    @pytest.mark.usefixtures("hw")
    def test_declared(request): request.getfixturevalue("hw"); os._exit(0)
    """
    _, cases = run(suite, source)
    assert "too late to be supervised" in cases["test_late"]
    assert "CRASH" in cases["test_declared"]


def test_every_child_sees_the_same_order_of_sets(suite):
    source = """
    @pytest.mark.parametrize("case", [[letter] for letter in set("abcdef")])
    def test_a(hw, case, request):
        note(case[0])
        if request.node.name[-2] in "02": os.abort()
    """
    run(suite, source)
    assert sorted((suite.path / "log").read_text().split()) == list("abcdef")


def test_isolate_all_protects_a_suite_that_knows_nothing_of_it(suite):
    source = """
    def test_crash(): segfault()

    @pytest.mark.timeout(2)
    def test_hang(): deadlock()

    def test_after(): pass
    """
    result, _ = run(suite, source, "--hw-isolate=all")
    result.assert_outcomes(passed=1, failed=2)


def test_a_child_that_cannot_start_is_reported(suite):
    source = """
    if os.path.exists("log"):
        print("driver says no"); os.abort()
    note("imported")

    def test_a(hw): pass
    """
    result, cases = run(suite, source, "-s")
    assert result.ret == 1
    assert all(words in cases["test_a"] for words in ("CRASH", "driver says no"))


def test_a_test_that_the_child_does_not_collect_is_no_pass(suite):
    source = """
    @pytest.mark.parametrize("n", [os.getpid()])
    def test_a(hw, n): pass
    """
    result, cases = run(suite, source)
    result.assert_outcomes(errors=1)
    assert "an id that is the same in every process" in "".join(cases.values())


def test_a_short_soak_loses_no_report_and_leaks_nothing():
    assert soak(faults=10, seed=1, options=[]) == []
