"""The `hw_captured` fixture and --hw-fixture-dir: outputs from another machine, checked with no device."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_hwparity.plugin.options import add_option, path_option
from pytest_hwparity.plugin.roles import faces_user

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

    from pytest_hwparity.checks.captured import CapturedFolder

#: The lines travel as user properties, which reach the user's process and JUnit.
_LINE, _FOLDER = "hw_captured", "hw_captured_folder"


def pytest_addoption(parser: pytest.Parser) -> None:
    add_option(parser, "--hw-fixture-dir", "the folder that hw_captured reads, in every test", metavar="DIR")


def pytest_configure(config: pytest.Config) -> None:
    chosen = path_option(config, "hw_fixture_dir")
    if chosen and not chosen.is_dir():
        raise pytest.UsageError(f"--hw-fixture-dir: {chosen} is not a folder")
    if faces_user(config):
        config.pluginmanager.register(CapturedSummary(chosen), "hwparity-captured")


@pytest.fixture
def hw_captured(request: pytest.FixtureRequest) -> Callable[[str | os.PathLike[str]], CapturedFolder]:
    """Opens a folder of raw files, given from the rootdir. --hw-fixture-dir takes its place."""
    from pytest_hwparity.checks.captured import CapturedFolder

    def open_folder(default: str | os.PathLike[str]) -> CapturedFolder:
        __tracebackhide__ = True
        path = path_option(request.config, "hw_fixture_dir") or request.config.rootpath / default
        properties = request.node.user_properties
        properties.append((_FOLDER, str(path)))
        return CapturedFolder(path, lambda line: properties.append((_LINE, line)))

    return open_folder


class CapturedSummary:
    def __init__(self, chosen: Path | None) -> None:
        self._unread = chosen
        self._lines: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if any(entry[0] == _FOLDER for entry in report.user_properties):
            self._unread = None
            lines = [f"  {entry[1]}" for entry in report.user_properties if entry[0] == _LINE]
            if lines and report.when == "call":
                self._lines += [f"{report.nodeid} {report.outcome}", *lines]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """A green run must not be taken for a verdict on files that nothing read."""
        if session.config.getoption("collectonly"):
            self._unread = None
        if self._unread and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        if self._lines or self._unread:
            terminalreporter.section("hwparity, captured files")
        for line in self._lines:
            terminalreporter.line(line)
        if self._unread:
            terminalreporter.line(f"--hw-fixture-dir: no test read {self._unread}", red=True)
