"""A command's hold on the devices that it uses."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from pytest_hwparity.guard import quarantine
from pytest_hwparity.guard.environment import LOCK_TOKENS
from pytest_hwparity.guard.lock_files import lock_directory
from pytest_hwparity.guard.lock_holders import is_held_for, lineage
from pytest_hwparity.guard.turns import refuse_quarantined, take_turn

if TYPE_CHECKING:
    from pytest_hwparity.guard.locks import DeviceLock


class OnACard(Protocol):
    """What this layer needs of a `DeviceInfo`."""

    @property
    def id(self) -> str: ...
    @property
    def card(self) -> str: ...
    @property
    def shared(self) -> bool: ...


@dataclass(frozen=True)
class Hold:
    devices: Sequence[OnACard] = ()
    locks: Sequence[DeviceLock] = ()

    @property
    def descriptors(self) -> list[int]:
        """For `Contained`, so that the cards stay locked until its last process has gone."""
        return [descriptor for lock in self.locks for descriptor in lock.descriptors]

    @property
    def environment(self) -> Mapping[str, str]:
        """Lets a command started by the holder through these locks."""
        tokens = " ".join(lock.environment[LOCK_TOKENS] for lock in self.locks)
        return {LOCK_TOKENS: tokens} if tokens else {}

    def quarantine(self, reason: str) -> str:
        """Returns what to tell the user. A CPU that only served beside a card is not the suspect."""
        suspects = [device for device in self.devices if not device.shared] or self.devices
        for device in suspects:
            quarantine.impose(device.card, reason)
        return "\n".join(quarantine.refusal(device.id, device.card) for device in suspects)


#: For work whose caller answers for the device, as pytest's supervisor does.
NOTHING_HELD = Hold()


class _HeldByOurCaller(Exception):
    pass


@contextmanager
def holding(devices: Sequence[OnACard], say: Callable[[str], None]) -> Iterator[Hold]:
    """Wait for each card that is not shared. Raises `Refused` if a device is quarantined."""
    by_card = {device.card: device for device in devices}
    cards = {card for card, device in by_card.items() if not device.shared}
    held: dict[str, DeviceLock] = {}

    def refuse() -> None:
        for device in by_card.values():
            refuse_quarantined(device.id, device.card, device.shared)

    def let_go(handed_on: bool = False) -> None:
        while held:
            held.popitem()[1].release(handed_on=handed_on)

    def announce(news: str) -> None:
        say(news)
        if _names_our_caller(news):
            raise _HeldByOurCaller

    try:
        refuse()
        while wanted := cards - held.keys():
            device = by_card[min(wanted)]
            try:
                # Two commands that each kept one card while they waited for another would wait for ever.
                held[device.card] = take_turn(device.id, device.card, announce, lambda holder: let_go())
            except _HeldByOurCaller:
                refuse()
                say(f"that process started this command, which therefore shares its turn on {device.id}")
                cards.remove(device.card)
        yield Hold(list(by_card.values()), list(held.values()))
    finally:
        let_go(handed_on=True)


def _names_our_caller(news: str) -> bool:
    """Unlike devrun, a pytest run gives its tests no token, and it cannot let go until they end."""
    if not any(f", pid {pid}, " in news for pid in lineage(os.getpid())):
        return False
    # A process in another container may have the same id, so the kernel must agree.
    return any(is_held_for(os.getpid(), path.lstat()) for path in lock_directory().glob("*.lock"))
