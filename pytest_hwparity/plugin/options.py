"""Command-line options, their ini equivalents, and the markers."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import pytest

from pytest_hwparity.families import Families
from pytest_hwparity.guard.environment import DEVRUN_DEVICE, UNDER_DEVRUN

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


def path_option(config: pytest.Config, name: str) -> Path | None:
    """The option is relative to where pytest was started, and the ini key to its file."""
    if not (named := option(config, name)):
        return None
    ini = config.inipath if config.getoption(name) is None else None
    return (ini.parent if ini else config.invocation_params.dir) / os.path.expanduser(str(named))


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
    add_option(
        parser, "--hw-emulate", "where a device is absent, use its family's stand-in", action="store_true"
    )


class Settings:
    """The options of a run, checked."""

    def __init__(self, config: pytest.Config) -> None:
        self.families = Families()
        self.smallest = bool(option(config, "hw_smallest"))
        self.no_trace = bool(option(config, "hw_no_trace"))
        self.emulate = bool(option(config, "hw_emulate"))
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
        if held := os.environ.get(DEVRUN_DEVICE):
            family, _, name = held.partition(":")
            self.devices.setdefault(family, [name])

        #: The families whose absence is a failure, each with what made it so.
        self.required: dict[str, str] = {}
        if UNDER_DEVRUN in os.environ and not self.emulate:
            named = _named_in(config.getoption("markexpr")) & set(self.families.names)
            self.required.update(dict.fromkeys(named, "named with -m under devrun"))
        try:
            for family in _split(option(config, "hw_require"), r"[\s,]+"):
                self.required[self.families.canonical(family)] = "--hw-require"
        except ValueError as error:
            raise pytest.UsageError(f"--hw-require: {error}") from None


def _named_in(expression: str) -> set[str]:
    """The markers that a -m expression asks for, leaving out those that it negates."""
    named, negated, negate_next = set(), [False], False
    for word in re.findall(r"[()]|[^\s()]+", expression):
        if word == "not":
            negate_next = not negate_next
            continue
        if word == "(":
            negated.append(negated[-1] != negate_next)
        elif word == ")":
            negated = negated[:-1] or [False]
        elif negated[-1] == negate_next:
            named.add(word)
        negate_next = False
    return named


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
