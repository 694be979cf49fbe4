"""Naming files after tests, and writing them whole or not at all."""

from __future__ import annotations

import hashlib
import json
import os
import re
import uuid
from pathlib import Path

_READABLE_LENGTH = 80
DIGEST_LENGTH = 12


def file_stem(*parts: str) -> str:
    """A short name that is legal everywhere, and differs for other `parts` even if case is ignored."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", "-".join(parts))[-_READABLE_LENGTH:].strip("-")
    digest = hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:DIGEST_LENGTH]
    return f"{readable or 'tensor'}-{digest}"


def write_atomically(path: Path, data: bytes) -> None:
    """A reader, or a run that dies, finds the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not tempfile, whose files only their owner may read.
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
