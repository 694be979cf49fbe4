"""A folder of raw files that a launcher left, perhaps on another machine, with or without a manifest."""

from __future__ import annotations

import codecs
import hashlib
import json
import math
import re
from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from pytest_hwparity.files.readers import read_raw
from pytest_hwparity.files.stored import BadFile, RawLayout, Shape, checked_shape
from pytest_hwparity.files.versions import require_known_version
from pytest_hwparity.tensors.formats import Array, format_of

__tracebackhide__ = True

MANIFEST = "manifest.json"


class CapturedFiles:
    """Names match as on Windows: in any letter case, and with either slash."""

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise BadFile(f"{path} is not a folder")
        self.path = path
        self._manifest_path = self._find(MANIFEST)
        manifest = self._manifest()
        self.made_by = " ".join(str(manifest.get("made_by", "unknown: no manifest says")).split())
        self._entries: dict[str, Any] = manifest.get("files", {})

    def read(self, name: str, dtype: Any = None, shape: int | Sequence[int] | None = None) -> Array:
        """A little-endian, row-major file. `dtype` and `shape` default to the manifest's."""
        path, entry = self._find(name), self._entry(name)
        if path is None:
            held = ", ".join(sorted(file.name for file in self.path.iterdir())[:20]) or "nothing"
            raise BadFile(f"{self.path / name} is missing; the folder holds {held}")
        if (dtype is None and "format" not in entry) or (shape is None and "shape" not in entry):
            problem = f"no manifest describes {path}"
            if entry:
                problem = f'{self._manifest_path} lacks the "format" or the "shape" of {name}'
            raise BadFile(f"{problem}, so the test must give its dtype and shape")
        fmt = format_of(entry["format"] if dtype is None else dtype)
        if "format" in entry and entry["format"] != fmt:
            raise BadFile(f"{path} holds {entry['format']} by its manifest, but is read as {fmt}")
        stated = entry.get("shape", ())
        sides = stated if shape is None else tuple(np.atleast_1d(shape).tolist())
        if -1 not in sides:
            _refuse_text(path, math.prod(sides) * fmt.dtype.itemsize)
        try:
            array = np.array(read_raw(path, RawLayout(fmt, sides))[""].load())
        except BadFile as error:
            if shape is None:
                raise BadFile(f"{error}. The shape is from {self._manifest_path}") from None
            raise
        if "shape" in entry and not _same_layout(stated, array.shape):
            raise BadFile(f"{path} has shape {stated} by its manifest, but is read as {array.shape}")
        if "sha256" in entry and hashlib.sha256(array.tobytes()).hexdigest() != str(entry["sha256"]).lower():
            raise BadFile(
                f"{path} does not match its checksum; if it was replaced, update or delete {MANIFEST}"
            )
        return array

    def _entry(self, name: str) -> dict[str, Any]:
        alike = (
            entry for key, entry in self._entries.items() if PureWindowsPath(key) == PureWindowsPath(name)
        )
        entry = dict(self._entries.get(name) or next(alike, {}))
        where = f'{self._manifest_path}, entry "{name}"'
        if "shape" in entry:
            entry["shape"] = checked_shape(where, entry["shape"], "give a list of sizes, as in [64, 64]")
        if "sha256" in entry and not re.fullmatch("[0-9a-fA-F]{64}", str(entry["sha256"])):
            raise BadFile(f"{where}: {entry['sha256']!r:.80} is not a SHA-256 sum of 64 hexadecimal digits")
        if "format" in entry:
            try:
                entry["format"] = format_of(entry["format"])
            except TypeError as error:
                raise BadFile(f"{where}: {error}") from None
        return entry

    def _find(self, name: str) -> Path | None:
        if (self.path / name).is_file():
            return self.path / name
        found = [self.path]
        for part in PureWindowsPath(name.lower()).parts:
            inside = (path for folder in found if folder.is_dir() for path in sorted(folder.iterdir()))
            found = [path for path in inside if path.name.lower() == part]
        return next((path for path in found if path.is_file()), None)

    def _manifest(self) -> dict[str, Any]:
        if (path := self._manifest_path) is None:
            return {}
        try:
            manifest = json.loads(path.read_bytes())
        except ValueError as error:
            raise BadFile(f"{path} is not JSON: {error}") from None
        files = manifest.get("files", {}) if isinstance(manifest, dict) else None
        if not isinstance(files, dict) or not all(isinstance(entry, dict) for entry in files.values()):
            raise BadFile(f'{path} is not a manifest: it must be an object whose "files" describes each file')
        require_known_version(path, manifest.get("version"))
        return dict(manifest)


def _refuse_text(path: Path, size: int) -> None:
    if (excess := path.stat().st_size - size) <= 0:
        return
    data = path.read_bytes()
    if excess == data.count(b"\r\n"):
        raise BadFile(f'{path} has {excess:,} bytes too many: it was written in text mode; open it as "wb"')
    if data.startswith(codecs.BOM_UTF16_LE):
        raise BadFile(
            f"{path} has {excess:,} bytes too many and starts like UTF-16 text, which PowerShell's > makes "
            'of any output; have the launcher open the file itself, as "wb"'
        )


def _same_layout(stated: Shape, read: Shape) -> bool:
    """Whether one shape is the other with some axes split, as (8, 8, 64) is (64, 64)."""
    first, second = (set(accumulate(shape, mul, initial=1)) for shape in (stated, read))
    return math.prod(stated) == math.prod(read) and (first <= second or second <= first)
