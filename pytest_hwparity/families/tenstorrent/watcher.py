"""What the watcher's log says about the kernels that were running.

A dump has two lines for each of some 150 cores, nearly all idle, so only the others are kept. The watcher's
own errors go to the console, which a failure shows anyway.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

LOGS_PATH = "TT_METAL_LOGS_PATH"

_TAIL_BYTES = 1 << 20
_MOST_LINES = 24
_DUMP = re.compile(r"^Dump #\d+ at .*\n", re.MULTILINE)
_COMPLETED = re.compile(r"^Dump #\d+ completed", re.MULTILINE)
# The third letter of the run message is G from a kernel's launch until it is done.
_BUSY_CORE = re.compile(r"^(Device \d+ .*rmsg:..G.*?)\s*k_ids:([ \d|]+)", re.MULTILINE)
_KERNEL = re.compile(r"^k_id\[ *(\d+)\]: (.*)", re.MULTILINE)


def summary(logs: Path, since: float) -> str:
    """The busy cores of the last whole dump, or "" if there are none or the log is an earlier run's."""
    path = logs / "generated/watcher/watcher.log"
    try:
        with path.open("rb") as log:
            found = os.fstat(log.fileno())
            if found.st_mtime < since:
                return ""
            log.seek(max(0, found.st_size - _TAIL_BYTES))
            text = log.read().decode(errors="replace")
    except FileNotFoundError:
        return ""
    except OSError as error:
        return f"its log cannot be read: {error}"
    dumps = [dump for dump in _DUMP.split(text)[1:] if _COMPLETED.search(dump)]
    lines = _busy_cores(dumps[-1]) if dumps else []
    if not lines:
        return ""
    shown = lines[:_MOST_LINES] + [f"and {len(lines) - _MOST_LINES} more"] * (len(lines) > _MOST_LINES)
    return "\n    ".join([f"busy cores in the last dump of {path.absolute()}", *shown])


def _busy_cores(dump: str) -> list[str]:
    names, lines = dict(_KERNEL.findall(dump)), []
    for status, ids in _BUSY_CORE.findall(dump):
        kernels = dict.fromkeys(
            names.get(one, f"kernel {one}") for one in re.findall(r"\d+", ids) if one != "0"
        )
        # The command queue's own kernels never finish.
        if any("/impl/dispatch/" not in kernel for kernel in kernels):
            lines.append(f"{' '.join(status.split())}, running {', '.join(kernels)}")
    return lines
