"""Under xdist: a test goes to a host that has its device.

Each card's tests go to one worker, and so do the shapes of one test. The controller knows tests only by their
ids, so each worker tells it what every test would need on that worker's host.
"""

from __future__ import annotations

import socket
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

from pytest_hwparity.plugin.placement import assign_card, device_of, devices_of, placement_of
from pytest_hwparity.plugin.private import intercept_sending
from pytest_hwparity.plugin.processes import worker_input
from pytest_hwparity.plugin.shapes import ladders
from pytest_hwparity.plugin.supervision.termination import CONTROLLER_LINE, WORKER_LINES, termination

if TYPE_CHECKING:
    from pytest_hwparity.device import DeviceInfo

_WORST_FIRST = ("absent", "stand-in", "simulator", "hardware")


class Need(NamedTuple):
    """One test, as one worker would run it."""

    #: The position of the first of the test's shapes.
    first_shape: int
    #: The lock that the test would need, or "". No two hosts spell one alike.
    lock: str
    #: The kind of device that it would get, as a position in `_WORST_FIRST`.
    rank: int
    #: False if that device is quarantined.
    usable: bool


_NEEDS = pytest.StashKey[dict[int, list[Need]]]()


def send_needs(session: pytest.Session) -> None:
    """In a worker."""
    from pytest_hwparity.guard.locks import lock_directory

    items, worker = session.items, worker_input(session.config)
    if CONTROLLER_LINE not in worker:
        return
    first_of = {position: positions[0] for positions in ladders(items) for position in positions}
    firsts = [first_of.get(position, position) for position in range(len(items))]
    is_usable = cache(_is_usable)
    _deal_cards(items, firsts, worker["workercount"])
    host = f"{socket.gethostname()}:{lock_directory()}"
    needs = [
        Need(
            first,
            f"{host}/{info.card}" if info and not info.shared else "",
            _WORST_FIRST.index(info.kind if info else "absent"),
            not info or is_usable(info),
        )
        for first, info in zip(firsts, map(device_of, items), strict=True)
    ]
    worker[CONTROLLER_LINE].send(list(map(tuple, needs)))


def _is_usable(info: DeviceInfo) -> bool:
    from pytest_hwparity.guard.lease import Refused, refuse_quarantined

    try:
        refuse_quarantined(info)
    except Refused:
        return False
    return True


def _deal_cards(items: list[pytest.Item], firsts: list[int], workers: int) -> None:
    """Tests that would take any card of their family get them in turn, all shapes of a test the same one."""
    cards: dict[str, list[str]] = {}
    dealt: Counter[str] = Counter()
    card_of: dict[tuple[str, int], str] = {}
    for item, first in zip(items, firsts, strict=True):
        info = device_of(item)
        if not info or info.shared or placement_of(item).name:
            continue
        family = info.family
        if family not in cards:
            usable = [
                card for card in devices_of(item.config, family) if not card.shared and _is_usable(card)
            ]
            cards[family] = [card.name for card in usable[:workers] or [info]]
        if (family, first) not in card_of:
            card_of[family, first] = cards[family][dealt[family] % len(cards[family])]
            dealt[family] += 1
        if cards[family] != [info.name]:
            assign_card(item, card_of[family, first])


def _seat(node: Any) -> int:
    """The same for a worker and for the one that replaces it after a crash."""
    return id(node.gateway.spec)


def listen_to(node: Any) -> None:
    """In the controller, as is all that follows."""
    needs = node.config.stash.setdefault(_NEEDS, {})
    channel = node.workerinput[CONTROLLER_LINE] = node.gateway.newchannel()
    node.config.stash.setdefault(WORKER_LINES, []).append(channel)
    channel.setcallback(lambda rows: needs.setdefault(_seat(node), [Need(*row) for row in rows]))


def steer(config: pytest.Config, scheduler: Any) -> None:
    needs = config.stash.setdefault(_NEEDS, {})
    if type(scheduler).__name__ == "LoadScheduling":
        _Steering(config, scheduler, needs)
    elif scheduler is not None and type(scheduler).__name__ != "EachScheduling":
        _refuse_unlike_hosts(scheduler, needs)


