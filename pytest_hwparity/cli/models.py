"""What the commands that run OpenVINO models share."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from pytest_hwparity.cli.arguments import limit, make_way_for_page

__all__ = [
    "add_run_options",
    "in_child",
    "limit",
    "make_way_for_page",
    "require_openvino",
    "shapes_of",
    "show",
]

T = TypeVar("T")


def add_run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("running the model").add_argument
    add("--device", default="CPU", help="as in GPU or CPU,INFERENCE_PRECISION_HINT=bf16 (default: CPU)")
    add("--inputs", type=Path, metavar="FILE", help="an .npz of inputs by name; those left out are drawn")
    add(
        "--shape",
        action="append",
        default=[],
        metavar="[NAME=]SIZES",
        help="as in input_ids=1,128; may be repeated. Without a name, it is for every dynamic input",
    )
    add(
        "--memory",
        type=limit,
        default=1024,
        metavar="MIB",
        help="tapped tensors held at once (default: 1024)",
    )
    add(
        "--timeout", type=limit, default=600, metavar="SECONDS", help="for each step (default: 600; 0: a day)"
    )


def shapes_of(options: Sequence[str]) -> dict[str, tuple[int, ...]]:
    from pytest_hwparity.files.stored import Layout

    named = (option.rpartition("=") for option in options)
    return {name.strip(): Layout.parse(None, sizes).shape or () for name, _, sizes in named}


def require_openvino() -> None:
    found = find_spec("openvino")
    if found is None or found.origin is None:
        raise ValueError("reading a model needs OpenVINO: install pytest-hwparity with its openvino extra")


def in_child(work: Callable[[Any], T], arguments: argparse.Namespace) -> T:
    from pytest_hwparity.families.openvino.isolation import isolated
    from pytest_hwparity.report.layers import step_progress

    with step_progress() as announce:
        return isolated(work, announce, arguments.timeout or float("inf"))


def show(report: dict[str, Any], lines: Sequence[str], arguments: argparse.Namespace) -> None:
    from pytest_hwparity.report.finding import without_heatmaps

    text = (
        json.dumps(without_heatmaps(report), indent=2, allow_nan=False)
        if arguments.json
        else "\n".join(lines)
    )
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
