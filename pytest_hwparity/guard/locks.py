"""Taking turns on a card, across processes and users."""

from __future__ import annotations

import fcntl
import os
import pwd
import secrets
import shlex
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from pytest_hwparity.guard.environment import LOCK_TOKENS
from pytest_hwparity.guard.lock_files import MACHINE, open_shared, path_for, read_text, write_text

#: Called with who holds the lock, at once and then a few times a second. It raises to give up.
WhileWaiting = Callable[[str], None]


class DeviceLock:
    """Holds one card, or with `MACHINE` every card. The holder of a card shares the machine's lock."""

    def __init__(self, card: str, while_waiting: WhileWaiting) -> None:
        self.descriptors: list[int] = []
        self._token = secrets.token_hex(16)
        try:
            if card != MACHINE:
                self._take(MACHINE, fcntl.LOCK_SH, while_waiting)
            self._take(card, fcntl.LOCK_EX, while_waiting)
        except BaseException:
            self.release()
            raise

    @property
    def environment(self) -> dict[str, str]:
        """Lets a command started by the holder through this lock."""
        return {LOCK_TOKENS: " ".join([*_inherited_tokens(), self._token])}

    def release(self, *, handed_on: bool = False) -> None:
        """With `handed_on`, the lock stays with whichever process inherited its descriptors."""
        while self.descriptors:
            descriptor = self.descriptors.pop()
            if not handed_on:
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # a fork of this process may have a copy
            os.close(descriptor)

    def _take(self, name: str, mode: int, while_waiting: WhileWaiting) -> None:
        descriptor = open_shared(path_for(name, "lock"))
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if read_text(descriptor).partition("\n")[0] in _inherited_tokens():
                # An ancestor holds it for us. Our siblings still need to take turns.
                os.close(descriptor)
                return self._take(f"{name}+", mode, while_waiting)
            _wait(descriptor, mode, while_waiting)
        self.descriptors.append(descriptor)
        write_text(descriptor, f"{self._token if mode == fcntl.LOCK_EX else '-'}\n{_this_process()}")


def _inherited_tokens() -> list[str]:
    return os.environ.get(LOCK_TOKENS, "").split()


def _wait(descriptor: int, mode: int, while_waiting: WhileWaiting) -> None:
    """A blocking flock keeps its place in the kernel's queue, which polling would not."""

    def block(copy: int) -> None:
        fcntl.flock(copy, mode)
        os.close(copy)

    waiter = threading.Thread(target=block, args=[os.dup(descriptor)], daemon=True)
    waiter.start()
    try:
        while waiter.is_alive():
            holder = read_text(descriptor).partition("\n")[2] or "another process"
            while_waiting("".join(letter for letter in holder if letter.isprintable()))
            waiter.join(0.1)
    except BaseException:
        os.close(descriptor)  # the thread's copy is then the last, and frees the lock as it gets it
        raise


def _this_process() -> str:
    user = f"user {os.getuid()}"
    with suppress(KeyError):
        user = pwd.getpwuid(os.getuid()).pw_name
    command = shlex.join([os.path.basename(sys.argv[0]), *sys.argv[1:]])
    return f"{user}, pid {os.getpid()}, since {time.strftime('%F %T')}: {command[:200]}"
