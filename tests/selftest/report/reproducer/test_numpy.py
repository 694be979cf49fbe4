"""Each script is run where this package is not installed, on its faulty kernel and on the mended one."""

import json

import pytest

from pytest_hwparity.report.folder import read_report

CHECKS = """
import dataclasses, itertools

def off(x): return x * 2 if MENDED else x * 2 + (np.arange(x.size).reshape(x.shape) == 3).astype(x.dtype)
def nearly(x): return x * np.float32(2.00001 if MENDED else 2.1)
def pair(x, y, *, scale): return {"sum": [x + y], "scaled": x * (scale if MENDED else 1)}
def changes_input(x): return x * 2 if MENDED else np.multiply(x, 2, out=x)
def raises(x): return x * 2 if MENDED else 1 / 0
def short(x): return (x * 2)[: None if MENDED else -1]
def loses_nan(x): return x * 2 if MENDED else np.nan_to_num(x * 2, posinf=np.inf, neginf=-np.inf)
def narrow_sum(x): return x.sum(-1, dtype=np.float32 if MENDED else np.float16).astype(np.float32)

calls, kept, by_address = itertools.count(), [], {}
def drifts(x): return x * 2 + (0 if MENDED else next(calls))
def stale(x):
    kept.append(x)
    return kept[-1 if MENDED else 0] * 2
def cached(x): return x * 2 if MENDED else by_address.setdefault(x.ctypes.data, (x, x * 2))[1].copy()

@dataclasses.dataclass
class Scale:
    by: float
    def __call__(self, x): return x * (self.by if MENDED else 3)
    def method(self, x): return self(x)
"""

CHECK_TESTS = """
from functools import partial
from hypothesis import given, strategies as st

def check(hw, kernel, inputs=one, **options): hw.check(kernel, inputs=inputs, reference=double, **options)
def normal(rng): return rng.standard_normal((8, 8), np.float32)
def beside_its_test(x): return off(x)

@pytest.mark.parametrize("kernel", [off, changes_input, raises, short, drifts, stale, beside_its_test])
def test_check(hw, kernel): check(hw, kernel)
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "int64", "complex64"])
def test_format(hw, dtype): check(hw, off, lambda rng: np.ones((2, 4), dtype))
def test_lambda_accept(hw): check(hw, nearly, normal, accept=lambda a, e: assert_close(a, e, rtol=1e-3))
def test_psnr(hw): check(hw, nearly, normal, accept=assert_psnr)
def test_numpys_accept(hw): check(hw, nearly, normal, accept=partial(np.testing.assert_allclose, rtol=1e-3))
def test_object(hw): check(hw, Scale(2))
def test_method(hw): check(hw, Scale(2).method)
def test_baseline(hw): hw.check(off, inputs=one, baseline=double)
def test_nested(hw):
    hw.check(
        partial(pair, scale=0.5),
        inputs=lambda rng: {"x": normal(rng), "y": 2.0},
        reference=lambda x, y: {"sum": [x + y], "scaled": x / 2},
    )
@given(st.integers(2, 9))
def test_given(hw, n): check(hw, off, lambda rng: np.ones((n, 2), np.float32))
@pytest.mark.parametrize("kernel", [loses_nan, cached])
def test_sweep(hw, kernel): hw.sweep(kernel, inputs=lambda draw: draw((8, 8)), reference=double)
def test_rounding(hw):
    inputs = lambda draw: draw((4, 99))
    hw.sweep(narrow_sum, inputs=inputs, reference=lambda x: x.sum(-1), accept=within_rounding())
"""


