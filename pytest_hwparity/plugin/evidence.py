"""--hw-report, and whether tests are measured for it or for JUnit."""

from __future__ import annotations

import math
import shlex
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from pytest_hwparity.plugin.must_run import runs_tests
from pytest_hwparity.plugin.options import add_option, option, path_option, settings
from pytest_hwparity.plugin.placement import Placement
from pytest_hwparity.plugin.private import TerminalReporter
from pytest_hwparity.plugin.processes import is_main_process
from pytest_hwparity.plugin.recording import EVIDENCE_LIMIT, with_section
from pytest_hwparity.plugin.summary import summary_of, tidy
from pytest_hwparity.results import Failure

DEFAULT_LIMIT_MIB, DEFAULT_TOTAL_MIB = 32, 128
#: Unless it is told otherwise, a run has room for this many times the limit of one failure.
LIMITS_IN_A_RUN = 4
#: Each of a report's two files is kept up to date in these seconds, plus this share of the run's time.
UPDATE_SECONDS, UPDATE_SHARE = 0.5, 0.02


def pytest_addoption(parser: pytest.Parser) -> None:
    add_option(parser, "--hw-report", "write report.json, index.html and the failing tensors", metavar="DIR")
    add_option(
        parser,
        "--hw-report-limit",
        f"the MiB of tensors that --hw-report saves for one failure (default {DEFAULT_LIMIT_MIB})",
        metavar="MIB",
    )
    add_option(
        parser,
        "--hw-report-total",
        f"the MiB of tensors and reproducers that --hw-report saves in one run (default {DEFAULT_TOTAL_MIB}, "
        f"or {LIMITS_IN_A_RUN} times --hw-report-limit if that is more)",
        metavar="MIB",
    )


def pytest_configure(config: pytest.Config) -> None:
    folder = path_option(config, "hw_report")
    if folder is None:
        # A supervised child has the option cleared, since its parent writes the file.
        if any(getattr(options, "xmlpath", None) for options in (config.option, config.known_args_namespace)):
            config.stash[EVIDENCE_LIMIT] = None
        return
    from pytest_hwparity.report.page import require_extra

    try:
        require_extra("--hw-report", "jinja2", "safetensors")
    except ValueError as error:
        raise pytest.UsageError(str(error)) from None
    limit = config.stash[EVIDENCE_LIMIT] = _bytes(config, "--hw-report-limit", DEFAULT_LIMIT_MIB, 512)
    total = _bytes(
        config, "--hw-report-total", max(DEFAULT_TOTAL_MIB, LIMITS_IN_A_RUN * limit / 2**20), 2**20
    )
    if is_main_process(config) and runs_tests(config):
        config.pluginmanager.register(Reporter(config, folder, total), "hwparity-report")


def _bytes(config: pytest.Config, flag: str, default: float, most: int) -> int:
    text = option(config, flag.removeprefix("--").replace("-", "_")) or default
    try:
        if 0 <= float(text) <= most:
            return math.floor(float(text) * 2**20)
    except ValueError:
        pass
    raise pytest.UsageError(f"{flag} {text}: give a number of MiB from 0 to {most:,}")


class Reporter:
    """Writes the folder, from nothing but the reports that reach the user's process."""

    def __init__(self, config: pytest.Config, path: Path, total: int) -> None:
        from pytest_hwparity.report.folder import ReportFolder

        chosen = settings(config)
        asked_for = {
            family: [str(Placement(family, name)) for name in chosen.devices.get(family, [""])]
            for family in chosen.families.names
        }
        command = shlex.join(["pytest", *map(str, config.invocation_params.args)])
        self._folder = ReportFolder(path, total, command, chosen.seed, asked_for)
        self._summary = summary_of(config)
        self._summary.keeps_every_test = True
        self._start = config.invocation_params.dir
        self._began = time.monotonic()
        #: What writes each file, and the seconds that its updates have taken.
        self._writers: dict[Callable[[dict[str, Any]], None], float] = {
            self._folder.write_json: 0.0,
            self._folder.write_page: 0.0,
        }
        self._problem = ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """Even a run that is killed leaves a report, which says that it did not finish."""
        try:
            self._folder.clear()
            self._write(None, finished=False)
        except (ValueError, OSError) as error:
            raise pytest.UsageError(f"--hw-report: {error}; choose another folder") from None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._folder.collection_errors[report.nodeid] = tidy(str(report.longrepr))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and (result := self._summary.result_of(report)):
            self._folder.store(result.id, failure := result.failures[-1])
            if lines := self._about_reproducer(failure):
                report.longrepr = with_section(report.longrepr, "reproducer", "\n".join(lines))
        if report.failed or report.when == "teardown":
            self._update()

    def _about_reproducer(self, failure: Failure) -> list[str]:
        if not failure["reproducer"]:
            return [note for note in failure["notes"] if "reproducer" in note]
        path, start = self._folder.path / failure["reproducer"], self._start
        return [shlex.join(["python", str(path.relative_to(start) if path.is_relative_to(start) else path)])]

    def _update(self) -> None:
        """Rewriting a long run's report after every test would take longer than the tests."""
        for write, spent in self._writers.items():
            now = time.monotonic()
            if spent < UPDATE_SECONDS + UPDATE_SHARE * (now - self._began):
                with suppress(OSError):  # the last write says so
                    write(self._folder.contents(self._summary.results, None, finished=False))
                self._writers[write] += time.monotonic() - now

    def _write(self, exit_status: int | None, finished: bool) -> None:
        contents = self._folder.contents(self._summary.results, exit_status, finished)
        for write in self._writers:
            write(contents)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        """After the plugins that may change the exit status, and before the terminal's summary."""
        yield
        try:
            self._write(int(session.exitstatus), self._finished(session))
        except OSError as error:
            self._problem = f"--hw-report could not be written: {error}"
            session.exitstatus = session.exitstatus or pytest.ExitCode.INTERNAL_ERROR

    def _finished(self, session: pytest.Session) -> bool:
        """SIGTERM, --session-timeout and `pytest.exit` can all stop a run with an ordinary exit status."""
        from pytest_hwparity.plugin.supervision.termination import termination

        if session.exitstatus not in (0, 1, 5) or termination(session).reason():
            return False
        ended = sum(test.outcome != "unfinished" for test in self._summary.results)
        cut_short = session.shouldfail or session.shouldstop or ended < session.testscollected
        as_asked = 0 < (session.config.getoption("maxfail") or 0) <= session.testsfailed
        return as_asked or not cut_short

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        from pytest_hwparity.report.folder import PAGE

        for note in self._folder.notes():
            terminalreporter.line(f"hwparity: {note}", yellow=True)
        line = self._problem or f"hwparity report: {self._folder.path / PAGE}"
        terminalreporter.write_sep("-", line, red=bool(self._problem))
