"""Where two output files first differ. They are opaque bytes unless the user declares a layout."""

from __future__ import annotations

import csv
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pytest_hwparity.files.stored import RawLayout, Shape, map_array
from pytest_hwparity.tensors.formats import Array

_BLOCK = 1 << 22
_LONGEST_LINE = 120


def bytes_of(path: Path) -> Array:
    return map_array(path, np.dtype(np.uint8), (path.stat().st_size,))


def is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv"


def shape_of(size: int, layout: RawLayout, count: int) -> Shape | None:
    """The shape of a file of `size` bytes, images first. None if the layout is undeclared or does not fit."""
    if layout.format is None or size % layout.format.dtype.itemsize:
        return None
    elements, declared = size // layout.format.dtype.itemsize, layout.shape or (-1,)
    candidates = [(count, *declared)]
    if len(declared) > 1 and declared[0] in (-1, count):  # the images were written too
        candidates.insert(0, (count, *declared[1:]))
    for shape in candidates:
        known = math.prod(side for side in shape if side != -1)
        if elements == known or (-1 in shape and elements % known == 0):
            return tuple(elements // known if side == -1 else side for side in shape)
    return None


def misfit(size: int, layout: RawLayout, count: int) -> str:
    shape = f" and shape {layout.shape}" if layout.shape else ""
    return f"{size:,} bytes are not {count} images of dtype {layout.format}{shape}"


def tensor_of(path: Path, layout: RawLayout, count: int) -> Array:
    """The file as it was declared, or else its bytes."""
    data = bytes_of(path)
    shape = shape_of(data.size, layout, count)
    return data.view(layout.format.dtype).reshape(shape) if layout.format and shape else data


@dataclass(frozen=True)
class Difference:
    #: Always `byte`. Then `line` and `column`, or `image`, `neuron` and `index`, where they are known.
    place: dict[str, Any]
    text: str


def first_difference(files: dict[str, Path], layout: RawLayout, count: int) -> Difference | None:
    """`files` has two entries, named for the reader."""
    sides = {name: bytes_of(path) for name, path in files.items()}
    left, right = sides.values()
    common = min(left.size, right.size)
    first, differing = common, 0
    for start in range(0, common, _BLOCK):
        block = slice(start, min(start + _BLOCK, common))
        unequal = left[block] != right[block]
        if unequal.any():
            first = min(first, start + int(unequal.argmax()))
            differing += int(np.count_nonzero(unequal))
    if not differing and left.size == right.size:
        return None

    values = _each({name: f"0x{d[first]:02x}" if first < d.size else "nothing" for name, d in sides.items()})
    lines = [f"first at byte {first}: {values}; {differing:,} of {common:,} bytes differ"]
    if left.size != right.size:
        lines.append(f"the sizes differ: {_each({name: f'{d.size:,} bytes' for name, d in sides.items()})}")
    place: dict[str, Any] = {}
    if is_csv(next(iter(files.values()))):
        place, detail = _in_csv(files, first)
        lines.append(detail)
    elif layout.format:
        place, detail = _in_tensor(sides, first, layout, count)
        lines.append(detail)
    return Difference({"byte": first, **place}, "\n".join(lines))


def _each(values: dict[str, str]) -> str:
    return ", ".join(f"{name} has {value}" for name, value in values.items())


def _in_csv(files: dict[str, Path], offset: int) -> tuple[dict[str, Any], str]:
    """Lines and columns count from 1, and a column is a field."""
    found = {name: _line_at(path, offset) for name, path in files.items()}
    number, start, line = next(iter(found.values()))
    before = line[: offset - start].decode(errors="replace")
    try:
        column = len(next(csv.reader([before]))) or 1
    except csv.Error:  # a bare carriage return, or a huge field
        column = before.count(",") + 1
    skipped = max(0, offset - start - _LONGEST_LINE // 2)
    shown = {
        name: repr(text[skipped : skipped + _LONGEST_LINE].decode(errors="replace"))
        if text
        else "no such line"
        for name, (_, _, text) in found.items()
    }
    return {"line": number, "column": column}, f"line {number}, column {column}: {_each(shown)}"


def _line_at(path: Path, offset: int) -> tuple[int, int, bytes]:
    """The number, start and text of the line that holds this byte, or would."""
    number, start = 1, 0
    with path.open("rb") as file:
        for line in file:
            if offset < start + len(line) or not line.endswith(b"\n"):
                return number, start, line
            number, start = number + 1, start + len(line)
    return number, start, b""


def _in_tensor(
    sides: dict[str, Array], offset: int, layout: RawLayout, count: int
) -> tuple[dict[str, Any], str]:
    assert layout.format
    dtype, sizes = layout.format.dtype, [data.size for data in sides.values()]
    # One side may be cut short, or run on.
    shape = next(filter(None, (shape_of(size, layout, count) for size in sizes)), None)
    if shape is None:
        return {}, f"no image or neuron is named, since {misfit(sizes[0], layout, count)}"
    element = offset // dtype.itemsize
    if element >= math.prod(shape):
        return {}, "that is past the last image"
    index = [int(position) for position in np.unravel_index(element, shape)]
    held = {name: data[element * dtype.itemsize :][: dtype.itemsize] for name, data in sides.items()}
    values = {
        n: str(raw.view(dtype)[0]) if raw.size == dtype.itemsize else "nothing" for n, raw in held.items()
    }
    whole = f" (index {tuple(index)})" if len(index) > 2 else ""
    place = {"image": index[0], "neuron": index[-1], "index": index}
    return place, f"image {index[0]}, neuron {index[-1]}{whole}: {_each(values)}"
