"""List the devices of this machine, and why each absent family is absent."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict
from typing import Any

from pytest_hwparity.device import DeviceUnavailable
from pytest_hwparity.families import Families


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("families", nargs="*", metavar="FAMILY", help="list only these families")


def run(arguments: argparse.Namespace) -> int:
    families = Families()
    devices: list[dict[str, Any]] = []
    absent: dict[str, str] = {}
    lines = []
    for family in list(map(families.canonical, arguments.families)) or families.names:
        try:
            for info in families.discover(family):
                devices.append({"id": info.id, **asdict(info)})
                lines.append(str(info))
        except DeviceUnavailable as reason:
            absent[family] = str(reason)
            lines.append(f"{family} is absent: {reason}")
    print(
        json.dumps({"devices": devices, "absent": absent}, indent=2) if arguments.json else "\n".join(lines)
    )
    return 0
