"""Finding the vendors' libraries, and compiling with hiprtc and nvrtc. Neither needs a GPU."""

from __future__ import annotations

import json
import math
import os
import platform
import re
import sys
from pathlib import Path

from pytest_hwparity.device import DeviceUnavailable
from pytest_hwparity.families.rocm.code_object import program_for
from pytest_hwparity.families.rocm.compiling import (
    MAX_THREADS,
    KernelSource,
    Parameter,
    Program,
    Signature,
    built,
    run_compiler,
)
from pytest_hwparity.families.rocm.errors import CompileError

__tracebackhide__ = True

_WORKER = Path(__file__).with_name("rtc_worker.py")


def rocm_library(name: str) -> Path:
    return _find(name, ("ROCM_PATH", "HIP_PATH"), "/opt/rocm")


def cuda_library(name: str) -> Path:
    return _find(name, ("CUDA_PATH", "CUDA_HOME"), "/usr/local/cuda")


def version_of(library: Path) -> str:
    """From the file's name, since asking the runtime would start it."""
    return library.resolve().name.partition(".so.")[2].partition("-")[0] or "unknown"


def _find(name: str, variables: tuple[str, ...], usual: str) -> Path:
    """A variable that is set is the only place to look: another release must not be tested by accident."""
    chosen = [os.environ[variable] for variable in variables if os.environ.get(variable)][:1]
    prefixes = chosen or filter(None, [usual, os.environ.get("CONDA_PREFIX"), "/usr"])
    searched = [] if chosen else filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    below = ("lib", "lib64", f"lib/{platform.machine()}-linux-gnu")
    folders = [*map(Path, searched), *(Path(prefix, folder) for prefix in prefixes for folder in below)]
    for folder in folders:
        if found := sorted(path for path in folder.glob(f"lib{name}.so*") if path.is_file()):
            return found[0]
    where = chosen[0] if chosen else f"{usual} or the system's folders"
    raise DeviceUnavailable(
        f"lib{name}.so is not in {where}; install it, or set {variables[0]} to its prefix"
    )


def compile_for_amd(source: KernelSource, architecture: str) -> Program:
    flags = [f"--offload-arch={architecture}", "-std=c++17", *source.flags, *source.include_flags]
    advice = f"If there is no log, check that this ROCm release knows {architecture} and every flag."
    folder, symbols = _compile(source, rocm_library("hiprtc"), "hiprtc", architecture, flags, advice)
    return program_for((folder / "Code").read_bytes(), architecture, symbols, source.name)


def compile_for_nvidia(source: KernelSource, architecture: str) -> Program:
    library = cuda_library("nvrtc")
    headers = [parent / "include" for parent in library.parents if (parent / "include/cuda_fp16.h").exists()]
    if not headers:
        raise DeviceUnavailable(
            f"there is no include/cuda_fp16.h beside {library}; set CUDA_PATH to a toolkit"
        )
    flags = [f"--gpu-architecture={architecture}", *source.portable_flags, *source.include_flags]
    flags += [f"-I{headers[0]}", "--pre-include=cuda_fp16.h"]
    flags += ["--fmad=false"] if "-ffp-contract=off" in source.flags else []
    folder, symbols = _compile(source, library, "nvrtc", architecture, flags)
    ptx = (folder / "PTX").read_text(errors="replace")
    return Program((folder / "CUBIN").read_bytes(), tuple(_ptx_signature(ptx, symbol) for symbol in symbols))


def _compile(
    source: KernelSource, library: Path, prefix: str, architecture: str, flags: list[str], advice: str = ""
) -> tuple[Path, list[str]]:
    # nvrtc opens this by its bare name, and a pip installation is not on the loader's path.
    preload = sorted(library.parent.glob("libnvrtc-builtins.so*"))[:1] if prefix == "nvrtc" else []
    request = {
        "library": str(library.resolve()),
        "preload": [str(path.resolve()) for path in preload],
        "prefix": prefix,
        "name": source.name,
        "text": source.text,
        "kernels": source.kernels,
        "flags": flags,
    }

    def build(folder: Path) -> None:
        (folder / "request.json").write_text(json.dumps(request))
        what = f"{prefix}, building {source.name} for {architecture}"
        run_compiler([sys.executable, "-I", "-S", str(_WORKER)], folder, what, advice)

    # These can add flags of their own.
    variables = sorted(item for item in os.environ.items() if item[0].startswith(("HIPRTC_", "AMD_COMGR_")))
    folder = built(source, (request, variables, library.stat().st_mtime_ns), build)
    return folder, json.loads((folder / "symbols.json").read_bytes())


def _ptx_signature(ptx: str, symbol: str) -> Signature:
    entry = re.search(rf"\.entry\s+{re.escape(symbol)}\s*\(([^)]*)\)([^{{]*)", ptx)
    if entry is None:
        raise CompileError(f"{symbol} is not a __global__ function")
    declared = re.findall(r"\.param\b[^,]*?\.[busf](\d+)\b[^,\[]*(?:\[(\d+)\])?", entry[1])
    parameters = tuple(Parameter(int(bits) // 8 * int(count or 1), "unknown") for bits, count in declared)
    bound = re.search(r"\.maxntid\s+([\d, ]+)", entry[2])
    return Signature(symbol, parameters, math.prod(map(int, bound[1].split(","))) if bound else MAX_THREADS)
