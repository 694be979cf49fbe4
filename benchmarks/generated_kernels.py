"""`hwparity verify` on problems in KernelBench's format, beside KernelBench's own `allclose`.

    python -m benchmarks.generated_kernels FOLDER... [--only same|float16] [--out results.jsonl]

Each problem's `Model` is its own candidate twice: as it is, and with its inputs secretly rounded to float16.
All are judged in this one process, which saves starting one for each. Results already in --out are kept.
"""

import argparse
import json
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch

from pytest_hwparity.families.torch.device import TorchDevice
from pytest_hwparity.families.torch.generated.pairs import FilePair, Job
from pytest_hwparity.families.torch.generated.sizes import SizeChooser
from pytest_hwparity.families.torch.generated.source import SizedFile
from pytest_hwparity.families.torch.generated.verdict import Judging
from pytest_hwparity.guard.memory import growing_by_at_most
from pytest_hwparity.results import Observer

CANDIDATES = {
    "same": "\n\nclass ModelNew(Model):\n    pass\n",
    "float16": """

class ModelNew(Model):
    def forward(self, *inputs):
        floats = [isinstance(x, torch.Tensor) and x.is_floating_point() for x in inputs]
        return super().forward(*(x.half().to(x.dtype) if f else x for x, f in zip(inputs, floats)))
""",
}
SECONDS, BYTES = 240, 8 << 30


def allclose_passes(problem, candidate):
    """KernelBench's rule for float32, at our shrunk sizes: five draws, within 1e-4, in training mode."""
    sizes = SizeChooser(SizedFile(problem), {}).shrunk()
    module, models = SizedFile(candidate).run(sizes, {}), []
    for kind in (module.Model, module.ModelNew):
        torch.manual_seed(42)
        models.append(kind(*module.get_init_inputs()))
    for seed in range(5):
        torch.manual_seed(seed)
        inputs = module.get_inputs()
        with torch.no_grad():
            if not torch.allclose(*(model(*inputs) for model in models), atol=1e-4, rtol=1e-4):
                return False
    return True


def judge(problem, kind, folder):
    candidate = folder / "candidate.py"
    candidate.write_text(problem.read_text() + CANDIDATES[kind])
    verdict, start = FilePair(problem.name, problem, candidate).verdict(), time.process_time()
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    with growing_by_at_most(BYTES):
        Judging(verdict, Job(), TorchDevice(TorchDevice.find("cpu")), Observer(), lambda: None).run()
        seconds = time.process_time() - start
        allclose = allclose_passes(problem, candidate) if verdict.verdict != "no verdict" else None
    return {**vars(verdict), "kind": kind, "seconds": seconds, "allclose": allclose}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="+", type=Path)
    parser.add_argument("--only", choices=CANDIDATES)
    parser.add_argument("--out", type=Path, default=Path("generated_kernels.jsonl"))
    arguments = parser.parse_args()
    problems = [file for path in arguments.problems for file in sorted(path.glob("*.py")) or [path]]
    arguments.out.touch()
    rows = [json.loads(line) for line in arguments.out.read_text().splitlines()]
    with tempfile.TemporaryDirectory() as folder, arguments.out.open("a") as out:
        for problem in problems:
            for kind in [arguments.only] if arguments.only else CANDIDATES:
                if not any((row["problem"], row["kind"]) == (str(problem), kind) for row in rows):
                    rows.append(row := judge(problem, kind, Path(folder)))
                    print(json.dumps(row), file=out, flush=True)
                    print(f"{problem.name} {kind}: {row['verdict']} in {row['seconds']:.1f} s", flush=True)
    for kind in CANDIDATES:
        if own := [row for row in rows if row["kind"] == kind]:
            seconds = sorted(row["seconds"] for row in own)[len(own) // 2]
            print(f"{kind}: {dict(Counter(row['verdict'] for row in own))}, median {seconds:.1f} s of CPU")
            print(f"  allclose fails {sum(row['allclose'] is False for row in own)} of {len(own)}")


if __name__ == "__main__":
    main()
