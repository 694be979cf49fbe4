"""A stand-in that needs no GPU: the same source, built by the system's C++ compiler."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any, cast

from pytest_hwparity.device import DeviceInfo, DeviceUnavailable
from pytest_hwparity.families.rocm.compiling import (
    NATIVE,
    KernelSource,
    Kind,
    Parameter,
    Program,
    Signature,
    built,
    run_compiler,
)
from pytest_hwparity.families.rocm.errors import CallFailed, CompileError, KernelFault
from pytest_hwparity.families.rocm.runtime import Runtime

__tracebackhide__ = True

#: A program with its options.
Compiler = tuple[str, ...]

_HOST = NATIVE / "host"
_FINDING = 9000  # kFinding in runtime.cpp
_WAVE_CALL = re.compile(r"\b__(shfl\w*|(ballot|any|all)(_sync)?|activemask|syncwarp|builtin_amdgcn_\w+)\b")
_AMD_BUILTIN = re.compile(r"\b__builtin_amdgcn_\w+")

_OLDEST_CLANG = 15  # the first with _Float16 on x86-64
_NEEDS_CLANG = "ext_vector_type needs Clang"
# GCC would ignore the attribute, and take each such vector for one element.
_MARK_CLANG_VECTORS = [
    f'-D{name}(...)=unavailable("{_NEEDS_CLANG}")' for name in ("ext_vector_type", "__ext_vector_type__")
]

_DYNAMIC_SHARED = re.compile(
    r"\b(?:extern\b([^;{}]*?)\b__shared__|__shared__\s+extern)\b([^;]*?)(\w+)\s*\[\s*\]((?:\s*\[[^\];]+\])*)\s*;"
)


def host_stand_in() -> DeviceInfo:
    description = f"HIP source on the {platform.machine()} host processor, not a GPU"
    versions = {"C++": _version(_compiler())}
    if (clang := _clang()) and clang != _compiler():
        versions["Clang"] = str(_clang_release(clang))
    return DeviceInfo("rocm", "host", description, "stand-in", versions, shared=True)


def host_library() -> Path:
    """The library that answers to HIP's names."""

    def build(folder: Path) -> None:
        command = [*_compiler(), *_flags(), "-shared", str(_HOST / "runtime.cpp"), "-o", "runtime.so", "-ldl"]
        run_compiler(command, folder, "the C++ compiler, building the host stand-in")

    return built(None, _toolchain(), build) / "runtime.so"


class HostRuntime(Runtime):
    architecture = "host"

    def __init__(self, check_races: bool) -> None:
        super().__init__(str(host_library()), "hip")
        self.library.hwparityFinding.restype = ctypes.c_char_p
        self._check_races = check_races

    def select(self) -> None:
        self.library.hwparityCheckRaces(self._check_races)

    def call(self, name: str, *arguments: Any) -> None:
        try:
            super().call(name, *arguments)
        except CallFailed as error:
            if error.status != _FINDING:
                raise
            raise KernelFault(self.library.hwparityFinding().decode()) from None

    def compile(self, source: KernelSource) -> Program:
        path = built(source, _toolchain(), lambda folder: _build(source, folder)) / "kernels.so"
        library, kernels = ctypes.CDLL(str(path)), []
        for number in range(len(source.kernels)):
            describe = library[f"hwparity_parameters_{number}"]
            describe.restype = ctypes.c_char_p
            declared = re.findall(r"(\w+) (\d+);", describe().decode())
            parameters = tuple(Parameter(int(size), cast(Kind, kind)) for kind, size in declared)
            kernels.append(Signature(f"hwparity_kernel_{number}", parameters))
        return Program(os.fsencode(path), tuple(kernels))


