"""Running a compiler in a process of its own, and keeping what it built."""

from __future__ import annotations

import hashlib
import os
import subprocess
import tempfile
import uuid
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from pytest_hwparity.families.rocm.errors import CompileError
from pytest_hwparity.families.rocm.source import NATIVE, Source
from pytest_hwparity.guard.process import Contained, describe_exit

CACHE_VERSION = 1
COMPILE_SECONDS = 300.0
_LOG_LINES = 60


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pytest-hwparity", "kernels")
    return Path(os.environ.get("HWPARITY_CACHE_DIR") or usual).absolute() / f"v{CACHE_VERSION}"


def built(source: Source | None, toolchain: object, build: Callable[[Path], None]) -> Path:
    """The folder that `build` has filled, now or earlier. `toolchain`'s repr identifies the compiler."""
    __tracebackhide__ = True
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
    __tracebackhide__ = True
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
