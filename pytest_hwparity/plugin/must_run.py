"""Options that promise that something is checked. A run in which it was not does not exit 0."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pytest

from pytest_hwparity.plugin.options import (
    add_option,
    families_in,
    markers_named_in,
    path_option,
    settings,
)
from pytest_hwparity.plugin.placement import Placement, locate, placement_of, uses_hw
from pytest_hwparity.plugin.private import TerminalReporter
from pytest_hwparity.plugin.processes import is_child, is_main_process
from pytest_hwparity.plugin.summary import results_of
from pytest_hwparity.results import TestResult

#: The key under which an xdist worker says which families had tests deselected.
_DESELECTED = "hwparity_deselected"
_LISTING_OPTIONS = ("collectonly", "showfixtures", "show_fixtures_per_test", "setuponly", "setupplan")


def pytest_addoption(parser: pytest.Parser) -> None:
    add_option(
        parser,
        "--hw-must-run",
        "fail if nothing was compared on this family; unlike with --hw-require, a stand-in counts",
        action="append",
        metavar="FAMILY",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Promises(config), "hwparity-promises")


def runs_tests(config: pytest.Config) -> bool:
    return not any(config.getoption(name, False) for name in _LISTING_OPTIONS)


class Promises:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._must_run = families_in(config, "hw_must_run", settings(config).families)
        self._deselected: set[str] = set()
        self._broken: list[str] = []
        self._notes: list[str] = []

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected.update(placement_of(item).family for item in items if uses_hw(item))
        if not is_child(self._config):  # its worker has collected the same tests, and more
            getattr(self._config, "workeroutput", {})[_DESELECTED] = sorted(self._deselected)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._deselected.update(getattr(node, "workeroutput", {}).get(_DESELECTED, ()))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not is_main_process(self._config):
            return
        self._broken += self._absent_devices()
        if session.exitstatus == pytest.ExitCode.OK and runs_tests(self._config) and not self._broken:
            self._broken += [*self._idle_families(), *self._unused_files()]
        if self._broken and session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        if self._notes or self._broken:
            terminalreporter.section("hwparity, not checked")
        for line in (*self._notes, *self._broken):
            terminalreporter.line(line, red=line in self._broken)

    def _tests_of(self, family: str) -> list[TestResult]:
        return [test for test in results_of(self._config) if test.record["family"] == family]

    def _absent_devices(self) -> Iterator[str]:
        """A required family fails the run even if its tests were never collected, or are marked xfail."""
        chosen = settings(self._config)
        for family, why in sorted(chosen.required.items()):
            records = [test.record for test in self._tests_of(family)]
            reasons = [record["unavailable"] for record in records]
            if all(record["kind"] == "absent" for record in records):
                found = (locate(self._config, Placement(family, n)) for n in chosen.devices.get(family, [""]))
                reasons += [reason for reason in found if isinstance(reason, str)]
            for reason in filter(None, dict.fromkeys(reasons)):
                yield f"{family} is required ({why}), but {reason}"

    def _idle_families(self) -> Iterator[str]:
        """One that has an excuse gets a note instead."""
        config = self._config
        promised = dict.fromkeys(families_in(config, "hw_require", settings(config).families), "--hw-require")
        promised |= dict.fromkeys(self._must_run, "--hw-must-run")
        for family, flag in promised.items():
            tests = self._tests_of(family)
            ran = [test for test in tests if test.outcome in ("passed", "xfailed")]
            if any(test.record["compared"] for test in ran):
                continue
            if ran:
                problem = f"nothing was compared on {family}; use hw.verify, hw.check or an assertion of ours"
                # --hw-require asks for the device, whose tests may judge in ways that we cannot see.
                excused = flag == "--hw-require" and any(test.outcome == "passed" for test in ran)
            elif tests:
                problem, excused = f"every {family} test was skipped", False
            elif self._is_left_out(family):
                problem, excused = f"-k or -m left out every {family} test", True
            else:
                problem = f"no {family} test was collected"
                # In an ini file it also covers runs of one file, which are about something else.
                excused = flag == "--hw-require" and not config.getoption("hw_require")
            if excused:
                self._notes.append(f"{flag}: {problem}")
            else:
                yield f"{flag}: {problem}"

    def _is_left_out(self, family: str) -> bool:
        """On purpose. `-m "not slow"` does not excuse a family whose files all failed to import a library."""
        options = self._config.option
        named = markers_named_in(options.markexpr) & set(settings(self._config).families.names)
        deselected = family in self._deselected and bool(options.keyword or options.markexpr)
        return deselected or bool(named and family not in named)

    def _unused_files(self) -> Iterator[str]:
        tests = results_of(self._config)
        if folder := path_option(self._config, "hw_fixture_dir"):
            readers = [test for test in tests if test.record["captured"]]
            if not any(test.outcome == "passed" or test.record["compared"] for test in readers):
                yield f"--hw-fixture-dir: no test {'checked' if readers else 'read'} {folder}"
        if self._config.getoption("hw_update_goldens") and not any(test.record["goldens"] for test in tests):
            yield "--hw-update-goldens: no test called `golden`, so none was written or found to be current"
