"""Compare two tensor files, or two folders of them.

Reads .npy, .npz, .safetensors, .ieb and raw files. The check is bitwise unless limits are given; then all
of them must hold. Exits 0 for a match, 1 for a mismatch and 2 for unusable input.
"""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_hwparity.cli.arguments import limit
from pytest_hwparity.cli.output import make_way_for_page, show

if TYPE_CHECKING:
    from pytest_hwparity.files.matching import Match
    from pytest_hwparity.report.file_comparison import Assertion


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("actual", type=Path, metavar="ACTUAL", help="what the device computed")
    parser.add_argument("expected", type=Path, metavar="EXPECTED", help="what it should equal")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a page with heatmaps")
    raw = parser.add_argument_group("raw files, which are little-endian and row-major")
    raw.add_argument(
        "--dtype", help="their format, such as float16; also that of bits saved as void or unsigned"
    )
    raw.add_argument("--shape", help="their shape, such as 64,64 (default: the other side's, or else flat)")
    limits = parser.add_argument_group("limits")
    for flag, metavar, about in (
        ("--psnr", "DB", "the lowest PSNR; any NaN or infinity fails"),
        ("--max-abs", "ERROR", "the largest error of any element"),
        (
            "--peak",
            "VALUE",
            "the peak for PSNR (default: EXPECTED's largest magnitude); alone, implies --psnr 60",
        ),
        ("--ulp", "STEPS", "the largest distance, in steps of ACTUAL's format"),
        ("--rtol", "R", "abs(actual - expected) <= atol + rtol * abs(expected)"),
        ("--atol", "A", "if only one of the two is given, the other has the format's default"),
    ):
        limits.add_argument(flag, type=limit, metavar=metavar, help=about)


def run(arguments: argparse.Namespace) -> int:
    from pytest_hwparity.files.versions import FORMAT_VERSION
    from pytest_hwparity.report.dumps import settle_dumps
    from pytest_hwparity.report.file_comparison import result_lines
    from pytest_hwparity.report.page import write_page

    if arguments.html:
        make_way_for_page(arguments.html)
    matches, notes = _find_tensors(arguments)
    notes += settle_dumps(matches, _assertions(arguments))
    results = _judge(matches, arguments)
    wrong = sum(not result["passed"] for result in results)
    count = f"{len(results):,} tensor{'s' * (len(results) != 1)}"
    report = {
        "format": "hwparity-compare",
        "version": FORMAT_VERSION,
        "actual": str(arguments.actual),
        "expected": str(arguments.expected),
        "passed": not wrong,
        "summary": f"mismatch: {wrong:,} of {count}" if wrong else f"match: {count}",
        "notes": notes,
        "tensors": results,
    }
    if arguments.html:
        write_page(arguments.html, "compare.html", report=report)
    lines = [*result_lines(results), *(f"note: {note}" for note in notes), str(report["summary"])]
    show(report, lines, arguments.json)
    return 1 if wrong else 0


def _find_tensors(arguments: argparse.Namespace) -> tuple[dict[str, Match], list[str]]:
    """Every header is checked before any data is read."""
    from pytest_hwparity.files.described import reconcile
    from pytest_hwparity.files.matching import match_up
    from pytest_hwparity.files.sources import read_source
    from pytest_hwparity.files.stored import Layout

    layout = Layout.parse(arguments.dtype, arguments.shape)
    actual, expected = read_source(arguments.actual, layout), read_source(arguments.expected, layout)
    notes = reconcile((actual, expected), layout)
    matches = match_up(actual, expected)
    if ignored := [str(path) for path in (*actual.ignored, *expected.ignored)]:
        more = f" and {len(ignored) - 8:,} more" if len(ignored) > 8 else ""
        hint = "" if layout.format else " (raw files need --dtype)"
        notes.append(f"not read as tensors{hint}: {', '.join(ignored[:8])}{more}")
    if not any(tensor and tensor.size for match in matches.values() for tensor in match):
        problem = "every tensor is empty" if matches else "neither side holds a tensor"
        raise ValueError("; ".join([f"nothing to compare: {problem}", *notes]))
    if arguments.actual.samefile(arguments.expected):
        notes.append("ACTUAL and EXPECTED are the same path, so a match proves nothing")
    return matches, notes


def _judge(matches: dict[str, Match], arguments: argparse.Namespace) -> list[dict[str, Any]]:
    from pytest_hwparity.report.file_comparison import judge_files
    from pytest_hwparity.report.progress import progress

    draw = bool(arguments.html)
    judged = judge_files(matches, _assertions(arguments), measure_equal=draw or arguments.json, draw=draw)
    results = []
    with progress({name: got.size if got and want else 0 for name, (got, want) in matches.items()}) as begin:
        for name in matches:
            begin(name)
            result = next(judged)
            message = result["message"].replace("use assert_ulp or assert_close", "give --ulp or --rtol")
            results.append(result | {"message": message})
    return results


def _assertions(given: argparse.Namespace) -> list[Assertion]:
    from pytest_hwparity.numerics.assertions import assert_bitwise, assert_close, assert_psnr, assert_ulp

    chosen: list[Assertion] = []
    if given.psnr is not None or given.peak is not None:
        floor = {} if given.psnr is None else {"min_db": given.psnr}
        chosen.append(partial(assert_psnr, **floor, max_abs=given.max_abs, peak=given.peak))
    elif given.max_abs is not None:
        chosen.append(partial(assert_close, rtol=0, atol=given.max_abs))
    if given.ulp is not None:
        chosen.append(partial(assert_ulp, max_ulp=given.ulp))
    if given.rtol is not None or given.atol is not None:
        chosen.append(partial(assert_close, rtol=given.rtol, atol=given.atol))
    return chosen or [assert_bitwise]
