"""What a check raises and warns."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_hwparity.numerics.comparison import Comparison


class ParityError(AssertionError):
    """A result differs from what it should equal.

    `comparison` is None where the two sides could not be paired element by element.
    `stage` is the stage of the hang protocol, or None outside `hw.check`.
    """

    def __init__(self, message: str, comparison: Comparison | None = None, stage: str | None = None) -> None:
        super().__init__(message)
        self.comparison = comparison
        self.stage = stage


class WeakCheckWarning(UserWarning):
    """A check passed but proves little."""
