"""The user's objects as Python expressions, and the arrays that those read from tensors.npz.

Nothing of the user's is ever written as code: a name, like any other text, goes through `repr`.
"""

from __future__ import annotations

import io
import math
import pickle
import re
import sys
import sysconfig
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache, partial
from operator import attrgetter
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from pytest_hwparity.checks.attempt import Slot
from pytest_hwparity.checks.frameworks import framework_of
from pytest_hwparity.report.reproducer.script import to_host
from pytest_hwparity.tensors.formats import Array

_US = __name__.partition(".")[0]
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")})
_TEST_IMPORT = re.compile(rb"^\s*(?:from|import)\s+((?:pytest|hypothesis)[\w.]*)", re.MULTILINE)
_PLAIN = (type(None), bool, int, str, bytes, type(...))


class Found(NamedTuple):
    """An object by its module and name, or as a pickle, or else as neither."""

    modules: tuple[str, ...] = ()
    name: str = ""
    pickled: bytes = b""


class Finder:
    """Finds how another process can get an object. It remembers, since each call of a kernel asks again."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._known: dict[tuple[int, bool], tuple[Any, Found]] = {}

    def find(self, value: Any, by_name: bool) -> Found:
        if (key := (id(value), by_name)) not in self._known:
            if len(self._known) >= 64:  # under Hypothesis, each example may bring new ones
                self._known.clear()
            self._known[key] = value, (by_name and _by_name(value)) or self._as_pickle(value)
        return self._known[key][1]

    def _as_pickle(self, value: Any) -> Found:
        modules, most = set(), self._most_bytes

        class Bounded(io.BytesIO):
            def write(self, data: Any) -> int:
                if self.tell() + memoryview(data).nbytes > most:
                    raise OverflowError
                return super().write(data)

        class Noting(pickle.Pickler):
            def reducer_override(self, part: Any) -> Any:
                modules.add(part.__module__ if isinstance(part, type | FunctionType) else "builtins")
                return NotImplemented

        with suppress(Exception):
            Noting(file := Bounded(), 4).dump(value)
            if all(map(_is_importable, modules)):
                return Found(tuple(sorted(modules)), pickled=file.getvalue())
        return Found()


class ScriptSource:
    """For one script."""

    def __init__(self, finder: Finder) -> None:
        self.arrays: dict[str, Array] = {}
        self._finder = finder
        self._keys: dict[int, tuple[Any, str]] = {}
        self._uses: Counter[str] = Counter()
        self._modules: dict[str, None] = {}

    def key(self, role: str, name: str) -> str:
        """A new name in tensors.npz, which is a zip file. Its parts may be stored under KEY.PART."""
        stem = f"{role}.{re.sub(r'[^A-Za-z0-9]+', '_', name).strip('_')[:80] or 'result'}"
        self._uses[stem] += 1
        return stem if self._uses[stem] == 1 else f"{stem}-{self._uses[stem]}"

    def stored(self, array: Array, role: str, name: str) -> str:
        """The arguments with which `tensor` gives `array` back."""
        if id(array) not in self._keys:
            self._keys[id(array)] = array, (key := self.key(role, name))
            is_native = array.dtype.type.__module__ == "numpy"
            self.arrays[key] = array if is_native else array.view(f"u{array.itemsize}")
        return f"{self._keys[id(array)][1]!r}, {array.dtype.name!r}"

    def expected(self, array: Array, name: str) -> str:
        key, host = self.key("expected", name), to_host(array)
        self.arrays[key] = host.values
        if host.bits is not host.values:
            self.arrays[f"{key}.bits"] = host.bits
        return f"expected({key!r}, {host.dtype!r})"

    def arguments(self, args: Any, kwargs: Mapping[str, Any], tensor: Callable[[str], str]) -> str:
        """What goes between a call's brackets. `tensor(name)` is the expression for each `Slot`."""
        keywords = [f"**{self.of(dict(kwargs), tensor)}"] if kwargs else []
        return ", ".join([*(self.of(argument, tensor) for argument in args), *keywords])

    def of(self, value: Any, tensor: Callable[[str], str] = repr) -> str:
        kind, of = type(value), partial(self.of, tensor=tensor)
        if kind is Slot:
            return tensor(value.name)
        if kind in _PLAIN:
            return repr(value)
        if kind is float:
            return repr(value) if math.isfinite(value) else f"float({str(value)!r})"
        if kind is complex:
            return f"complex({of(value.real)}, {of(value.imag)})"
        if isinstance(value, np.bool_ | np.number) and type(value.item()) in (bool, int, float, complex):
            return f"np.dtype({value.dtype.name!r}).type({of(value.item())})"
        if isinstance(value, Mapping):
            return "{" + ", ".join(f"{of(key)}: {of(part)}" for key, part in value.items()) + "}"
        if isinstance(value, tuple | list):
            parts = ", ".join(map(of, value))
            if hasattr(value, "_fields"):
                return f"{of(kind)}({parts})"
            return f"[{parts}]" if isinstance(value, list) else f"({parts}{',' * (len(value) == 1)})"
        return self.object(value, tensor=tensor)

    def object(self, value: Any, has_state: bool = False, tensor: Callable[[str], str] = repr) -> str:
        """`has_state` says that the script gives a module its parameters. A new import would draw others."""
        if type(value) is partial:
            return f"partial({self.arguments((value.func, *value.args), value.keywords, tensor)})"
        owner, name = getattr(value, "__self__", None), getattr(value, "__name__", "")
        if callable(value) and owner is not None and not isinstance(owner, ModuleType):
            with suppress(Exception):
                if getattr(owner, name) == value:
                    return f"getattr({self.object(owner)}, {name!r})"
        found = self._finder.find(value, has_state or not any(framework_of([value]).state(value)))
        self._modules |= dict.fromkeys(found.modules)
        if found.name:
            return f"imported({found.modules[0]!r}, {found.name!r})"
        if not found.pickled:
            return f"fill_in({describe(value)!r})"
        if id(value) not in self._keys:
            self._keys[id(value)] = value, (key := self.key("pickle", type(value).__name__))
            self.arrays[key] = np.frombuffer(found.pickled, np.uint8)
        return f"unpickled({self._keys[id(value)][1]!r})"

    def import_lines(self) -> list[str]:
        """What must come before the objects so far can be imported."""
        files = tuple(getattr(sys.modules.get(name), "__file__", None) or "" for name in self._modules)
        return _import_lines(tuple(zip(self._modules, files, strict=True)), tuple(map(str, sys.path)))


