"""Files of bare elements: little-endian and row-major, with no header."""

from __future__ import annotations

import math
from functools import partial
from pathlib import Path

from pytest_hwparity.files.stored import BadFile, Layout, Shape, Stored, checked_shape, map_array
from pytest_hwparity.numerics.formats import Format


def read_raw(path: Path, layout: Layout) -> dict[str, Stored]:
    """The file's one tensor, named "". Without a shape it is flat."""
    fmt = layout.format
    if fmt is None:
        raise BadFile(
            f"{path} is read as a raw file, which does not say what it holds; "
            "give --dtype and --shape, as in --dtype float16 --shape 64,64"
        )
    if fmt.kind != "bool" and fmt.bits < 8:
        raise BadFile(f"{path}: there are many ways to pack {fmt}; compare the bytes with --dtype uint8")
    shape = _fit(path, path.stat().st_size, fmt, (-1,) if layout.shape is None else layout.shape)
    load = partial(map_array, path, fmt.dtype, shape)
    return {"": Stored(str(path), shape, load, shapeless=layout.shape is None)}


def _fit(path: Path, held: int, fmt: Format, shape: Shape) -> Shape:
    known = math.prod(side for side in shape if side != -1) * fmt.dtype.itemsize
    if -1 not in shape:
        if held != known:
            raise BadFile(
                f"{path} has a size of {held:,} bytes, but shape {shape} of {fmt} takes {known:,}; "
                f"the file is {'truncated' if held < known else 'too long'}, or the dtype or shape is wrong"
            )
    elif known == 0 or held % known:
        unit = fmt.name if shape == (-1,) else f"shape {shape} of {fmt}"
        raise BadFile(
            f"{path} has a size of {held:,} bytes, but {unit} takes a multiple of {known:,}; "
            "the file is truncated, or the dtype or shape is wrong"
        )
    return checked_shape(str(path), [held // known if side == -1 else side for side in shape])
