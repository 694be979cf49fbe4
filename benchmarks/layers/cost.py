"""Time beside Polygraphy, and memory as a model deepens. Run: python -m benchmarks.layers.cost"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from benchmarks.layers.faults import FAULTS, ORT
from benchmarks.layers.models import inputs_of, model_file

LAYERS = [sys.executable, str(Path(sys.executable).with_name("hwparity")), "layers"]
#: Each tensor of the deepening model is 1 MiB.
SHAPE, MEMORY = (256, 1024), 96


def measured(command, folder):
    """Its output, its seconds elapsed and of processor time, and the MiB of its largest process."""
    start = time.perf_counter()
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return output, time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def plant(name, models, folder):
    fault = next(fault for fault in FAULTS if fault.model == name and ORT in fault.devices)
    clean = str(model_file(name, models).absolute())
    guilty = fault.write(clean, folder / "faulty.onnx")
    np.savez(folder / "inputs.npz", **inputs_of(name, 0))
    return fault.what, clean, guilty


def beside_polygraphy(name, models, rounds, folder):
    # Elsewhere, since a command's peak memory starts from that of the process that runs it.
    with ProcessPoolExecutor(1) as pool:
        what, clean, guilty = pool.submit(plant, name, models, folder).result()
    (folder / "feed.py").write_text("import numpy\ndef load_data(): yield dict(numpy.load('inputs.npz'))\n")
    polygraphy = [sys.executable, "-c", "import sys, polygraphy.tools as t; sys.exit(t.main())", "run"]
    marked = ["--onnxrt", "--onnx-outputs", "mark", "all", "--data-loader-script", "feed.py"]
    ours = ["faulty.onnx", "--device", "onnxruntime", "--reference", clean, "--inputs", "inputs.npz"]
    tools = {
        "hwparity layers": [[*LAYERS, *ours]],
        "Polygraphy": [
            [*polygraphy, clean, *marked, "--save-outputs", "clean.json"],
            [*polygraphy, "faulty.onnx", *marked, "--load-outputs", "clean.json", "--fail-fast"],
        ],
    }
    costs = {tool: [] for tool in tools}
    # Interleaved, so that a busy machine slows both alike.
    for _ in range(rounds):
        for tool, commands in tools.items():
            outputs, elapsed, processor, memory = zip(*(measured(c, folder) for c in commands), strict=True)
            assert guilty in outputs[-1][-2000:], outputs[-1][-2000:]
            costs[tool].append((sum(elapsed), sum(processor), max(memory)))
    print(f"{name} on ONNX Runtime, {what}; medians of {rounds}")
    for tool, rows in costs.items():
        print("  {:<16} {:5.1f} s elapsed {:5.1f} s processor {:6.0f} MiB".format(tool, *np.median(rows, 0)))


def chain(path, depth, wrong=None):
    """No weights, so that only the tapped tensors grow with the depth."""
    kinds = ["Tanh" if index == wrong else "Sin" if index % 2 else "Atan" for index in range(depth)]
    nodes = [helper.make_node(kind, [f"t{i}"], [f"t{i + 1}"], f"layer{i}") for i, kind in enumerate(kinds)]
    ends = ([helper.make_tensor_value_info(f"t{i}", onnx.TensorProto.FLOAT, SHAPE)] for i in (0, depth))
    graph = helper.make_graph(nodes, "chain", *ends)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)


def memory_by_depth(depth, folder):
    print(f"a chain of layers of 1 MiB each, with --memory {MEMORY}")
    for device in "onnxruntime", "CPU":
        for layers in depth, 10 * depth:
            chain(folder / "clean.onnx", layers)
            chain(folder / "faulty.onnx", layers, wrong=5)
            options = ["--reference", "clean.onnx", "--device", device, "--memory", str(MEMORY), "--json"]
            output, _, processor, memory = measured([*LAYERS, "faulty.onnx", *options], folder)
            assert json.loads(output)["blamed"] == ["layer5"], output
            print(f"  {device:<12}{layers:5} layers {memory:6.0f} MiB {processor:5.1f} s processor")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--polygraphy", nargs="*", default=[], metavar="MODEL", help="needs it on PYTHONPATH")
    parser.add_argument("--depth", type=int, default=40, help="of the shallower chain; 0 leaves them out")
    parser.add_argument("--folder", type=Path, default=Path("build/layers"), help="keeps the exported models")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.depth:
            memory_by_depth(arguments.depth, Path(scratch))
        for name in arguments.polygraphy:
            beside_polygraphy(name, arguments.folder, arguments.rounds, Path(scratch))


if __name__ == "__main__":
    main()
