"""What it costs a passing, supervised test to write each call ahead, for a reproducer of a hang.

python -m benchmarks.reproducers
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 5
# Both sides run by turns in one child, with --hw-report. The clock counts that process's own time.
SUITE = f"""
import json, time
import numpy as np
import pytest
from pytest_hwparity.plugin.recording import Recorder

def double(x): return x * 2
def softmax(x): return (e := np.exp(x - x.max(-1, keepdims=True))) / e.sum(-1, keepdims=True)
def check(hw, side):
    hw.check(double, inputs=lambda rng: rng.standard_normal((side, side), np.float32), reference=double)

JOBS = {{
    "50 checks of 16 KiB": lambda hw: [check(hw, 64) for _ in range(50)],
    "a check of 16 MiB": lambda hw: check(hw, 2048),
    "a sweep": lambda hw: hw.sweep(double, inputs=lambda draw: draw((64, 64)), reference=double),
    "verify of softmax": lambda hw: hw.verify(softmax, softmax, (hw.rng().random((8, 64), np.float32),)),
}}

@pytest.mark.parametrize("ahead", [False, True])
@pytest.mark.parametrize("turn", range({ROUNDS + 1}))
@pytest.mark.parametrize("job", JOBS)
def test_it(hw, monkeypatch, job, turn, ahead):
    if not ahead:
        monkeypatch.setattr(Recorder, "_new_keeper", lambda self: None)
    began = time.process_time()
    JOBS[job](hw)
    with open("times", "a") as file:
        print(json.dumps([job, turn, ahead, time.process_time() - began]), file=file)
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text(SUITE)
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:randomly", "--hw-report=out"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert not done.returncode, done.stdout
        rows = map(json.loads, Path(folder, "times").read_text().splitlines())
    seconds = {(job, turn, ahead): spent for job, turn, ahead, spent in rows}
    for job in dict.fromkeys(job for job, _, _ in seconds):
        turns = range(1, ROUNDS + 1)  # the first has the imports
        ratio = statistics.median(seconds[job, turn, True] / seconds[job, turn, False] for turn in turns)
        base = statistics.median(seconds[job, turn, False] for turn in turns)
        print(f"{job}: {ratio:.2f} times {base:.3f} s")


if __name__ == "__main__":
    main()
