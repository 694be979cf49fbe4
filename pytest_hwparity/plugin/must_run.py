"""--hw-must-run: a family whose tests all skip does not pass."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from pytest_hwparity.plugin.options import add_option, families_in, settings
from pytest_hwparity.plugin.roles import faces_user

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter


def pytest_addoption(parser: pytest.Parser) -> None:
    add_option(
        parser,
        "--hw-must-run",
        "fail if none of this family's tests ran; unlike with --hw-require, a stand-in counts",
        action="append",
        metavar="FAMILY",
    )


def pytest_configure(config: pytest.Config) -> None:
    families = families_in(config, "hw_must_run", settings(config).families)
    if families and faces_user(config):
        config.pluginmanager.register(MustRun(families), "hwparity-must-run")


class MustRun:
    def __init__(self, families: list[str]) -> None:
        self._idle = dict.fromkeys(families)
        self._selected: set[str] = set()
        self._complaints: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if record := getattr(report, "hwparity", None):
            self._selected.add(record["family"])
            if report.when == "call" and (not report.skipped or hasattr(report, "wasxfail")):
                self._idle.pop(record["family"], None)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        options = session.config.option
        if session.exitstatus != pytest.ExitCode.OK or options.collectonly or options.setuponly:
            return
        for family in self._idle:
            if family in self._selected:
                self._complaints.append(f"every {family} test was skipped")
            elif not (options.keyword or options.markexpr):  # else it was left out on purpose
                self._complaints.append(f"no {family} test was collected")
        if self._complaints:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        for complaint in self._complaints:
            terminalreporter.line(f"--hw-must-run: {complaint}", red=True)
