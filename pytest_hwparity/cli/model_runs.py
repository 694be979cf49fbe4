"""What the commands that run whole models share: their options, and steps that start again after a crash.

A crash or a hang inside the runtime so becomes part of the result.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from pytest_hwparity.blame.steps import Steps
from pytest_hwparity.cli.arguments import add_timeout, limit
from pytest_hwparity.cli.output import say
from pytest_hwparity.device import DeviceUnavailable, UnknownDevice
from pytest_hwparity.families import Families
from pytest_hwparity.families.models import join_settings, split_settings
from pytest_hwparity.families.probes import DiscoveryLost, ProbedFamilies, health_check
from pytest_hwparity.guard.lease import MOST_CRASHES, Lease, Lost, Send, Worker
from pytest_hwparity.words import one_line

T = TypeVar("T")


def add_run_options(parser: argparse.ArgumentParser, devices: str) -> None:
    group = parser.add_argument_group("running the model")
    add = group.add_argument
    add("--device", default="CPU", help=f"as in {devices} (default: OpenVINO's CPU)")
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
    from pytest_hwparity.files.stored import RawLayout

    named = (option.rpartition("=") for option in options)
    return {name.strip(): RawLayout.parse(None, sizes).shape or () for name, _, sizes in named}


def on_devices(work: Callable[[Steps], T], family: str, devices: Sequence[str], seconds: float) -> T:
    """`isolated`, once it is our turn on the devices of `family` that the work runs on."""
    from pytest_hwparity.report.progress import step_progress

    found, families = [], ProbedFamilies()
    for name in dict.fromkeys(_card_of(family, name) for name in devices):
        try:
            found.append(families.find(family, name))
        except DiscoveryLost:
            raise
        except (UnknownDevice, DeviceUnavailable):
            continue  # the work explains a name that is wrong
    with Lease(found, say=say, health_check=health_check) as lease, step_progress() as announce:
        return isolated(work, family, lease, seconds, announce)


def _card_of(family: str, name: str) -> str:
    """Without the settings, but for one that picks the card: trying the others would use it out of turn."""
    device, settings = split_settings(family, name)
    return join_settings(device.upper(), {key: settings[key] for key in settings.keys() & {"device_id"}})


def isolated(
    work: Callable[[Steps], T],
    family: str,
    lease: Lease,
    seconds: float,
    announce: Callable[[str, float], None],
) -> T:
    """`work(steps)` in a child, which gets `seconds` for each step.

    After a crash the work starts again, and the step that crashed then fails as an error would.
    """
    crashed: dict[str, str] = {}
    given_up = ""
    while True:
        step, fault = "", None
        with Worker(lease, _attempt, work, family, crashed, given_up) as worker:
            try:
                kind, value = worker.receive(seconds)
                while kind == "step":
                    step = value[0]
                    announce(*value)
                    kind, value = worker.receive(seconds)
            except Lost as lost:
                kind, value, fault = "lost", str(lost), lost.kind
        trouble = lease.recover(worker.process, fault).trouble
        if kind == "result":
            if trouble:
                say(trouble)
            return value  # type: ignore[no-any-return]
        if kind == "error" and not trouble:
            raise ValueError(value)
        if trouble or not step or step in crashed or len(crashed) > MOST_CRASHES + 2:
            raise OSError(f"{step or 'starting'}: {value}\n{trouble}".rstrip())
        crashed[step] = value
        if fault == "HANG":
            given_up = "not tried, after a hang"
        elif len(crashed) >= MOST_CRASHES:
            given_up = f"not tried, after {MOST_CRASHES} crashes"


def _attempt(
    work: Callable[[Steps], object], family: str, crashed: Mapping[str, str], given_up: str, send: Send
) -> None:
    try:
        send(("result", work(Steps(str, lambda *step: send(("step", step)), crashed, given_up))))
    except (ValueError, OSError, DeviceUnavailable) as error:
        send(("error", str(error)))
    except RuntimeError as error:
        if not (fault := Families().load(family).fault_at_open(error)):
            raise
        send(Lost(fault, one_line(error)))
