"""One device's share of a run: its lock, its child, and its recovery from a fault."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

from pytest_hwparity.device import Device, DeviceInfo
from pytest_hwparity.families.watchers import VENDOR_WATCHERS
from pytest_hwparity.guard import quarantine
from pytest_hwparity.guard.process import describe_exit
from pytest_hwparity.guard.reset import DEFAULT_RESET_SECONDS, run_reset
from pytest_hwparity.guard.turns import Refused
from pytest_hwparity.plugin.access import lock_card
from pytest_hwparity.plugin.identity import portable_id
from pytest_hwparity.plugin.options import settings
from pytest_hwparity.plugin.placement import assigned_card
from pytest_hwparity.plugin.supervision.child_process import ChildProcess
from pytest_hwparity.plugin.supervision.faults import Fault
from pytest_hwparity.plugin.supervision.policy import policy
from pytest_hwparity.plugin.supervision.termination import Termination

if TYPE_CHECKING:
    from pytest_hwparity.guard.locks import DeviceLock

# Starting and leaving Python take time that a short test deadline does not allow for.
START_SECONDS = 120.0
EXIT_SECONDS = 5.0
INTERRUPT_SECONDS = 5.0
# After SIGTERM, the reports must be written before SIGKILL follows.
HURRIED_KILL_SECONDS = 2.0


class Clock:
    def __init__(self, seconds: float) -> None:
        self.restart(seconds)

    def restart(self, seconds: float) -> None:
        self.seconds, self.ends = seconds, time.monotonic() + seconds


class Recovery(NamedTuple):
    log: str = ""
    #: Set if the device could not be recovered.
    trouble: str = ""


class Lane:
    """`info` is None for the lane of tests that use no device."""

    def __init__(self, config: pytest.Config, info: DeviceInfo | None, termination: Termination) -> None:
        self.info = info
        self.items: list[pytest.Item] = []
        self.child: ChildProcess | None = None
        self.lock: DeviceLock | None = None
        self.hangs_running = 0
        self._config, self._termination = config, termination
        self._family = settings(config).families.load(info.family) if info else Device
        self._started_at = 0.0
        # As it is before any test has changed it. One hash seed gives every child the same order of sets.
        self._inherited = {"PYTHONHASHSEED": str(settings(config).seed % 2**32), **os.environ}

    def start(self, item: pytest.Item, seconds: float, make_room: Callable[[], None]) -> ChildProcess:
        if self.child:
            return self.child

        def while_waiting() -> None:
            make_room()
            if self._termination.reason:
                raise Refused(f"{self._termination.reason} while this test waited for its device")

        self.lock = lock_card(self.info, while_waiting) if self.info else None
        order = {
            "files": sorted({str(test.path) for test in self.items}),
            "device": self.info and {"first_test": portable_id(item), "card": assigned_card(item)},
        }
        self._started_at = time.time()
        self.child = ChildProcess(self._config, order, self._environment(), self._descriptors())
        next(self.listen(Clock(max(seconds, START_SECONDS))))
        self.child.echo = True
        return self.child

    def _environment(self) -> dict[str, str]:
        watcher = (
            {**VENDOR_WATCHERS, **self._family.watcher_environment} if policy(self._config).watcher else {}
        )
        device = self._family.environment(self.info) if self.info else {}
        return {**watcher, **self._inherited, **device, **(self.lock.environment if self.lock else {})}

    def _descriptors(self) -> list[int]:
        return self.lock.descriptors if self.lock else []

    def listen(self, clock: Clock, *, exiting: bool = False) -> Iterator[tuple[Any, ...]]:
        """The child's messages. Raises `Fault` when it dies or `clock` runs out."""
        assert self.child
        while True:
            message = self.child.receive(min(0.1, clock.ends - time.monotonic()))
            if message and message[0] == "exited":
                if exiting and message[1] == 0:
                    return
                raise self._fault("CRASH", f"the test's process {describe_exit(message[1])}")
            if message:
                yield message
            if not message and self._termination.reason:
                raise self._fault("HANG", self._termination.reason, terminated=True)
            # What the child has already said counts, even if we were slow to read it.
            late = time.monotonic() - clock.ends
            if late >= 0 and not (late < 1 and self.child.has_news()):
                raise self._fault("HANG", f"no result within {clock.seconds:g} s")

    def _fault(self, kind: str, what: str, terminated: bool = False) -> Fault:
        assert self.child
        # The console first: asking for the stack can end the wait, and pytest then empties its capture.
        console = self.child.console()
        fault = Fault(kind, what, self.child.python_stack(), console, terminated)
        self.child.process.start_killing()
        fault.facts["watcher"] = self.watcher_output()
        return fault

    def watcher_output(self) -> str:
        return self._family.watcher_output(self.info, self._started_at) if self.info else ""

    def stop(self, seconds: float) -> Recovery:
        """Let the child tear down and exit. Raises `Fault` if it does not."""
        if self.child:
            self.child.send(None, None, None)
            for _ in self.listen(Clock(max(seconds, EXIT_SECONDS)), exiting=True):
                pass
        return self.recover(None)

    def interrupt(self) -> None:
        """Ctrl-C: give the child a moment to tear down, as it would have unsupervised."""
        try:
            if self.child:
                self.child.process.signal(signal.SIGINT)
                give_up = time.monotonic() + INTERRUPT_SECONDS
                while time.monotonic() < give_up and self.child.process.returncode is None:
                    self.child.receive(0.1)
        finally:
            self.recover(None)

    def recover(self, fault: Fault | None) -> Recovery:
        """Kill the child, reset the device after a fault, and let go of it."""
        child, self.child = self.child, None
        died, log, trouble = True, "", ""
        chosen = policy(self._config)
        try:
            if child and fault and fault.terminated:
                died = child.close(HURRIED_KILL_SECONDS)
            elif child and not (died := child.close()):
                trouble = f"process {child.process.pid} will not die"
            elif fault:
                if chosen.reset:
                    device, seconds = (
                        self.info.id if self.info else "",
                        chosen.reset_seconds or DEFAULT_RESET_SECONDS,
                    )
                    inherited = self.lock.environment if self.lock else {}
                    reset = run_reset(chosen.reset, seconds, device, self._descriptors(), **inherited)
                    log, trouble = f"{reset.summary}\n{reset.output}", "" if reset.ok else reset.summary
                self.hangs_running += fault.kind == "HANG"
                if self.info and not trouble and self.hangs_running >= chosen.max_hangs:
                    trouble = f"it hung {self.hangs_running} times running"
            if trouble and self.info:
                self.hangs_running = 0
                quarantine.impose(self.info.card, trouble)
                trouble = quarantine.refusal(self.info.id, self.info.card)
        finally:
            if self.lock:
                self.lock.release(handed_on=not died)
                self.lock = None
        return Recovery(log, trouble)
