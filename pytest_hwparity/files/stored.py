"""A tensor in a file: described by its header at once, and mapped into memory on demand."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from pytest_hwparity.tensors.formats import Array, Format, format_of

Shape = tuple[int, ...]

MAX_RANK = 32  # numpy 1's limit


class BadFile(ValueError):
    """A file cannot be read as tensors. The message names it and says why."""


@dataclass(frozen=True)
class Stored:
    """`where` names the file, and the member if it has several. A `shapeless` tensor may be reshaped.

    `formats` are those that the tensor may hold. `is_raw` is set if only the user's word describes it.
    """

    where: str
    shape: Shape
    load: Callable[[], Array]
    shapeless: bool = False
    formats: tuple[Format, ...] = ()
    is_raw: bool = False
    #: What the user should know of how the file was read.
    notes: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class RawLayout:
    """What the user says of files that do not describe themselves. One side of `shape` may be -1."""

    format: Format | None = None
    shape: Shape | None = None
    #: The decimal mark, "." or ",", of a text file that could have either.
    decimal: str = ""

    @classmethod
    def parse(cls, dtype: str | None, shape: str | None, decimal: str | None = None) -> RawLayout:
        try:
            fmt = None if dtype is None else format_of(dtype)
        except TypeError as error:
            raise ValueError(f"--dtype: {error}") from None
        mark = {None: "", "point": ".", "comma": ","}[decimal]
        return cls(fmt, None if shape is None else _parse_shape(shape), mark)


def _parse_shape(text: str) -> Shape:
    inner = text.strip().strip("()[]").strip().removesuffix(",")
    sides = re.split(r"\s*[,xX*\N{MULTIPLICATION SIGN}]\s*|\s+", inner) if inner else []
    if not text.strip() or sides.count("-1") > 1 or not all(re.fullmatch(r"[0-9]+|-1", s) for s in sides):
        raise ValueError(f"--shape {text!r}: give whole numbers, as in 64,64 or 64x64; one of them may be -1")
    return tuple(map(int, sides))


def checked_shape(where: str, shape: Any, problem: str = "its header is damaged") -> Shape:
    """A shape that `where` states, if numpy can hold it."""
    if not isinstance(shape, list | tuple) or not all(type(side) is int and side >= 0 for side in shape):
        raise BadFile(f"{where}: {problem}: {shape!r:.80} is not a shape")
    if len(shape) > MAX_RANK:
        raise BadFile(f"{where}: it has {len(shape)} dimensions, and the limit is {MAX_RANK}")
    if 0 in shape and math.prod(side for side in shape if side) >= 2**59:
        raise BadFile(f"{where}: {problem}: no array can have the shape {tuple(shape)}")
    return tuple(shape)


def require_bytes(where: str, promised: int, held: int) -> None:
    """Spare bytes are refused too, since they would go uncompared."""
    if held < promised:
        raise BadFile(
            f"{where} is truncated: its header promises {promised:,} bytes of data, but it holds {held:,}"
        )
    if held > promised:
        raise BadFile(
            f"{where} holds {held - promised:,} bytes more than the {promised:,} that its header describes; "
            "it is damaged, or was appended to"
        )


def map_array(
    file: Path | IO[bytes],
    dtype: np.dtype[Any],
    shape: Shape,
    offset: int = 0,
    order: Literal["C", "F"] = "C",
) -> Array:
    """A read-only view of part of a file."""
    count = math.prod(shape) * dtype.itemsize
    if count == 0:
        return np.empty(shape, dtype)
    data = np.memmap(file, np.uint8, "r", offset, (count,))
    return np.ndarray(shape, dtype, data, order=order)
