"""Whether planted faults are blamed first, and clean models not at all. Run: python -m benchmarks.layers"""

import argparse
import sys
import tempfile
import time
from functools import partial
from importlib import import_module
from pathlib import Path

from benchmarks.layers.faults import BF16, F32, FAULTS, GPT, MINILM, ORT, WHISPER
from benchmarks.layers.models import inputs_of, model_file
from pytest_hwparity.blame.options import ModelOptions
from pytest_hwparity.blame.report import layer_lines
from pytest_hwparity.blame.search import blame
from pytest_hwparity.blame.steps import Steps

DEVICES = {ORT: "CPU", F32: "CPU", BF16: "CPU,INFERENCE_PRECISION_HINT=bf16"}
#: Ties in a quantiser depend on the input, so the clean int8 model gets several.
CLEAN_RUNS = {GPT: 1, WHISPER: 1, MINILM: 4}


def run(device, model, reference, inputs, steps=None):
    family = import_module(f"pytest_hwparity.families.{device.split()[0]}.layers")
    options = ModelOptions(model, reference, inputs=inputs)
    return blame(options, partial(family.open_sides, DEVICES[device]), steps or Steps())[0]


def cases(folder, seed, wanted):
    """Each one's title, device, model, clean model, inputs, guilty layer and cause."""
    for name, count in CLEAN_RUNS.items():
        for device in DEVICES:
            for draw in range(seed, seed + count):
                if wanted(title := f"{name}, {device}: clean, seed {draw}"):
                    clean = model_file(name, folder)
                    yield title, device, clean, clean, inputs_of(name, draw), None, ""
    with tempfile.TemporaryDirectory() as scratch:
        for fault in FAULTS:
            faulty, guilty = Path(scratch, "faulty.onnx"), None
            for device in fault.devices:
                if wanted(title := f"{fault.model}, {device}: fault, {fault.what}"):
                    clean = model_file(fault.model, folder)
                    guilty = guilty or fault.write(clean, faulty)
                    yield title, device, faulty, clean, inputs_of(fault.model, seed), guilty, fault.cause


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose titles have all of these")
    parser.add_argument("--folder", type=Path, default=Path("build/layers"), help="keeps the exported models")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="print every report, not only wrong ones")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    scores = {
        "clean and passed": [],
        "guilty layer first": [],
        "no other layer blamed": [],
        "cause named": [],
    }
    chosen = cases(arguments.folder, arguments.seed, lambda title: all(w in title for w in arguments.words))
    for title, device, model, clean, inputs, guilty, cause in chosen:
        start = time.process_time()
        report = run(device, model, f"onnxruntime:{clean}", inputs)
        # OpenVINO makes several operations of some nodes, and names the others after it. Where
        # several nodes were planted in the place of one, any of them is the guilty layer.
        named = [name == guilty or name.startswith((f"{guilty}/", "planted_")) for name in report["blamed"]]
        causes = [found["id"] for layer in report["layers"][:1] for found in layer.get("explanations", [])]
        if guilty is None:
            marks = {"clean and passed": report["passed"]}
        else:
            marks = {"guilty layer first": named[:1] == [True], "no other layer blamed": all(named)}
            marks |= {"cause named": causes[:1] == [cause]} if cause else {}
        for score, mark in marks.items():
            scores[score].append(mark)
        right, output = all(marks.values()), report["outputs"][0]
        print(
            f"{'right' if right else 'WRONG'}  {title:<66}{time.process_time() - start:5.1f} s  output "
            f"{float(output['error']):.0e} {'passed' if output['passed'] else 'failed'}  {' '.join(causes)}",
            flush=True,
        )
        if arguments.verbose or not right:
            print(*layer_lines(report), sep="\n", flush=True)
    for score, marks in scores.items():
        print(f"{score}: {sum(marks)} of {len(marks)}")
    return int(not all(map(all, scores.values())))


if __name__ == "__main__":
    sys.exit(main())
