"""Under xdist: a test goes to a host that has its device.

Each card's tests go to one worker, and so do the shapes of one test.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pytest

from pytest_hwparity.plugin.placement import uses_hw
from pytest_hwparity.plugin.supervision.policy import policy

if TYPE_CHECKING:
    from pytest_hwparity.plugin.supervision.offers import Offer, Plan

#: In `workerinput`: a channel to the controller. It closes if that is told to stop, or dies.
CONTROLLER_LINE = "hwparity_line"
WORKER_LINES = pytest.StashKey[list[Any]]()

_OFFERS = pytest.StashKey["dict[int, list[Offer]]"]()


def _seat(node: Any) -> int:
    """The same for a worker and for the one that replaces it after a crash."""
    return id(node.gateway.spec)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    offers = node.config.stash.setdefault(_OFFERS, {})

    def received(rows: list[tuple[Any, ...]]) -> None:
        from pytest_hwparity.plugin.supervision.offers import Offer

        offers.setdefault(_seat(node), [Offer(*row) for row in rows])

    channel = node.workerinput[CONTROLLER_LINE] = node.gateway.newchannel()
    node.config.stash.setdefault(WORKER_LINES, []).append(channel)
    channel.setcallback(received)


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_collection_finish(session: pytest.Session) -> Generator[None]:
    """Runs before xdist sends the ids, so the offers arrive first."""
    worker = getattr(session.config, "workerinput", {})
    if CONTROLLER_LINE in worker and (
        policy(session.config).isolate == "all" or any(map(uses_hw, session.items))
    ):
        from pytest_hwparity.plugin.supervision.offers import offers_for

        worker[CONTROLLER_LINE].send(list(map(tuple, offers_for(session.items, worker["workercount"]))))
    return (yield)


@pytest.hookimpl(optionalhook=True, wrapper=True)
def pytest_xdist_make_scheduler(config: pytest.Config) -> Generator[None, Any, Any]:
    scheduler = yield
    offers = config.stash.setdefault(_OFFERS, {})
    if type(scheduler).__name__ == "LoadScheduling":
        _Steering(config, scheduler, offers)
    elif scheduler is not None and type(scheduler).__name__ != "EachScheduling":
        _refuse_unlike_hosts(scheduler, offers)
    return scheduler


def _refuse_unlike_hosts(scheduler: Any, offers: dict[int, list[Offer]]) -> None:
    schedule = scheduler.schedule

    def checked() -> None:
        ranks = {tuple(offer.rank for offer in row) for row in offers.values()}
        # Of collections that differ, xdist has more to say.
        if len(ranks) > 1 and len(set(map(len, ranks))) == 1:
            raise pytest.UsageError(
                "the workers' hosts have different devices, and this --dist mode could send a test to one "
                "that lacks its device, where it would skip; use --dist load or --dist each"
            )
        schedule()

    scheduler.schedule = checked


class _Steering:
    """Chooses which pending tests xdist's default scheduler sends, and leaves it to say when."""

    def __init__(self, config: pytest.Config, scheduler: Any, offers: dict[int, list[Offer]]) -> None:
        self._config, self._scheduler, self._offers = config, scheduler, offers
        self._send_tests, scheduler._send_tests = scheduler._send_tests, self._send
        self._schedule, scheduler.schedule = scheduler.schedule, self._start

    @cached_property
    def _plan(self) -> Plan:
        from pytest_hwparity.plugin.supervision.offers import Plan
        from pytest_hwparity.plugin.supervision.termination import termination

        termination(self._config.pluginmanager.getplugin("session")).listen()
        return Plan(dict(self._offers))

    def _start(self) -> None:
        self._schedule()
        # xdist counts on a short list being gone after one round, but a worker may have passed its turn.
        for node in self._scheduler.nodes if self._offers and self._scheduler.pending else ():
            self._scheduler.check_schedule(node)

    def _send(self, node: Any, count: int) -> None:
        if not self._offers:
            return self._send_tests(node, count)  # type: ignore[no-any-return]
        pending, plan, seat = self._scheduler.pending, self._plan, _seat(node)

        def suits(position: int) -> bool:
            return seat in plan.takers[position]

        self._send_tests(node, _gather(pending, count, plan.bundle_of, suits))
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
