"""--hw-seed random: the user's process draws one seed, prints it, and hands it to every xdist worker."""

from __future__ import annotations

from typing import Any

import pytest

from pytest_hwparity.plugin.options import settings
from pytest_hwparity.plugin.roles import INHERITED, faces_user


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput[INHERITED] = {"seed": settings(node.config).seed}


@pytest.hookimpl(trylast=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """Before the first test and whatever the verbosity: a run that is killed must still be repeatable."""
    chosen, terminal = settings(session.config), session.config.pluginmanager.get_plugin("terminalreporter")
    if chosen.seed_is_random and faces_user(session.config) and terminal:
        terminal.write_line(f"hwparity: a new seed was drawn; repeat this run with --hw-seed {chosen.seed}")
        terminal.flush()
