"""How OpenVINO names the files of an IEB dump."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from pathlib import Path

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
