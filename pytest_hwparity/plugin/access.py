"""A test run's right to use a device: not quarantined, and its turn."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from pytest_hwparity.device import DeviceInfo
from pytest_hwparity.guard import quarantine
from pytest_hwparity.guard.lock_files import MACHINE

if TYPE_CHECKING:
    from pytest_hwparity.guard.locks import DeviceLock


class Refused(Exception):
    """The device may not be used. The message says why."""


def refuse_quarantined(info: DeviceInfo) -> None:
    if os.name != "posix":
        return
    try:
        refusal = quarantine.refusal(info.id, info.card, *([] if info.shared else [MACHINE]))
    except OSError as error:
        refusal = (
            f"cannot tell whether {info.id} is quarantined: {error}; set HWPARITY_LOCK_DIR to a usable folder"
        )
    if refusal:
        raise Refused(refusal)


def take_turn(info: DeviceInfo, while_waiting: Callable[[], None]) -> DeviceLock | None:
    """Lock the card, unless it is shared.

    `while_waiting` must let go of the caller's other cards: two runs that each hold one would wait for ever.
    """
    if info.shared or os.name != "posix":
        return None
    from pytest_hwparity.guard.locks import DeviceLock

    announced = set()

    def waiting(holder: str) -> None:
        refuse_quarantined(info)
        while_waiting()
        if holder not in announced and f"pid {os.getpid()}," not in holder:
            announced.add(holder)
            print(f"\nhwparity: waiting for {info.id}, held by {holder}", file=sys.stderr, flush=True)

    try:
        lock = DeviceLock(info.card, waiting)
    except OSError as error:
        raise Refused(f"cannot lock {info.id}: {error}; set HWPARITY_LOCK_DIR to a usable folder") from error
    try:
        refuse_quarantined(info)  # by the holder that we waited for
    except Refused:
        lock.release()
        raise
    return lock
