"""Kernels that really hang or trip the watcher. They need ttsim in fast dispatch, and never run on a card."""

import os
import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(
    not os.environ.get("TT_METAL_SIMULATOR", "").endswith(".so")
    or "TT_METAL_SLOW_DISPATCH_MODE" in os.environ,
    reason="needs ttsim in TT_METAL_SIMULATOR, in fast dispatch",
)

SUITE = """
    import itertools
    import pytest
    from pytest_hwparity import mixed

    pytestmark = pytest.mark.tenstorrent

    def check(hw, kernel):
        hw.check(kernel, inputs=lambda rng: mixed(rng, (32, 32)), reference=lambda x: x + x)

    @pytest.mark.timeout({deadline}, func_only=True)
    @pytest.mark.shapes((32, 32), (64, 64))
    def test_wedges(hw, shape):
        import wedging
        calls = itertools.count(1)

        def kernel(x):
            wedging.launch(wedging.{body}, x, next(calls) >= {from_call})
            return hw.ttnn.add(x, x)

        check(hw, kernel)

    def test_next(hw):
        check(hw, lambda x: hw.ttnn.add(x, x))
"""


@pytest.fixture
def wedge(pytester, monkeypatch):
    shutil.copy(Path(__file__).with_name("wedging.py"), pytester.path)
    monkeypatch.setenv("TT_METAL_LOGS_PATH", str(pytester.path))

    def run(body, from_call=1, deadline=600):
        pytester.makepyfile(SUITE.format(body=body, from_call=from_call, deadline=deadline))
        result = pytester.runpytest_subprocess("--hw-watcher", "-l", "--hw-reset", "touch reset")
        outcomes = result.parseoutcomes()
        assert outcomes["passed"] == 1 and "BLOCKED" in result.stdout.str() and "errors" not in outcomes
        assert (pytester.path / "reset").exists()
        return result.stdout

    return run


def test_a_bad_noc_address_fails_with_the_watchers_words(wedge):
    wedge("BAD_NOC_ADDRESS").fnmatch_lines(
        ["CRASH: *at stage eager-1*", "*Watcher detected NOC error*", "*core(x= 0,y= 0)*address overflow*"]
    )


@pytest.mark.parametrize(("from_call", "stage"), [(1, "eager-1"), (5, "replay-1")])
def test_ttnns_timeout_is_a_hang_and_names_the_core(wedge, monkeypatch, from_call, stage):
    monkeypatch.setenv("TT_METAL_OPERATION_TIMEOUT_SECONDS", "20")
    wedge("SPIN_IF_TOLD", from_call=from_call).fnmatch_lines(
        [f"HANG: the device was lost at stage {stage}*", "*core(x= 0,y= 0)*running Kernel_Source_Code"]
    )


def test_without_that_timeout_the_deadline_ends_it(wedge):
    wedge("SPIN_IF_TOLD", deadline=60).fnmatch_lines(
        ["HANG: no result within 60 s at stage eager-1*", "*core(x= 0,y= 0)*running Kernel_Source_Code"]
    )
