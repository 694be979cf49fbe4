"""Each suite under tests/ gets its family's marker from its directory, and tests/slow.toml gives `slow`."""

import re
import sys
from pathlib import Path

import pytest
import tomlkit
from _pytest import pytester

from pytest_hwparity.families import Families

TESTS = Path(__file__).parent / "tests"
FAMILIES = Families().names
#: The reason for each slow test, by a function's id, or by the start of an id and `*`.
SLOW = {
    f"tests/{file}::{name}": reason
    for reason, files in tomlkit.parse((TESTS / "slow.toml").read_text()).items()
    for file, names in files.items()
    for name in names
}


@pytest.hookimpl(wrapper=True)
def pytest_collect_directory(path):
    directory = yield
    if path.parent == TESTS and path.name in FAMILIES:
        directory.add_marker(path.name)
    return directory


def pytest_ignore_collect(collection_path, config):
    """`-m FAMILY` imports no other directory, so it needs no other family's packages."""
    if collection_path.parent != TESTS or not collection_path.is_dir():
        return None
    # Each alternative of the expression must start with a family, as in "cpu or torch and not slow".
    leading = [re.match(r"\s*(\w*)", part)[1] for part in re.split(r"\bor\b", config.getoption("markexpr"))]
    if all(name in FAMILIES for name in leading) and collection_path.name not in leading:
        return True
    return None


def pytest_configure(config):
    config.addinivalue_line("markers", "slow(reason): left out of `make test`, and run by `make test-slow`")


def pytest_itemcollected(item):
    function = item.nodeid.partition("[")[0]
    for name, reason in SLOW.items():
        if name == function or (name.endswith("*") and item.nodeid.startswith(name[:-1])):
            item.add_marker(pytest.mark.slow(reason))


class _KeepingLibraries(pytester.SysModulesSnapshot):
    """pytester unloads what a test imported, but a library with native code cannot be imported twice."""

    def restore(self):
        def is_installed(name):
            file = getattr(sys.modules.get(name.partition(".")[0]), "__file__", None)
            return isinstance(file, str) and file.startswith((sys.prefix, sys.base_prefix))

        kept = {
            name: module
            for name, module in sys.modules.items()
            if is_installed(name) and not name.startswith("pytest_hwparity")
        }
        super().restore()
        sys.modules.update(kept)


pytester.SysModulesSnapshot = _KeepingLibraries
