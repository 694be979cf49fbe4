"""How a run turns the interpreter on, and what it then says that it ran on."""

from xml.etree import ElementTree

import pytest

SUITE = """
import pytest, torch, triton, triton.language as tl

pytestmark = pytest.mark.torch

@triton.jit
def total(x, out):
    tl.store(out, tl.sum(tl.load(x + tl.arange(0, 4))))

def kernel(x):
    total[(1,)](x, out := x.new_empty(()))
    return out

def inputs(rng):
    return (rng.integers(1, 9, 4).astype("float32"),)

def test_triton(hw):
    hw.check(kernel, inputs=inputs, reference=lambda x: x.sum())

def test_torch(hw):
    hw.check(torch.sum, inputs=inputs, reference=lambda x: x.sum(), trace=False)
"""


@pytest.fixture(autouse=True)
def _suite(pytester, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    pytester.makeconftest("import triton.language")
    pytester.makepyfile(SUITE)


def test_hw_emulate_turns_it_on_and_labels_only_the_tests_that_use_it(pytester):
    result = pytester.runpytest_subprocess("--hw-emulate", "--junitxml=junit.xml")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["*torch:cpu (simulator): Triton * interpreter on *"])
    found = {
        case.get("name"): {entry.get("name"): entry.get("value") for entry in case.iter("property")}
        for case in ElementTree.parse(pytester.path / "junit.xml").iter("testcase")
    }
    assert [found[name]["hw_kind"] for name in ("test_triton", "test_torch")] == ["simulator", "hardware"]
    assert found["test_triton"]["hw_stages_not_run"].startswith("capture")


def test_without_it_a_kernel_skips_and_says_how_to_run(pytester):
    result = pytester.runpytest_subprocess("--hw-isolate=off", "-rs", "-k", "test_triton")
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["*Triton finds no GPU; for its interpreter, pass --hw-emulate*"])


def test_a_child_leaves_no_leak_for_triton_to_report(pytester):
    pytester.makepyfile("""
        from triton._C.libtriton import ir

        cycle = [ir.context()]
        cycle.append(cycle)

        def test_a(hw):
            assert cycle
    """)
    result = pytester.runpytest_subprocess()
    result.assert_outcomes(passed=1)
    assert "leaked" not in result.stdout.str() + result.stderr.str()
