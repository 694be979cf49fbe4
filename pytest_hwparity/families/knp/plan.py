"""What to run on two backends, checked before anything runs."""

from __future__ import annotations

import errno
import hashlib
import math
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_hwparity.families.knp.settings import SETTINGS
from pytest_hwparity.files.stored import RawLayout

IMAGES = "val_images.bin"
_PLACEHOLDER = re.compile(r"\{(\w*)\}")
_PLACEHOLDERS = ("images", "data", "count", "model", "library", "backend", "prefix")


@dataclass(frozen=True)
class Backend:
    name: str
    #: None for a program that picks its backend by name.
    library: Path | None
    sha256: str | None


class RunPlan:
    """Takes the keys of `SETTINGS`, as text or as Python values. Raises ValueError for unusable ones."""

    def __init__(self, **given: Any) -> None:
        if unknown := sorted(given.keys() - SETTINGS.keys()):
            raise ValueError(f"unknown setting {unknown[0]!r}; choose from {', '.join(SETTINGS)}")
        chosen: dict[str, Any] = {name: setting.default for name, setting in SETTINGS.items()}
        chosen |= {name: value for name, value in given.items() if value is not None}
        if not chosen["model"]:
            raise ValueError(
                "no model was given; under pytest, set --hw-knp-model or the ini key hw_knp_model"
            )
        self.model, self.data, self.build = (_path(chosen[name]) for name in ("model", "data", "build"))
        self.bin = self.build / "bin"
        self.executable = self.bin / Path(chosen["executable"]).expanduser()
        self.counts = _counts(chosen["counts"])
        self.timeout = _seconds(chosen["timeout"])
        self._arguments, self._placeholders = _template(chosen["arguments"])
        self.required = _suffixes(chosen["outputs"])
        if not self.required:
            raise ValueError("there is no output to compare")
        self.outputs = tuple(dict.fromkeys(self.required + _suffixes(chosen["optional_outputs"])))
        self.layout = _layout(chosen["dtype"], chosen["shape"])
        libraries = self._libraries(chosen["backends"])
        self._require_files(libraries)
        self.backends = [
            Backend(name, path, sha256_of(path) if path else None) for name, path in libraries.items()
        ]

    def command(self, backend: Backend, count: int, prefix: Path) -> list[str]:
        values = (self.data / IMAGES, self.data, count, self.model, backend.library, backend.name, prefix)
        filled = dict(zip(_PLACEHOLDERS, map(str, values), strict=True))
        words = (_PLACEHOLDER.sub(lambda match: filled[match[1]], word) for word in self._arguments)
        return [str(self.executable), *words]

    def environment(self) -> dict[str, str]:
        # An empty entry would mean the working directory.
        search = filter(None, [str(self.bin), os.environ.get("LD_LIBRARY_PATH")])
        return {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(search)}

    def unstartable(self, error: OSError) -> ValueError:
        """The system blames the file itself when it is the file's interpreter or loader that is missing."""
        hint = {
            errno.ENOEXEC: "it is neither a program for this machine nor a script that starts with #!",
            errno.ENOENT: "its interpreter or loader is missing; check a script's #! line, and for CRLF",
        }.get(error.errno or 0, error.strerror)
        return ValueError(f"{self.executable} cannot be started: {hint}")

    def layout_of(self, suffix: str) -> RawLayout:
        return self.layout if suffix == self.required[0] else RawLayout()

    def _libraries(self, backends: Any) -> dict[str, Path | None]:
        if isinstance(backends, Mapping):
            backends = [f"{name}={library or ''}" for name, library in backends.items()]
        specs = [backends] if isinstance(backends, str) else list(backends)
        libraries: dict[str, Path | None] = {}
        for spec in specs:
            name, _, library = (part.strip() for part in spec.partition("="))
            if not re.fullmatch(r"\w[\w.-]*", name) or not (library or "library" not in self._placeholders):
                raise ValueError(f"backend {spec!r}: write NAME=LIBRARY, with a name that can start a file's")
            libraries[name] = self.bin / Path(library).expanduser() if library else None
        if not len(specs) == len(libraries) == 2:
            raise ValueError(f"give two backends with different names, not {', '.join(specs) or 'none'}")
        return libraries

    def _require_files(self, libraries: dict[str, Path | None]) -> None:
        files = {"the executable": self.executable}
        files |= {f"the {name} library": path for name, path in libraries.items() if path}
        if "images" in self._placeholders:
            files["the data file"] = self.data / IMAGES
        problems = [
            f"{what} {path} {'is not a file' if path.exists() else 'does not exist'}"
            for what, path in files.items()
            if not path.is_file()
        ]
        for name, path in (("model", self.model), ("data", self.data)):
            if name in self._placeholders and not path.exists():
                problems.append(f"the {name} {path} does not exist")
        if self.executable.is_file() and not os.access(self.executable, os.X_OK):
            problems.append(f"{self.executable} is not executable; run chmod +x on it")
        if re.search("[:;]", str(self.bin)):
            problems.append(f"{self.bin} cannot go in LD_LIBRARY_PATH, which ':' and ';' split")
        if problems:
            raise ValueError("; ".join(problems))


def _path(value: Any) -> Path:
    return Path(value).expanduser().absolute()


def _counts(value: Any) -> list[int]:
    text = str(value) if isinstance(value, str | int | float) else " ".join(map(str, value))
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() and int(word) for word in words):
        raise ValueError(f"counts {text!r}: give whole numbers, 1 or more, as in 8 32")
    return sorted(set(map(int, words)))


def _seconds(value: Any) -> float:
    try:
        if 0 < float(value) < math.inf:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise ValueError(f"timeout {value!r}: give a number of seconds above 0; every run has a deadline")


def _template(value: Any) -> tuple[list[str], set[str]]:
    try:
        words = shlex.split(value) if isinstance(value, str) else list(map(str, value))
    except ValueError as error:
        raise ValueError(f"arguments {value!r}: {error}") from None
    named = {name for word in words for name in _PLACEHOLDER.findall(word)}
    if unknown := sorted(named - set(_PLACEHOLDERS)):
        raise ValueError(f"arguments {value!r}: {{{unknown[0]}}} is not one of {', '.join(_PLACEHOLDERS)}")
    if not named & {"library", "backend"}:
        raise ValueError(f"arguments {value!r}: without {{library}} or {{backend}}, both sides run the same")
    return words, named


def _suffixes(value: Any) -> tuple[str, ...]:
    suffixes = (value,) if isinstance(value, str) else tuple(value)
    for suffix in suffixes:
        if "/" in suffix:
            raise ValueError(f"output {suffix!r}: give what follows the run's prefix, such as _counts.bin")
    return suffixes


def _layout(dtype: Any, shape: Any) -> RawLayout:
    layout = RawLayout.parse(None if isinstance(dtype, str) and not dtype else dtype, str(shape) or None)
    if layout.shape is not None and layout.format is None:
        raise ValueError("a shape needs a dtype too")
    if layout.format and layout.format.kind != "bool" and layout.format.bits < 8:
        raise ValueError(f"there are many ways to pack {layout.format}; use the dtype uint8")
    if layout.shape is not None and (not layout.shape or 0 in layout.shape):
        raise ValueError(f"shape {shape!r}: an image needs at least one neuron")
    return layout


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
