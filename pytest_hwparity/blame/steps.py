"""Calls into a runtime as named steps, so that a failure or a crash can be put down to one of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")
Item = TypeVar("Item")

_MOST_FAILURES = 64


class StepFailed(ValueError):
    """The runtime raised an error, crashed or hung. `fatal` is for the last two."""

    def __init__(self, step: str, reason: str, fatal: bool = False) -> None:
        super().__init__(f"{step}: {reason}")
        self.reason, self.fatal = reason, fatal


@dataclass
class Steps:
    """`crashed` has the steps that ended an earlier process. They now fail without being run."""

    #: The reason to give for an error. It raises those after which the process cannot go on.
    explain: Callable[[RuntimeError], str] = str
    announce: Callable[[str, float], None] = lambda step, done: None
    crashed: Mapping[str, str] = field(default_factory=dict)
    #: If set, why no step that the verdict can do without is tried any more.
    given_up: str = ""
    #: The fraction of the work that is behind, for the progress bar.
    done: float = 0.0
    _failures = 0

    def crashes(self) -> list[str]:
        return [f"{step}: {reason}" for step, reason in self.crashed.items()]

    def run(self, step: str, work: Callable[[], T], *, optional: bool = False) -> T:
        if step in self.crashed:
            raise StepFailed(step, self.crashed[step], fatal=True)
        if optional and self.given_up:
            raise StepFailed(step, self.given_up)
        self.announce(step, self.done)
        try:
            return work()
        except RuntimeError as error:
            self._failures += 1
            if self._failures >= _MOST_FAILURES:
                self.given_up = f"not tried, after {_MOST_FAILURES} errors"
            raise StepFailed(step, self.explain(error)) from None


def halving(items: Sequence[Item], work: Callable[[Sequence[Item]], None]) -> Iterator[tuple[Item, str]]:
    """Do `work` on all of `items`, or on halves where that fails. Gives those that fail alone, with why."""
    try:
        work(items)
        return
    except StepFailed as failure:
        reason = failure.reason
    if len(items) == 1:
        yield items[0], reason
    else:
        yield from halving(items[: len(items) // 2], work)
        yield from halving(items[len(items) // 2 :], work)
