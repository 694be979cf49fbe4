"""Which of a run's processes this is: the user's own, an xdist worker, or a supervised child of either."""

from __future__ import annotations

import pytest


def is_child(config: pytest.Config) -> bool:
    return hasattr(config, "hwparity_channel")


def faces_user(config: pytest.Config) -> bool:
    """True in the one process that sees every report, and so prints the summary and writes the files."""
    return not (hasattr(config, "workerinput") or is_child(config))
