"""One supervised test: replaying what its child reports, and reporting for a child that cannot."""

from __future__ import annotations

import math
import sys
import time
import warnings
from typing import Any, Literal

import pytest

from pytest_hwparity.plugin.fixture import record_of, with_section
from pytest_hwparity.plugin.identity import portable_id, rerun_line
from pytest_hwparity.plugin.placement import assigned_card, parameters, uses_hw
from pytest_hwparity.plugin.supervision.faults import Fault
from pytest_hwparity.plugin.supervision.lane import Clock, Lane
from pytest_hwparity.plugin.supervision.policy import DEFAULT_DEADLINE_SECONDS, deadline_of

Phase = Literal["setup", "call", "teardown"]


class Relay:
    def __init__(self, item: pytest.Item) -> None:
        self.item = item
        self.seconds, self._call_only = deadline_of(item)
        self.phase: Phase = "setup"
        #: Held back until the child's exit, which counts as part of its last test's teardown.
        self.teardown: pytest.TestReport | None = None
        self._record = record_of(item) if uses_hw(item) else None
        self._properties = item.user_properties
        self._sections: list[tuple[str, str]] = []
        self._stage = self._example = self._round = ""
        self._phase_began = time.time()

    def run(self, lane: Lane, following: pytest.Item | None) -> None:
        """Raises `Fault` on a hang or a crash."""
        assert lane.child
        lane.child.forget_console()
        lane.child.send(
            portable_id(self.item), following and portable_id(following), assigned_card(self.item)
        )
        self._phase_began = time.time()
        clock = Clock(DEFAULT_DEADLINE_SECONDS if self._call_only else self.seconds)
        for kind, *content in lane.listen(clock):
            if kind == "report":
                self._replay(content[0], lane, clock)
            elif kind == "stage":
                self._stage, self._record = content
            elif kind == "example":
                self._example = content[0]
            elif kind == "round":
                self._round = content[0]
            elif kind == "warning":
                self._warn(*content)
            elif kind == "debugging":
                clock.restart(math.inf)
            elif kind == "exit":
                pytest.exit(*content)
            elif kind == "interrupted":
                raise KeyboardInterrupt
            elif kind == "missing":
                problem = (
                    "the supervised child did not collect this test; "
                    "give it an id that is the same in every process, or use --hw-isolate=off"
                )
                return self.log(self.report("setup", "failed", f"{problem}\n{lane.child.console()}"))
            elif kind == "done":
                session = self.item.session
                session.shouldfail = session.shouldfail or content[0]
                session.shouldstop = session.shouldstop or content[1]
                return None
        return None

    def _replay(self, data: dict[str, Any], lane: Lane, clock: Clock) -> None:
        report = self.item.config.hook.pytest_report_from_serializable(config=self.item.config, data=data)
        report.nodeid = self.item.nodeid
        self._record = getattr(report, "hwparity", self._record)
        self._properties, self._sections = report.user_properties, list(report.sections)
        if report.failed and (watcher := lane.watcher_output()):
            report.longrepr = with_section(report.longrepr, "watcher", watcher)
        if self.teardown:  # a plugin is running the test again
            self.log(self.teardown)
            self.teardown = None
        if type(report) is pytest.TestReport:  # a subtest's report ends no phase
            self.phase = "call" if report.when == "setup" and report.passed else "teardown"
            self._phase_began = time.time()
            if self._call_only:
                clock.restart(self.seconds if self.phase == "call" else DEFAULT_DEADLINE_SECONDS)
        if report.when == "teardown":
            self.teardown = report
        else:
            self.log(report)
        # The vendor's library has said that the device is lost. Tearing down on it could hang.
        if kind := getattr(report, "hwparity_fault", None):
            raise Fault(kind, "")

    def _warn(self, module: str, name: str, text: str, filename: str, line: int) -> None:
        category = getattr(sys.modules.get(module), name, None) or type(
            name, (Warning,), {"__module__": module}
        )
        message = warnings.WarningMessage(text, category, filename, line)
        self.item.ihook.pytest_warning_recorded.call_historic(
            kwargs={
                "warning_message": message,
                "when": "runtest",
                "nodeid": self.item.nodeid,
                "location": None,
            }
        )

    def log(self, report: pytest.TestReport) -> None:
        self.item.ihook.pytest_runtest_logreport(report=report)

    def report(
        self, when: Phase, outcome: Any = "passed", longrepr: Any = None, fault: str = ""
    ) -> pytest.TestReport:
        item, now = self.item, time.time()
        began, self._phase_began = self._phase_began, now
        extra: dict[str, Any] = {"hwparity": self._record} if self._record else {}
        if fault:
            extra["hwparity_fault"] = fault
        keywords: Any = dict.fromkeys(item.keywords, 1)
        return pytest.TestReport(
            item.nodeid,
            item.location,
            keywords,
            outcome,
            longrepr,
            when,
            self._sections,
            duration=now - began,
            start=began,
            stop=now,
            user_properties=self._properties,
            **extra,
        )

    def fault_report(self, fault: Fault, where: str = "") -> pytest.TestReport:
        if not where:
            where = {"setup": "in set-up", "call": "in the test's body", "teardown": "in teardown"}[
                self.phase
            ]
            if self._stage and self._record and self.phase == "call":
                where = f"at stage {self._stage}"
                self._record["stages"][self._stage] = "failed"
            if self._record:
                where += f" on {self._record['device']} ({self._record['kind']})"
            if "shape" in parameters(self.item):
                where += f", shape {parameters(self.item)['shape']}"
            if self._round:
                where += f", {self._round}"
            fault.facts = {"Hypothesis example": self._example, **fault.facts}
        return self.report(self.phase, "failed", fault.describe(where, rerun_line(self.item)), fault.kind)
