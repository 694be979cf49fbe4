"""--hw-adopt on numpy's assertions. torch's are in tests/selftest/families/torch."""

import json
import re
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pytest_hwparity.cli import main
from pytest_hwparity.numerics import adopted
from pytest_hwparity.plugin import adopt

X = """
from functools import partial
from numpy.testing import assert_allclose as close
x = np.random.default_rng(0).standard_normal((40, 64)).astype("float32")
"""


def run(suite, source, *flags):
    suite.pytester.makepyfile(test_it="import numpy as np, pytest" + X + source)
    return suite.run("--hw-adopt", *flags)


def audit_of(result):
    """Each listed check's findings and remedy, by its test."""
    text = result.stdout.str().partition("hwparity audit")[2]
    found = re.findall(r"^\S+:\d+: (.*)\n.* as in (\S+)(?:\n  rtol.*: (.*))?", text, re.MULTILINE)
    return {test: (findings, remedy) for findings, test, remedy in found}


FAILING = """
def torn():
    y = x.copy()
    y[32:] = 0
    return y

def test_alias(): close(torn(), x, err_msg="mine")
def test_keywords(): partial(np.testing.assert_allclose, desired=x)(actual=torn())
def test_equal(): np.testing.assert_array_equal(torn(), x)
def test_through_numpy(): np.testing.assert_equal(torn(), x)

def test_overwritten():
    y = torn()
    try:
        close(y, x)
    finally:
        y[:] = x

def test_wrapped():
    try:
        close(torn(), x)
    except AssertionError as error:
        raise RuntimeError("mine") from error

@pytest.fixture
def broken(): close(torn(), x)
def test_fixture(broken): pass

import unittest
class TestOld(unittest.TestCase):
    def test_unittest(self): close(torn(), x)
"""


def test_a_failure_gains_its_cause_and_heatmap(suite):
    result = run(suite, FAILING, "--hw-report=out")
    result.assert_outcomes(failed=7, errors=1)
    assert result.stdout.str().count("512 of 2,560 elements differ") == 8
    result.stdout.fnmatch_lines(
        ["E   *AssertionError:*", "E   *mine", "*- hwparity -*", "*likely cause: tail*"]
    )
    assert "ParityError" not in result.stdout.str()
    assert "adopt.py" not in result.stdout.str().replace(str(suite.path), "")
    tests = json.loads((suite.path / "out/report.json").read_text())["tests"]
    assert len(tests) == 8
    for test in tests:
        (failure,) = test["failures"]
        assert failure["outputs"][0]["metrics"]["causes"][0] == "tail"
        assert (suite.path / "out" / failure["files"]["actual"]).exists()


def test_a_failure_that_the_test_caught_is_not_blamed_for_another(suite):
    source = """
def test_a():
    with pytest.raises(AssertionError) as caught:
        close(x + 1, x)
    assert type(caught.value) is AssertionError and not vars(caught.value)
    assert 1 == 2
def test_strict(): np.testing.assert_array_equal(x, x.astype("float64"), strict=True)
"""
    result = run(suite, source)
    result.assert_outcomes(failed=2)
    assert "elements differ" not in result.stdout.str()
    result.stdout.fnmatch_lines(
        ["the values agree within the tolerance, so numpy.testing.assert_array_equal *"]
    )


