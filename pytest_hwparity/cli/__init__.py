"""The `hwparity` command.

Each module in `commands` is a subcommand. Its docstring is the help; it has `add_arguments(parser)`, and
`run(arguments)`, which returns the exit code: 0 for a match, 1 for a mismatch.
"""

from __future__ import annotations

import argparse
import json
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from pytest_hwparity.cli import commands
from pytest_hwparity.cli.output import print_lines, write
from pytest_hwparity.device import DeviceUnavailable

UNUSABLE_INPUT, INTERRUPTED = 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="hwparity", description="Check what a device computes.")
    parser.add_argument("--version", action="version", version=version("pytest-hwparity"))
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for found in pkgutil.iter_modules(commands.__path__):
        module = import_module(f"{commands.__name__}.{found.name}")
        about = module.__doc__ or ""
        subparser = subparsers.add_parser(
            found.name.replace("_", "-"), help=about.partition("\n")[0], description=about
        )
        subparser.add_argument("--json", action="store_true", help="print the result as JSON")
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    try:
        arguments = parser.parse_args(argv)
    finally:
        write(sys.stdout, "")  # --help is still in the buffer
    try:
        return int(arguments.run(arguments))
    except KeyboardInterrupt:
        return INTERRUPTED
    except (ValueError, OSError, DeviceUnavailable) as error:
        write(sys.stderr, f"hwparity {arguments.command}: {error}\n")
        if arguments.json:
            print_lines([json.dumps({"error": str(error)})])
        return UNUSABLE_INPUT
