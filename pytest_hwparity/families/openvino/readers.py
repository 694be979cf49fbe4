"""A folder of IEB dumps: how its files are named, which precision table wrote them, and so what they hold."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from pytest_hwparity.families.openvino.ieb import NEWEST, TABLES, IebFile, open_ieb, tables_of
from pytest_hwparity.files.stored import BadFile, RawLayout, Stored
from pytest_hwparity.files.versions import FORMAT_VERSION, require_known_version
from pytest_hwparity.files.writing import write_atomically
from pytest_hwparity.tensors.formats import Array, Format

#: Marks a folder as one that we wrote, with the newest table.
MANIFEST = "hwparity-dump.json"
RUNTIME_GRAPH = "runtime_graph.xml"
#: The execution index of a model's first output. Layers have lower ones.
FIRST_OUTPUT = 999900
_LONGEST_NAME = 240


def layer_name(kind: str, name: str, port: str) -> str:
    """The part of a file's name after the index, as the CPU plugin spells it."""
    return _shortened(f"{kind}_{plain(name)}_{port}")


def plain(name: str) -> str:
    return re.sub(r"[\\/ \0]", "_", name).replace(":", "-")


def output_name(tensor_names: Iterable[str]) -> str:
    """The same for a model's output, as cpu_dump_check.py spells it."""
    return _shortened("~".join(sorted(re.sub(r"[:/\0]", "_", name) for name in tensor_names)))


def _shortened(name: str) -> str:
    return f"{name}.ieb".encode()[-_LONGEST_NAME:].decode(errors="ignore").removesuffix(".ieb")


def index_and_name(path: Path) -> tuple[float, str]:
    found = re.fullmatch(r"#(-?[0-9]+)_(.*)", path.stem, re.DOTALL)
    return (int(found[1]), found[2]) if found else (math.inf, path.stem)


def is_model_output(path: Path) -> bool:
    return FIRST_OUTPUT <= index_and_name(path)[0] < math.inf


@dataclass(frozen=True, kw_only=True)
class Dump(Stored):
    """`formats` are those that the file may hold. While there are several, `load` refuses to guess."""

    file: IebFile
    formats: tuple[Format, ...]

    @property
    def index(self) -> float:
        return index_and_name(self.file.path)[0]

    @property
    def name(self) -> str:
        """What follows the execution index, which differs between configurations."""
        return index_and_name(self.file.path)[1]

    @property
    def is_output(self) -> bool:
        return is_model_output(self.file.path)

    def read_as(self, fmt: Format) -> Dump:
        return replace(self, formats=(fmt,), load=partial(self.file.read, fmt))


def ieb_paths(folder: Path) -> list[Path]:
    """In execution order."""
    paths = [path for path in folder.iterdir() if path.suffix.lower() == ".ieb" and path.name[0] != "."]
    return sorted(paths, key=index_and_name)


def start_folder(folder: Path, **about: Any) -> None:
    """Make `folder` ready for a dump. An earlier dump of ours goes, so that no file of it is left over."""
    folder.mkdir(parents=True, exist_ok=True)
    old = ieb_paths(folder)
    if old and not is_ours(folder):
        raise ValueError(f"{folder} holds dumps that another program wrote; choose another folder")
    for path in old:
        path.unlink()
    manifest = {"format": "hwparity-dump", "version": FORMAT_VERSION, **about}
    write_atomically(folder / MANIFEST, json.dumps(manifest, indent=2).encode())


def is_ours(folder: Path) -> bool:
    path = folder / MANIFEST
    if not path.is_file():
        return False
    try:
        version = json.loads(path.read_bytes())["version"]
    except (ValueError, KeyError, TypeError):
        raise BadFile(f"{path} is damaged; remove it, or dump again") from None
    require_known_version(path, version)
    return True


def read_folder(folder: Path, version: str | None = None) -> list[Dump]:
    """Every dump, in execution order. `version` is the OpenVINO release that wrote them, if known."""
    files = [open_ieb(path) for path in ieb_paths(folder)]
    tables = _tables(folder, files)
    return [_narrowed(file, tables, version) for file in files]