def _refuse_unlike_hosts(scheduler: Any, needs: dict[int, list[Need]]) -> None:
    schedule = scheduler.schedule

    def checked() -> None:
        ranks = {tuple(need.rank for need in row) for row in needs.values()}
        # Of collections that differ, xdist has more to say.
        if len(ranks) > 1 and len(set(map(len, ranks))) == 1:
            raise pytest.UsageError(
                "the workers' hosts have different devices, and this --dist mode could send a test to one "
                "that lacks its device, where it would skip; use --dist load or --dist each"
            )
        schedule()

    scheduler.schedule = checked


class Assignment:
    """Where each test may go: to a worker with the best device for it, and for each card to only one."""

    def __init__(self, needs: Mapping[int, list[Need]]) -> None:
        #: By the test's position: the workers that may take it, and the tests that go with it.
        self.takers: list[frozenset[int]] = []
        self.bundle_of: dict[int, list[int]] = {}
        self._owners: dict[str, int] = {}
        bundles: dict[Hashable, list[int]] = defaultdict(list)
        for position, row in enumerate(zip(*needs.values(), strict=True)):
            by_worker = dict(zip(needs, row, strict=True))
            takers = self._takers(by_worker)
            need = by_worker[min(takers)]
            # A card with no rival gets all its tests at once, and so is held for the shortest time.
            bundle = bundles[takers, need.lock if need.lock and len(takers) == 1 else need.first_shape]
            bundle.append(position)
            self.takers.append(takers)
            self.bundle_of[position] = bundle

    def _takers(self, needs: dict[int, Need]) -> frozenset[int]:
        best = max((need.rank, need.usable) for need in needs.values())
        by_lock = defaultdict(list)
        for worker, need in needs.items():
            if (need.rank, need.usable) == best:
                by_lock[need.lock].append(worker)
        takers = by_lock.pop("", [])
        for lock, rivals in by_lock.items():
            if self._owners.get(lock) not in rivals:
                self._owners[lock] = min(rivals, key=list(self._owners.values()).count)
            takers.append(self._owners[lock])
        return frozenset(takers)


class _Steering:
    """Chooses which pending tests xdist's default scheduler sends, and leaves it to say when."""

    def __init__(self, config: pytest.Config, scheduler: Any, needs: dict[int, list[Need]]) -> None:
        self._config, self._scheduler, self._needs = config, scheduler, needs
        self._send_first = intercept_sending(scheduler, self._send)
        self._schedule, scheduler.schedule = scheduler.schedule, self._start

    @cached_property
    def _plan(self) -> Assignment:
        termination(self._config.pluginmanager.getplugin("session")).listen()
        return Assignment(dict(self._needs))

    def _start(self) -> None:
        self._schedule()
        # xdist counts on a short list being gone after one round, but a worker may have passed its turn.
        for node in self._scheduler.nodes if self._needs and self._scheduler.pending else ():
            self._scheduler.check_schedule(node)

    def _send(self, node: Any, count: int) -> None:
        if not self._needs:
            return self._send_first(node, count)
        pending, plan, seat = self._scheduler.pending, self._plan, _seat(node)

        def suits(position: int) -> bool:
            return seat in plan.takers[position]

        self._send_first(node, _gather(pending, count, plan.bundle_of, suits))
        # A worker keeps its last test back until it hears that none will follow.
        if pending and not node.shutting_down and not any(map(suits, pending)):
            node.shutdown()
        return None


def _gather(
    pending: list[int],
    count: int,
    bundle_of: dict[int, list[int]],
    suits: Callable[[int], bool] = lambda position: True,
) -> int:
    """Move whole bundles to the front until they number `count` tests, and return how many they do."""
    chosen: set[int] = set()
    for index in filter(suits, pending):
        if len(chosen) >= count:
            break
        if index not in chosen:
            chosen.update(bundle_of.get(index, [index]))
    front = [index for index in pending if index in chosen]
    pending[:] = front + [index for index in pending if index not in chosen]
    return len(front)
