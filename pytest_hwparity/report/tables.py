"""Tables as plain lines of text."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text


def table_lines(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> list[str]:
    """The first `text_columns` are aligned left and the rest right. No cell is cut or read as markup."""
    table = Table(box=None, pad_edge=False)
    for number, title in enumerate(header):
        table.add_column(Text(title), justify="left" if number < text_columns else "right")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    text = io.StringIO()
    Console(file=text, width=10_000, color_system=None).print(table)
    return [line.rstrip() for line in text.getvalue().splitlines()]
