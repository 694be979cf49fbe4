"""Which of a run's processes this is: the user's own, an xdist worker, or a supervised child of either."""

from __future__ import annotations

from typing import Any

import pytest

#: A key of a worker's `workerinput`, and an attribute of a child's config.
INHERITED = "hwparity_inherited"


def is_child(config: pytest.Config) -> bool:
    return hasattr(config, "hwparity_channel")


def faces_user(config: pytest.Config) -> bool:
    """True in the one process that sees every report, and so prints the summary and writes the files."""
    return not (hasattr(config, "workerinput") or is_child(config))


def inherited(config: pytest.Config) -> dict[str, Any]:
    """What the process that started this one has settled for the whole run."""
    if is_child(config):
        return dict(getattr(config, INHERITED))
    return dict(getattr(config, "workerinput", {}).get(INHERITED, {}))
