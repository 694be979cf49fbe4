"""A test run's turn on a device."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from pytest_hwparity.device import DeviceInfo
from pytest_hwparity.guard.turns import take_turn

if TYPE_CHECKING:
    from pytest_hwparity.guard.locks import DeviceLock


def tell_user(news: str) -> None:
    """While a run waits, and so has no report to put it on."""
    print(f"\nhwparity: {news}", file=sys.stderr, flush=True)


def lock_card(info: DeviceInfo, while_waiting: Callable[[], None]) -> DeviceLock | None:
    """Lock the card, unless it is shared.

    `while_waiting` must let go of the run's other cards: two runs that each hold one would wait for ever.
    """
    if info.shared or os.name != "posix":
        return None

    def say(news: str) -> None:
        if f"pid {os.getpid()}," not in news:  # our own lock, on its way to being released
            tell_user(news)

    return take_turn(info.id, info.card, say, lambda holder: while_waiting())
