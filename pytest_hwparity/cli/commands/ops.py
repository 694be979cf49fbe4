"""Check a device's operators against higher-precision references.

Accuracy, special values and subnormals are judged apart. Exits 0 if all that ran conforms or is a known
deviation; 1 for any other deviation, a hang, a crash or a stale entry; and 2 if nothing could be checked.
"""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from pytest_hwparity.cli import device_tasks
from pytest_hwparity.cli.output import make_way_for_page, say, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    device_tasks.add_device_options(parser)
    add = parser.add_argument
    add("--op", action="append", default=[], metavar="NAMES", help="only these, as in exp,log*,astype")
    add("--dtype", action="append", default=[], metavar="FORMATS", help="only these, as in float32,bf16")
    depth = parser.add_mutually_exclusive_group().add_argument
    depth("--smallest", action="store_true", help="a quick subset of about a thousand inputs each")
    depth(
        "--exhaustive", action="store_true", help="every float32, for the unary operators and casts in --op"
    )
    add("--known", type=Path, metavar="FILE", help="a TOML file of the deviations to expect")
    add(
        "--write-known", type=Path, metavar="FILE", help="record this run's deviations there, and expect them"
    )
    add("--html", type=Path, metavar="FILE", help="also write a page that plots error against input")
    add("--list", action="store_true", help="print the operators with their bounds, and run nothing")


def run(arguments: argparse.Namespace) -> int:
    from pytest_hwparity.checks.operators.batches import Depth, can_be_exhaustive
    from pytest_hwparity.checks.operators.cases import select
    from pytest_hwparity.checks.operators.known import Known
    from pytest_hwparity.checks.operators.table import OPERATORS
    from pytest_hwparity.cli.operator_output import list_operators, write_operator_page
    from pytest_hwparity.report.operators import operator_lines, operator_report, worst_of

    cases = select(arguments.op, arguments.dtype)
    if arguments.list:
        return list_operators(cases, arguments.json)
    if arguments.exhaustive and not arguments.op:
        raise ValueError(
            "--exhaustive takes minutes for each operator; name them with --op, or give --op '*'"
        )
    if arguments.exhaustive and not any(can_be_exhaustive(OPERATORS[case.op], case.dtype) for case in cases):
        raise ValueError("--exhaustive is for unary operators and casts in float32, and none was selected")
    if arguments.write_known and arguments.known:
        raise ValueError("--write-known reads the file that it writes; leave out --known")
    baseline = arguments.write_known
    known = Known(baseline if baseline and baseline.exists() else arguments.known)
    if arguments.html:
        make_way_for_page(arguments.html)
    info = device_tasks.chosen_device(arguments)
    depth: Depth = "smallest" if arguments.smallest else "exhaustive" if arguments.exhaustive else "default"
    cases = [replace(case, depth=depth, plotted=bool(arguments.html)) for case in cases]

    outcomes = device_tasks.run_tasks(info, cases, arguments)
    rows = [value or case.failed(fault) for case, (value, fault) in zip(cases, outcomes, strict=False)]
    if baseline:
        known.write(baseline, rows, info, worst_of, complete=depth != "smallest")
        known = Known(baseline)
    for row in rows:
        known.apply(row, info, complete=depth != "smallest")
    report = operator_report(info, depth, rows, [str(case) for case in cases[len(rows) :]])
    if arguments.html:
        write_operator_page(arguments.html, report)
    for row in rows:
        row.pop("curve", None)
    show(report, operator_lines(report), arguments.json)
    if report["counts"]["unsupported"] == len(cases):
        say(f"nothing was checked: {rows[0]['reason']}")
        return 2
    return 0 if report["passed"] else 1
