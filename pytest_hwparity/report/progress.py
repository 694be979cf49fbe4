"""A progress bar for long commands."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column


class Begin(Protocol):
    def __call__(self, step: str) -> None:
        """`step` starts now, so the one before it is done."""


@contextmanager
def progress(weights: Mapping[str, float]) -> Iterator[Begin]:
    """Follow steps of these relative lengths, on stderr if that is a terminal. The bar leaves no trace."""
    label = TextColumn("{task.description}", markup=False, table_column=Column(max_width=48, no_wrap=True))
    bar = Progress(
        SpinnerColumn(),
        BarColumn(),
        TimeElapsedColumn(),
        label,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    )
    # With a single step there is no fraction to show, and the bar pulses.
    task = bar.add_task("", total=sum(weights.values()) if len(weights) > 1 else None)
    begun: list[str] = []

    def begin(step: str) -> None:
        done = weights[begun[-1]] if begun else 0
        begun.append(step)
        bar.update(task, advance=done, description=f"{len(begun):,} of {len(weights):,}: {step}")

    if bar.disable:  # older releases of rich print a blank line even so
        yield begin
        return
    with bar:
        yield begin
