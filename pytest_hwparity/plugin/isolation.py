"""The options of supervision: which tests run in a child, for how long, and what follows a fault."""

from __future__ import annotations

import math
import os
import shlex
import sys

import pytest

from pytest_hwparity.family import watcher_environment
from pytest_hwparity.plugin.options import add_option, option
from pytest_hwparity.plugin.private import timeout_of

DEFAULT_DEADLINE_SECONDS = 600.0

_DEBUGGERS = ("pydevd", "_pydevd", "debugpy", "bdb", "pdb", "ipdb", "pudb")


def pytest_addoption(parser: pytest.Parser) -> None:
    add_option(parser, "--hw-isolate", "which tests run supervised (default hw)", metavar="{hw,all,off}")
    add_option(parser, "--hw-reset", "a shell command to run after a hang or a crash", metavar="COMMAND")
    add_option(parser, "--hw-reset-timeout", "the reset command's deadline (default 120)", metavar="SECONDS")
    add_option(
        parser, "--hw-max-hangs", "quarantine a card after N hangs in a row, even if it is sound", metavar="N"
    )
    add_option(parser, "--hw-watcher", "turn on the vendors' watchers and debug checks", action="store_true")


def pytest_configure(config: pytest.Config) -> None:
    chosen = policy(config)
    if chosen.watcher and chosen.isolate == "off":
        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        for name, value in watcher_environment().items():
            patch.setenv(name, os.environ.get(name, value))


class Policy:
    """The options above, checked."""

    def __init__(self, config: pytest.Config) -> None:
        self.isolate = str(option(config, "hw_isolate") or "hw").strip().lower()
        if self.isolate not in ("hw", "all", "off"):
            raise pytest.UsageError(f"--hw-isolate {self.isolate}: choose from hw, all, off")
        if os.name != "posix" or _debugging(config):
            self.isolate = "off"
        self.reset: str = _reset_command(config)
        self.reset_seconds = _limit(config, "hw_reset_timeout")
        self.max_hangs = _limit(config, "hw_max_hangs")
        self.watcher = bool(option(config, "hw_watcher"))


def _reset_command(config: pytest.Config) -> str:
    """An ini file's `./reset.sh` is the one beside that file, wherever pytest was started."""
    command: str = option(config, "hw_reset")
    program = command.strip().partition(" ")[0]
    is_missing = config.getoption("hw_reset") is None and "/" in program and not os.path.exists(program)
    if is_missing and config.inipath and (config.inipath.parent / program).exists():
        return f"cd {shlex.quote(str(config.inipath.parent))} && {command}"
    return command


def _limit(config: pytest.Config, name: str) -> float | None:
    """None if it is not set. 0 turns a limit off."""
    text = str(option(config, name)).strip()
    if text and not text.replace(".", "", 1).isdecimal():
        raise pytest.UsageError(f"--{name.replace('_', '-')} {text}: give a number, 0 or more")
    return float(text) or math.inf if text else None


def _debugging(config: pytest.Config) -> bool:
    if config.getoption("usepdb", False) or config.getoption("trace", False):
        return True
    tracer = sys.gettrace()
    monitoring = getattr(sys, "monitoring", None)
    return (
        "pydevd" in sys.modules
        or str(getattr(tracer, "__module__", "")).startswith(_DEBUGGERS)
        or bool(monitoring and monitoring.get_tool(monitoring.DEBUGGER_ID))
    )


_POLICY = pytest.StashKey[Policy]()


def policy(config: pytest.Config) -> Policy:
    if _POLICY not in config.stash:
        config.stash[_POLICY] = Policy(config)
    return config.stash[_POLICY]


def deadline_of(item: pytest.Item) -> tuple[float, bool]:
    """The seconds that this test has, and whether they leave out set-up and teardown."""
    seconds, call_only = timeout_of(item)
    if seconds is None:
        return DEFAULT_DEADLINE_SECONDS, False
    return seconds if seconds > 0 else math.inf, call_only