AUDITED = """
def test_loose(): close(x + np.float32(1e-7), x, rtol=1e-3, atol=1e-3)
def test_gain(): close(x * 1.001, x, rtol=0.05)
def test_zeros(): close(x * 1e-4, x * 1.00001e-4, atol=1e-2)
def test_wrong_and_hidden(): close(x * 0, x * 1e-4, atol=1e-2)
def test_last_row():
    y = x.copy()
    y[-1] *= 1e-7
    close(y, y.copy(), atol=1e-5)
def test_zero_row(): close(np.triu(x[:3, :3], 1), np.triu(x[:3, :3], 1))
def test_noisy(): close(x * 1.02, x, rtol=0.05)
def test_nothing(): close(x * 0, x * 0)

def test_sound(): close(x * (1 + 1e-7), x, rtol=1e-5)
def test_needs_its_tolerance(): close(x + 5e-4, x, atol=1e-3)
def test_exact(): np.testing.assert_array_equal(np.arange(6).reshape(2, 3), [[0, 1, 2], [3, 4, 5]])
def test_residual(): close(x * 1e-9, 0, atol=1e-2); close(0, 1e-9, atol=1e-2)
def test_item(): close(x[0, 0].item(), x[0, 0].item(), rtol=1e-4)
def test_nan(): close([np.nan, 0], [np.nan, 0], atol=1)
def test_text(): np.testing.assert_array_equal(["a"], ["a"])

@pytest.mark.parametrize("scale", [1e-9, 1, 0, 1e-8])
def test_one_telling_call(scale): close(x * scale, x * scale, atol=1e-5)

def helper(y): close(y, y.copy(), atol=1e-5)
def test_helper_sound(): helper(x)
def test_helper_weak(): helper(x * 1e-7)
"""


def test_the_audit_names_weak_checks_and_no_others(suite):
    result = run(suite, AUDITED)
    assert result.ret == 0
    audit = audit_of(result)
    assert {test: findings for test, (findings, _) in audit.items()} == {
        "test_zeros": "zeros would also pass",
        "test_wrong_and_hidden": "zeros would also pass",
        "test_helper_weak": "zeros would also pass",
        "test_gain": "a 1% gain would also pass",
        "test_last_row": "a dropped last row would also pass",
        "test_noisy": "a 1% gain would also pass",
        "test_zero_row": "a dropped last row would also pass, since it should be zero",
        "test_loose": "the tolerance is far looser than the error",
    }
    assert list(audit)[3:] == ["test_noisy", "test_gain", "test_last_row", "test_loose", "test_zero_row"]
    assert audit["test_noisy"][1].startswith("the errors leave no room")
    assert audit["test_wrong_and_hidden"][1] == "look at the result, whose error is of the size of its values"
    assert audit["test_gain"][1] == "rtol=0.005, atol=0 would do"
    result.stdout.fnmatch_lines(["19 checks in 22 calls: 8 weak", "  1 not audited*a str", "-v lists 1 more"])
    assert audit_of(suite.run("--hw-adopt", "-v"))["test_nothing"][0] == "nothing but zeros was compared"


@pytest.mark.slow("starts two xdist workers")
def test_workers_give_the_same_audit(suite):
    alone = run(suite, AUDITED)
    spread = suite.spawn("--hw-adopt", "-n2")
    assert list(audit_of(spread).items()) == list(audit_of(alone).items())
    spread.stdout.fnmatch_lines(["19 checks in 22 calls: 8 weak"])


def test_passes_are_recorded_for_diff(suite, monkeypatch, capsys):
    source = "import os\ndef test_a(): close(x * float(os.environ['GAIN']), x, rtol=1e-3); close(x * 0, 0)"
    for folder, gain in (("old", "1"), ("same", "1"), ("new", "1.0001")):
        monkeypatch.setenv("GAIN", gain)
        assert run(suite, source, f"--hw-report={folder}").ret == 0
    assert main(["diff", "old", "same"]) == 0
    assert main(["diff", "old", "new"]) == 1
    assert "the bits of the result moved" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("owner", "name"),
    [(adopted, "plain_array"), (adopt, "strength_of"), (adopt, "_judged"), (adopt.Adopter, "_callers")],
)
def test_our_own_failure_changes_no_outcome(suite, monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: 1 / 0)
    result = run(suite, "def test_a(): close(x, x)\ndef test_b(): close(x + 1, x)", "--hw-report=out")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["E *AssertionError*", "--hw-adopt itself failed in*ZeroDivisionError*"])


