"""Phrases that many messages share."""

from __future__ import annotations

import traceback
from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some(names: Sequence[object], most: int) -> str:
    """The first few, and how many more there are."""
    return ", ".join(map(str, names[:most])) + f" and {len(names) - most:,} more" * (len(names) > most)


def first_line(error: BaseException) -> str:
    """An error as part of a sentence."""
    line = str(error).strip().partition("\n")[0]
    if not line and isinstance(error, AssertionError) and error.__traceback__:
        line = traceback.extract_tb(error.__traceback__)[-1].line or ""
    return f"{type(error).__name__}: {line}".removesuffix(": ")[:160]


def one_line(error: BaseException) -> str:
    """An error whose later lines may hold the cause, as those of vendors' runtimes do."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:400]
