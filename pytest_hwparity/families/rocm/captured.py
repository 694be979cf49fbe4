"""A folder of raw files that a launcher left, perhaps on another machine, with or without a manifest."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pytest_hwparity.checks.judging import Judge
from pytest_hwparity.checks.observer import Observer
from pytest_hwparity.files.raw import read_raw
from pytest_hwparity.files.stored import BadFile, Layout, checked_shape
from pytest_hwparity.files.versions import require_known_version
from pytest_hwparity.numerics.assertions import assert_psnr, compare
from pytest_hwparity.numerics.comparison import TensorComparison
from pytest_hwparity.numerics.convert import to_numpy
from pytest_hwparity.numerics.formats import Array, format_of

__tracebackhide__ = True

MANIFEST = "manifest.json"


class CapturedFolder:
    """`tell` is given each line that describes the folder or one of its outputs."""

    def __init__(self, path: Path, tell: Callable[[str], object] = print) -> None:
        if not path.is_dir():
            raise BadFile(f"{path} is not a folder")
        self.path, self._tell = path, tell
        manifest = self._manifest()
        self.made_by = " ".join(str(manifest.get("made_by", "unknown: no manifest says")).split())
        self._entries: dict[str, Any] = manifest.get("files", {})

    def read(self, name: str, dtype: Any = None, shape: Sequence[int] | None = None) -> Array:
        """A little-endian, row-major file. `dtype` and `shape` default to the manifest's."""
        path, entry = self._find(name), self._entries.get(name, {})
        if path is None:
            held = ", ".join(sorted(file.name for file in self.path.iterdir())[:20]) or "nothing"
            raise BadFile(f"{self.path / name} is missing; the folder holds {held}")
        if (dtype is None and "format" not in entry) or (shape is None and "shape" not in entry):
            raise BadFile(f"no manifest describes {path}, so the test must give its dtype and shape")
        fmt = format_of(entry["format"] if dtype is None else dtype)
        if "format" in entry and format_of(entry["format"]) != fmt:
            raise BadFile(f"{path} holds {entry['format']} by its manifest, but is read as {fmt}")
        sides = checked_shape(str(path), entry["shape"]) if shape is None else tuple(shape)
        excess = path.stat().st_size - math.prod(sides) * fmt.dtype.itemsize
        if -1 not in sides and excess > 0 and excess == path.read_bytes().count(b"\r\n"):
            raise BadFile(
                f'{path} has {excess:,} bytes too many: it was written in text mode; open it as "wb"'
            )
        array = np.array(read_raw(path, Layout(fmt, sides))[""].load())
        if "sha256" in entry and hashlib.sha256(array.tobytes()).hexdigest() != str(entry["sha256"]).lower():
            raise BadFile(
                f"{path} does not match its checksum; if it was replaced, update or delete {MANIFEST}"
            )
        return array

    def check(
        self, expected: Mapping[str, Any], dtype: Any = None, accept: Callable[[Any, Any], Any] = assert_psnr
    ) -> None:
        """Judge the files that `expected` names with `accept`, and tell each one's figures either way."""
        if not expected:
            raise ValueError("there is nothing to check; give the expected tensors by their files' names")
        wanted = {name: to_numpy(tensor) for name, tensor in expected.items()}
        actual = {name: self.read(name, dtype, tensor.shape) for name, tensor in wanted.items()}
        self._tell(f"{self.path}, made by: {self.made_by}")
        for name, pair in compare(actual, wanted).outputs.items():
            self._tell(f"{name}: {_figures(pair)}")
        judge = Judge(Observer(), f"the files in {self.path}")
        judge.outputs("captured", accept, actual, wanted, against="the reference", inputs=())

    def _find(self, name: str) -> Path | None:
        """Windows keeps a name's case but ignores it, so a launcher there may have used any."""
        matches = [
            self.path / name,
            *(file for file in self.path.iterdir() if file.name.lower() == name.lower()),
        ]
        return next((path for path in matches if path.is_file()), None)

    def _manifest(self) -> dict[str, Any]:
        if (path := self._find(MANIFEST)) is None:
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


def _figures(pair: TensorComparison) -> str:
    psnr = "undefined" if math.isnan(pair.psnr_db) else f"{pair.psnr_db:.1f} dB"
    line = f"max abs {pair.max_abs:.3g}, max rel {pair.max_rel:.3g}, RMS {pair.rms:.3g}, "
    line += f"PSNR {psnr} (peak {pair.peak:.3g})"
    if pair.non_finite:
        line += f", {pair.non_finite:,} not finite"
    if (index := pair.worst_index) is None:
        return f"{line}, no element differs"
    got, expected = pair.actual[index].item(), pair.expected[index].item()
    return f"{line}, worst at {index}: got {got:.6g}, expected {expected:.6g}"
