"""Tasks on one device, in a child that holds its lock, so that a hang or a crash is only a result."""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from pytest_hwparity.cli.arguments import add_timeout
from pytest_hwparity.cli.output import say
from pytest_hwparity.device import Device, DeviceInfo, DeviceUnavailable, error_chain
from pytest_hwparity.families import Families
from pytest_hwparity.guard.environment import DEVRUN_DEVICE
from pytest_hwparity.guard.holding import Hold, holding
from pytest_hwparity.guard.reset import DEFAULT_RESET_SECONDS, run_reset
from pytest_hwparity.guard.worker import MOST_CRASHES, Lost, Send, Worker

#: It is pickled. It gets the open device, and a function to call whenever its deadline should start again.
Task = Callable[[Device, Callable[[], None]], Any]

MOST_HANGS = 2
_CLOSE_SECONDS, _PROGRESS_SECONDS = 30.0, 10.0


class Outcome(NamedTuple):
    value: Any = None
    #: Starts with HANG, CRASH or ERROR.
    fault: str = ""


def add_device_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", metavar="FAMILY[:NAME]", help="such as torch:cuda:0 or openvino:GPU (default: cpu)")
    add_timeout(parser, 120, "call")
    add("--reset", metavar="COMMAND", help="run this after a hang or a crash")


def chosen_device(arguments: argparse.Namespace) -> DeviceInfo:
    families = Families()
    spec = os.environ.get(DEVRUN_DEVICE, "cpu") if arguments.device is None else arguments.device
    return families.find(*families.parse(spec))


def run_tasks(info: DeviceInfo, tasks: Sequence[Task], arguments: argparse.Namespace) -> list[Outcome]:
    """An outcome for each task in order; fewer, if the device had to be given up."""
    from pytest_hwparity.report.progress import progress

    outcomes: list[Outcome] = []
    with holding([info], say) as hold, progress(dict.fromkeys(map(str, tasks), 1)) as begin:
        said = time.monotonic()
        begin(str(tasks[0]))
        for outcome in _outcomes(info, tasks, arguments, hold):
            if outcome:
                outcomes.append(outcome)
            if len(outcomes) == len(tasks):
                continue
            if outcome:
                begin(str(tasks[len(outcomes)]))
            if not sys.stderr.isatty() and time.monotonic() - said > _PROGRESS_SECONDS:
                said = time.monotonic()
                say(f"{len(outcomes) + 1} of {len(tasks)}: {tasks[len(outcomes)]}")
    return outcomes


def _outcomes(
    info: DeviceInfo, tasks: Sequence[Task], arguments: argparse.Namespace, hold: Hold
) -> Iterator[Outcome | None]:
    """None is a sign of life. A lost child is replaced, and the work goes on after the task that lost it."""
    environment = Families().load(info.family).environment(info)
    done, faults = 0, []
    while done < len(tasks):
        opened, fault = False, ""
        with Worker(_run_on, info, tasks[done:], hold=hold, environment=environment) as worker:
            while done < len(tasks) and not fault:
                try:
                    kind, value = worker.receive(arguments.timeout)
                except Lost as lost:
                    kind, value = "lost", str(lost)
                fault, opened = value if kind == "lost" else "", opened or kind == "alive"
                if opened:
                    done += kind != "alive"
                    yield Outcome(fault=fault) if fault else value
            if not fault:
                worker.process.wait(_CLOSE_SECONDS)
        faults.append(fault.partition(":")[0])
        trouble = worker.trouble
        if fault and opened and arguments.reset and not trouble:
            reset = run_reset(
                arguments.reset, DEFAULT_RESET_SECONDS, info.id, hold.descriptors, **hold.environment
            )
            say(f"{reset.summary}\n{reset.output}".rstrip())
            trouble = "" if reset.ok else reset.summary
        if trouble:
            say(hold.quarantine(trouble))
        if not opened and not done:
            raise DeviceUnavailable(f"{info.id} did not open: {fault}")
        if trouble:
            return None
        if not opened or faults.count("HANG") >= MOST_HANGS or faults.count("CRASH") >= MOST_CRASHES:
            return say(f"giving {info.id} up, after {len(faults)} faults; the last was {fault}")
    return None


def _summary(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:400]


def _run_on(info: DeviceInfo, tasks: Sequence[Task], send: Send) -> None:
    try:
        device = Families().load(info.family)(info)
    except Exception as error:
        return send(("lost", _summary(error)))

    def alive() -> None:
        send(("alive", None))

    with closing(device):
        alive()
        for task in tasks:
            try:
                send(("done", Outcome(task(device, alive))))
            except Exception as error:
                if fault := next(filter(None, map(device.fault_in, error_chain(error))), None):
                    return send(("lost", f"{fault}: {_summary(error)}"))
                send(("done", Outcome(fault=f"ERROR: {_summary(error)}")))
    return None
