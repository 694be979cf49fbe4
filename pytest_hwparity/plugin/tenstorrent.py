"""A run that uses a Tenstorrent card takes turns with tt-metal's own test wrapper.

It waits before its first test, so no deadline is running. It holds no card yet either, which a run under the
wrapper may be waiting for.
"""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack

import pytest

from pytest_hwparity.plugin.placement import device_of
from pytest_hwparity.plugin.roles import is_child


def _uses_card(item: pytest.Item) -> bool:
    info = device_of(item) if item.get_closest_marker("tenstorrent") else None
    return info is not None and (info.family, info.kind) == ("tenstorrent", "hardware")


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, object]:
    config = session.config
    if is_child(config) or config.getoption("collectonly") or not any(map(_uses_card, session.items)):
        return (yield)
    from pytest_hwparity.families.tenstorrent.wrapper_lock import LOCK_FILE, excluding_wrapper
    from pytest_hwparity.plugin.access import tell_user

    with ExitStack() as held:
        try:
            # SIGTERM sets `shouldfail`.
            ours = held.enter_context(excluding_wrapper(tell_user, give_up=lambda: bool(session.shouldfail)))
        except OSError as error:
            raise session.Interrupted(f"cannot take tt-metal's lock: {error}") from error
        if not ours:
            raise session.Failed(f"{session.shouldfail} while it waited for {LOCK_FILE}")
        return (yield)
