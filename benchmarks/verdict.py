"""How long a verdict takes: whole runs of pytest, each as a multiple of a plain torch test's.

python -m benchmarks.verdict
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

PLAIN = """
import torch

def test_softmax():
    assert torch.allclose(torch.randn(8, 512).softmax(-1).sum(-1), torch.ones(8))
"""
HEADER = """
import numpy as np
import pytest
import torch
from pytest_hwparity import edge_shapes, mixed, within_rounding

def kernel(x):
    return torch.softmax(x, -1)

def reference(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)

@pytest.mark.torch"""
CHECK = """
def test_softmax(hw):
    hw.check(kernel, inputs=lambda rng: mixed(rng, (8, 512)), reference=reference, accept=within_rounding())
"""
SWEEP = """
@pytest.mark.shapes(*edge_shapes())
def test_softmax(hw, shape):
    hw.sweep(kernel, inputs=lambda draw: (draw(shape),), reference=reference, accept=within_rounding())
"""
VERIFY = """
def test_softmax(hw):
    def formula(x):
        e = (x - x.detach().amax(-1, keepdim=True)).exp()
        return e / e.sum(-1, keepdim=True)

    hw.verify(formula, kernel, (torch.randn(8, 512, requires_grad=True),))
"""
RUNS = {
    "a plain torch test": PLAIN,
    "one `hw.check`": HEADER + CHECK,
    "`hw.sweep` over `edge_shapes()`": HEADER + SWEEP,
    "one `hw.verify`, with the gradient": HEADER + VERIFY,
}


class Seconds(NamedTuple):
    clock: float
    cpu: float


def run(source: str) -> Seconds:
    def now() -> Seconds:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return Seconds(time.perf_counter(), children.ru_utime + children.ru_stime)

    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    # The development environment has these, and they would flatter the ratios by slowing the plain test.
    extras = [f"-pno:{name}" for name in ("randomly", "benchmark", "rerunfailures", "pytest_cov")]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_softmax.py").write_text(source)
        before = now()
        command = [sys.executable, "-m", "pytest", "-q", *extras]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
        after = now()
    assert done.returncode == 0, done.stdout.decode()
    return Seconds(after.clock - before.clock, after.cpu - before.cpu)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    run(PLAIN)  # fills the disk's cache
    rounds = [[run(source) for source in RUNS.values()] for _ in range(repeats)]
    print("| Run | Seconds | Ratio | CPU seconds | CPU ratio |\n| --- | --- | --- | --- | --- |")
    for index, name in enumerate(RUNS):
        cells = []
        for kind in range(len(Seconds._fields)):
            cells.append(statistics.median(times[index][kind] for times in rounds))
            cells.append(statistics.median(times[index][kind] / times[0][kind] for times in rounds))
        print(f"| {name} | {' | '.join(f'{cell:.1f}' for cell in cells)} |")


if __name__ == "__main__":
    main()
