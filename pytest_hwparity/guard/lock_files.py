"""The folder of lock and quarantine files, which every user of the machine shares."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

#: The name under which the whole machine is locked or quarantined.
MACHINE = "all"


def lock_directory() -> Path:
    # Not TMPDIR, which can differ between users.
    return Path(os.environ.get("HWPARITY_LOCK_DIR") or "/tmp/hwparity-locks")


def path_for(name: str, suffix: str) -> Path:
    return lock_directory() / f"{quote(name, safe=':')}.{suffix}"


def open_shared(path: Path, *, create: bool = True) -> int:
    """These files are never deleted: that would let two processes hold one lock."""
    flags = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK
    if create:
        with suppress(FileExistsError):
            path.parent.mkdir(parents=True)
            path.parent.chmod(0o1777)
        # Linux can refuse O_CREAT on another user's file in a sticky folder, so creating is a step apart.
        with suppress(FileExistsError):
            created = os.open(path, flags | os.O_CREAT | os.O_EXCL)
            os.fchmod(created, 0o666)
            os.close(created)
    descriptor = os.open(path, flags)
    found = os.fstat(descriptor)
    if not stat.S_ISREG(found.st_mode) or found.st_nlink > 1:
        os.close(descriptor)
        raise OSError(f"{path} is not a plain file; remove it, or set HWPARITY_LOCK_DIR")
    return descriptor


def read_text(descriptor: int) -> str:
    return os.pread(descriptor, 16384, 0).decode(errors="replace")


def write_text(descriptor: int, text: str) -> None:
    os.ftruncate(descriptor, os.pwrite(descriptor, text.encode(errors="replace"), 0))