def test_failures_of_check_and_sweep(project):
    project.write(CHECKS, CHECK_TESTS)
    result = project.suite.run("--hw-report=out", "--tb=short")
    one_wrong = "1 of 8 elements are wrong; first at (0, 3): got"
    ran = project.require_verdicts(
        {
            "test_check[off]": "1 of 64 elements are wrong; first at (0, 3)",
            "test_check[changes_input]": "changed",
            "test_check[raises]": "ZeroDivisionError",
            "test_check[short]": "{'': (7, 8)}; expected {'': (8, 8)}",
            "test_check[drifts]": "the same bits as in the first call",
            "test_check[stale]": "got nan",
            "test_check[beside_its_test]": "first at (0, 3)",
            **{
                f"test_format[{name}]": one_wrong
                for name in ("bfloat16", "float8_e4m3fn", "int64", "complex64")
            },
            "test_lambda_accept": "0.001 * |expected|",
            "test_psnr": "PSNR 60 dB",
            "test_numpys_accept": "Not equal to tolerance rtol=0.001",
            **dict.fromkeys(["test_object", "test_method", "test_baseline"], "elements are wrong"),
            "test_nested": "scaled: float32 (8, 8)",
            "test_given": "1 of 4 elements",
            "test_sweep[loses_nan]": "expected nan",
            "test_sweep[cached]": "elements are wrong",
            "test_rounding": "rounding",
        }
    )
    assert all("OK: the kernel passes" in one.mended_output for one in ran.values())
    for failure in project.failures().values():
        assert f"python out/{failure['reproducer']}" in result.outlines


VERIFIED = """
def scaled(x, by): return x * by
def ignores_strides(x, by):
    dense = np.lib.stride_tricks.as_strided(x, x.shape, np.empty(x.shape, x.dtype).strides)
    return (x if MENDED else dense) * by
def declines_strides(x, by):
    assert not MENDED or x.flags.c_contiguous
    return np.lib.stride_tricks.as_strided(x, x.shape, np.empty(x.shape, x.dtype).strides) * by
def ignores_offset(x, by):
    if x.base is not None and x.flags.c_contiguous and x.ctypes.data > x.base.ctypes.data and not MENDED:
        x = x.base[: x.size].reshape(x.shape)
    return x * by
first = []
def keeps_scalar(x, by):
    first.append(by)
    return x * first[-1 if MENDED else 0]
def drops_tail(x, by):
    result = x * by
    if x.shape[-1] > 8 and not MENDED:
        result[..., x.shape[-1] // 8 * 8 :] = 0
    return result
def overruns(x, by):
    result = np.empty(x.shape, x.dtype)
    result[...] = x * by
    if result.base is not None and not MENDED:
        np.lib.stride_tricks.as_strided(result, (result.size + 1,), (result.itemsize,))[-1] = 0
    return result
def in_place(x, by): x *= by if MENDED else 2 * by
def subtracts(x, y): return x - y + (x is y and not MENDED)
"""

VERIFY_TESTS = """
x = np.random.default_rng(0).standard_normal((4, 16), np.float32)
AXES = {"values", "shapes", "layouts", "scalars", "memory"}

@pytest.mark.parametrize("kernel, axis", [
    (ignores_strides, "layouts"), (declines_strides, "layouts"), (ignores_offset, "layouts"),
    (keeps_scalar, "scalars"), (drops_tail, "shapes"), (overruns, "memory"),
])
def test_verify(hw, kernel, axis): hw.verify(kernel, scaled, (x,), {"by": 0.3}, without=AXES - {axis})
def test_in_place(hw): hw.verify(in_place, lambda x, by: x.__imul__(by) is None or None, (x, np.float32(3)))
def test_aliased(hw): hw.verify(subtracts, lambda x, y: x - y, (x, x + 1), without=["values", "shapes"])
"""


def test_failures_of_verify(project):
    project.write(VERIFIED, VERIFY_TESTS)
    project.suite.run("--hw-report=out", "--tb=line")
    wrong = "elements are wrong"
    ran = project.require_verdicts(
        {
            **{f"test_verify[{name}-layouts]": wrong for name in ("ignores_strides", "declines_strides")},
            "test_verify[ignores_offset-layouts]": "got nan",
            "test_verify[keeps_scalar-scalars]": wrong,
            "test_verify[drops_tail-shapes]": "1 of 9 elements",
            "test_verify[overruns-memory]": "wrote outside a new tensor",
            "test_in_place": "x after the call",
            "test_aliased": wrong,
        }
    )
    assert "now declines" in ran["test_verify[declines_strides-layouts]"].mended_output


