"""A model's inputs: given by the user, or drawn to suit their type and use."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pytest_hwparity.blame.options import Shapes
from pytest_hwparity.files.readers import read_file
from pytest_hwparity.files.stored import RawLayout, Shape
from pytest_hwparity.tensors.convert import to_numpy
from pytest_hwparity.tensors.formats import Array, Format, format_of

#: The lengths that an axis of no fixed length may have.
ANY_LENGTH = range(2**63 - 1)
_MOST_ELEMENTS = 2**31


@dataclass(frozen=True)
class Input:
    name: str
    #: All that it is called.
    names: Collection[str]
    #: The runtime's name for its type, if numpy cannot hold that.
    format: Format | str
    #: The lengths that each axis may have. None if even their number is open.
    sides: Sequence[range] | None
    #: The length of each table that it indexes.
    table_rows: Sequence[int] = ()

    @property
    def fixed_shape(self) -> Shape | None:
        fixed = self.sides is not None and all(len(side) == 1 for side in self.sides)
        return tuple(side[0] for side in self.sides or ()) if fixed else None

    def takes(self, shape: Shape) -> bool:
        sides = [ANY_LENGTH] * len(shape) if self.sides is None else self.sides
        return len(shape) == len(sides) and all(int(n) in side for n, side in zip(shape, sides, strict=True))

    @property
    def shape_in_words(self) -> str:
        def in_words(side: range) -> str:
            return "?" if side == ANY_LENGTH else f"{side[0]}" + f"..{side[-1]}" * (len(side) > 1)

        return "[...]" if self.sides is None else f"[{','.join(map(in_words, self.sides))}]"


#: Gives the values for one of the model's inputs.
Draw = Callable[[Input, Shape, Format], Array]


def suited(seed: int) -> Draw:
    """Normal floats, masks of ones, indices within their table, bytes of any value, and small integers."""
    rng = np.random.default_rng(seed)

    def draw(spec: Input, shape: Shape, fmt: Format) -> Array:
        if "mask" in spec.name.lower():
            return np.ones(shape)
        if fmt.inexact:
            return rng.standard_normal(shape, np.float32)
        if spec.table_rows:
            return rng.integers(0, min(*spec.table_rows, int(fmt.max) + 1), shape)
        # Not 0, which may be a divisor.
        low, high = (int(fmt.min), int(fmt.max)) if fmt.bits <= 8 else (1, 9)
        return rng.integers(low, high, shape, endpoint=True)

    return draw


def feeds_for(
    signature: Sequence[Input], given: Any, shapes: Shapes, draw: Draw | None, saved: Any = None
) -> list[Array]:
    """An array for each input, in order. `given` is None, a file, or arrays by name or position.

    `saved` has those that a reference was made with, by name. With no `draw`, none may be left out.
    """
    stored, arrays = _given(signature, saved), _given(signature, given)
    sized = {_place(signature, name, "a shape"): tuple(shape) for name, shape in shapes.items() if name}
    if "" in shapes:
        dynamic = [index for index, spec in enumerate(signature) if spec.fixed_shape is None]
        sized = dict.fromkeys(dynamic or range(len(signature)), tuple(shapes[""])) | sized
    feeds = []
    for index, spec in enumerate(signature):
        name, fmt, array = spec.name, spec.format, arrays.get(index, stored.get(index))
        if isinstance(fmt, str):
            raise ValueError(f'input "{name}" is {fmt}, which cannot be fed')
        if array is not None:
            _check_shape(spec, array.shape)
            feeds.append(_converted(name, array, fmt))
        elif draw is None:
            raise ValueError(
                f'the reference lacks the input "{name}"; save it there, or give it with --inputs'
            )
        else:
            shape = _check_shape(spec, sized.get(index, spec.fixed_shape))
            feeds.append(np.asarray(draw(spec, shape, fmt)).astype(fmt.dtype))
        if index in stored and index in arrays and not _alike(stored[index], feeds[-1]):
            raise ValueError(f'the reference was made with other values of "{name}"; leave out --inputs')
    return feeds


def _alike(stored: Array, feed: Array) -> bool:
    # Text dumps keep six digits.
    return stored.shape == feed.shape and np.allclose(stored.astype(float), feed.astype(float), 1e-5, 0, True)


def _check_shape(spec: Input, shape: Shape | None) -> Shape:
    if shape is None:
        raise ValueError(
            f'input "{spec.name}" has the dynamic shape {spec.shape_in_words}; '
            f"give its sizes, as in --shape {spec.name}=1,128, or its values with --inputs"
        )
    if not spec.takes(shape):
        raise ValueError(f'input "{spec.name}" takes the shape {spec.shape_in_words}, not {shape}')
    if np.prod(shape, dtype=float) > _MOST_ELEMENTS:
        raise ValueError(f'input "{spec.name}" of shape {shape} is over the limit of 2**31 elements')
    return shape


def _given(signature: Sequence[Input], given: Any) -> dict[int, Array]:
    if given is None:
        return {}
    if isinstance(given, str | os.PathLike):
        stored = read_file(Path(given), RawLayout())
        if not stored:
            raise ValueError(f"{given} holds no arrays")
        given = {name: tensor.load() for name, tensor in stored.items()}
        # A lone array needs no name, and numpy.savez numbers the arrays that it is given without one.
        if len(given) == len(signature) == 1 or list(given) == [f"arr_{i}" for i in range(len(signature))]:
            given = tuple(given.values())
    if isinstance(given, Mapping):
        return {_place(signature, name, "an array"): to_numpy(array) for name, array in given.items()}
    arrays = given if isinstance(given, tuple | list) else [given]
    if len(arrays) != len(signature):
        raise ValueError(
            f"{len(arrays)} arrays were given for the inputs {[spec.name for spec in signature]}"
        )
    return dict(enumerate(map(to_numpy, arrays)))


def _place(signature: Sequence[Input], name: str, what: str) -> int:
    for index, spec in enumerate(signature):
        if name in spec.names:
            return index
    raise ValueError(f'{what} is given for "{name}", but the inputs are {[spec.name for spec in signature]}')


def _converted(name: str, array: Array, fmt: Format) -> Array:
    """Floats may round, but not overflow. Integers must keep their values."""
    if format_of(array.dtype).kind != "complex":
        with np.errstate(all="ignore"):
            result = np.array(array).astype(fmt.dtype)
            if np.all(np.isfinite(result) == np.isfinite(array) if fmt.inexact else result == array):
                return result
    raise ValueError(f'input "{name}" is {fmt}, which cannot hold the {array.dtype.name} values given for it')
