"""Command-line options, their ini equivalents, and the markers."""

from __future__ import annotations

import re
from typing import Any

import pytest

from pytest_hwparity.families import Families

DEFAULT_SEED = 0


def add_option(parser: pytest.Parser, flag: str, help: str, **spec: Any) -> None:
    """Add `--hw-x` or `--x`, and the ini key `hw_x` that it overrides."""
    name = "hw_" + flag.removeprefix("--").removeprefix("hw-").replace("-", "_")
    parser.getgroup("hwparity", "hardware parity").addoption(flag, dest=name, default=None, help=help, **spec)
    kinds: dict[object, Any] = {"store_true": "bool", "append": "linelist"}
    parser.addini(name, f"default for {flag}", type=kinds.get(spec.get("action"), "string"))


def option(config: pytest.Config, name: str) -> Any:
    """The command line's value for the ini key `name`, or else the ini file's."""
    value = config.getoption(name)
    try:
        return config.getini(name) if value is None else value
    except (TypeError, ValueError, pytest.UsageError) as error:
        raise pytest.UsageError(f"the ini key {name} is malformed: {error}") from None


def pytest_addoption(parser: pytest.Parser) -> None:
    add_option(parser, "--smallest", "run only the two smallest shapes of each test", action="store_true")
    add_option(parser, "--no-trace", "stop each hw.check after eager-2", action="store_true")
    add_option(parser, "--hw-seed", f"the seed of every input (default {DEFAULT_SEED})", metavar="N")
    add_option(
        parser,
        "--hw-device",
        "the device for a family's tests, such as torch:cuda:0; repeat it for a matrix",
        action="append",
        metavar="FAMILY:NAME",
    )
    add_option(
        parser,
        "--hw-require",
        "fail, instead of skipping, where this family's device is absent; may be repeated",
        action="append",
        metavar="FAMILY",
    )


class Settings:
    """The options of a run, checked."""

    def __init__(self, config: pytest.Config) -> None:
        self.families = Families()
        self.smallest = bool(option(config, "hw_smallest"))
        self.no_trace = bool(option(config, "hw_no_trace"))
        seed = str(option(config, "hw_seed") or DEFAULT_SEED).strip()
        if not seed.isdecimal():
            raise pytest.UsageError(f"--hw-seed {seed}: give a whole number, 0 or more")
        self.seed = int(seed)

        #: The names that --hw-device gave for each family.
        self.devices: dict[str, list[str]] = {}
        try:
            # A comma inside a name brings in a setting, as in openvino:CPU,KEY=VALUE.
            for spec in _split(option(config, "hw_device"), r"[\s,]+(?=[\w-]+:)|[\s,]+$"):
                family, name = self.families.parse(spec)
                if name.lower() not in map(str.lower, self.devices.setdefault(family, [])):
                    self.devices[family].append(name)
        except ValueError as error:
            raise pytest.UsageError(f"--hw-device FAMILY:NAME: {error}") from None
        try:
            self.required = set(map(self.families.canonical, _split(option(config, "hw_require"), r"[\s,]+")))
        except ValueError as error:
            raise pytest.UsageError(f"--hw-require: {error}") from None


def _split(values: list[str], separator: str) -> list[str]:
    return [part for value in values for part in re.split(separator, value) if part or not value]


_SETTINGS = pytest.StashKey[Settings]()


def settings(config: pytest.Config) -> Settings:
    if _SETTINGS not in config.stash:
        config.stash[_SETTINGS] = Settings(config)
    return config.stash[_SETTINGS]


def pytest_configure(config: pytest.Config) -> None:
    for family in settings(config).families.names:
        config.addinivalue_line("markers", f"{family}: the hw fixture opens a device of the {family} family")
    config.addinivalue_line(
        "markers", "shapes(*shapes, n=8): parametrise `shape`, smallest first; a strategy gives n shapes"
    )
