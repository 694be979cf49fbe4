"""Each suite under tests/ gets its family's marker from its directory."""

import re
from pathlib import Path

import pytest

from pytest_hwparity.families import Families

TESTS = Path(__file__).parent / "tests"
FAMILIES = Families().names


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
