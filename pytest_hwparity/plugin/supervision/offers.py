"""What an xdist worker could do with each test. The controller knows tests only by their ids."""

from __future__ import annotations

import socket
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from functools import cache
from typing import NamedTuple

import pytest

from pytest_hwparity.device import DeviceInfo, DeviceUnavailable
from pytest_hwparity.guard.lock_files import lock_directory
from pytest_hwparity.guard.turns import Refused, refuse_quarantined
from pytest_hwparity.plugin.options import settings
from pytest_hwparity.plugin.placement import assign_card, device_of, placement_of
from pytest_hwparity.plugin.shapes import ladders

_WORST_FIRST = ("absent", "stand-in", "simulator", "hardware")


class Offer(NamedTuple):
    #: The position of the first of the test's shapes.
    ladder: int
    #: The lock that the test would need, or "". No two hosts spell one alike.
    lock: str
    #: The kind of device that it would get, as a position in `_WORST_FIRST`.
    rank: int
    sound: bool


def offers_for(items: list[pytest.Item], workers: int) -> list[Offer]:
    ladder = {position: positions[0] for positions in ladders(items) for position in positions}
    firsts = [ladder.get(position, position) for position in range(len(items))]
    _deal_cards(items, firsts, workers)
    is_sound = cache(_is_sound)
    host = f"{socket.gethostname()}:{lock_directory()}"
    return [
        Offer(
            first,
            f"{host}/{info.card}" if info and not info.shared else "",
            _WORST_FIRST.index(info.kind if info else "absent"),
            not info or is_sound(info),
        )
        for first, info in zip(firsts, map(device_of, items), strict=True)
    ]


def _is_sound(info: DeviceInfo) -> bool:
    try:
        refuse_quarantined(info.id, info.card, info.shared)
    except Refused:
        return False
    return True


def _deal_cards(items: list[pytest.Item], firsts: list[int], workers: int) -> None:
    """Tests that would take any card of their family get them in turn, a ladder at a time."""
    cards: dict[str, list[str]] = {}
    dealt: Counter[str] = Counter()
    card_of_ladder: dict[tuple[str, int], str] = {}
    for item, first in zip(items, firsts, strict=True):
        info = device_of(item)
        if not info or info.shared or placement_of(item).name:
            continue
        family = info.family
        if family not in cards:
            cards[family] = _usable_cards(item.config, family)[:workers] or [info.name]
        if (family, first) not in card_of_ladder:
            card_of_ladder[family, first] = cards[family][dealt[family] % len(cards[family])]
            dealt[family] += 1
        if cards[family] != [info.name]:
            assign_card(item, card_of_ladder[family, first])


def _usable_cards(config: pytest.Config, family: str) -> list[str]:
    try:
        found = settings(config).families.discover(family)
    except DeviceUnavailable:  # a stand-in is in use
        return []
    return [info.name for info in found if not info.shared and _is_sound(info)]


class Plan:
    """Where each test may go: to a worker with the best device for it, and for each card to only one."""

    def __init__(self, offers: Mapping[int, list[Offer]]) -> None:
        #: By the test's position: the workers that may take it, and the tests that go with it.
        self.takers: list[frozenset[int]] = []
        self.bundle_of: dict[int, list[int]] = {}
        self._owners: dict[str, int] = {}
        bundles: dict[Hashable, list[int]] = defaultdict(list)
        for position, row in enumerate(zip(*offers.values(), strict=True)):
            by_worker = dict(zip(offers, row, strict=True))
            takers = self._takers(by_worker)
            offer = by_worker[min(takers)]
            # A card with no rival gets all its tests at once, and so is held for the shortest time.
            bundle = bundles[takers, offer.lock if offer.lock and len(takers) == 1 else offer.ladder]
            bundle.append(position)
            self.takers.append(takers)
            self.bundle_of[position] = bundle

    def _takers(self, offers: dict[int, Offer]) -> frozenset[int]:
        best = max((offer.rank, offer.sound) for offer in offers.values())
        by_lock = defaultdict(list)
        for worker, offer in offers.items():
            if (offer.rank, offer.sound) == best:
                by_lock[offer.lock].append(worker)
        takers = by_lock.pop("", [])
        for lock, rivals in by_lock.items():
            if self._owners.get(lock) not in rivals:
                self._owners[lock] = min(rivals, key=list(self._owners.values()).count)
            takers.append(self._owners[lock])
        return frozenset(takers)
