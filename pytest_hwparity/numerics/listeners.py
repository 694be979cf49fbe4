"""Who hears of comparisons made with no observer at hand. pytest imports this, so it has no numpy."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_hwparity.numerics.comparison import Comparison


class Listener:
    """This one does nothing."""

    def passed(self, comparison: Comparison) -> None:
        """An assertion that was called directly has passed."""

    def adopted(self, comparison: Comparison) -> None:
        """Under --hw-adopt, another library's assertion has passed."""

    def computed(self, against: str, inputs: Any, actual: Any, expected: Any) -> None:
        """A check that judges in its own way had these host tensors."""

    def raised(self, error: BaseException) -> None:
        """A failure is about to be raised, in the calling thread."""


# A test's listener also hears the threads that the test starts, which inherit no context.
_LISTENERS = [Listener()]
_MUTED = ContextVar("muted", default=False)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """None keeps to itself the assertions of a caller that reports them in its own way."""
    token = _MUTED.set(listener is None)
    if listener:
        _LISTENERS.append(listener)
    try:
        yield
    finally:
        _MUTED.reset(token)
        if listener:
            _LISTENERS.remove(listener)


def current_listener() -> Listener:
    return _LISTENERS[0 if _MUTED.get() else -1]


def announce_pass(comparison: Comparison) -> None:
    current_listener().passed(comparison)


def announce_result(against: str, inputs: Any, actual: Any, expected: Any = None) -> None:
    current_listener().computed(against, inputs, actual, expected)


def announce_error(error: BaseException) -> None:
    current_listener().raised(error)