def fill_in(script, statement):
    (line,) = [line for line in script.read_text().splitlines() if "FILL IN" in line]
    script.write_text(script.read_text().replace(line, f"    {statement}"))
    return line


def test_a_lambda_leaves_one_marked_line(project):
    project.write(CHECKS, "def test_a(hw): hw.check(lambda x: off(x), inputs=one, reference=double)")
    project.suite.run("--hw-report=out")
    script = project.scripts()["test_a"]
    (ran,) = project.run({"": script}).values()
    assert ran.status == ran.mended_status == 2 and "<lambda>, from line" in ran.output
    fill_in(script, "from kernels import off as kernel")
    project.require_verdicts({"test_a": "first at (0, 3)"})


def test_users_text_stays_text(project):
    text = "'''\"\"\"\\\n\r\x00\u202eé{x}%s\nprint('ESCAPED' + '!') #"
    project.write(
        "def named(x, **given): return {key: x * (3 - MENDED) for key in given if given[key] == key}",
        f"TEXT = {text!r}\n"
        "@pytest.mark.parametrize('text', [TEXT])\n"
        "def test_a(hw, text):\n"
        "    hw.verify(named, lambda x, **_: {text: x * 2}, (np.ones(4),), {text: text}, without='shapes')",
    )
    project.suite.run("--hw-report=out", "--tb=no")
    (ran,) = project.require_verdicts(dict.fromkeys(project.failures(), "elements are wrong")).values()
    assert "ESCAPED!" not in ran.output + ran.mended_output


def test_a_failure_that_is_not_the_kernels_has_no_script(project):
    project.write(
        CHECKS,
        "def test_reference(hw): hw.check(double, inputs=one, reference=raises)\n"
        "def test_caught(hw):\n"
        "    with pytest.raises(AssertionError): hw.check(off, inputs=one, reference=double)\n"
        "    assert False",
    )
    project.suite.run("--hw-report=out")
    assert [(one["reproducer"], one["notes"]) for one in project.failures().values()] == [("", [])] * 2


def test_a_script_that_cannot_rebuild_the_fault_never_exits_0(project):
    project.write(
        "",
        "@pytest.mark.toy(fault='replay-does-nothing')\n"
        "def test_a(hw): hw.check(lambda x: hw.handle.launch(double, x), inputs=one, reference=double)",
    )
    project.suite.run("--hw-report=out")
    script = project.scripts()["test_a"]
    fill_in(script, "kernel = lambda x: x * 2")
    (ran,) = project.run({"": script}).values()
    assert ran.status == 2 and "the trace of toy:0" in ran.output


def test_a_family_with_tensors_of_its_own_is_left_one_function_to_write(project):
    (project.suite.path / "own.py").write_text(
        "import toy\n"
        "class Own(toy.Device):\n"
        "    family, immutable, discovery_starts_runtime = 'own', True, False\n"
        "    discover = classmethod(lambda cls: [toy.DeviceInfo('own', '0', 'a test double', 'stand-in')])\n"
        "    def upload(self, array, memory): return array.copy()\n"
    )
    project.suite.install_family("own", "own:Own")
    project.write(
        CHECKS,
        "@pytest.mark.own\n"
        "def test_a(hw): hw.check(off, inputs=one, reference=double, upload={0: {'memory': 'l1'}})",
    )
    project.suite.run("--hw-report=out")
    line = fill_in(project.scripts()["test_a"], "from kernels import off as kernel")
    assert "own:0 with the options {0: {'memory': 'l1'}}, runs off" in line
    project.require_verdicts({"test_a": "first at (0, 3)"})


