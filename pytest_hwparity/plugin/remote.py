"""xdist workers on other hosts, as `--tx ssh=...` and `--tx socket=...` start them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import pytest

_HOST = "hwparity_host"


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config: pytest.Config, specs: list[Any]) -> None:
    """Join our options to their values.

    xdist takes any argument that names an existing path, as the one after --hw-report does, for a test that
    such a worker needs a copy of, and stops.
    """
    if all(spec.popen and not spec.chdir for spec in specs):
        return
    words: list[str] = []
    for word in map(str, config.invocation_params.args):
        if words and _takes_value(config, words[-1]):
            words[-1] += f"={word}"
        else:
            words.append(word)
    config.invocation_params = replace(config.invocation_params, args=tuple(words))


def _takes_value(config: pytest.Config, word: str) -> bool:
    return word.startswith("--hw-") and isinstance(config.getoption(word, None), str | list)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    spec = node.gateway.spec
    if host := spec.ssh or spec.socket or spec.vagrant_ssh or spec.via:
        node.workerinput[_HOST] = host.split()[-1]  # ssh's options come first


def remote_host(config: pytest.Config) -> str:
    """This worker's host as `--tx` spells it, or "" on the user's own machine."""
    return str(getattr(config, "workerinput", {}).get(_HOST, ""))
