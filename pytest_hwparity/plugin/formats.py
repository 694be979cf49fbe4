"""--hw-all-formats, and the cases of an `operator_suite`, which depend on it."""

from __future__ import annotations

import pytest

from pytest_hwparity.plugin.options import add_option, option

#: The attribute of a suite's test function that gives its cases, and takes whether every format is wanted.
CASES = "hwparity_cases"


def pytest_addoption(parser: pytest.Parser) -> None:
    add_option(
        parser,
        "--hw-all-formats",
        "check an operator_suite in every format, whatever its dtypes",
        action="store_true",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if cases := getattr(metafunc.function, CASES, None):
        metafunc.parametrize("case", cases(option(metafunc.config, "hw_all_formats")), ids=str)
