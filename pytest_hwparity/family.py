"""What each installed family adds, found by entry point and imported only when it is asked for.

An entry point that names a package makes that folder a family. Its parts are the modules in it that have
these names, and only `device` is required:

- `device`: the `Device` subclass
- `operators`: its operators, for `hwparity ops`
- `tensor_type`: how to read the vendor's tensors
- `framework`, `shadows`: how `verify` builds its tensors, and how limits follow its operators
- `adopted`: the vendor's own assertions, for --hw-adopt
- `script`: how a reproducer builds and reads its tensors
- `layers`: `open_sides`, which reads a model file and its reference for `hwparity layers`
- `plugin`: options and hooks for pytest
- `commands`: a package with one module for each subcommand of `hwparity`
- `readers`: readers of tensor files
- `templates`: a folder of pages, and of sections of pages

The package itself may define `WATCHER_ENVIRONMENT`: the variables that --hw-watcher sets for every test,
and `LIBRARIES`: the distributions whose versions a report records.

An entry point that names a class, as in `acme:AcmeDevice`, adds that device and nothing else.

Every part but `device`, `operators`, `script` and `shadows` is imported on machines that lack the vendor's
library, and so is the package itself. Those modules must not import it until they are used.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, distributions
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

ENTRY_POINT_GROUP = "pytest_hwparity.families"


class Family:
    def __init__(self, entry: EntryPoint) -> None:
        self.entry, self.name = entry, entry.name
        #: The parts that failed to load, each with its error.
        self.broken: dict[str, Exception] = {}

    @property
    def folder(self) -> Path | None:
        """None for a family that is only a device class."""
        spec = None if self.entry.attr else find_spec(self.entry.module)
        return next(map(Path, spec.submodule_search_locations or ()), None) if spec else None

    def part(self, name: str) -> ModuleType | None:
        folder = self.folder
        if folder and ((folder / f"{name}.py").exists() or (folder / name).is_dir()):
            return import_module(f"{self.entry.module}.{name}")
        return None

    @contextmanager
    def loading(self, part: str) -> Iterator[None]:
        """Report an error in the block and go on, so that one family cannot stop the others."""
        try:
            yield
        except Exception as error:
            # Not a warning: under `-W error` that would stop suites that never use this family.
            if part not in self.broken:
                print(
                    f"hwparity: the {self.name} family's {part} is left out, because "
                    f"{self.entry.module}.{part} failed to load: {error!r}",
                    file=sys.stderr,
                )
            self.broken[part] = error

    def device_class(self) -> Any:
        if self.entry.attr:
            return self.entry.load()
        if "plugin" in self.broken:  # its tests would run without their options and checks
            raise self.broken["plugin"]
        for value in vars(import_module(f"{self.entry.module}.device")).values():
            if isinstance(value, type) and vars(value).get("family") == self.name:
                return value
        raise TypeError(f'{self.entry.module}.device has no Device subclass with family = "{self.name}"')


def installed() -> Mapping[str, Family]:
    """By name, in alphabetical order. Of two with one name, the first on `sys.path` counts."""
    found: dict[str, Family] = {}
    for place in filter(os.path.exists, map(os.path.abspath, sys.path)):
        for family in _installed_in(place, os.stat(place).st_mtime_ns):
            found.setdefault(family.name, family)
    return dict(sorted(found.items()))


@cache
def _installed_in(place: str, modified: int) -> list[Family]:
    # This runs at every start of pytest, and `entry_points()` would parse every package's list.
    return [
        Family(entry)
        for package in distributions(path=[place])
        if ENTRY_POINT_GROUP in (package.read_text("entry_points.txt") or "")
        for entry in package.entry_points.select(group=ENTRY_POINT_GROUP)
    ]


def parts(name: str) -> list[ModuleType]:
    """The part of this name, from each family that has one that loads."""
    found = []
    for family in installed().values():
        with family.loading(name):
            found.append(family.part(name))
    return [part for part in found if part]


def declared(name: str) -> list[Any]:
    """The attribute of this name, from each family's package that has one."""
    found = []
    for family in installed().values():
        with family.loading(name):
            if family.folder and hasattr(package := import_module(family.entry.module), name):
                found.append(getattr(package, name))
    return found


def watcher_environment() -> dict[str, str]:
    """What --hw-watcher sets for every test, whichever family it uses or none."""
    return {name: value for variables in declared("WATCHER_ENVIRONMENT") for name, value in variables.items()}


def lazy_names(package: str, names_by_module: Mapping[str, str]) -> Callable[[str], Any]:
    """A `__getattr__` for `package` that imports each public name on first use."""
    module_of = {name: module for module, names in names_by_module.items() for name in names.split()}

    def attribute(name: str) -> Any:
        if name == "__all__":
            return sorted(module_of)
        if name not in module_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{module_of[name]}"), name)

    return attribute
