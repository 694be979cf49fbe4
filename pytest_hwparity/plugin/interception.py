"""Routes every call of another library's function through a handler, however the function was imported.

The function's code is exchanged, and the function itself stays. So it does not matter who already holds it,
and it keeps its identity, name and signature.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import FunctionType, ModuleType
from typing import Any

import pytest

#: Takes the original function, and gives what is called in its place with the arguments and the keywords.
Handler = Callable[[FunctionType], Callable[[tuple[Any, ...], dict[str, Any]], Any]]


def _detour(*args: Any, _hwparity_handle: Any, **kwargs: Any) -> Any:
    """This runs with the other library's globals."""
    __tracebackhide__ = True
    return _hwparity_handle(args, kwargs)


class Interceptor:
    """Also an import hook, so that it imports no library itself."""

    def __init__(self, on_error: Callable[[Exception], None]) -> None:
        self._on_error = on_error
        self._handlers: dict[str, dict[str, Handler]] = {}
        self._patch = pytest.MonkeyPatch()

    def add(self, module: str, function: str, handler: Handler) -> None:
        self._handlers.setdefault(module, {})[function] = handler

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        for name in self._handlers.keys() & sys.modules.keys():
            self._intercept(name, sys.modules[name])

    def stop(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        self._patch.undo()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in self._handlers else None
        if spec and spec.loader:
            loader: Any = spec.loader

            def exec_module(module: ModuleType) -> None:
                del loader.exec_module
                loader.exec_module(module)
                self._intercept(name, module)

            loader.exec_module = exec_module
        return spec

    def _intercept(self, name: str, module: ModuleType) -> None:
        for function, handler in self._handlers[name].items():
            try:
                self._exchange(getattr(module, function), handler)
            except Exception as error:
                self._on_error(error)

    def _exchange(self, function: Any, handler: Handler) -> None:
        # A decorator's wrapper has a closure, which other code cannot take over.
        function = inspect.unwrap(function, stop=_is_detour)
        if _is_detour(function):  # the module was reloaded, or this is a run inside a run
            return
        original = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
        original.__kwdefaults__, original.__annotations__ = function.__kwdefaults__, function.__annotations__
        handle = handler(original)
        self._patch.setitem(vars(function), "__wrapped__", original)
        self._patch.setattr(function, "__kwdefaults__", {"_hwparity_handle": handle})
        self._patch.setattr(function, "__code__", _detour.__code__)
        self._patch.setattr(function, "__defaults__", None)


def _is_detour(function: Any) -> bool:
    return getattr(function, "__code__", None) is _detour.__code__
