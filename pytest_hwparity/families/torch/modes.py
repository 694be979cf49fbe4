"""The bases of our modes, through which torch shows us each operator that a function runs."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode


class Mode(TorchDispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator imports the compiler, which takes seconds


class Resolving(Mode):
    """Its `_dispatch` sees only the operators that compute, and not those that are names for others."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _is_composite(op):
            with self:
                return op.decompose(*args, **(kwargs or {}))
        return self._dispatch(op, args, kwargs or {})

    def _dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


@cache
def _is_composite(op: Any) -> bool:
    """Autograd resolves such an operator, except within a mode."""
    has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    return bool(op.namespace == "aten" and has_kernel("CompositeImplicitAutograd") and not has_kernel("CPU"))


class Exits(TorchFunctionMode):  # type: ignore[misc]
    """Tells `notice` when a tensor leaves torch's sight through one of the methods named in `ways`."""

    def __init__(self, ways: Collection[str], notice: Callable[[str, torch.Tensor], None]) -> None:
        super().__init__()
        self._ways, self._notice = ways, notice

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(function, "__name__", "")) in self._ways:
            self._notice(name, args[0])
        return function(*args, **(kwargs or {}))


def among(nested: Any, kind: Any) -> list[Any]:
    """The values of that kind in an operator's arguments or results, which may hold lists."""
    if isinstance(nested, dict):
        nested = list(nested.values())
    if isinstance(nested, tuple | list):
        return [found for part in nested for found in among(part, kind)]
    return [nested] if isinstance(nested, kind) else []


def tensors_among(nested: Any) -> list[torch.Tensor]:
    return among(nested, torch.Tensor)
