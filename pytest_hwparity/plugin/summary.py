"""Gathers every test's result in the user's process, and prints the devices and the table at the end."""

from __future__ import annotations

import re
import shlex

import pytest

from pytest_hwparity.plugin.options import settings
from pytest_hwparity.plugin.placement import locate, placement_of, uses_hw
from pytest_hwparity.plugin.private import TerminalReporter
from pytest_hwparity.plugin.processes import is_main_process
from pytest_hwparity.results import Failure, TestResult, new_failure, record_on

_SUMMARY = pytest.StashKey["Summary"]()
_LONGEST_TEXT = 8_000


def pytest_configure(config: pytest.Config) -> None:
    if is_main_process(config):
        config.pluginmanager.register(summary_of(config), "hwparity-summary")


def summary_of(config: pytest.Config) -> Summary:
    if _SUMMARY not in config.stash:
        config.stash[_SUMMARY] = Summary(config)
    return config.stash[_SUMMARY]


def results_of(config: pytest.Config) -> list[TestResult]:
    """Of the tests that have a record, in the order in which they began."""
    return summary_of(config).results


class Summary:
    def __init__(self, config: pytest.Config) -> None:
        self.results: list[TestResult] = []
        #: A report also lists the tests that have no record.
        self.keeps_every_test = False
        self._config = config
        #: Each id's latest test on each xdist worker. Two tests can have one id.
        self._latest: dict[tuple[str, int], TestResult] = {}
        self._announced: set[str] = set()

    def result_of(self, report: pytest.TestReport) -> TestResult | None:
        return self._latest.get(_key(report))

    def pytest_report_collectionfinish(self, items: list[pytest.Item]) -> list[str]:
        """Only now is it known which devices the run needs, if any."""
        lines = []
        for placement in dict.fromkeys(placement_of(item) for item in items if uses_hw(item)):
            info = locate(self._config, placement)
            lines += self._announce(f"{placement} is absent: {info}" if isinstance(info, str) else str(info))
        return lines

    def _announce(self, headline: str) -> list[str]:
        """By the whole line, since two hosts may each have a device of one name."""
        lines = [] if headline in self._announced else [f"hwparity: {headline}"]
        self._announced.add(headline)
        return lines

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        record, result = record_on(report), self.result_of(report)
        if result and report.when == "setup":
            del self._latest[_key(report)]
            if result.outcome == "rerun":
                self.results.remove(result)
            result = None
        if result is None:
            if not (record or self.keeps_every_test):
                return
            # xdist appends a test's group to its id.
            result = TestResult(re.sub(r"(::[^@\[]*(?:\[.*\])?)@[^\]]*$", r"\1", report.nodeid, count=1))
            self.results.append(self._latest.setdefault(_key(report), result))
        if record:
            result.update(record)
        self._add_outcome(result, report, record["failure"] if record else None)

        # Under xdist this process collects nothing, and learns of each device from its first report.
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal and record and record["family"] and record["kind"] != "absent":
            for line in self._announce(record["headline"]):
                if self._config.get_terminal_writer().width_of_current_line:
                    terminal.line("")
                terminal.write_line(line)

    def _add_outcome(self, result: TestResult, report: pytest.TestReport, failure: Failure | None) -> None:
        result.seconds += report.duration
        if report.failed:
            # Another plugin may have made this report, or failed it, as xdist does when a worker dies.
            rerun = shlex.join(["pytest", result.id, "--hw-seed", str(settings(self._config).seed)])
            failure = (failure or new_failure(str(report.when), rerun)).copy()
            failure["message"] = tidy(failure["message"] or str(report.longrepr))
            result.outcome = "failed"
            result.failures.append(failure)
        elif result.outcome != "failed" and (report.when == "call" or not report.passed):
            result.outcome, result.reason = report.outcome, ""
            if report.skipped and hasattr(report, "wasxfail"):
                result.outcome, result.reason = "xfailed", tidy(report.wasxfail)
            elif report.skipped and isinstance(report.longrepr, tuple | list):
                result.reason = tidy(report.longrepr[2].removeprefix("Skipped: "))

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        on_devices = [test for test in self.results if test.record["family"] and test.outcome != "unfinished"]
        faults = [f"{test.record['fault']} {test.id}" for test in self.results if test.record["fault"]]
        if on_devices or faults:
            from pytest_hwparity.report.terminal import summary_lines

            terminalreporter.section(f"hwparity, seed {settings(self._config).seed}")
            for line in summary_lines(on_devices):
                terminalreporter.line(line)
            for line in faults:
                terminalreporter.line(line, red=True)


def _key(report: pytest.TestReport) -> tuple[str, int]:
    return report.nodeid, id(getattr(report, "node", None))


def tidy(text: str) -> str:
    """Without colours, and without the middle of a long text."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", text)
    if len(text) <= _LONGEST_TEXT:
        return text
    return f"{text[: _LONGEST_TEXT // 2]}\n[...]\n{text[-_LONGEST_TEXT // 2 :]}"
