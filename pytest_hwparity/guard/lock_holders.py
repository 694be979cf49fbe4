"""Which files a process and its ancestors have locked, as Linux's /proc tells it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_HOLDER = re.compile(r"^lock:.*FLOCK +\w+ +WRITE +-?\d+ +(\S+)", re.MULTILINE)


def is_held_for(pid: int, lock: os.stat_result) -> bool:
    return any(os.path.samestat(file, lock) for file in exclusive_locks(pid).values())


def exclusive_locks(pid: int) -> dict[str, os.stat_result]:
    """By the kernel's name for each file. Linux lists a lock on the descriptor that holds it."""
    held = {}
    for ancestor in lineage(pid):
        process = Path("/proc", str(ancestor))
        # Another user's process cannot be looked into, and a descriptor can close while we look.
        with suppress(OSError):
            for link in (process / "fd").iterdir():
                with suppress(OSError):
                    if lock := _HOLDER.search((process / "fdinfo" / link.name).read_text()):
                        held[lock[1]] = link.stat()
    return held


def lineage(pid: int) -> Iterator[int]:
    """The process, its parent, and so on."""
    with suppress(OSError):
        while pid:
            yield pid
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
