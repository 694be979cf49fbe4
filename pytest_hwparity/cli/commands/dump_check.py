"""Dump an OpenVINO model's layers, or compare two dumps. Takes cpu_dump_check.py's command line.

With one folder, runs MODEL and dumps it there. With two folders or two .ieb files, compares the first with
the second. Exits 0 for a match, 1 for a mismatch and 2 for unusable input.
"""

from __future__ import annotations

import argparse
from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_hwparity.cli import models
from pytest_hwparity.cli.arguments import limit
from pytest_hwparity.cli.output import make_way_for_page, show

if TYPE_CHECKING:
    from pytest_hwparity.report.dumps import DumpPair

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
    models.add_run_options(parser)


def run(arguments: argparse.Namespace) -> int:
    if len(arguments.dumps) > 2:
        raise ValueError("give one folder to dump into, or two folders or files to compare")
    return _dump(arguments, *arguments.dumps) if len(arguments.dumps) == 1 else _compare(arguments)


def _dump(arguments: argparse.Namespace, folder: Path) -> int:
    if arguments.model is None:
        raise ValueError(f"give -m MODEL to dump into {folder}, or a second dump to compare it with")
    models.require_openvino()
    from pytest_hwparity.families.openvino.dumping import Dumping
    from pytest_hwparity.files.ieb_folder import ieb_paths
    from pytest_hwparity.files.versions import FORMAT_VERSION
    from pytest_hwparity.report.layers import left_out_lines, ran_on

    shapes = models.shapes_of(arguments.shape)
    job = Dumping(
        arguments.model, folder, arguments.device, arguments.ports, arguments.inputs, shapes, arguments.memory
    )
    dumped = models.in_child(job, [arguments.device], arguments.timeout)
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
    from pytest_hwparity.files.versions import FORMAT_VERSION
    from pytest_hwparity.report.dumps import DumpJudge, dump_lines, largest_errors
    from pytest_hwparity.report.page import write_page
    from pytest_hwparity.report.progress import progress

    first, second = arguments.dumps
    page = arguments.html or (_VIEWER if arguments.view else None)
    if page:
        make_way_for_page(page)
    pairs = _pairs(first, second, arguments.ov_version)
    outputs = _output_layers(arguments) if first.is_dir() and arguments.model else set()
    judge = DumpJudge(arguments.rtol, arguments.atol, outputs, flatten=first.is_file(), draw=bool(page))
    results: list[dict[str, Any]] = []
    steps = {next(dump.where for dump in pair if dump): pair for pair in pairs}
    with progress({step: got.size if got and want else 0 for step, (got, want) in steps.items()}) as begin:
        for step, pair in steps.items():
            begin(step)
            results.append(judge(*pair))

    notes = list(dict.fromkeys(note for result in results for note in result.pop("notes")))
    if first.samefile(second):
        notes.append("both sides are the same path, so a match proves nothing")
    if first.is_dir() and not any(result["output"] for result in results):
        notes.append("neither folder holds a model output")
    counts = Counter(result["status"] for result in results)
    tally = ", ".join(
        f"{counts[status]:,} {status}" for status in ("OK", "FAILED", "SKIPPED") if counts[status]
    )
    report = {
        "format": "hwparity-dump-check",
        "version": FORMAT_VERSION,
        "first": str(first),
        "second": str(second),
        "passed": not counts["FAILED"],
        "summary": f"{'Fail' if counts['FAILED'] else 'Pass'}: {tally}",
        "largest_error": largest_errors(results),
        "notes": notes,
        "layers": results,
    }
    if page:
        write_page(page, "dumps.html", report=report)
    show(report, [*dump_lines(report), *([f"viewer: {page}"] if page else [])], arguments.json)
    return 1 if counts["FAILED"] else 0


def _pairs(first: Path, second: Path, versions: str | None) -> list[DumpPair]:
    from pytest_hwparity.files.ieb_folder import read_dump, read_folder
    from pytest_hwparity.report.dumps import pair_dumps

    for path in (first, second):
        if not path.exists():
            raise ValueError(f"{path} does not exist")
    if first.is_dir() != second.is_dir():
        raise ValueError(f"one of {first} and {second} is a folder and one is a file; give two of a kind")
    left, comma, right = (versions or "").partition(",")
    sides = (first, left or None), (second, (right if comma else left) or None)
    pairs: list[DumpPair] = [(read_dump(*sides[0]), read_dump(*sides[1]))] if first.is_file() else []
    if first.is_dir():
        dumps = [read_folder(*side) for side in sides]
        if empty := [str(path) for (path, _), found in zip(sides, dumps, strict=True) if not found]:
            raise ValueError(f"nothing to compare: no .ieb files in {' or '.join(empty)}")
        pairs = pair_dumps(*dumps)
    common = [(got, want) for got, want in pairs if got and want]
    if not any(got.size or want.size for got, want in common):
        problem = "every tensor is empty" if common else "the folders have no layer name in common"
        raise ValueError(f"nothing to compare: {problem}")
    if len(common) < len(pairs) and all(
        got.name.startswith("Input_") and not got.is_output for got, _ in common
    ):
        raise ValueError(
            "nothing to compare: the folders have no layer name in common but the model's inputs"
        )
    return pairs


def _output_layers(arguments: argparse.Namespace) -> set[str]:
    models.require_openvino()
    from pytest_hwparity.families.openvino.dumping import output_layers

    return models.in_child(partial(output_layers, arguments.model), [], arguments.timeout)
