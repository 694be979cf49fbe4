"""The tensors of a file or a folder, whatever their formats. A new format is one entry in `READERS`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pytest_hwparity.files.ieb_folder import read_ieb
from pytest_hwparity.files.npy import NPY_MAGIC, PICKLE_REFUSED, read_npy, read_npz
from pytest_hwparity.files.raw import read_raw
from pytest_hwparity.files.safetensors import read_safetensors
from pytest_hwparity.files.stored import BadFile, Layout, Stored

#: By suffix. A reader checks the header and names each tensor. A format without names gives the name "".
READERS: dict[str, Callable[[Path, Layout], dict[str, Stored]]] = {
    ".npy": read_npy,
    ".npz": read_npz,
    ".safetensors": read_safetensors,
    ".ieb": read_ieb,
    ".bin": read_raw,
    ".raw": read_raw,
    ".dat": read_raw,
}
_PICKLES = {".pkl", ".pickle", ".pt", ".pth", ".ckpt"}
_DOCUMENTS = {".csv", ".html", ".json", ".log", ".md", ".png", ".py", ".pyc", ".sh", ".txt", ".xml", ".yaml"}


@dataclass
class Source:
    """`files` has the tensors of each file, by its path from the folder. A lone file's path is ""."""

    path: Path
    files: dict[str, dict[str, Stored]] = field(default_factory=dict)
    ignored: list[Path] = field(default_factory=list)


def read_file(path: Path, layout: Layout) -> dict[str, Stored]:
    """Check a file's header. No data is read until `Stored.load`."""
    if not path.exists():
        raise BadFile(f"{path} does not exist")
    if not path.is_file():
        raise BadFile(f"{path} is not a regular file, so it cannot be mapped; save it to disk first")
    suffix = path.suffix.lower()
    if suffix in _PICKLES:
        raise BadFile(f"{path} is {PICKLE_REFUSED}")
    reader = READERS.get(suffix, read_raw)
    if reader is read_raw:
        with path.open("rb") as file:
            if file.read(len(NPY_MAGIC)) == NPY_MAGIC:
                reader = read_npy
    return reader(path, layout)


def read_source(path: Path, layout: Layout) -> Source:
    """A file, or a folder with its subfolders."""
    if not path.is_dir():
        return Source(path, {"": read_file(path, layout)})
    source = Source(path)
    for file in _walk(path, ()):
        suffix = file.suffix.lower()
        may_be_raw = layout.format and suffix not in _DOCUMENTS and file.name not in ("README", "LICENSE")
        if suffix in READERS or suffix in _PICKLES or may_be_raw:
            source.files[file.relative_to(path).as_posix()] = read_file(file, layout)
        else:
            source.ignored.append(file)
    return source


def _walk(folder: Path, above: tuple[str, ...]) -> Iterator[Path]:
    """Follows links, and raises where `os.walk` would pass over an unreadable folder."""
    real = os.path.realpath(folder)
    if real in above:
        return
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from _walk(entry, (*above, real))
        else:
            yield entry
