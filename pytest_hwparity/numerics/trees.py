"""Tuples, lists and dicts of tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any


def named_leaves(tree: Any, name: str = "") -> dict[str, Any]:
    """Every tensor in `tree`, by a name such as `hi`, `0` or `cache.1`. A bare tensor is named ""."""
    if isinstance(tree, Mapping):
        branches = list(tree.items())
    elif isinstance(tree, tuple | list):
        branches = list(enumerate(tree))
    else:
        return {name: tree}
    leaves: dict[str, Any] = {}
    for key, branch in branches:
        found = named_leaves(branch, f"{name}.{key}" if name else str(key))
        if repeated := leaves.keys() & found.keys():
            raise ValueError(f'two tensors are both named "{min(repeated)}"; rename one of the keys')
        leaves.update(found)
    return leaves


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with `function` applied to each tensor, in the order of `named_leaves`."""
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, branch) for key, branch in tree.items()}
    if isinstance(tree, tuple | list):
        branches = [map_leaves(function, branch) for branch in tree]
        if hasattr(tree, "_fields"):
            return type(tree)(*branches)
        return branches if isinstance(tree, list) else tuple(branches)
    return function(tree)
