"""Who hears of checks made outside `hw.check`. The plugin imports this at start-up, so it has no numpy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_hwparity.numerics.comparison import Comparison

OnPass = Callable[["Comparison"], None]
OnResult = Callable[[str, Any, Any, Any], None]

_LISTENERS: ContextVar[tuple[OnPass | None, OnResult | None]] = ContextVar("listeners", default=(None, None))


@contextmanager
def listening(listener: OnPass | None, on_result: OnResult | None = None) -> Iterator[None]:
    """None keeps to itself the assertions of a caller that reports them in its own way."""
    token = _LISTENERS.set((listener, on_result))
    try:
        yield
    finally:
        _LISTENERS.reset(token)


def announce_pass(comparison: Comparison) -> None:
    if listener := _LISTENERS.get()[0]:
        listener(comparison)


def announce_result(against: str, inputs: Any, actual: Any, expected: Any = None) -> None:
    """For a check that judges in its own way: lets a report keep digests of these host tensors."""
    if on_result := _LISTENERS.get()[1]:
        on_result(against, inputs, actual, expected)
