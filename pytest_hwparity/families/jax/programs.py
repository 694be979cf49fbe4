"""Reading a traced program, and running its primitives in numpy, which needs no compilation."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import numpy as np
from jax import lax
from scipy import special

from pytest_hwparity.tensors.formats import Array

#: What JAX raises when a function needs the values of its arrays.
UNTRACEABLE = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)

enable_x64: Any = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64  # it moved in JAX 0.8


def keeping_width(arrays: Iterable[Any]) -> AbstractContextManager[object]:
    """JAX narrows 64-bit arrays in silence, unless it is told not to."""
    return enable_x64(True) if any(x.dtype.name.endswith(("t64", "128")) for x in arrays) else nullcontext()


def equations(program: Any) -> Iterator[Any]:
    """Those of a jaxpr, and of every jaxpr inside it."""
    for equation in getattr(program, "eqns", ()):
        yield equation
        for inner in jax.tree.leaves(list(equation.params.values())):
            yield from equations(inner)


def run_primitive(equation: Any, operands: list[Array]) -> list[Array]:
    """Floats go in and come out as float64. What numpy is not taught here is left to XLA."""
    name, options = equation.primitive.name, equation.params
    dtypes = [wide(output.aval.dtype) for output in equation.outvars]
    if name in _ELEMENTWISE and (operands[0].dtype.kind == "f" or name not in ("div", "rem")):
        results = _ELEMENTWISE[name](*operands)
    elif name in _WITH_OPTIONS and not options.get("reverse"):
        results = _WITH_OPTIONS[name](options, *operands)
    else:
        if name == "gather" and options["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS:
            _require_in_bounds(options, *operands)
        if options.get("preferred_element_type"):
            options = {**options, "preferred_element_type": dtypes[0]}
        with enable_x64(True):
            results = equation.primitive.bind(*map(jax.device_put, operands), **options)
    results = results if equation.primitive.multiple_results else [results]
    return [np.asarray(result, dtype) for result, dtype in zip(results, dtypes, strict=True)]


def wide(dtype: Any) -> Any:
    return np.dtype(np.float64) if jax.numpy.issubdtype(dtype, np.floating) else dtype


def _require_in_bounds(options: Any, table: Array, indices: Array) -> None:
    """`table[indices]` promises this, so a kernel owes nothing where it does not hold."""
    axes = options["dimension_numbers"].start_index_map
    last = [table.shape[axis] - options["slice_sizes"][axis] for axis in axes]
    if ((indices < 0) | (indices > last)).any():
        raise IndexError("an index is out of bounds")


def _broadcast(options: Any, x: Array) -> Array:
    sides = dict(zip(options["broadcast_dimensions"], x.shape, strict=True))
    shape = options["shape"]
    return np.broadcast_to(x.reshape([sides.get(axis, 1) for axis in range(len(shape))]), shape)


def _dot(options: Any, a: Array, b: Array) -> Array:
    (summed_a, summed_b), (batch_a, batch_b) = options["dimension_numbers"]

    def matrices(x: Array, batch: Any, summed: Any) -> tuple[Array, list[int]]:
        groups = [batch, [axis for axis in range(x.ndim) if axis not in (*batch, *summed)], summed]
        sides = [[x.shape[axis] for axis in group] for group in groups]
        moved = x.transpose([axis for group in groups for axis in group])
        is_integer = x.dtype.kind != "f"  # numpy would add up int8 in int8
        return moved.reshape(list(map(math.prod, sides))).astype(np.int64 if is_integer else float), sides[1]

    (left, rows), (right, columns) = matrices(a, batch_a, summed_a), matrices(b, batch_b, summed_b)
    return (left @ right.swapaxes(1, 2)).reshape([*(a.shape[axis] for axis in batch_a), *rows, *columns])


def _slice(options: Any, x: Array) -> Array:
    strides = options["strides"] or [1] * x.ndim
    return x[tuple(map(slice, options["start_indices"], options["limit_indices"], strides))]


def _iota(options: Any) -> Array:
    shape, axis = options["shape"], options["dimension"]
    return _broadcast({"shape": shape, "broadcast_dimensions": [axis]}, np.arange(shape[axis]))


def _convert(options: Any, x: Array) -> Array:
    """XLA saturates, and makes NaN zero."""
    if x.dtype.kind == "f" and jax.numpy.issubdtype(options["new_dtype"], np.integer):
        limits = jax.numpy.iinfo(options["new_dtype"])
        return np.asarray(np.clip(np.nan_to_num(x), limits.min, np.nextafter(limits.max + 1.0, 0)))
    return x


def _scatter(function: Callable[..., Any]) -> Callable[..., Any]:
    """The primitive holds a program for its own format, so it cannot be given float64."""

    def run(options: Any, *operands: Array) -> Any:
        with enable_x64(True):
            return function(
                *map(jax.device_put, operands), options["dimension_numbers"], mode=options["mode"]
            )

    return run


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda options, x: function(x, tuple(options["axes"]))


_SAME_NAME = "abs sign floor ceil sqrt cbrt square exp exp2 expm1 log log1p sin cos tan sinh cosh tanh add"
_RENAMED = """neg:negative add_any:add sub:subtract mul:multiply div:divide rem:fmod pow:power max:maximum
    min:minimum eq:equal ne:not_equal lt:less le:less_equal gt:greater ge:greater_equal is_finite:isfinite
    and:bitwise_and or:bitwise_or xor:bitwise_xor not:invert
    stop_gradient:asarray copy:asarray name:asarray"""

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{name: getattr(np, own) for name, own in (pair.split(":") for pair in _RENAMED.split())},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": special.expit,
    "erf": special.erf,
    "erfc": special.erfc,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "select_n": lambda which, *cases: np.choose(which.astype(np.intp), cases, mode="clip"),
    "device_put": lambda *arrays: arrays,
}

_WITH_OPTIONS: dict[str, Callable[..., Any]] = {
    **{f"reduce_{name}": _reduction(getattr(np, name)) for name in ("sum", "prod", "max", "min")},
    "reduce_and": _reduction(np.bitwise_and.reduce),
    "reduce_or": _reduction(np.bitwise_or.reduce),
    "argmax": lambda options, x: x.argmax(*options["axes"]),
    "argmin": lambda options, x: x.argmin(*options["axes"]),
    "cumsum": lambda options, x: x.cumsum(options["axis"]),
    "integer_pow": lambda options, x: x ** options["y"],
    "reshape": lambda options, x: x.transpose(options["dimensions"] or range(x.ndim)).reshape(
        options["new_sizes"]
    ),
    "squeeze": lambda options, x: x.squeeze(tuple(options["dimensions"])),
    "transpose": lambda options, x: x.transpose(options["permutation"]),
    "rev": lambda options, x: np.flip(x, options["dimensions"]),
    "concatenate": lambda options, *arrays: np.concatenate(arrays, options["dimension"]),
    "split": lambda options, x: np.split(x, np.cumsum(options["sizes"])[:-1], options["axis"]),
    "broadcast_in_dim": _broadcast,
    "convert_element_type": _convert,
    "dot_general": _dot,
    "iota": _iota,
    "slice": _slice,
    "scatter": _scatter(lax.scatter),
    "scatter-add": _scatter(lax.scatter_add),
}
