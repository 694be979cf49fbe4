"""--hw-report, and the metrics in JUnit."""

from __future__ import annotations

import math
import shlex
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_hwparity.plugin.measuring import (
    CHECKS,
    DIGESTS,
    DRAWN,
    ENVIRONMENT,
    EVIDENCE,
    PLUGIN_NAME,
    Measuring,
)
from pytest_hwparity.plugin.options import add_option, option, path_option, settings
from pytest_hwparity.plugin.placement import Placement
from pytest_hwparity.plugin.roles import faces_user
from pytest_hwparity.report.extras import require_extra

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter

DEFAULT_LIMIT_MIB = 32
#: A run may save this many times the limit of one failure.
FAILURES_AT_THE_LIMIT = 32
#: The attribute of a TestReport that adds raster plots to its evidence.
RASTERS = "hwparity_rasters"


def pytest_addoption(parser: pytest.Parser) -> None:
    add_option(parser, "--hw-report", "write report.json, index.html and the failing tensors", metavar="DIR")
    add_option(
        parser,
        "--hw-report-limit",
        f"the MiB of tensors that --hw-report saves for one failure (default {DEFAULT_LIMIT_MIB})",
        metavar="MIB",
    )


def pytest_configure(config: pytest.Config) -> None:
    folder = path_option(config, "hw_report")
    if folder is None:
        # A supervised child has the option cleared, since its parent writes the file.
        if any(getattr(options, "xmlpath", None) for options in (config.option, config.known_args_namespace)):
            config.pluginmanager.register(Measuring(None), PLUGIN_NAME)
        return
    try:
        require_extra("--hw-report", "jinja2", "safetensors")
    except ValueError as error:
        raise pytest.UsageError(str(error)) from None
    limit = _limit(config)
    config.pluginmanager.register(Measuring(limit), PLUGIN_NAME)
    runs_tests = not any(
        config.getoption(name, False)
        for name in ("collectonly", "showfixtures", "show_fixtures_per_test", "setuponly", "setupplan")
    )
    if faces_user(config) and runs_tests:
        config.pluginmanager.register(Reporter(config, folder, limit), "hwparity-report")


def _limit(config: pytest.Config) -> int:
    text = option(config, "hw_report_limit") or DEFAULT_LIMIT_MIB
    try:
        if 0 <= float(text) <= 512:
            return math.floor(float(text) * 2**20)
    except ValueError:
        pass
    raise pytest.UsageError(f"--hw-report-limit {text}: give a number of MiB from 0 to 512")


class Reporter:
    """Writes the folder, from nothing but the reports that reach the user's process."""

    def __init__(self, config: pytest.Config, path: Path, limit: int) -> None:
        from pytest_hwparity.report.folder import ReportFolder
        from pytest_hwparity.report.run import Run

        chosen = settings(config)
        self._folder = ReportFolder(path, limit * FAILURES_AT_THE_LIMIT)
        asked_for = {
            family: [str(Placement(family, name)) for name in chosen.devices.get(family, [""])]
            for family in chosen.families.names
        }
        command = shlex.join(["pytest", *map(str, config.invocation_params.args)])
        self._run = Run(self._folder, chosen.seed, command, asked_for)
        self._problem = ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """Even a run that is killed leaves a report, which says that it did not finish."""
        try:
            self._folder.clear()
            self._folder.write(self._run.data(None))
        except (ValueError, OSError) as error:
            raise pytest.UsageError(f"--hw-report: {error}; choose another folder") from None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._run.add_error(report.nodeid, report.longreprtext)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        from pytest_hwparity.report.run import Phase

        outcome: str = report.outcome
        text = report.longreprtext if report.failed else ""
        if report.skipped and hasattr(report, "wasxfail"):
            outcome, text = "xfailed", report.wasxfail
        elif report.skipped and isinstance(report.longrepr, tuple | list):
            text = report.longrepr[2].removeprefix("Skipped: ")
        evidence, rasters = vars(report).pop(EVIDENCE, None), vars(report).pop(RASTERS, None)
        phase = Phase(
            when=report.when,
            outcome=outcome,
            text=text,
            seconds=report.duration,
            record=getattr(report, "hwparity", None),
            fault=getattr(report, "hwparity_fault", None),
            checks=getattr(report, CHECKS, None),
            evidence={**evidence, "rasters": rasters} if evidence and rasters else evidence,
            digests=getattr(report, DIGESTS, None),
            environment=getattr(report, ENVIRONMENT, None),
            drawn=getattr(report, DRAWN, None),
        )
        # With --dist each, every xdist worker runs the same test.
        self._run.add(report.nodeid, id(getattr(report, "node", None)), phase)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        """After the plugins that may change the exit status, and before the terminal's summary."""
        yield
        try:
            self._folder.write(self._run.data(int(session.exitstatus)))
        except OSError as error:
            self._problem = f"--hw-report could not be written: {error}"
            session.exitstatus = session.exitstatus or pytest.ExitCode.INTERNAL_ERROR

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        from pytest_hwparity.report.folder import PAGE

        line = self._problem or f"hwparity report: {self._folder.path / PAGE}"
        terminalreporter.write_sep("-", line, red=bool(self._problem))
