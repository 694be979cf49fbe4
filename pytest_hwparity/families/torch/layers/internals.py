"""Every use of torch's private names for modules and for `torch.compile`.

Calls are intercepted where `Module.compile` puts its own function. Forward hooks would change what is tested:
dynamo traces them, TorchScript refuses them, and `nn.TransformerEncoderLayer` leaves its fused path.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

Function = Callable[..., Any]
#: Compiles a function with the backend and the options that the user chose.
Compiler = Callable[[Function], Function]

_CALL = "_compiled_call_impl"
_MANY = 10_000


def unwrapped(module: nn.Module) -> nn.Module:
    """The module that `torch.compile` was given."""
    inner = module._modules.get("_orig_mod") if "dynamo_ctx" in vars(module) else None
    return module if inner is None else unwrapped(inner)


def children_of(module: nn.Module) -> list[tuple[str, nn.Module]]:
    """Unlike `named_children`, this gives a shared module under each of its names."""
    return [(name, child) for name, child in unwrapped(module)._modules.items() if child is not None]


def own_state(module: nn.Module) -> dict[str, Any]:
    """Its part of `state_dict`, without its children's. Quantised modules unpack their weights here."""
    state: dict[str, Any] = {}
    module._save_to_state_dict(state, "", True)
    return state


def compiler_of(module: nn.Module) -> Compiler | None:
    """What compiled it, by `torch.compile(module)`, `module.compile()` or `torch.compile(module.forward)`."""
    for function in (vars(module).get(_CALL), getattr(module.forward, "__func__", module.forward)):
        if hasattr(function, "get_compiler_config"):
            return inspect.getclosurevars(function).nonlocals.get("self")
    return None


def survives_copying(module: nn.Module) -> bool:
    """A deep copy drops `module.compile()`, and a function set as `forward` goes on using the original."""
    own = vars(module)
    is_bound = "forward" not in own or inspect.ismethod(own["forward"]) or unwrapped(module) is not module
    return is_bound and not own.get(_CALL)


def intercept(module: nn.Module, around: Callable[..., Any]) -> None:
    """From now on its calls go to `around(module, call, args, kwargs)`. Its own hooks run inside `call`."""
    call = vars(module).get(_CALL) or module._call_impl

    def intercepted(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():  # a compiled function calls it
            return call(*args, **kwargs)
        return around(module, call, args, kwargs)

    vars(module)[_CALL] = intercepted


def uncompile(module: nn.Module) -> None:
    vars(module).pop(_CALL, None)
    forward = getattr(module.forward, "__func__", module.forward)
    if unwrapped(module) is not module:
        vars(module)["forward"] = unwrapped(module)
    elif hasattr(forward, "get_compiler_config"):
        eager = forward._torchdynamo_orig_callable
        vars(module)["forward"] = eager if forward is module.forward else partial(eager, module)


def _traced(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Dynamo skips the frames of torch's own modules, unless it meets them inside another."""
    return module._call_impl(*args, **kwargs)


def _call_compiled(compiled: Function, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    return compiled(module, args, kwargs)


@contextmanager
def compiling(parts: Mapping[nn.Module, Compiler]) -> Iterator[None]:
    """Compile each of these alone. Past its limit of recompilations, dynamo would run them uncompiled."""
    for module, compiler in parts.items():
        vars(module)[_CALL] = partial(_call_compiled, compiler(_traced), module)
    with sys.modules["torch._dynamo"].config.patch(
        cache_size_limit=_MANY, accumulated_cache_size_limit=_MANY, automatic_dynamic_shapes=False
    ):
        yield
