"""Under xdist: each card's tests go to one worker, and so do the shapes of one test.

The controller knows tests only by their ids, so each worker tells it which ones belong together.
"""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Generator
from typing import Any

import pytest

from pytest_hwparity.plugin.options import settings
from pytest_hwparity.plugin.placement import assign_card, device_of, placement_of, uses_hw
from pytest_hwparity.plugin.shapes import ladders
from pytest_hwparity.plugin.supervision.policy import policy

#: In `workerinput`: a channel to the controller. It closes if that is told to stop, or dies.
CONTROLLER_LINE = "hwparity_line"
WORKER_LINES = pytest.StashKey[list[Any]]()

_BUNDLES = pytest.StashKey[dict[int, list[int]]]()


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    by_test = node.config.stash.setdefault(_BUNDLES, {})

    def received(bundles: list[list[int]]) -> None:
        if not by_test:
            by_test.update({index: bundle for bundle in bundles for index in bundle})

    channel = node.workerinput[CONTROLLER_LINE] = node.gateway.newchannel()
    node.config.stash.setdefault(WORKER_LINES, []).append(channel)
    channel.setcallback(received)


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_collection_finish(session: pytest.Session) -> Generator[None]:
    """Runs before xdist sends the ids, so the bundles arrive first."""
    worker = getattr(session.config, "workerinput", {})
    if CONTROLLER_LINE in worker and (
        policy(session.config).isolate == "all" or any(map(uses_hw, session.items))
    ):
        worker[CONTROLLER_LINE].send(_bundles(session.items, worker["workercount"]))
    return (yield)


def _bundles(items: list[pytest.Item], workers: int) -> list[list[int]]:
    """The positions of tests that must run on one worker."""
    ladder = {position: positions[0] for positions in ladders(items) for position in positions}
    cards: dict[str, list[str]] = {}
    dealt: Counter[str] = Counter()
    card_of_ladder: dict[tuple[str, int], str] = {}
    bundles: dict[object, list[int]] = defaultdict(list)
    for position, item in enumerate(items):
        info, first = device_of(item), ladder.get(position, position)
        if info and not info.shared and not placement_of(item).name:
            family = info.family
            if family not in cards:
                cards[family] = _usable_cards(item.config, family)[:workers] or [info.name]
            if (family, first) not in card_of_ladder:
                card_of_ladder[family, first] = cards[family][dealt[family] % len(cards[family])]
                dealt[family] += 1
            if cards[family] != [info.name]:
                assign_card(item, card_of_ladder[family, first])
                info = device_of(item)
        bundles[info.card if info and not info.shared else first].append(position)
    return list(bundles.values())


def _usable_cards(config: pytest.Config, family: str) -> list[str]:
    from pytest_hwparity.device import DeviceUnavailable
    from pytest_hwparity.guard.quarantine import listing

    try:
        found = settings(config).families.discover(family)
    except DeviceUnavailable:  # a stand-in is in use
        return []
    quarantined = listing() if os.name == "posix" else {}
    return [info.name for info in found if not info.shared and info.card not in quarantined]


@pytest.hookimpl(optionalhook=True, wrapper=True)
def pytest_xdist_make_scheduler(config: pytest.Config) -> Generator[None, Any, Any]:
    scheduler = yield
    if type(scheduler).__name__ != "LoadScheduling":
        return scheduler
    send_tests, bundle_of = scheduler._send_tests, config.stash.setdefault(_BUNDLES, {})

    def send_whole_bundles(node: Any, count: int) -> None:
        if bundle_of:
            from pytest_hwparity.plugin.supervision.termination import termination

            termination(config.pluginmanager.getplugin("session")).listen()
            count = _gather(scheduler.pending, count, bundle_of)
        send_tests(node, count)

    scheduler._send_tests = send_whole_bundles
    return scheduler


def _gather(pending: list[int], count: int, bundle_of: dict[int, list[int]]) -> int:
    """Move whole bundles to the front until they number `count` tests, and return how many they do."""
    chosen: set[int] = set()
    for index in pending:
        if len(chosen) >= count:
            break
        if index not in chosen:
            chosen.update(bundle_of.get(index, [index]))
    front = [index for index in pending if index in chosen]
    pending[:] = front + [index for index in pending if index not in chosen]
    return len(front)