FATAL = """
import ctypes, time
calls = []
def hangs(x): return calls.append(x) or (x * 2 if MENDED or len(calls) < 2 else time.sleep(99))
def crashes(x): return x * 2 if MENDED or x.flags.c_contiguous else ctypes.string_at(0)
def exits(x): return x * 2 if MENDED or not np.isnan(x).any() else os._exit(0)
"""


@pytest.mark.slow("starts a child after each of four faults")
def test_hangs_and_crashes_under_xdist(project):
    project.write(
        FATAL,
        "@pytest.mark.timeout(2, func_only=True)\n"
        "def test_hang(hw): hw.check(hangs, inputs=one, reference=double)\n"
        "def test_crash(hw): hw.verify(crashes, double, (np.eye(3),), without=['values', 'shapes'])\n"
        "def test_exit(hw): hw.sweep(exits, inputs=lambda draw: draw((4, 4)), reference=double)\n"
        "def test_reference(hw): hw.check(double, inputs=one, reference=lambda x: os._exit(3))",
    )
    result = project.suite.spawn("--hw-report=out", "-n1")
    found = project.failures()
    assert not found.pop("test_reference")["reproducer"]
    assert all(f"python out/{one['reproducer']}" in result.outlines for one in found.values())
    ran = project.run({name: project.suite.path / "out" / one["reproducer"] for name, one in found.items()})
    assert {name: (one.status, one.mended_status) for name, one in ran.items()} == dict.fromkeys(
        found, (1, 0)
    )
    assert "in hangs" in ran["test_hang"].output and "Segmentation fault" in ran["test_crash"].output
    assert "has no limits" in ran["test_exit"].mended_output


MANY = """
def big(rng): return np.ones(20_000, np.float32)
@pytest.mark.parametrize("n", range(12))
def test_many(hw, n): hw.check(off, inputs=big, reference=double)
def test_other(hw): hw.check(off, inputs=big, reference=double)
"""


def test_a_run_keeps_to_its_total_and_says_what_it_left_out(project):
    project.write(CHECKS, MANY)
    out = project.suite.path / "out"

    def saved():
        return sum(file.stat().st_size for file in out.glob("*/**/*") if file.is_file())

    result = project.suite.run("--hw-report=out", "--hw-report-total=2", "--tb=line")
    found, (note,) = project.failures(), read_report(out)["notes"]
    assert 2**20 < saved() <= 2 * 2**20 and f"hwparity: {note}" in result.outlines
    assert found["test_other"]["reproducer"] and found["test_other"]["files"]
    assert "the reproducer and the tensors" in found["test_many[11]"]["notes"][0]
    assert f"files of {sum(bool(one['notes']) for one in found.values())} failures" in note

    project.suite.run("--hw-report=out", *note.split()[-5:-3], "--tb=no")
    assert not read_report(out)["notes"] and len(list(out.glob("repro/*/repro.py"))) == 13

    result = project.suite.run("--hw-report=out", "--hw-report-limit=0.1", "-k", "other")
    assert "There is no reproducer: its tensors need --hw-report-limit 1." in result.outlines

    project.suite.run("--hw-report=out", "-k", "other")
    (mine := next(out.glob("repro/*")) / "mine.json").write_text(json.dumps({}))
    project.suite.run("--hw-report=out", "-k", "nothing")
    assert [file for file in out.glob("*/**/*") if file.is_file()] == [mine]


def test_a_failure_that_did_not_repeat_is_never_called_mended(project):
    kernel = """
import sys
def once(x):
    first = "pytest" in sys.modules and not vars(sys).get("called")
    sys.called = True
    return x * (3 if first else 2)
"""
    project.write(kernel, "def test_once(hw): hw.verify(once, double, (np.ones((2, 4), np.float32),))")
    project.suite.spawn("--hw-report=out").assert_outcomes(failed=1)
    (ran,) = project.run(project.scripts()).values()
    assert ran.status == 2 and "when it was repeated" in ran.output
