"""A progress bar for long commands."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column


class Begin(Protocol):
    def __call__(self, step: str) -> None:
        """`step` starts now, so the one before it is done."""


@contextmanager
def progress(weights: Mapping[str, float]) -> Iterator[Begin]:
    """Follow steps of these relative lengths."""
    begun: list[str] = []
    # With a single step there is no fraction to show, and the bar pulses.
    with _bar(sum(weights.values()) if len(weights) > 1 else None) as update:

        def begin(step: str) -> None:
            done = weights[begun[-1]] if begun else 0
            begun.append(step)
            update(advance=done, description=f"{len(begun):,} of {len(weights):,}: {step}")

        yield begin


@contextmanager
def step_progress() -> Iterator[Callable[[str, float], None]]:
    """Follow steps that are not known ahead, each with the fraction done."""
    with _bar(1) as update:
        yield lambda step, done: update(completed=done, description=step, refresh=True)


@contextmanager
def _bar(total: float | None) -> Iterator[Callable[..., None]]:
    """On stderr, if that is a terminal. It leaves no trace."""
    if not sys.stderr.isatty():  # older releases of rich print a blank line even for a disabled bar
        yield lambda **changes: None
        return
    label = TextColumn("{task.description}", markup=False, table_column=Column(max_width=48, no_wrap=True))
    columns = SpinnerColumn(), BarColumn(), TimeElapsedColumn(), label
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        yield partial(bar.update, bar.add_task("", total=total))
