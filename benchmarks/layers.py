"""What blame costs on MiniLM, as a multiple of one compile and inference. Run: python -m benchmarks.layers"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from pytest_hwparity.blame.steps import Steps
from pytest_hwparity.families.openvino.device import target_named
from pytest_hwparity.families.openvino.feeds import feeds_for, suited
from pytest_hwparity.families.openvino.layers import LayerOptions, blame_layers
from pytest_hwparity.families.openvino.model import Target
from pytest_hwparity.families.openvino.runtime import explain_or_raise, ov
from tests.models import minilm_path
from tests.openvino.networks import one_percent, planted

GUILTY = "/encoder/layer.3/intermediate/dense/MatMul"
SHAPE = (1, 128)
LIMIT = 10


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", action="store_true", help="print when each step of blame starts")
    arguments = parser.parse_args()
    original, core = minilm_path(), ov.Core()
    target = Target(core, "CPU", {})
    with tempfile.TemporaryDirectory() as folder:
        faulty = planted(core.read_model(original), {GUILTY: one_percent}, Path(folder, "faulty.xml"))
        feeds = feeds_for(core.read_model(faulty), None, {"": SHAPE}, suited(0))

        def against(reference):
            start = time.perf_counter()
            steps = Steps(
                explain_or_raise,
                lambda step, _: arguments.steps and print(f"{time.perf_counter() - start:6.2f} {step}"),
            )
            report, _ = blame_layers(
                LayerOptions(faulty, reference, shapes={"": SHAPE}), target, target_named, steps
            )
            assert report["blamed"] == [GUILTY], report["blamed"]

        work = {
            "one compile and inference": lambda: target.compile(core.read_model(faulty)).infer(feeds),
            "blame against the original": lambda: against(original),
            "blame against ONNX Runtime": lambda: against(f"onnxruntime:{original}"),
        }
        target.compile(core.read_model(faulty)).infer(feeds)
        # Interleaved, so that a busy machine slows every row alike.
        rounds = [[seconds(job) for job in work.values()] for _ in range(arguments.rounds)]
    wall, processor = np.median(rounds, axis=0).T
    print(f"MiniLM with float16 weights and a planted fault, {SHAPE} tokens, median of {arguments.rounds}")
    print(f"{'':<28}{'elapsed':>17}{'processor':>17}")
    for row, name in enumerate(work):
        print(f"{name:<28}", *(f"{t[row]:6.2f} s {t[row] / t[0]:5.1f} x" for t in (wall, processor)))
    return int(max(wall) > LIMIT * wall[0])


def seconds(job):
    wall, processor = time.perf_counter(), time.process_time()
    job()
    return time.perf_counter() - wall, time.process_time() - processor


if __name__ == "__main__":
    sys.exit(main())
