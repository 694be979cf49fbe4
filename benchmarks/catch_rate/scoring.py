"""A pytest plugin that turns the practices' outcomes into a verdict for each kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Generator
from typing import Any

import pytest


class Score:
    def __init__(self) -> None:
        #: By practice and kernel: the first failure, or "" if every case passed.
        self.failures: dict[str, dict[str, str]] = defaultdict(dict)
        self.seconds: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        #: Anything but a pass or a failed comparison, which would otherwise count as a catch.
        self.errors: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        """A kernel's first failure settles its verdict."""
        practice, kernel = _names(item)
        return True if self.failures[practice].get(kernel) else None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        practice, kernel = _names(item)
        self.seconds[practice][kernel] += call.duration
        if call.excinfo and not (call.when == "call" and call.excinfo.errisinstance(AssertionError)):
            self.errors.append(f"{item.name}: {call.excinfo.exconly()}")
        elif call.when == "call":
            self.failures[practice][kernel] = call.excinfo.exconly() if call.excinfo else ""
        return (yield)


def _names(item: Any) -> tuple[str, str]:
    return item.originalname.removeprefix("test_"), item.callspec.params["kernel"].name
