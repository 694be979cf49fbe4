"""The machine and libraries of the process that runs a test. A remote worker's are not the controller's."""

from __future__ import annotations

import platform
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

#: What draws the inputs, and what references are usually written with.
_LIBRARIES = (
    *("pytest-hwparity", "pytest", "numpy", "ml_dtypes", "hypothesis"),
    *("scipy", "torch", "triton", "jax", "onnxruntime"),
)


@cache
def environment() -> dict[str, Any]:
    """Installed, not imported: what is imported depends on which tests came earlier."""
    libraries = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            libraries[name] = version(name)
    return {"host": platform.node(), "libraries": libraries}
