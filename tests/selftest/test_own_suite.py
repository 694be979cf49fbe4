"""The project's conftest.py and its list of slow tests."""

import sys
from pathlib import Path

import tomlkit

TESTS = Path(__file__).parents[1]


def test_each_listed_slow_test_exists():
    for files in tomlkit.parse((TESTS / "slow.toml").read_text()).values():
        for file, names in files.items():
            source = (TESTS / file).read_text()
            for name in names:
                assert f"def {name.partition('[')[0]}(" in source, (file, name)


def test_a_run_in_this_process_unloads_its_own_modules_and_no_library(pytester, monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    pytester.syspathinsert()
    pytester.makepyfile(helper="", test_it="def test_it(): import colorsys, helper")
    pytester.runpytest_inprocess().assert_outcomes(passed=1)
    assert "colorsys" in sys.modules
    assert "helper" not in sys.modules
