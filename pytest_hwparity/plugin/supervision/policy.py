"""The options of supervision, checked."""

from __future__ import annotations

import math
import os
import sys

import pytest

from pytest_hwparity.plugin.options import option

DEFAULT_DEADLINE_SECONDS = 600.0

_DEBUGGERS = ("pydevd", "_pydevd", "debugpy", "bdb", "pdb", "ipdb", "pudb")


class Policy:
    def __init__(self, config: pytest.Config) -> None:
        self.isolate = str(option(config, "hw_isolate") or "hw").strip().lower()
        if self.isolate not in ("hw", "all", "off"):
            raise pytest.UsageError(f"--hw-isolate {self.isolate}: choose from hw, all, off")
        if os.name != "posix" or _debugging(config):
            self.isolate = "off"
        self.reset: str = option(config, "hw_reset")
        self.reset_seconds = _number(config, "hw_reset_timeout")
        max_hangs = _number(config, "hw_max_hangs")
        self.max_hangs = 3 if max_hangs is None else max_hangs
        self.watcher = bool(option(config, "hw_watcher"))


def _number(config: pytest.Config, name: str) -> float | None:
    """0 turns a limit off."""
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
    """pytest-timeout's seconds for this test, and whether they leave out set-up and teardown."""
    if not hasattr(item.config, "_env_timeout"):  # that plugin is disabled
        return DEFAULT_DEADLINE_SECONDS, False
    from pytest_timeout import _get_item_settings

    found = _get_item_settings(item)
    if found.timeout is None:
        return DEFAULT_DEADLINE_SECONDS, False
    return found.timeout if found.timeout > 0 else math.inf, bool(found.func_only)
