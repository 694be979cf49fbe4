"""The pytest plugin, one concern a module.

pytest loads all of these at every start, and then each family's `plugin`. They import numpy, Hypothesis and
vendors' libraries only once a test that uses `hw` needs them.

PYTEST_DONT_REWRITE
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import pytest

from pytest_hwparity.family import installed

_CONCERNS = (
    "options",
    "isolation",
    "identity",
    "every_device",
    "operators",  # before placement, so that a test's id has its device first
    "placement",
    "shapes",
    "fixture",
    "seeding",
    "given",
    "summary",
    "must_run",
    "evidence",
    "golden",
    "supervision",
    "processes",
    "captured",
    "adopt",
)


class _WithoutRewriting:
    """Imports this package from its bytecode.

    pytest would rewrite every module of a plugin for the sake of its asserts. Where it cannot cache the
    result, as in most containers, that costs seconds in each process.
    """

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path, target) if name.startswith("pytest_hwparity.") else None


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    if _WithoutRewriting in sys.meta_path:
        sys.meta_path.remove(_WithoutRewriting)
    sys.meta_path.insert(0, _WithoutRewriting)
    for concern in _CONCERNS:
        pluginmanager.register(import_module(f"{__name__}.{concern}"))
    # Last, so that a family's hooks run before ours, and its wrappers around ours.
    for family in installed().values():
        with family.loading("plugin"):
            if plugin := family.part("plugin"):
                _register_whole(pluginmanager, plugin)


def _register_whole(pluginmanager: pytest.PytestPluginManager, plugin: ModuleType) -> None:
    """Some versions of pluggy keep the hooks that they read before they met a bad one."""
    if pluginmanager.is_registered(plugin):
        return
    try:
        pluginmanager.register(plugin)
    except Exception:
        if pluginmanager.is_registered(plugin):
            pluginmanager.unregister(plugin)
        raise