def describe(value: Any) -> str:
    """Without the object's own `repr`, which may read a device."""
    if isinstance(value, str | Path):
        return str(value)
    inner = getattr(value, "__wrapped__", value)
    if not (code := getattr(inner, "__code__", None)):
        return f"the test's {type(value).__name__}"
    what = f"{inner.__qualname__}, from line {code.co_firstlineno} of {Path(code.co_filename).name}"
    return what if inner is value else f"the wrapper around {what}"


@lru_cache(16)
def _import_lines(modules: tuple[tuple[str, str], ...], path: tuple[str, ...]) -> list[str]:
    files = {name: Path(file) for name, file in modules if file and not file.startswith(_INSTALLED)}
    roots = [
        file.parents[min(name.count(".") + (file.stem == "__init__"), len(file.parents) - 1)]
        for name, file in files.items()
    ]
    # The kernel's file may import its neighbours, from wherever pytest's `pythonpath` found them.
    others = (Path(entry).resolve() for entry in path if Path(entry).is_dir())
    roots += [entry for entry in others if not (str(entry).startswith(_INSTALLED) or (entry / _US).exists())]
    for_tests: set[str] = set()
    for file in files.values():
        with suppress(OSError):
            for_tests.update(name.decode() for name in _TEST_IMPORT.findall(file.read_bytes()))
    packages = {name.rsplit(".", depth)[0] for name in for_tests for depth in range(name.count(".") + 1)}
    lines = [f"sys.path[1:1] = {list(dict.fromkeys(map(str, roots)))!r}"] * bool(roots)
    return lines + [f"do_without({', '.join(map(repr, sorted(packages)))})"] * bool(packages)


def _is_importable(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] not in (_US, "__main__")


def _by_name(value: Any) -> Found | None:
    for module, name in _guesses(value):
        with suppress(Exception):
            if _is_importable(module) and attrgetter(name)(sys.modules[module]) is value:
                return Found((module,), name)
    return None


def _guesses(value: Any) -> Iterator[tuple[Any, Any]]:
    """What it calls itself; what it prints as, like torch.float16; and each name in the user's own files."""
    home = getattr(value, "__module__", None) or type(value).__module__
    for attribute in ("__qualname__", "__name__"):
        yield home, getattr(value, attribute, None)
    if not callable(value):
        if type(value).__name__ == "dtype":
            yield home, str(value).rpartition(".")[2]
        return  # at a new import, data may have another value
    for module in _users_modules(len(sys.modules)):
        names = getattr(sys.modules.get(module), "__dict__", {})
        yield from ((module, name) for name, held in list(names.items()) if held is value)


@cache
def _users_modules(loaded: int) -> list[str]:
    """Tests last: they import their kernels, and much else."""
    files = {
        name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())
    }
    own = [name for name, file in files.items() if isinstance(file, str) and not file.startswith(_INSTALLED)]
    return sorted(filter(_is_importable, own), key=lambda name: "test" in name.rpartition(".")[2])
