"""The benchmark's own scoring, on one cheap operation."""

import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")


def test_a_wrong_kernel_is_caught_and_a_right_one_is_not():
    chosen = "negate_by and (1x33 or 128x128)"
    command = [
        sys.executable,
        "-m",
        "benchmarks.catch_rate",
        "-k",
        chosen,
        "--practices",
        "allclose",
        "sweep",
    ]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True)
    assert "| Test | Caught, of 1 | Share | False alarms, of 1 |" in done.stdout
    assert "| `allclose` at 1e-2 | 0 | 0.0% | 0 |" in done.stdout
    assert "| `hw.sweep` | 1 | 100.0% | 0 |" in done.stdout


def test_a_kernel_that_raises_is_an_error_and_no_catch(pytester):
    from benchmarks.catch_rate.scoring import Score

    pytester.makepyfile("""
        import pytest, types

        @pytest.mark.parametrize("kernel", [types.SimpleNamespace(name="broken")])
        def test_practice(kernel):
            raise IndexError("out of bounds")
    """)
    score = Score()
    pytester.inline_run(plugins=[score])
    assert "IndexError" in score.errors[0]
    assert not score.failures["practice"]
