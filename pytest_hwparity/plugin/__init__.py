"""The pytest plugin, one concern a module.

pytest imports all of these at every start. They import numpy, Hypothesis and vendors' libraries only
once a test that uses `hw` needs them.
"""

_CONCERNS = (
    "options",
    "placement",
    "shapes",
    "fixture",
    "given",
    "summary",
    "evidence",
    "golden",
    "supervision",
)

pytest_plugins = [f"{__name__}.{concern}" for concern in _CONCERNS]
