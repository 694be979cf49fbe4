"""Tasks on one device, in a child that holds its lock, so that a hang or a crash is only a result."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from pytest_hwparity.cli.arguments import add_timeout
from pytest_hwparity.cli.output import say
from pytest_hwparity.device import Device, DeviceInfo, DeviceUnavailable, error_chain
from pytest_hwparity.families import Families
from pytest_hwparity.families.probes import ProbedFamilies, health_check
from pytest_hwparity.guard.environment import devrun_devices
from pytest_hwparity.guard.lease import MOST_CRASHES, Lease, Lost, Send, Worker
from pytest_hwparity.words import one_line

#: It is pickled. It gets the open device, and a function to call whenever its deadline should start again.
Task = Callable[[Device, Callable[[], None]], Any]

MOST_HANGS = 2
_CLOSE_SECONDS, _PROGRESS_SECONDS = 30.0, 10.0


class TaskResult(NamedTuple):
    value: Any = None
    #: Starts with HANG, CRASH or ERROR.
    fault: str = ""


def add_device_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", metavar="FAMILY[:NAME]", help="such as torch:cuda:0 or openvino:GPU (default: cpu)")
    add_timeout(parser, 120, "call")
    add("--reset", metavar="COMMAND", help="run this after a hang or a crash")


def chosen_device(arguments: argparse.Namespace) -> DeviceInfo:
    spec, *others = (devrun_devices() or ["cpu"]) if arguments.device is None else [arguments.device]
    if others:
        raise ValueError(f"devrun holds {', '.join([spec, *others])}; choose one with --device")
    families = ProbedFamilies()
    return families.find(*families.parse(spec))


def run_tasks(info: DeviceInfo, tasks: Sequence[Task], arguments: argparse.Namespace) -> list[TaskResult]:
    """An outcome for each task in order; fewer, if the device had to be given up."""
    from pytest_hwparity.report.progress import progress

    outcomes: list[TaskResult] = []
    lease = Lease([info], say=say, reset=arguments.reset, health_check=health_check)
    with lease, progress(dict.fromkeys(map(str, tasks), 1)) as begin:
        said = time.monotonic()
        begin(str(tasks[0]))
        for outcome in _outcomes(info, tasks, arguments.timeout, lease):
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
    info: DeviceInfo, tasks: Sequence[Task], seconds: float, lease: Lease
) -> Iterator[TaskResult | None]:
    """None is a sign of life. A lost child is replaced, and the work goes on after the task that lost it."""
    environment = Families().load(info.family).environment(info)
    done, faults = 0, []
    while done < len(tasks):
        opened, fault, problem = False, None, ""
        with Worker(lease, _run_on, info, tasks[done:], environment=environment) as worker:
            try:
                problem = worker.receive(seconds)
                opened = not problem
                while opened and done < len(tasks):
                    outcome = worker.receive(seconds)
                    done += outcome is not None
                    yield outcome
                worker.process.wait(_CLOSE_SECONDS)
            except Lost as lost:
                fault, problem = lost.kind, str(lost)
                faults.append(fault)
        recovery = lease.recover(worker.process, fault)
        for news in filter(None, (recovery.log, recovery.trouble)):
            say(news)
        if not opened and not done:
            raise DeviceUnavailable(f"{info.id} did not open: {problem}")
        if opened and fault:
            done += 1
            yield TaskResult(fault=problem)
        if recovery.trouble:
            return
        if not opened or faults.count("HANG") >= MOST_HANGS or faults.count("CRASH") >= MOST_CRASHES:
            say(f"giving {info.id} up, after {len(faults)} faults; the last was {problem}")
            return


def _run_on(info: DeviceInfo, tasks: Sequence[Task], send: Send) -> None:
    """Sends why the device did not open, or "". Then each task's outcome, and None for a sign of life."""
    family = Families().load(info.family)
    try:
        device = family(info)
    except Exception as error:
        fault = next(filter(None, map(family.fault_at_open, error_chain(error))), None)
        return send(Lost(fault, one_line(error)) if fault else one_line(error))
    with closing(device):
        send("")
        for task in tasks:
            try:
                send(TaskResult(task(device, lambda: send(None))))
            except Exception as error:
                if fault := next(filter(None, map(device.fault_in, error_chain(error))), None):
                    # Sent, not raised: closing a lost device could hang, or raise something else.
                    return send(Lost(fault, one_line(error)))
                send(TaskResult(fault=f"ERROR: {one_line(error)}"))
    return None
