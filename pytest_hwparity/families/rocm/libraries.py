"""Where the vendors' libraries are. Nothing is loaded here."""

from __future__ import annotations

import os
import platform
from pathlib import Path

from pytest_hwparity.device import DeviceUnavailable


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
