"""List what changed between two reports: failures, fixes, tests that no longer ran, and bits that moved.

Exits 0 if nothing is worse and nothing moved, 1 if anything is, and 2 if the reports cannot be compared.
"""

from __future__ import annotations

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "old", type=Path, metavar="OLD", help="a folder of --hw-report, or its report.json or index.html"
    )
    parser.add_argument("new", type=Path, metavar="NEW", help="the same, of a later run")


def run(arguments: argparse.Namespace) -> int:
    from pytest_hwparity.cli.output import show
    from pytest_hwparity.report.drift.changes import diff
    from pytest_hwparity.report.drift.reading import load
    from pytest_hwparity.report.drift.text import diff_lines

    found = diff(load(arguments.old), load(arguments.new))
    show(found, diff_lines(found), arguments.json)
    return {"match": 0, "drift": 1, "incomplete": 2}[found["status"]]
