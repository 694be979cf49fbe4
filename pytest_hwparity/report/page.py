"""HTML pages that are one file each, and work offline.

A page is a template in `templates` that extends `shell.html`, and draws with the macros of `parts.html`.
A family's own templates are named by the family and the file, as in `knp/rasters.html`.
"""

from __future__ import annotations

import math
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_hwparity.family import installed
from pytest_hwparity.files.writing import write_atomically
from pytest_hwparity.report.grouping import failure_groups, files_of_tests

if TYPE_CHECKING:
    import jinja2

_SIGNATURE = b'<meta name="generator" content="pytest-hwparity">'


def require_extra(feature: str, *libraries: str) -> None:
    """For libraries of the `report` extra. Raises before any work is done, and without importing them."""
    if missing := [library for library in libraries if find_spec(library) is None]:
        raise ValueError(f"{feature} needs {' and '.join(missing)}: pip install 'pytest-hwparity[report]'")


def write_page(path: Path, template: str, **context: Any) -> None:
    html = _templates().get_template(template).render(context)
    write_atomically(path, html.encode(errors="backslashreplace"))


@cache
def _templates() -> jinja2.Environment:
    import jinja2

    def of_a_family(name: str) -> str | None:
        family_name, _, file = name.partition("/")
        folder = (family := installed().get(family_name)) and family.folder
        return (
            jinja2.FileSystemLoader(folder / "templates").get_source(templates, file)[0] if folder else None
        )

    ours = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([ours, jinja2.FunctionLoader(of_a_family)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(figure=figure, log1p=math.log1p, shape=lambda sides: str(tuple(sides)))
    templates.globals.update(section=_section, failure_groups=failure_groups, files_of_tests=files_of_tests)
    return templates


def _section(template: str, data: Any) -> str:
    """What a family adds to a failure. A broken or missing template costs only its own section."""
    from markupsafe import Markup

    try:
        return Markup(_templates().get_template(template).render(data=data))
    except Exception as problem:
        return f"The section {template} could not be drawn: {problem!r}"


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
