"""Wait for the device, then run a command under a deadline.

Exits with the command's own code, or: 124 if it met the deadline, 125 if devrun could not run it, 126 if it
cannot be executed, 127 if it was not found, 128+N if signal N ended it.
"""

from __future__ import annotations

import argparse
import math
import os
import re
import signal
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

from pytest_hwparity.device import DeviceUnavailable
from pytest_hwparity.families import Families
from pytest_hwparity.guard import quarantine
from pytest_hwparity.guard.environment import DEVRUN_DEVICE, UNDER_DEVRUN
from pytest_hwparity.guard.lock_files import MACHINE
from pytest_hwparity.guard.locks import DeviceLock
from pytest_hwparity.guard.process import Contained, describe_exit
from pytest_hwparity.guard.reset import DEFAULT_RESET_SECONDS, run_reset
from pytest_hwparity.guard.turns import Refused, take_turn

TIMED_OUT, FAILED, CANNOT_EXECUTE, NOT_FOUND = 124, 125, 126, 127

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(FAILED, f"{self.format_usage()}devrun: {message}\n")


def _duration(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)([smhd]?)", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration; write seconds, or 90s, 10m, 2h")
    return float(match[1]) * {"m": 60, "h": 3600, "d": 86400}.get(match[2], 1)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="devrun", usage="devrun [-t SECONDS] [options] -- COMMAND...", description=__doc__)

    def seconds(*flags: str, default: float, help: str) -> None:
        parser.add_argument(*flags, type=_duration, default=default, metavar="SECONDS", help=help)

    seconds("-t", "--timeout", default=600, help="the command's deadline; 0 for none (default 600)")
    seconds("-k", "--kill-after", default=10, help="the time between SIGTERM and SIGKILL (default 10)")
    seconds("-w", "--wait", default=math.inf, help="give up if the device is not free by then")
    parser.add_argument("-d", "--device", metavar="FAMILY:NAME", help="hold this device only (default: all)")
    parser.add_argument("-r", "--reset", metavar="COMMAND", help="run this after a timeout or a crash")
    seconds(
        "--reset-timeout",
        default=DEFAULT_RESET_SECONDS,
        help="the reset's deadline; 0 for none (default %(default)g)",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    options.command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not any(options.command[:1]):
        parser.error("no command was given")
    return options


def _say(message: str) -> None:
    print(f"devrun: {message}", file=sys.stderr, flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(argv)
    try:
        # Inside a devrun that holds one device, waiting for all of them would be waiting for ourselves.
        device, card = _resolve(options.device or os.environ.get(DEVRUN_DEVICE))
        lock = _wait_for(device, card, options.wait)
    except (ValueError, OSError, DeviceUnavailable) as error:
        _say(str(error))
        return FAILED
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    try:
        return _run(options, device, card, lock)
    finally:
        lock.release(handed_on=True)


def _resolve(spec: str | None) -> tuple[str, str]:
    if not spec:
        return MACHINE, MACHINE
    families = Families()
    info = families.find(*families.parse(spec))
    return info.id, info.card


def _wait_for(device: str, card: str, seconds: float) -> DeviceLock:
    deadline = time.monotonic() + seconds
    name = "the machine" if card == MACHINE else device

    def while_waiting(holder: str) -> None:
        if time.monotonic() >= deadline:
            raise Refused(f"gave up after {seconds:g} s: {name} is held by {holder}")

    lock = take_turn(name, card, _say, while_waiting)
    # One bad card need not stop a command that may use only the others.
    for other in quarantine.listing() if card == MACHINE else ():
        _say(quarantine.refusal(other, other))
    return lock


def _run(options: argparse.Namespace, device: str, card: str, lock: DeviceLock) -> int:
    environment = {**os.environ, **lock.environment, UNDER_DEVRUN: "1"}
    if card != MACHINE:
        environment[DEVRUN_DEVICE] = device
    received: list[int] = []
    for number in _FORWARDED:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, _: received.append(number))
    try:
        process = Contained(options.command, locks=lock.descriptors, env=environment)
    except OSError as error:
        _say(f"cannot run {options.command[0]}: {error.strerror}")
        return NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_EXECUTE

    timed_out = _watch(process, options, received)
    code = process.returncode
    crashed = code is not None and code < 0 and not received and code != -signal.SIGPIPE
    if crashed and not timed_out:
        _say(f"{options.command[0]} {describe_exit(code or 0)}")

    trouble = "" if process.kill() else f"process {process.pid} will not die"
    if not trouble and options.reset and (timed_out or crashed):
        seconds = options.reset_timeout or math.inf
        reset = run_reset(options.reset, seconds, device, lock.descriptors, **lock.environment)
        _say(f"{reset.summary}\n{reset.output}".rstrip())
        trouble = "" if reset.ok else reset.summary
    if trouble:
        quarantine.impose(card, trouble)
        _say(quarantine.refusal(device, card))

    if timed_out:
        return TIMED_OUT
    if code is None:
        return 128 + received[-1]
    return 128 - code if code < 0 else code or (FAILED if trouble else 0)


def _watch(process: Contained, options: argparse.Namespace, received: list[int]) -> bool:
    """Wait for the command, passing signals on. True if it met its deadline."""
    deadline = time.monotonic() + (options.timeout or math.inf)
    kill_at, forwarded, timed_out = math.inf, 0, False
    # Once it is being stopped, a shell dies at once while the pytest under it still has a report to write.
    while not (process.wait_for_descendants(0.05) if kill_at < math.inf else process.wait(0.05)):
        now = time.monotonic()
        if now >= kill_at:
            return timed_out
        numbers, forwarded = received[forwarded:], len(received)
        if now >= deadline and not timed_out:
            _say(f"{options.command[0]} is still running after {options.timeout:g} s; stopping it")
            numbers, timed_out = [signal.SIGTERM, signal.SIGCONT], True
        for number in numbers:
            process.signal(number)
            kill_at = min(kill_at, now + options.kill_after)
    process.wait_for_descendants(0.5)  # such as a `tee` that is still writing
    return timed_out
