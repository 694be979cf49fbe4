"""Dump an OpenVINO model's layers, or compare two dumps. Takes cpu_dump_check.py's command line.

With one folder, runs MODEL and dumps it there. With two folders or two .ieb files, compares the first with
the second. Exits 0 for a match, 1 for a mismatch and 2 for unusable input.
"""

from __future__ import annotations

import argparse
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from pytest_hwparity.cli.arguments import limit
from pytest_hwparity.cli.model_runs import add_run_options, on_devices, shapes_of
from pytest_hwparity.cli.output import make_way_for_page, show

_VIEWER = Path("dump-check.html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dumps", type=Path, nargs="+", metavar="DUMP", help="one folder to write, or two folders or files")
    add("-m", "--model", type=Path, help="an IR or ONNX file; in a comparison, it marks the output layers")
    add("-atol", "--atol", type=limit, default=1e-8, help="absolute tolerance (default: 1e-8)")
    add("-rtol", "--rtol", type=limit, default=1e-4, help="relative tolerance (default: 1e-4)")
    add("-v", action="store_true", dest="view", help=f"write the errors as images to {_VIEWER}")
    add("--html", type=Path, metavar="FILE", help="the same as -v, to another file")
    add("-p", "--ports", type=str.upper, choices=["OUT", "IN", "ALL"], default="OUT", help="what to dump")
    add(
        "--ov-version",
        metavar="VERSION[,VERSION]",
        help="the release that wrote the dumps, or each side's, where the files leave their types open",
    )
    add_run_options(parser, "GPU or CPU,INFERENCE_PRECISION_HINT=bf16")


def run(arguments: argparse.Namespace) -> int:
    if len(arguments.dumps) > 2:
        raise ValueError("give one folder to dump into, or two folders or files to compare")
    return _dump(arguments, *arguments.dumps) if len(arguments.dumps) == 1 else _compare(arguments)


def _dump(arguments: argparse.Namespace, folder: Path) -> int:
    if arguments.model is None:
        raise ValueError(f"give -m MODEL to dump into {folder}, or a second dump to compare it with")
    _require_openvino()
    from pytest_hwparity.blame.report import left_out_lines, ran_on
    from pytest_hwparity.families.openvino.dumping import dump_model
    from pytest_hwparity.families.openvino.readers import ieb_paths
    from pytest_hwparity.files.versions import FORMAT_VERSION

    what = arguments.ports, arguments.inputs, shapes_of(arguments.shape), arguments.memory
    work = partial(dump_model, arguments.model, folder, arguments.device, *what)
    dumped = on_devices(work, "openvino", [arguments.device], arguments.timeout)
    report = {"format": "hwparity-dump", "version": FORMAT_VERSION, **dumped}
    report |= {"folder": str(folder), "files": len(ieb_paths(folder))}
    lines = [
        f"ran {ran_on({'model': arguments.model, **report['ran_on']})}",
        *report["crashes"],
        *left_out_lines("not dumped", report["not_tapped"]),
        f"wrote {report['files']:,} tensors to {folder}, and the runtime graph to {report['runtime_graph']}",
    ]
    show(report, lines, arguments.json)
    return 0


def _compare(arguments: argparse.Namespace) -> int:
    from pytest_hwparity.families.openvino.dump_comparison import DumpComparison, dump_lines
    from pytest_hwparity.report.page import write_page

    page = arguments.html or (_VIEWER if arguments.view else None)
    if page:
        make_way_for_page(page)
    first, second = arguments.dumps
    comparison = DumpComparison(first, second, arguments.ov_version, arguments.rtol, arguments.atol)
    outputs: set[str] = set()
    if first.is_dir() and arguments.model:
        _require_openvino()
        from pytest_hwparity.families.openvino.dumping import output_layers

        outputs = on_devices(partial(output_layers, arguments.model), "openvino", [], arguments.timeout)
    report = comparison.report(outputs, draw=bool(page))
    if page:
        write_page(page, "openvino/dumps.html", report=report)
    show(report, [*dump_lines(report), *([f"viewer: {page}"] if page else [])], arguments.json)
    return 0 if report["passed"] else 1


def _require_openvino() -> None:
    found = find_spec("openvino")
    if found is None or found.origin is None:
        raise ValueError("reading a model needs OpenVINO: install pytest-hwparity with its openvino extra")
