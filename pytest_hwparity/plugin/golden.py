"""The `golden` fixture, and --hw-update-goldens."""

from __future__ import annotations

from collections.abc import Generator
from types import ModuleType
from typing import TYPE_CHECKING

import pytest

from pytest_hwparity.plugin.options import add_option, option
from pytest_hwparity.plugin.private import TerminalReporter
from pytest_hwparity.plugin.processes import is_main_process
from pytest_hwparity.plugin.summary import results_of
from pytest_hwparity.words import counted

if TYPE_CHECKING:
    from pytest_hwparity.plugin.golden_check import Golden

_WRITTEN = pytest.StashKey[list[str]]()


@pytest.fixture
def hw_golden(request: pytest.FixtureRequest) -> Golden:
    """`golden`, for a suite in which that name is taken."""
    from pytest_hwparity.plugin.golden_check import Golden

    written: list[str] = []
    request.node.stash[_WRITTEN] = written
    return Golden(request.node, bool(option(request.config, "hw_update_goldens")), written)


class _ShortName:
    @pytest.fixture
    def golden(self, hw_golden: Golden) -> Golden:
        """`golden(actual, name="")` compares with the bits that --hw-update-goldens stored."""
        return hw_golden


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    add_option(
        parser,
        "--hw-update-goldens",
        "store what each `golden` is given; a test that stored something is reported as skipped",
        action="store_true",
    )
    # Among plugins the last to define a fixture wins, so leave the name to one that came earlier.
    earlier = (getattr(plugin, "golden", None) for plugin in pluginmanager.get_plugins())
    if all(found is None or isinstance(found, ModuleType) for found in earlier):
        pluginmanager.register(_ShortName(), "hwparity-golden")


def pytest_configure(config: pytest.Config) -> None:
    if option(config, "hw_update_goldens"):
        from pytest_hwparity.report.page import require_extra

        try:
            require_extra("--hw-update-goldens", "safetensors")
        except ValueError as error:
            raise pytest.UsageError(str(error)) from None
        config.pluginmanager.register(Updating(config), "hwparity-update-goldens")


class Updating:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Storing is not comparing, so it is no pass."""
        report = yield
        written = item.stash.get(_WRITTEN, [])
        if written and call.when != "setup":
            if report.passed:
                reason = f"Skipped: golden written, not compared: {', '.join(written)}"
                report.outcome = "skipped"
                report.longrepr = str(item.path), (item.location[1] or 0) + 1, reason
            written.clear()
        return report

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        if is_main_process(self._config):
            uses = (use for test in results_of(self._config) for use in test.record["goldens"].items())
            written = dict.fromkeys(path for path, what in uses if what == "written")
            terminalreporter.section(f"{counted(len(written), 'golden')} written, not compared")
            for path in written:
                terminalreporter.line(path)
