"""The devices at the head of a run, the table at its end, and --hw-require's last word."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from pytest_hwparity.plugin.options import settings
from pytest_hwparity.plugin.placement import Placement, locate, placement_of, uses_hw
from pytest_hwparity.plugin.roles import faces_user

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

    from pytest_hwparity.report.record import Record


def pytest_configure(config: pytest.Config) -> None:
    if faces_user(config):
        config.pluginmanager.register(Summary(config), "hwparity-summary")


class Summary:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._results: dict[tuple[str, int], tuple[str, Record]] = {}
        self._announced: set[str] = set()
        self._missing: list[str] = []
        self._faults: list[str] = []

    def _announce(self, headline: str) -> list[str]:
        """By the whole line, since two hosts may each have a device of one name."""
        lines = [] if headline in self._announced else [f"hwparity: {headline}"]
        self._announced.add(headline)
        return lines

    def pytest_report_collectionfinish(self, items: list[pytest.Item]) -> list[str]:
        """Only now is it known which devices the run needs, if any."""
        lines = []
        for placement in dict.fromkeys(placement_of(item) for item in items if uses_hw(item)):
            info = locate(self._config, placement)
            if isinstance(info, str):
                lines += self._announce(f"{placement} is absent: {info}")
            else:
                lines += self._announce(str(info))
        return lines

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if fault := getattr(report, "hwparity_fault", None):
            self._faults.append(f"{fault} {report.nodeid}")
        record: Record | None = getattr(report, "hwparity", None)
        if record is None:
            return
        # Under xdist this process collects nothing, and learns of each device from its first report.
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal and record["kind"] != "absent":
            for line in self._announce(record["headline"]):
                if self._config.get_terminal_writer().width_of_current_line:
                    terminal.line("")
                terminal.write_line(line)
        # With --dist each, every xdist worker runs the same test.
        test = report.nodeid, id(getattr(report, "node", None))
        outcome = self._results.get(test, ("", record))[0]
        if report.failed:
            outcome = "failed"
        elif outcome != "failed" and (report.skipped or report.when == "call"):
            outcome = "xfailed" if report.skipped and hasattr(report, "wasxfail") else report.outcome
        if outcome:
            self._results[test] = outcome, record

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """A required family fails the run even if its tests were never collected, or are marked xfail."""
        chosen = settings(self._config)
        records = [record for _, record in self._results.values()]
        for family in sorted(chosen.required):
            own = [record for record in records if record["family"] == family]
            reasons = [record["unavailable"] for record in own]
            if all(record["kind"] == "absent" for record in own):
                found = (locate(self._config, Placement(family, n)) for n in chosen.devices.get(family, [""]))
                reasons += [reason for reason in found if isinstance(reason, str)]
            self._missing += [
                f"{family} is required ({chosen.required[family]}), but {reason}"
                for reason in dict.fromkeys(reasons)
                if reason
            ]
        if self._missing and session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        if not (self._results or self._missing or self._faults):
            return
        from pytest_hwparity.report.terminal import summary_lines

        terminalreporter.section(f"hwparity, seed {settings(self._config).seed}")
        for line in summary_lines(list(self._results.values())):
            terminalreporter.line(line)
        for line in (*self._faults, *self._missing):
            terminalreporter.line(line, red=True)
