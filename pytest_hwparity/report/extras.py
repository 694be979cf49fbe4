"""The libraries of the `report` extra."""

from __future__ import annotations

from importlib.util import find_spec


def require_extra(feature: str, *libraries: str) -> None:
    """Raise before any work is done, and without importing them."""
    if missing := [library for library in libraries if find_spec(library) is None]:
        raise ValueError(f"{feature} needs {' and '.join(missing)}: pip install 'pytest-hwparity[report]'")
