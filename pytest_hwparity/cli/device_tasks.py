"""Tasks on one device, in a child that holds its lock, so that a hang or a crash is only a result."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple

from pytest_hwparity.cli.arguments import limit
from pytest_hwparity.device import Device, DeviceInfo, DeviceUnavailable
from pytest_hwparity.families import Families
from pytest_hwparity.guard import quarantine
from pytest_hwparity.guard.environment import DEVRUN_DEVICE
from pytest_hwparity.guard.locks import DeviceLock
from pytest_hwparity.guard.process import KILL_SECONDS, Contained, describe_exit
from pytest_hwparity.guard.reset import DEFAULT_RESET_SECONDS, run_reset
from pytest_hwparity.guard.turns import refuse_quarantined, take_turn

#: It is pickled. It gets the open device, and a function to call whenever its deadline should start again.
Task = Callable[[Device, Callable[[], None]], Any]

MOST_HANGS, MOST_CRASHES = 2, 12
_OPEN_SECONDS, _CLOSE_SECONDS, _PROGRESS_SECONDS = 120.0, 30.0, 10.0
# Not -m, which would let a folder in the working directory hide a vendor's library.
_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"


class Outcome(NamedTuple):
    value: Any = None
    #: Starts with HANG, CRASH or ERROR.
    fault: str = ""


def add_device_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", metavar="FAMILY[:NAME]", help="such as torch:cuda:0 or openvino:GPU (default: cpu)")
    add(
        "--timeout",
        type=limit,
        default=120,
        metavar="SECONDS",
        help="for each call (default: 120; 0: a day)",
    )
    add("--reset", metavar="COMMAND", help="run this after a hang or a crash")


def chosen_device(arguments: argparse.Namespace) -> DeviceInfo:
    families = Families()
    spec = os.environ.get(DEVRUN_DEVICE, "cpu") if arguments.device is None else arguments.device
    return families.find(*families.parse(spec))


def say(message: str) -> None:
    print(f"hwparity: {message}", file=sys.stderr, flush=True)


def run_tasks(info: DeviceInfo, tasks: Sequence[Task], arguments: argparse.Namespace) -> list[Outcome]:
    """An outcome for each task in order; fewer, if the device had to be given up."""
    from pytest_hwparity.report.progress import progress

    outcomes: list[Outcome] = []
    refuse_quarantined(info.id, info.card, info.shared)
    lock = None if info.shared else take_turn(info.id, info.card, say)
    said = time.monotonic()
    try:
        with progress(dict.fromkeys(map(str, tasks), 1)) as begin:
            begin(str(tasks[0]))
            for outcome in _outcomes(info, tasks, arguments, lock):
                if outcome:
                    outcomes.append(outcome)
                if len(outcomes) == len(tasks):
                    continue
                if outcome:
                    begin(str(tasks[len(outcomes)]))
                if not sys.stderr.isatty() and time.monotonic() - said > _PROGRESS_SECONDS:
                    said = time.monotonic()
                    say(f"{len(outcomes) + 1} of {len(tasks)}: {tasks[len(outcomes)]}")
    finally:
        if lock:
            lock.release(handed_on=True)
    return outcomes


def _outcomes(
    info: DeviceInfo, tasks: Sequence[Task], arguments: argparse.Namespace, lock: DeviceLock | None
) -> Iterator[Outcome | None]:
    """None is a sign of life. A lost child is replaced, and the work goes on after the task that lost it."""
    descriptors, tokens = (lock.descriptors, lock.environment) if lock else ([], {})
    environment = {**os.environ, **Families().load(info.family).environment(info), **tokens}
    done, faults = 0, []
    while done < len(tasks):
        ours, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-c", _START, str(theirs.fileno()), *sys.path]
            # What the libraries print goes to stderr, and stays out of the JSON.
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": 2, "env": environment}
            child = Contained(command, locks=descriptors, pass_fds=[theirs.fileno()], **streams)
        seconds, opened, fault = min(arguments.timeout or 86400, 86400), False, ""
        try:
            ours.send((info, tasks[done:]))
            while done < len(tasks) and not fault:
                kind, value = _receive(ours, child, seconds if opened else max(seconds, _OPEN_SECONDS))
                fault, opened = value if kind == "lost" else "", opened or kind == "alive"
                if opened:
                    done += kind != "alive"
                    yield Outcome(fault=fault) if fault else value
            if not fault:
                child.wait(_CLOSE_SECONDS)
        finally:
            ours.close()
            trouble = "" if child.kill() else f"process {child.pid} will not die"
        if not opened and not done:
            raise DeviceUnavailable(f"{info.id} did not open: {fault}")
        faults.append(fault.partition(":")[0])
        if fault and opened and arguments.reset and not trouble:
            reset = run_reset(arguments.reset, DEFAULT_RESET_SECONDS, info.id, descriptors, **tokens)
            say(f"{reset.summary}\n{reset.output}".rstrip())
            trouble = "" if reset.ok else reset.summary
        if trouble:
            quarantine.impose(info.card, trouble)
            return say(quarantine.refusal(info.id, info.card))
        if not opened or faults.count("HANG") >= MOST_HANGS or faults.count("CRASH") >= MOST_CRASHES:
            return say(f"giving {info.id} up, after {len(faults)} faults; the last was {fault}")
    return None


def _receive(line: Connection, child: Contained, seconds: float) -> tuple[str, Any]:
    deadline = time.monotonic() + seconds
    try:
        # A process that the child started may keep the line open after the child has died.
        while not line.poll(0.2):
            if child.wait(0) and not line.poll(0):
                raise EOFError
            if time.monotonic() > deadline:
                return "lost", f"HANG: no answer in {seconds:g} s"
        return line.recv()  # type: ignore[no-any-return]
    except (EOFError, ConnectionError):
        child.wait(KILL_SECONDS)
        return "lost", f"CRASH: the process {describe_exit(child.returncode or 0)}"


def _summary(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:400]


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    line = Connection(descriptor)
    info, tasks = line.recv()
    try:
        device = Families().load(info.family)(info)
    except Exception as error:
        return line.send(("lost", _summary(error)))

    def alive() -> None:
        line.send(("alive", None))

    with closing(device):
        alive()
        for task in tasks:
            try:
                line.send(("done", Outcome(task(device, alive))))
            except Exception as error:
                if fault := device.fault_in(error):
                    return line.send(("lost", f"{fault}: {_summary(error)}"))
                line.send(("done", Outcome(fault=f"ERROR: {_summary(error)}")))
    return None
