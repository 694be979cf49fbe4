"""Who hears of the assertions that pass. The plugin imports this at start-up, so it has no numpy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_hwparity.numerics.comparison import Comparison

_LISTENER: ContextVar[Callable[[Comparison], None] | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Callable[[Comparison], None] | None) -> Iterator[None]:
    """None keeps to itself the assertions of a caller that reports them in its own way."""
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


def announce_pass(comparison: Comparison) -> None:
    if listener := _LISTENER.get():
        listener(comparison)
