"""Compare two tensor files, or two folders of them.

Reads numpy, safetensors, torch, ONNX, GGUF, HDF5, MATLAB and Polygraphy files, CSV and text, raw files, and
the formats that device families add. The check is bitwise unless limits are given; then all of them must
hold. Exits 0 for a match, 1 for a mismatch and 2 for unusable input.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_hwparity.cli.arguments import limit
from pytest_hwparity.cli.output import make_way_for_page, show
from pytest_hwparity.words import counted, some

if TYPE_CHECKING:
    from pytest_hwparity.files.matching import Match
    from pytest_hwparity.files.stored import RawLayout
    from pytest_hwparity.numerics.criteria import Criterion


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("actual", type=Path, metavar="ACTUAL", help="what the device computed")
    parser.add_argument("expected", type=Path, metavar="EXPECTED", help="what it should equal")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a page with heatmaps")
    for flag, about in (
        ("--only", "compare only the tensors with these names"),
        ("--skip", "leave out the tensors with these names"),
        ("--exclude", "leave out these paths below both folders, without opening them"),
    ):
        parser.add_argument(
            flag, action="append", default=[], metavar="GLOB", help=f"{about}; may be repeated"
        )
    parser.add_argument("--squeeze", action="store_true", help="ignore axes of length one")
    parser.add_argument(
        "--decimal", choices=("point", "comma"), help="the decimal mark of a text file that could have either"
    )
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
        ("--pcc", "R", "the lowest Pearson correlation, such as 0.9999; any NaN or infinity fails"),
        ("--ulp", "STEPS", "the largest distance, in steps of ACTUAL's format"),
        ("--rtol", "R", "abs(actual - expected) <= atol + rtol * abs(expected)"),
        ("--atol", "A", "if only one of the two is given, the other has the format's default"),
    ):
        limits.add_argument(flag, type=limit, metavar=metavar, help=about)


def run(arguments: argparse.Namespace) -> int:
    from pytest_hwparity.files.stored import RawLayout
    from pytest_hwparity.files.versions import FORMAT_VERSION
    from pytest_hwparity.report.file_comparison import add_heatmaps, result_lines, worst_first
    from pytest_hwparity.report.page import write_page

    if arguments.html:
        make_way_for_page(arguments.html)
    criteria = _criteria(arguments)
    layout = RawLayout.parse(arguments.dtype, arguments.shape, arguments.decimal)
    matches, notes, unchecked = _find_tensors(arguments, layout)
    notes += _settle_formats(matches, criteria, layout)
    results = _judge(matches, criteria, measure_equal=bool(arguments.html or arguments.json))
    failed = worst_first(results)
    wrong = len(failed)
    if unchecked and not wrong:
        raise ValueError(f"the tensors that were read match, but {unchecked}")
    count = counted(len(results), "tensor")
    report = {
        "format": "hwparity-compare",
        "version": FORMAT_VERSION,
        "actual": str(arguments.actual),
        "expected": str(arguments.expected),
        "passed": not wrong,
        "summary": f"mismatch: {wrong:,} of {count}" if wrong else f"match: {count}",
        "first": next((result["name"] for result in results if not result["passed"]), None),
        "worst": failed[0]["name"] if failed else None,
        "notes": notes,
        "tensors": results,
    }
    if arguments.html:
        add_heatmaps(failed, matches, criteria)
        write_page(arguments.html, "compare.html", report=report, failed=failed)
    lines = [*result_lines(results), *(f"note: {note}" for note in notes), str(report["summary"])]
    show(report, lines, arguments.json)
    return 1 if wrong else 0


def _find_tensors(
    arguments: argparse.Namespace, layout: RawLayout
) -> tuple[dict[str, Match], list[str], str]:
    """The tensors, notes, and a complaint about any files that may hold more."""
    from pytest_hwparity.files.matching import (
        match_up,
        read_source,
        reconcile,
        select,
        squeezed,
        unchecked_files,
    )

    sides = [read_source(path, layout, arguments.exclude) for path in (arguments.actual, arguments.expected)]
    notes = reconcile(sides, layout)
    found = match_up(*sides)
    matches = select(found, arguments.only, arguments.skip)
    if arguments.squeeze:
        matches = {name: squeezed(match) for name, match in matches.items()}
    if left_out := [name for name in found if name not in matches]:
        notes.append(f"left out by --only or --skip: {some(left_out, 8)}")
    if passed_over := [side.path / name for side in sides for name in (*side.unread, *side.documents)]:
        hint = "" if layout.format else " (raw files need --dtype)"
        notes.append(f"not read as tensors{hint}: {some(passed_over, 8)}")
    problems = [problem for side in sides for problem in side.problems][:8]
    notes += problems
    if excluded := [side.path / name for side in sides for name in side.excluded]:
        notes.append(f"left out by --exclude: {some(excluded, 8)}")
    if not any(tensor and tensor.size for match in matches.values() for tensor in match):
        problem = "neither side holds a tensor" if not found else "every tensor is empty"
        problem = "every tensor is left out" if found and not matches else problem
        raise ValueError("; ".join([f"nothing to compare: {problem}", *notes]))
    if arguments.actual.samefile(arguments.expected):
        notes.append("ACTUAL and EXPECTED are the same path, so a match proves nothing")
    if not (unchecked := unchecked_files(*sides)):
        return matches, notes, ""
    complaint = (
        f"these files may hold others and were not read: {some(unchecked, 8)}; convert them to .npy or "
        ".safetensors, give --dtype if they are raw, or leave them out with --exclude"
    )
    return matches, notes, "\n".join([complaint, *problems])


def _settle_formats(matches: dict[str, Match], criteria: Sequence[Criterion], layout: RawLayout) -> list[str]:
    from pytest_hwparity.files.readers import settle

    def passes(got: Any, want: Any) -> bool:
        return all(criterion.evaluate(got, want).passed for criterion in criteria)

    notes = []
    for name, (got, want) in matches.items():
        if got and want:
            got, want, said = settle(got, want, passes, layout.format)
            matches[name] = got, want
            notes += said
        notes += [note for tensor in (got, want) if tensor for note in tensor.notes]
    return list(dict.fromkeys(notes))


def _judge(
    matches: dict[str, Match], criteria: Sequence[Criterion], measure_equal: bool
) -> list[dict[str, Any]]:
    from pytest_hwparity.report.file_comparison import judge_stored
    from pytest_hwparity.report.progress import progress

    results = []
    with progress({name: got.size if got and want else 0 for name, (got, want) in matches.items()}) as begin:
        for name, sides in matches.items():
            begin(name)
            results.append(judge_stored(name, *sides, criteria, measure_equal=measure_equal))
    return results


def _criteria(given: argparse.Namespace) -> list[Criterion]:
    from pytest_hwparity.numerics.criteria import Bitwise, Close, Pcc, Psnr, Ulp

    chosen: list[Criterion] = []
    if given.psnr is not None or given.peak is not None:
        chosen.append(Psnr(Psnr.min_db if given.psnr is None else given.psnr, given.max_abs, given.peak))
    elif given.max_abs is not None:
        chosen.append(Close(rtol=0, atol=given.max_abs))
    if given.pcc is not None:
        if given.pcc > 1:
            raise ValueError(f"--pcc {given.pcc:g}: a correlation is at most 1; give one such as 0.9999")
        chosen.append(Pcc(given.pcc))
    if given.ulp is not None:
        chosen.append(Ulp(given.ulp))
    if given.rtol is not None or given.atol is not None:
        chosen.append(Close(given.rtol, given.atol))
    return chosen or [Bitwise()]
