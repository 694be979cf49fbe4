"""Which tensor of one file or folder belongs with which of another."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from pathlib import PurePosixPath

from pytest_hwparity.files.raw import refuse_other_content
from pytest_hwparity.files.sources import READERS, Source
from pytest_hwparity.files.stored import BadFile, Stored

Match = tuple[Stored | None, Stored | None]


def match_up(actual: Source, expected: Source) -> dict[str, Match]:
    """Both sides' tensors by name: the path without its suffix, then the name inside the file."""
    # Where out.bin lies beside out.npy, only the suffix tells them apart.
    shared = {
        stem for side in (actual, expected) for stem, n in Counter(map(_stem, side.files)).items() if n > 1
    }
    got, want = (
        {path if _stem(path) in shared else _stem(path): tensors for path, tensors in side.files.items()}
        for side in (actual, expected)
    )
    # A tensor without a name goes with the only tensor of the other file.
    for file in got.keys() & want.keys():
        if len(got[file]) == len(want[file]) == 1 and "" in {*got[file], *want[file]}:
            name = max(*got[file], *want[file]) or ("" if file else _stem(actual.path.name))
            got[file], want[file] = (dict.fromkeys([name], *side[file].values()) for side in (got, want))
    left, right = _by_name(actual, got), _by_name(expected, want)
    return {
        name: (_shaped(left.get(name), right.get(name)), _shaped(right.get(name), left.get(name)))
        for name in sorted(left.keys() | right.keys(), key=_natural_order)
    }


def _stem(path: str) -> str:
    suffix = PurePosixPath(path).suffix
    return path.removesuffix(suffix) if suffix.lower() in READERS else path


def _by_name(source: Source, files: dict[str, dict[str, Stored]]) -> dict[str, Stored]:
    named: dict[str, Stored] = {}
    if len(files) < len(source.files):
        raise BadFile(f"{source.path} has files whose names differ only by a repeated suffix; rename one")
    for file, tensors in files.items():
        for key, tensor in tensors.items():
            name = "/".join(part for part in (file, key) if part) or _stem(source.path.name)
            if name in named:
                raise BadFile(f'{named[name].where} and {tensor.where} are both named "{name}"; rename one')
            named[name] = tensor
    return named


def _shaped(tensor: Stored | None, other: Stored | None) -> Stored | None:
    """A raw file that was given no shape takes the other side's."""
    if tensor is None or other is None or other.shapeless or not tensor.shapeless:
        return tensor
    if tensor.size != other.size:
        if tensor.raw_file:
            refuse_other_content(tensor.raw_file)
        raise BadFile(
            f"{tensor.where} has a size of {tensor.size:,} elements, but {other.where} has shape "
            f"{other.shape}, which takes {other.size:,}; the file is truncated, or --dtype is wrong"
        )
    return replace(tensor, shape=other.shape, load=lambda: tensor.load().reshape(other.shape))


def _natural_order(name: str) -> tuple[str, str]:
    """layer2 before layer10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name), name
