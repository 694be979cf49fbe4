"""The end of what a process wrote."""

from __future__ import annotations

import os

TAIL_BYTES = 8192
TAIL_LINES = 40


def last_lines(output: bytes) -> str:
    return "\n".join(output[-TAIL_BYTES:].decode(errors="replace").rstrip().splitlines()[-TAIL_LINES:])


def file_tail(descriptor: int) -> str:
    """Leaves the file's position alone: its writer shares it."""
    return last_lines(os.pread(descriptor, TAIL_BYTES, max(0, os.fstat(descriptor).st_size - TAIL_BYTES)))
