"""From a kernel's source to a program: what decides the result, the compiler's process, and the cache."""

from __future__ import annotations

import codecs
import hashlib
import os
import re
import shlex
import subprocess
import tempfile
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from pytest_hwparity.families.rocm.errors import CompileError
from pytest_hwparity.guard.process import Contained, describe_exit

__tracebackhide__ = True

CACHE_VERSION = 1
COMPILE_SECONDS = 300.0
MAX_THREADS = 1024
_LOG_LINES = 60

NATIVE = Path(__file__).with_name("native")
#: Lets a file that includes HIP's headers build where their contents are built in.
EMPTY_HEADERS = NATIVE / "empty"

PathLike = str | os.PathLike[str]
#: AMD's metadata says only "pointer" or "value", and PTX says nothing reliable.
Kind = Literal["pointer", "integer", "float", "struct", "value", "unknown"]

_INCLUDE = re.compile(
    rb'^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*include\w*[ \t]*(?:["<]([^">\n]+)[">])?', re.MULTILINE
)
_READS_FILES = ("-i", "--include", "--pre-include", "@", "-Xclang", "-Wp,")


class Parameter(NamedTuple):
    size: int
    kind: Kind


class Signature(NamedTuple):
    symbol: str
    parameters: tuple[Parameter, ...]
    max_threads: int = MAX_THREADS
    #: Bytes of static shared memory, where the compiler tells.
    shared: int = 0


class Program(NamedTuple):
    """`image` is what the runtime loads. `kernels` are in the order in which they were asked for."""

    image: bytes
    kernels: tuple[Signature, ...]


@dataclass(frozen=True)
class KernelSource:
    #: What the compiler's log calls it.
    name: str
    text: str
    kernels: tuple[str, ...]
    flags: tuple[str, ...] = ()
    folders: tuple[Path, ...] = ()

    @classmethod
    def of(
        cls,
        source: PathLike,
        kernels: Sequence[str],
        flags: str | Sequence[str] = (),
        include: PathLike | Sequence[PathLike] = (),
    ) -> KernelSource:
        """`source` is a path, unless it is a string with a brace or a line break: that is the code."""
        folders = [Path(f) for f in ([include] if isinstance(include, str | os.PathLike) else include)]
        others, words = [], iter(shlex.split(flags) if isinstance(flags, str) else flags)
        for word in words:
            flag = word + next(words, "") if word in ("-I", "-D", "-U") else word
            if flag.startswith("-I"):
                folders.append(Path(flag[2:]))
            else:
                others.append(flag)
        for folder in folders:
            if not folder.is_dir():
                raise CompileError(f"the include folder {folder.absolute()} does not exist")
        if isinstance(source, str) and re.search(r"[{\n]", source):
            name, text = "kernel.hip", source
        else:
            name, text = Path(source).name, _read(Path(source))
            folders.insert(0, Path(source).parent)
        return cls(name, text, tuple(kernels), tuple(others), tuple(f.resolve() for f in folders))

    @property
    def include_flags(self) -> list[str]:
        return [f"-I{folder}" for folder in (*self.folders, EMPTY_HEADERS)]

    @property
    def portable_flags(self) -> list[str]:
        """Those that mean the same to a stand-in's compiler."""
        return [flag for flag in self.flags if flag.startswith(("-D", "-U", "-std=c++2"))]

    def headers(self) -> dict[str, bytes] | None:
        """Every file that an #include could mean, or None if only the compiler can tell."""
        if any(flag.startswith(_READS_FILES) for flag in self.flags):
            return None
        inherited = os.pathsep.join(os.environ.get(name, "") for name in ("CPATH", "CPLUS_INCLUDE_PATH"))
        folders = [*self.folders, *map(Path, filter(None, inherited.split(os.pathsep)))]
        found: dict[str, bytes] = {}
        unread = [(self.text.encode(), folders)]
        for text, places in unread:
            for name in _INCLUDE.findall(text):
                if not name:  # a macro names the file
                    return None
                for place in places or [EMPTY_HEADERS]:
                    path = place / os.fsdecode(name)
                    if path.is_file() and (key := str(path.resolve())) not in found:
                        found[key] = path.read_bytes()
                        unread.append((found[key], [path.parent, *folders]))
        return found


def _read(path: Path) -> str:
    if not path.is_file():
        raise CompileError(f"the source file {path.absolute()} does not exist")
    data = path.read_bytes()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Bytes of a legacy encoding can be only in comments and strings.
    text = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    if "\0" in text:
        raise CompileError(f"{path} is not source code; for a code object, use hw.load")
    return text


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pytest-hwparity", "kernels")
    return Path(os.environ.get("HWPARITY_CACHE_DIR") or usual).absolute() / f"v{CACHE_VERSION}"


def built(source: KernelSource | None, toolchain: object, build: Callable[[Path], None]) -> Path:
    """The folder that `build` has filled, now or earlier. `toolchain`'s repr identifies the compiler."""
    headers = source.headers() if source else {}
    inputs = (source, toolchain, _own_files(), uuid.uuid4() if headers is None else headers)
    folder = cache_folder() / hashlib.sha256(repr(inputs).encode()).hexdigest()[:32]
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=folder.parent)
    except OSError as error:
        raise CompileError(f"the kernel cache is unusable ({error}); set HWPARITY_CACHE_DIR") from None
    with scratch:
        work = Path(scratch.name, "work")
        work.mkdir()
        build(work)
        try:
            work.rename(folder)
        except OSError:
            if not folder.is_dir():  # otherwise another process built it first
                raise
    return folder


def run_compiler(command: Sequence[str], folder: Path, what: str, advice: str = "") -> None:
    """`what` reads like "hiprtc, building a.hip for gfx942"."""
    with tempfile.TemporaryFile() as log:
        compiler = Contained(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            finished = compiler.wait(COMPILE_SECONDS)
            status = compiler.returncode or 0
        finally:
            compiler.kill()
        if finished and not status:
            return
        log.seek(0)
        lines = log.read().decode(errors="replace").splitlines()
    if len(lines) > _LOG_LINES:
        lines[_LOG_LINES:] = [f"... and {len(lines) - _LOG_LINES} more lines"]
    ending = describe_exit(status) if finished else f"was stopped after {COMPILE_SECONDS:g} s"
    raise CompileError("\n".join([f"{what}, {ending}", *lines, advice]).strip())


@cache
def _own_files() -> str:
    """An upgrade of this package may change what a source compiles to."""
    files = sorted([*NATIVE.parent.glob("*.py"), *(path for path in NATIVE.rglob("*") if path.is_file())])
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
