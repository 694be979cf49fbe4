"""The Kaspersky Neuromorphic Platform: one program on two backends, and an oracle for its AltAI LIF neuron.

The names are imported on first use, since pytest and `hwparity` read `settings` at every start.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_hwparity.families.knp.activity import Activity
    from pytest_hwparity.families.knp.device import BackendError, KnpDevice
    from pytest_hwparity.families.knp.oracle import simulate
    from pytest_hwparity.families.knp.spikes import SpikeError, assert_spikes
    from pytest_hwparity.families.knp.strategies import networks

__all__ = ["Activity", "BackendError", "KnpDevice", "SpikeError", "assert_spikes", "networks", "simulate"]

_MODULES = {
    "Activity": "activity",
    "BackendError": "device",
    "KnpDevice": "device",
    "SpikeError": "spikes",
    "assert_spikes": "spikes",
    "networks": "strategies",
    "simulate": "oracle",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
