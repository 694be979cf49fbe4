""".safetensors files. The library writes them; it can neither map them nor load bfloat16 into numpy.

Our own facts go under one metadata key, as JSON. One key keeps the bytes the same from run to run.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from pytest_hwparity.files.ordering import natural_order
from pytest_hwparity.files.stored import BadFile, RawLayout, Stored, checked_shape, map_array, require_bytes
from pytest_hwparity.files.versions import FORMAT_VERSION, require_known_version
from pytest_hwparity.tensors.blocks import native
from pytest_hwparity.tensors.formats import FORMATS, Array

#: What a bare tensor, which has no name, is stored as.
BARE_NAME = "result"

_METADATA, _OURS = "__metadata__", "hwparity"
_LONGEST_HEADER = 16 << 20

# Every release of the library writes these. Other formats are stored as bytes, and named in the metadata.
_WRITTEN = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_READ = {
    **_WRITTEN,
    "C64": "complex64",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
}


def encode(tensors: Mapping[str, Array], **facts: Any) -> bytes:
    """A file with the tensors' exact bits. `read_facts` gives `facts` back."""
    from safetensors.numpy import save

    if _METADATA in tensors:
        raise ValueError(f'safetensors reserves the name "{_METADATA}"; rename that tensor')
    plain, formats = {}, {}
    for name, array in tensors.items():
        # The library takes a tensor's memory as it lies, whatever its strides.
        array = native(array).reshape(array.shape)
        if array.dtype.name not in _WRITTEN.values():
            formats[name] = array.dtype.name
            array = array.reshape(-1).view(np.uint8).reshape(*array.shape, array.itemsize)
        plain[name] = array
    ours = {"version": FORMAT_VERSION, "formats": formats, **facts}
    return bytes(save(plain, {_OURS: json.dumps(ours, sort_keys=True)}))


def read_facts(path: Path) -> dict[str, Any]:
    """What `encode` was given. Empty for a file from another program."""
    return _read_header(path)[1]


def read_safetensors(path: Path, layout: RawLayout | None = None) -> dict[str, Stored]:
    entries, facts, start = _read_header(path)
    tensors, spans = {}, {}
    for name, entry in entries.items():
        where = f'{path}, tensor "{name}"'
        try:
            code, shape, (begin, end) = entry["dtype"], entry["shape"], map(int, entry["data_offsets"])
            relabelled = facts.get("formats", {}).get(name)
            fmt = FORMATS.get(relabelled or _READ.get(code, ""))
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
            raise BadFile(f"{where}: its header is damaged: {entry!r:.120}") from None
        if fmt is None:
            raise BadFile(f"{where} has the format {relabelled or code}, which is not supported")
        shape = checked_shape(where, shape)[: -1 if relabelled else None]
        require_bytes(where, math.prod(shape) * fmt.dtype.itemsize, end - begin)
        load = partial(map_array, path, fmt.dtype, shape, start + begin)
        tensors[name] = Stored(where, shape, load, formats=(fmt,))
        spans[name] = begin, end
    position = 0
    for begin, end in sorted(spans.values()):
        if begin != position:
            raise BadFile(f"{path}: its header is damaged: the tensors overlap or leave a gap")
        position = end
    require_bytes(str(path), position, path.stat().st_size - start)
    saved = sorted(spans, key=spans.__getitem__)
    # The library sorts by type and then by name, which says nothing of the order of computing.
    runs = [list(names) for _, names in groupby(saved, lambda name: entries[name]["dtype"])]
    if all(run == sorted(run) for run in runs) and len(runs) == len({e["dtype"] for e in entries.values()}):
        saved.sort(key=natural_order)
    return {name: tensors[name] for name in saved}


def _read_header(path: Path) -> tuple[dict[str, Any], dict[str, Any], int]:
    """The tensors' entries, our facts, and where the data starts."""
    size = path.stat().st_size
    with path.open("rb") as file:
        prefix = file.read(8)
        length = int.from_bytes(prefix, "little")
        if prefix == b"version ":
            raise BadFile(f"{path} is a Git LFS pointer, not the file itself; run git lfs pull")
        if size < 8 + length:
            raise BadFile(
                f"{path} is truncated, or is not a safetensors file: its header promises "
                f"{8 + length:,} bytes, but it holds {size:,}"
            )
        if length > _LONGEST_HEADER:
            raise BadFile(f"{path} has a header of {length:,} bytes, and the limit is {_LONGEST_HEADER:,}")
        text = file.read(length)
    try:
        entries = json.loads(text, object_pairs_hook=_without_repeats)
        facts = dict(json.loads((entries.pop(_METADATA, None) or {}).get(_OURS, "{}")))
    except (AttributeError, RecursionError, TypeError, ValueError) as error:
        raise BadFile(f"{path}: its header is damaged, or it is not a safetensors file: {error}") from None
    if facts:
        require_known_version(path, facts.get("version"))
    return entries, facts, 8 + length


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a name appears twice")
    return found
