"""Measure how a device's arithmetic works: subnormals, rounding, NaN, overflow and matmul's precision.

It describes and does not judge. Exits 0 with answers, 1 if a probe hung, crashed or raised, and 2 if the
device could answer none.
"""

from __future__ import annotations

import argparse

from pytest_hwparity.cli import device_tasks
from pytest_hwparity.cli.output import say, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    device_tasks.add_device_options(parser)
    parser.add_argument(
        "--dtype", action="append", default=[], metavar="FORMATS", help="only these, as in float32,bf16"
    )


def run(arguments: argparse.Namespace) -> int:
    from pytest_hwparity.files.versions import FORMAT_VERSION
    from pytest_hwparity.operators.cases import formats_named
    from pytest_hwparity.operators.fingerprint import PROBES, Experiment
    from pytest_hwparity.operators.table import FLOATS
    from pytest_hwparity.report.operators import about_device, fingerprint_lines

    probes = [Experiment(name, dtype) for dtype in formats_named(arguments.dtype, FLOATS) for name in PROBES]
    info = device_tasks.chosen_device(arguments)
    outcomes = device_tasks.run_tasks(info, probes, arguments)
    rows = [
        value or probe.row("failed", fault=fault)
        for probe, (value, fault) in zip(probes, outcomes, strict=False)
    ]
    rows += [probe.row("not run") for probe in probes[len(rows) :]]
    report = {
        "format": "hwparity-fingerprint",
        "version": FORMAT_VERSION,
        **about_device(info),
        "results": rows,
    }
    show(report, fingerprint_lines(report), arguments.json)
    # An unsupported operator has a reason, and so has one that gets 2 + 1 wrong.
    if all("reason" in row for row in rows):
        say(f"nothing was measured: {rows[0]['reason']}")
        return 2
    return 1 if any(row["answer"] in ("failed", "not run") for row in rows) else 0
