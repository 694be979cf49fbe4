"""Supervision: tests run in a child process, so that a hang or a crash costs one test.

The process that would run a test, plain pytest or an xdist worker, keeps the clock, the locks and the reset
command. It sends test ids to one long-lived child for each device, and replays the child's reports.
"""

from __future__ import annotations

import os
from collections.abc import Generator

import pytest

from pytest_hwparity.guard.environment import UNDER_DEVRUN
from pytest_hwparity.plugin.options import add_option
from pytest_hwparity.plugin.placement import uses_hw
from pytest_hwparity.plugin.roles import is_child
from pytest_hwparity.plugin.supervision.policy import policy


def pytest_addoption(parser: pytest.Parser) -> None:
    add_option(parser, "--hw-isolate", "which tests run supervised (default hw)", metavar="{hw,all,off}")
    add_option(parser, "--hw-reset", "a shell command to run after a hang or a crash", metavar="COMMAND")
    add_option(parser, "--hw-reset-timeout", "the reset command's deadline (default 120)", metavar="SECONDS")
    add_option(
        parser, "--hw-max-hangs", "quarantine after N hangs running; 0 for never (default 3)", metavar="N"
    )
    add_option(parser, "--hw-watcher", "turn on the vendors' watchers and debug checks", action="store_true")


def pytest_configure(config: pytest.Config) -> None:
    chosen = policy(config)
    if chosen.watcher and chosen.isolate == "off":
        from pytest_hwparity.families.watchers import VENDOR_WATCHERS

        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        for name, value in VENDOR_WATCHERS.items():
            patch.setenv(name, os.environ.get(name, value))


@pytest.hookimpl(wrapper=True)
def pytest_collection_finish(session: pytest.Session) -> Generator[None]:
    yield
    config, isolate = session.config, policy(session.config).isolate
    if isolate == "off" or is_child(config) or config.getoption("collectonly"):
        return
    if isolate == "all" or any(map(uses_hw, session.items)):
        from pytest_hwparity.plugin.supervision.supervisor import Supervisor
        from pytest_hwparity.plugin.supervision.termination import termination

        config.pluginmanager.register(Supervisor(session, termination(session)), "hwparity-supervisor")


def pytest_sessionstart(session: pytest.Session) -> None:
    if UNDER_DEVRUN in os.environ and not is_child(session.config):
        from pytest_hwparity.plugin.supervision.termination import termination

        termination(session)
