"""Matching the tensors of two results by name, and saying why where they cannot be matched."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pytest_hwparity.numerics.element_rules import Close
from pytest_hwparity.numerics.messages import subject
from pytest_hwparity.numerics.pair import TensorComparison
from pytest_hwparity.numerics.trees import branches, child_name, named_leaves

_NAMES_SHOWN = 8


def pair_up(
    actual: Any, expected: Any, peak: float | None = None
) -> tuple[dict[str, TensorComparison], list[tuple[str, list[str]]]]:
    """The tensors that can be compared, and the name and message lines of each part that cannot."""
    __tracebackhide__ = True
    got, want = named_leaves(actual), named_leaves(expected)
    problems = [(name, [line]) for name, line in _structure_problems(actual, expected, "")]
    if not (got or want or problems):
        problems.append(("", ["neither side holds a tensor, so nothing was compared; return the outputs"]))
    for side, leaves in (("actual", got), ("expected", want)):
        if "" in leaves and leaves[""] is None:
            raise TypeError(f"{side} is None (NoneType), not a tensor; make the function return its result")
    pairs = {}
    for name in (name for name in got if name in want):
        try:
            pair = TensorComparison(got[name], want[name], peak)
        except TypeError as error:
            raise TypeError(f"cannot compare {subject(name)}: {error}") from None
        if pair.shape == pair.expected_shape:
            pairs[name] = pair
        else:
            problems.append((name, _shape_lines(pair)))
    return pairs, problems


def _structure_problems(actual: Any, expected: Any, name: str) -> Iterator[tuple[str, str]]:
    __tracebackhide__ = True
    got, want = branches(actual), branches(expected)
    if got is None and want is None:
        return
    sides = f"got {_describe(actual)}, expected {_describe(expected)}"
    if got is None or want is None:
        yield (
            name,
            f"{sides}; return the same structure on both sides (a list of numbers needs numpy.asarray)",
        )
        return
    if isinstance(actual, Mapping) != isinstance(expected, Mapping):
        yield name, f"{sides}; return a dict on both sides, or a tuple on both"
        return
    if got.keys() != want.keys():
        if isinstance(actual, Mapping):
            missing, extra = (
                [key for key in one if key not in other] for one, other in ((want, got), (got, want))
            )
            sides += "".join(
                f"; {word}: {_names(keys)}" for word, keys in (("missing", missing), ("extra", extra)) if keys
            )
        yield name, f"{sides}; return the same outputs on both sides"
    for key in (key for key in got if key in want):
        yield from _structure_problems(got[key], want[key], child_name(name, key))


def _describe(tree: Any) -> str:
    found = branches(tree)
    if found is None:
        return "None" if tree is None else "a single tensor"
    if isinstance(tree, Mapping):
        return f"a dict of {_names(list(found))}" if found else "an empty dict"
    return f"a {'list' if isinstance(tree, list) else 'tuple'} of {len(found)}"


def _names(keys: list[str]) -> str:
    shown = ", ".join(f'"{key}"' for key in keys[:_NAMES_SHOWN])
    return shown if len(keys) <= _NAMES_SHOWN else f"{shown} and {len(keys) - _NAMES_SHOWN} more"


def _shape_lines(pair: TensorComparison) -> list[str]:
    shapes = f"got shape {pair.shape}, expected {pair.expected_shape}"
    if pair.size != math.prod(pair.expected_shape):
        return [f"{shapes}; nothing is broadcast: slice off any padding, or use numpy.broadcast_to"]
    lines = [f"{shapes}; the sizes are equal, so reshape or transpose one side"]
    if axes := _transposition(pair):
        lines.append(f"likely cause: transposed - the values match with the axes in the order {axes}")
    return lines


def _transposition(pair: TensorComparison) -> tuple[int, ...] | None:
    """Reversed axes, the last two swapped, or channels first or last, if that makes the values match."""
    axes = tuple(range(len(pair.shape)))
    if sum(length > 1 for length in pair.shape) < 2:
        return None
    orders = (
        axes[::-1],
        (*axes[:-2], axes[-1], axes[-2]),
        (0, *axes[2:], 1),
        (0, axes[-1], *axes[1:-1]),
    )
    for order in dict.fromkeys(orders):
        if tuple(pair.shape[axis] for axis in order) == pair.expected_shape:
            with np.errstate(all="ignore"):
                if (
                    Close(None, None)
                    .judge(TensorComparison(pair.actual.transpose(order), pair.expected))
                    .passed
                ):
                    return order
    return None
