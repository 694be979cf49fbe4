"""Counting a child's lines in the parent's coverage, under `coverage run` and pytest-cov alike."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any


def _current() -> Any:
    return sys.modules["coverage"].Coverage.current() if "coverage" in sys.modules else None


def child_settings(data_file: Path) -> dict[str, Any] | None:
    """Arguments for the child's `Coverage`, or None if nothing is being measured."""
    if (parent := _current()) is None:
        return None
    same = {
        name: parent.get_option(f"run:{name}")
        for name in ("source", "source_pkgs", "include", "omit", "branch")
    }
    files = {
        "data_file": str(data_file),
        "data_suffix": False,
        "config_file": parent.config.config_file or False,
    }
    return {**{name: value for name, value in same.items() if value}, **files}


def merge(data_file: Path) -> None:
    if (parent := _current()) is not None and data_file.exists():
        data = sys.modules["coverage"].CoverageData(str(data_file))
        data.read()
        parent.get_data().update(data)
