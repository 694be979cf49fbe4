"""What an observer learns of the stages of the hang protocol."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from pytest_hwparity.numerics.comparison import Comparison
    from pytest_hwparity.numerics.errors import ParityError

Status = Literal["passed", "failed", "not run"]


@dataclass(frozen=True)
class Judgement:
    """One comparison made by the protocol, with the host tensors behind it."""

    stage: str
    against: str
    inputs: Any
    actual: Any
    expected: Any
    comparison: Comparison | None
    error: ParityError | None
    #: False if the test says that the kernel's bits may vary from run to run.
    deterministic: bool = True


class Observer:
    """Follows a check. This one does nothing."""

    def started(self, stage: str) -> None:
        """Called before the stage touches the device."""

    def finished(self, stage: str, status: Status, reason: str = "") -> None:
        """`reason` says why a stage was not run."""

    def judged(self, judgement: Judgement) -> None:
        """Called for each comparison of outputs, passed or failed."""
