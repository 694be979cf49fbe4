"""Takes over the running of supervised tests, and decides what follows a fault."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Generator, Hashable
from itertools import pairwise

import pytest

from pytest_hwparity.guard.turns import Refused, refuse_quarantined
from pytest_hwparity.plugin.placement import device_of
from pytest_hwparity.plugin.shapes import ladder_of, size_of
from pytest_hwparity.plugin.supervision.faults import Fault
from pytest_hwparity.plugin.supervision.lane import Lane, Recovery
from pytest_hwparity.plugin.supervision.policy import policy
from pytest_hwparity.plugin.supervision.relay import Relay
from pytest_hwparity.plugin.supervision.termination import Termination


class Supervisor:
    def __init__(self, session: pytest.Session, termination: Termination) -> None:
        self._termination = termination
        self._lanes: dict[str, Lane] = {}
        self._lane_of: dict[pytest.Item, Lane] = {}
        for item in session.items:
            info = device_of(item)
            if info or policy(session.config).isolate == "all":
                name = info.id if info else ""
                if name not in self._lanes:
                    self._lanes[name] = Lane(session.config, info, termination)
                self._lanes[name].items.append(item)
                self._lane_of[item] = self._lanes[name]
        self._following = {a: b for lane in self._lanes.values() for a, b in pairwise(lane.items)}
        #: For each ladder with a fault: the size that had it, and the reason for blocking larger ones.
        self._blocked: dict[Hashable, tuple[int, str]] = {}
        self._latest: pytest.Item | None = None
        _share_log_file(session.config)

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item) -> bool | None:
        return True if item in self._lane_of else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        self._latest = item
        lane = self._lane_of.get(item)
        if lane is None:
            return None
        relay = Relay(item)
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        try:
            self._run(relay, lane)
        except Fault as fault:
            self._handle(fault, relay, lane)
        else:
            if relay.teardown:  # it ran to its end, so the device is alive
                lane.hangs_running = 0
            self._finish(relay, lane if item not in self._following else None)
        self._tear_down_here(relay, nextitem)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _run(self, relay: Relay, lane: Lane) -> None:
        item, size = relay.item, size_of(relay.item)
        blocked = self._blocked.get(ladder_of(item)) if size and self._blocked else None
        if size and blocked and size[0] > blocked[0]:
            place = (str(item.path), (item.location[1] or 0) + 1)
            return relay.log(relay.report("setup", "skipped", (*place, blocked[1]), "BLOCKED"))
        try:
            if lane.info:
                refuse_quarantined(lane.info.id, lane.info.card, lane.info.shared)
            lane.start(item, relay.seconds, lambda: self._stop_lanes(only_locked=True))
        except Refused as refusal:
            kind = "QUARANTINED" if str(refusal).startswith("QUARANTINED") else ""
            return relay.log(relay.report("setup", "failed", str(refusal), kind))
        return relay.run(lane, self._following.get(item))

    def _handle(self, fault: Fault, relay: Relay, lane: Lane, where: str = "") -> None:
        """Report first: killing and resetting can take minutes."""
        item = relay.item
        if fault.what:
            relay.log(relay.fault_report(fault, where))
        elif relay.teardown:
            relay.log(relay.teardown)
        closed = relay.phase == "teardown" and bool(fault.what or relay.teardown)
        if not where and (size := size_of(item)):
            verb = "hung" if fault.kind == "HANG" else "crashed"
            self._blocked.setdefault(ladder_of(item), (size[0], f"BLOCKED: the smaller {item.name} {verb}"))
        recovery = lane.recover(fault)
        if recovery.trouble or not closed:
            relay.log(_recovery_report(relay, recovery))

    def _finish(self, relay: Relay, last_of: Lane | None) -> None:
        """Log the teardown, which for a lane's last test includes the child's exit."""
        teardown = relay.teardown or relay.report("teardown")
        if teardown.failed:
            relay.log(teardown)
        if not (last_of and self._stop(last_of, relay)) and not teardown.failed:
            relay.log(teardown)

    def _stop(self, lane: Lane, relay: Relay) -> bool:
        """End the lane's child. True if that went wrong, and has been reported against `relay`'s test."""
        relay.phase = "teardown"
        try:
            recovery = lane.stop(relay.seconds)
        except Fault as fault:
            self._handle(
                fault,
                relay,
                lane,
                f"at the exit of the child for {lane.info.id if lane.info else 'the suite'}",
            )
            return True
        if recovery.trouble:
            relay.log(_recovery_report(relay, recovery))
        return bool(recovery.trouble)

    def _stop_lanes(self, only_locked: bool = False) -> None:
        if self._termination.reason:  # no time to wait: the children are interrupted instead
            return
        for lane in self._lanes.values():
            if self._latest and lane.child and (lane.lock or not only_locked):
                self._stop(lane, Relay(self._latest))

    def _tear_down_here(self, relay: Relay, nextitem: pytest.Item | None) -> None:
        """An unsupervised test before this one kept its module's fixtures, expecting this one to use them."""
        state = relay.item.session._setupstate
        if state.stack:
            reraise = (pytest.exit.Exception, KeyboardInterrupt)
            call = pytest.CallInfo.from_call(lambda: state.teardown_exact(nextitem), "teardown", reraise)
            if call.excinfo:
                relay.log(relay.report("teardown", "failed", relay.item.repr_failure(call.excinfo)))

    # The innermost wrapper, so that children's coverage is in before pytest-cov closes its own.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            try:
                result = yield
            except (session.Failed, session.Interrupted, pytest.exit.Exception):
                self._stop_lanes()
                raise
            self._stop_lanes()
            return result
        finally:
            for lane in self._lanes.values():
                lane.interrupt()


def _share_log_file(config: pytest.Config) -> None:
    """Children append to `log_file`, and this process must not write over their lines."""
    if logging := config.pluginmanager.get_plugin("logging-plugin"):
        stream = logging.log_file_handler.stream
        fcntl.fcntl(stream, fcntl.F_SETFL, fcntl.fcntl(stream, fcntl.F_GETFL) | os.O_APPEND)


def _recovery_report(relay: Relay, recovery: Recovery) -> pytest.TestReport:
    if recovery.trouble:
        return relay.report("teardown", "failed", f"{recovery.trouble}\n{recovery.log}".rstrip())
    report = relay.report("teardown")
    if recovery.log:
        report.sections.append(("Captured stdout teardown", recovery.log))
    return report
