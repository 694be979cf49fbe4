"""How far a reference's results move when its inputs, and its sums, are moved by a rounding error."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

from pytest_hwparity.numerics.formats import Array
from pytest_hwparity.numerics.trees import map_leaves, named_leaves

# Seeds and directions. With fewer, the nudges of two terms cancel every time in some element of a large
# tensor. The first is also tried in reverse, so that an input beside a threshold always crosses it.
_TRIALS = ((0, -1), *((seed, 1) for seed in range(6)))

_NUDGE: ContextVar[Callable[[Any], Array]] = ContextVar("nudge")


def spreads(
    reference: Callable[[Any], Any], values: Any, outputs: dict[str, Array], relative: float
) -> dict[str, Array]:
    """The largest change in each element of `outputs`, for errors of about `relative`.

    The floats among `values` are float64 or complex128.
    """
    __tracebackhide__ = True
    found = {name: np.zeros(output.shape) for name, output in outputs.items()}
    for seed, direction in _TRIALS:
        nudge = partial(_nudged, relative=direction * relative, rng=np.random.default_rng(seed))
        token = _NUDGE.set(nudge)
        try:
            moved = named_leaves(reference(map_leaves(nudge, values)))
        finally:
            _NUDGE.reset(token)
        for name, output in outputs.items():
            found[name] = np.maximum(found[name], change(moved[name], output))
    return found


def change(moved: Array, output: Array) -> Array:
    """The distance between the two, and 0 where either is not finite."""
    __tracebackhide__ = True
    if moved.shape != output.shape:
        raise TypeError(
            "the reference's shapes depend on its inputs' values, so within_rounding cannot tell how far "
            "each element may move; use another `accept`"
        )
    distance = np.abs(
        np.subtract(moved, output, dtype=np.complex128 if np.iscomplexobj(output) else np.float64)
    )
    return np.where(np.isfinite(distance), distance, 0)


def _nudged(values: Any, relative: float, rng: np.random.Generator) -> Any:
    if values.dtype not in (np.float64, np.complex128):
        return values
    parts = np.array(values, ndmin=1, order="C").view(np.float64)
    # No factor is near 0, so that a result that depends on one input always moves.
    factors = rng.uniform(-1.5, 1.5, parts.shape)
    parts *= 1 + relative * (factors + np.copysign(0.5, factors))
    return parts.view(values.dtype).reshape(values.shape).view(_InexactSums)


class _InexactSums(np.ndarray[Any, Any]):
    """An array whose sums are nudged, as are those of whatever is computed from it.

    No change of its inputs imitates a rounded mean: a layer norm of two values is -1 and 1 for all of them.
    """

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        plain = {name: _plain(value) for name, value in options.items()}
        result = getattr(ufunc, method)(*map(_plain, inputs), **plain)
        if "out" in options:
            return options["out"] if ufunc.nout > 1 else options["out"][0]
        if ufunc is np.add and method == "reduce" and (nudge := _NUDGE.get(None)):
            result = nudge(result)
        # A scalar stays one, as it is when the reference runs on plain arrays.
        if isinstance(result, np.ndarray):
            return result.view(_InexactSums) if result.ndim else np.asarray(result)[()]
        return result


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    return np.asarray(value) if isinstance(value, _InexactSums) else value