def test_nothing_that_a_test_can_see_changes(suite):
    source = """
import inspect, pickle, random, warnings, weakref

class Counted:
    reads = 0
    def __array__(self, dtype=None, copy=None):
        self.reads += 1
        return x

def test_a():
    states = lambda: (random.getstate(), str(np.random.get_state()), np.geterr(), warnings.filters[:])
    huge = np.array([[1e308, 5e-324], [0, 1.79e308]])
    with np.errstate(all="warn"), warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        before = states()
        close(huge, huge.copy())
        close(x * 0, x * 0)
        assert states() == before
    counted, y = Counted(), x.copy()
    close(counted, x)
    close(y, x)
    alive = weakref.ref(y)
    del y
    with pytest.raises(TypeError) as misuse:
        close(x)
    assert pickle.loads(pickle.dumps(close)) is close
    print("SEEN", len(seen), counted.reads, alive(), inspect.signature(close), misuse.value)
"""
    results = run(suite, source, "-s", "--hw-report=out"), suite.run("-s")
    with_flag, without = (re.search("SEEN.*", result.stdout.str())[0] for result in results)
    assert with_flag == without
    assert "itself failed" not in results[0].stdout.str()


def test_the_functions_are_put_back(suite):
    before = assert_allclose.__code__, assert_allclose.__defaults__, dict(vars(assert_allclose))
    run(suite, "def test_a(): close(x, x)").assert_outcomes(passed=1)
    assert (assert_allclose.__code__, assert_allclose.__defaults__, vars(assert_allclose)) == before
    assert not any(isinstance(finder, adopt.Interceptor) for finder in sys.meta_path)


def test_it_imports_nothing_and_follows_a_late_import(pytester):
    pytester.makepyfile("""
        import sys
        def test_a(): assert not {"numpy", "torch"} & sys.modules.keys()
        def test_b():
            import numpy as np
            np.testing.assert_allclose([1e-3], [2e-3], atol=1)
        def test_c(): assert not {"ml_dtypes", "torch"} & sys.modules.keys()
    """)
    result = pytester.runpytest_subprocess("--hw-adopt")
    result.assert_outcomes(passed=3)
    assert list(audit_of(result)) == ["test_b"]


def test_an_adopted_check_does_not_satisfy_hw_must_run(suite):
    suite.write("@pytest.mark.cpu\ndef test_a(hw): np.testing.assert_allclose(1.0, 1.0)")
    flags = "--hw-must-run=cpu", "--hw-report=out"
    assert suite.run(*flags, "--hw-adopt").ret == suite.run(*flags).ret == 1


@pytest.mark.slow("starts a supervised child")
def test_accept_is_reported_once_and_supervised_tests_are_audited(suite):
    suite.write("""
        def test_a(hw):
            hw.check(double, inputs=one, reference=double, accept=np.testing.assert_allclose)
            np.testing.assert_allclose([1e-3], [2e-3], atol=1)
    """)
    suite.spawn("--hw-adopt").stdout.fnmatch_lines(["1 check in 1 call: 1 weak"])


@pytest.mark.parametrize("seed", range(3))
def test_every_claim_is_true_by_numpys_own_verdict(seed):
    def passes(*args):
        return bool(np.allclose(*args))

    rng, claims = np.random.default_rng(seed), set()
    for _ in range(200):
        expected = rng.standard_normal((3, 4)) * 10.0 ** rng.integers(-4, 2, (3, 1))
        actual = expected * (1 + rng.standard_normal((3, 4)) * 10.0 ** rng.integers(-12, -2))
        limits = [float(rng.choice([0, 1e-7, 1e-4, 1e-2, 0.1])) for _ in range(2)]
        if not passes(actual, expected, *limits):
            continue
        with np.errstate(all="ignore"):
            strength = adopt.strength_of(adopted.Pair(actual, expected, *limits, True))
        wrong = {"zeros": actual * 0, "gain": actual * 1.01, "last row": actual * [[1], [1], [0]]}
        missed = {name for name, result in wrong.items() if passes(result, expected, *limits)}
        assert set(strength["weaknesses"]) - {"loose"} == missed
        assert passes(actual, expected, strength["enough_rtol"], strength["enough_atol"])
        claims.update(strength["weaknesses"])
    assert len(claims) == 4