def _build(source: KernelSource, folder: Path) -> None:
    (folder / "source").mkdir()
    (folder / "source" / source.name).write_text(source.text, "utf-8")
    exports = [f"HWPARITY_EXPORT({number}, {kernel})\n" for number, kernel in enumerate(source.kernels)]
    (folder / "kernels.cpp").write_text("".join([f'#include "source/{source.name}"\n', *exports]), "utf-8")
    what = f"the C++ compiler, building {source.name} for the host stand-in"
    wave_size = 64 if "-mwavefrontsize64" in source.flags else 32
    flags = [*_flags(), *source.portable_flags, f"-DHWPARITY_WAVE_SIZE={wave_size}"]
    expanded = folder / "kernels.ii"

    def preprocess(compiler: Compiler) -> str:
        headers = ["-include", str(_HOST / "language.h"), f"-I{_HOST / 'include'}", *source.include_flags]
        marks = [] if _clang_release(compiler) else _MARK_CLANG_VECTORS
        run_compiler(
            [*compiler, *flags, *marks, *headers, "-E", "kernels.cpp", "-o", expanded.name], folder, what
        )
        return expanded.read_text("latin-1")

    code = preprocess(compiler := _compiler())
    if _NEEDS_CLANG in code and (clang := _clang()):
        code = preprocess(compiler := clang)
    expanded.write_text(_with_shared_memory(code), "latin-1")
    language, _, users = code.partition("namespace hwparity_source")
    checks = _checks(compiler, has_wave_calls=bool(_WAVE_CALL.search(users)))
    advice = _lacking(language, users, wave_size)
    try:
        run_compiler([*compiler, *flags, *checks, "-c", expanded.name], folder, what, advice)
    except CompileError as error:
        if _NEEDS_CLANG not in str(error):
            raise
        raise DeviceUnavailable(
            f"{source.name} uses ext_vector_type, for which the host stand-in needs clang++ "
            f"{_OLDEST_CLANG} or later on the PATH"
        ) from None
    # Linked without the checks' flags, since the headers take the place of the sanitizers' libraries.
    link = ["-shared", "-Wl,-z,defs,-z,now", "kernels.o", "-o", "kernels.so"]
    run_compiler([*compiler, *flags, *link], folder, what, advice)
    expanded.unlink()
    (folder / "kernels.o").unlink()


def _checks(compiler: Compiler, has_wave_calls: bool) -> list[str]:
    """Flags for the calls that bounds.h and path.h answer."""
    is_clang = _clang_release(compiler)
    bounds = "-fsanitize=array-bounds" if is_clang else "-fsanitize=bounds"
    blocks = "-fsanitize-coverage=bb,no-prune,trace-pc" if is_clang else "-fsanitize-coverage=trace-pc"
    return [bounds, blocks, "-O0", "-fno-omit-frame-pointer"] if has_wave_calls else [bounds]


def _lacking(language: str, users: str, wave_size: int) -> str:
    if not (unknown := sorted(set(_AMD_BUILTIN.findall(users)) - set(_AMD_BUILTIN.findall(language)))):
        return "The host stand-in has only part of HIP's language, and no inline assembly."
    return (
        f"The host stand-in does not have {', '.join(unknown)}. Its matrix instructions are gfx12's for "
        f"f16 and bf16, whose names end in _w{wave_size}_gfx12 in waves of {wave_size}."
    )


def _with_shared_memory(code: str) -> str:
    """Static shared memory becomes the library's thread-local block, which the runtime can poison."""
    pointer = r"static \1 \2 (*const \3)\4 = ::hwparity::DynamicShared{};"
    return re.sub(r"\b__shared__\b", "thread_local", _DYNAMIC_SHARED.sub(pointer, code))


def _compiler() -> Compiler:
    if sys.platform != "linux":
        raise DeviceUnavailable("the host stand-in runs on Linux only")
    program, *options = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    if not (path := shutil.which(program)):
        raise DeviceUnavailable(f"the host stand-in needs a C++ compiler, and there is no {program}; set CXX")
    return os.path.abspath(path), *options


def _clang() -> Compiler | None:
    """Debian puts the release in the name."""
    names = ["clang++", *(f"clang++-{release}" for release in range(30, _OLDEST_CLANG - 1, -1)), "amdclang++"]
    found = [_compiler(), *((os.path.abspath(path),) for path in map(shutil.which, names) if path)]
    return next((compiler for compiler in found if _clang_release(compiler) >= _OLDEST_CLANG), None)


def _clang_release(compiler: Compiler) -> int:
    """0 for another compiler."""
    release = re.search(r"clang version (\d+)", _version(compiler))
    return int(release[1]) if release else 0


@cache
def _version(compiler: Compiler) -> str:
    answer = subprocess.run([*compiler, "--version"], capture_output=True, text=True, timeout=60)
    return answer.stdout.partition("\n")[0]


@cache
def _flags() -> list[str]:
    exact = ["-ffp-contract=off", "-fno-strict-aliasing"]
    halves = ["-mf16c"] if "f16c" in Path("/proc/cpuinfo").read_text().split() else []
    return ["-std=c++17", "-O2", "-fPIC", "-fvisibility=hidden", "-Wno-psabi", *exact, *halves]


def _toolchain() -> object:
    compilers = [(compiler, _version(compiler)) for compiler in (_compiler(), _clang()) if compiler]
    return compilers, _flags(), platform.machine()
