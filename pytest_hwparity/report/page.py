"""HTML pages that are one file each, and work offline.

A page is a template in `templates` that extends `shell.html`, and draws with the macros of `parts.html`.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from pytest_hwparity.files.writing import write_atomically

_SIGNATURE = b'<meta name="generator" content="pytest-hwparity">'


def write_page(path: Path, template: str, **context: Any) -> None:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(figure=figure, log1p=math.log1p, shape=lambda sides: str(tuple(sides)))
    html = environment.get_template(template).render(context)
    write_atomically(path, html.encode(errors="backslashreplace"))


def is_our_page(path: Path) -> bool:
    with path.open("rb") as file:
        return _SIGNATURE in file.read(1024)


def figure(value: float | str | None) -> str:
    """A metric as JSON holds it, for people."""
    if value is None:
        return "undefined"
    if isinstance(value, str):
        return value
    if float(value).is_integer() and abs(value) < 1e12:
        return f"{int(value):,}"
    # A correlation that is not quite 1 should not read as 1.
    return f"{value:.12g}" if f"{value:.5g}" == "1" else f"{value:.5g}"
