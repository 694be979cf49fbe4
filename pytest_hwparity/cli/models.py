"""What the commands that run OpenVINO models share."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from pytest_hwparity.cli.arguments import add_timeout, limit
from pytest_hwparity.cli.output import say
from pytest_hwparity.device import DeviceUnavailable, UnknownDevice
from pytest_hwparity.families import Families
from pytest_hwparity.guard import quarantine
from pytest_hwparity.guard.holding import holding

T = TypeVar("T")


def add_run_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("running the model")
    add = group.add_argument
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
    add_timeout(group, 600, "step")


def shapes_of(options: Sequence[str]) -> dict[str, tuple[int, ...]]:
    from pytest_hwparity.files.stored import Layout

    named = (option.rpartition("=") for option in options)
    return {name.strip(): Layout.parse(None, sizes).shape or () for name, _, sizes in named}


def require_openvino() -> None:
    found = find_spec("openvino")
    if found is None or found.origin is None:
        raise ValueError("reading a model needs OpenVINO: install pytest-hwparity with its openvino extra")


def in_child(work: Callable[[Any], T], devices: Sequence[str], seconds: float) -> T:
    """`work(steps)`, once it is our turn on the devices that it runs on."""
    from pytest_hwparity.families.openvino.device import split_name
    from pytest_hwparity.families.openvino.isolation import isolated
    from pytest_hwparity.report.progress import step_progress

    found = []
    for name in dict.fromkeys(devices):
        # The work explains a name that is wrong. Trying the settings would use the card out of turn.
        with suppress(UnknownDevice, DeviceUnavailable):
            found.append(Families().find("openvino", split_name(name.removeprefix("openvino:"))[0]))
    with holding(found, say) as hold, step_progress() as announce:
        result = isolated(work, announce, seconds, hold)
    for info in found:
        if refusal := quarantine.refusal(info.id, info.card):  # the child gave its result, but will not die
            say(refusal)
    return result