def read_dump(path: Path, version: str | None = None) -> Dump:
    """One file. Where its own header leaves the format open, its neighbours may settle it."""
    file = open_ieb(path)
    if len(set(file.formats.values())) == 1:
        return _narrowed(file, {}, version)
    stamps = tuple((other, other.lstat().st_ctime_ns) for other in ieb_paths(path.parent))
    return _narrowed(file, _neighbours_tables(path.parent, stamps, is_ours(path.parent)), version)


def read_ieb(path: Path, layout: RawLayout) -> dict[str, Stored]:
    dump = read_dump(path)
    return {"": dump.read_as(layout.format) if layout.format and layout.format in dump.formats else dump}


READERS, SIGNATURES = {".ieb": read_ieb}, {".ieb": b"IEB0"}


@lru_cache(maxsize=2)
def _neighbours_tables(
    folder: Path, stamps: tuple[tuple[Path, int], ...], ours: bool
) -> dict[bool, set[str]]:
    files = []
    for path, _ in stamps:
        with suppress(BadFile, OSError):
            files.append(open_ieb(path))
    return _tables(folder, files)


def _tables(folder: Path, files: Sequence[IebFile]) -> dict[bool, set[str]]:
    """The tables that fit all the layers (False) and all the outputs (True), which another program wrote."""
    start = {NEWEST} if is_ours(folder) else set(TABLES)
    return {
        output: start.intersection(*(file.formats for file in files if is_model_output(file.path) == output))
        for output in (False, True)
    }


def _narrowed(file: IebFile, fit: dict[bool, set[str]], version: str | None) -> Dump:
    output = is_model_output(file.path)
    # A folder of files from several releases has no table, and each file then stands alone.
    tables = [table for table in file.formats if table in fit.get(output, ())] or list(file.formats)
    if version is not None:
        named = [table for table in tables_of(version, output=output) if table in file.formats]
        if named:
            tables = [table for table in named if table in tables][:1] or named[:1]
        elif len({file.formats[table] for table in tables}) > 1:
            either = _either(file, list(dict.fromkeys(file.formats[table] for table in tables)))
            raise BadFile(
                f"{either}, and {version.strip()} did not write it; check --ov-version, which in "
                "dump-check can name one release for each side"
            )
    formats = tuple(dict.fromkeys(file.formats[table] for table in tables))

    def load() -> Array:
        if len(formats) > 1 and 0 not in file.shape:
            raise BadFile(f"{_either(file, formats)}; give the release with --ov-version")
        return file.read(formats[0])

    return Dump(str(file.path), file.shape, load, file=file, formats=formats)


def _either(file: IebFile, formats: Sequence[Format]) -> str:
    return (
        f"{file.path} holds {' or '.join(map(str, formats))}, depending on the OpenVINO release that wrote it"
    )


def settle(
    actual: Stored, expected: Stored, passes: Callable[[Array, Array], bool], remedy: str
) -> tuple[Stored, Stored, list[str]]:
    """The pair with its formats fixed, and notes on it. If the choice decides the verdict, ask instead."""
    dumps = [side for side in (actual, expected) if isinstance(side, Dump)]
    rounded = any(dump.file.rounded for dump in dumps)
    notes = ["text dumps keep 6 digits: differences below 5e-6 of a value may be lost, or made up"] * rounded
    unsure = next((dump for dump in dumps if len(dump.formats) > 1), None)
    if unsure is None:
        return actual, expected, notes
    left, right = (
        [side.read_as(fmt) for fmt in side.formats] if isinstance(side, Dump) else [side]
        for side in (actual, expected)
    )
    pairs = [(got, want) for got in left for want in right]
    # The two sides hold the same tensor, so a reading that gives them one format is the one meant.
    pairs = [(got, want) for got, want in pairs if got.load().dtype == want.load().dtype] or pairs
    if len({passes(got.load(), want.load()) for got, want in pairs}) > 1:
        raise BadFile(f"{_either(unsure.file, unsure.formats)}, and that decides the result; {remedy}")
    if len(pairs) > 1 and unsure.size:
        names = " or ".join(map(str, unsure.formats))
        notes.append(
            f"some files may hold {names}; the verdict is the same either way, and the figures take them "
            f"as {unsure.formats[0]}. To be sure, {remedy}"
        )
    return *pairs[0], notes
