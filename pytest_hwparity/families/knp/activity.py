"""What a network did."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pytest_hwparity.families.knp.network import entry, spans_of, tally
from pytest_hwparity.numerics.convert import to_numpy
from pytest_hwparity.numerics.formats import Array


@dataclass(frozen=True, eq=False)
class Activity:
    """Arrays of steps by neurons, by population. `potentials` are those at the end of each step."""

    spikes: dict[str, Array]
    potentials: dict[str, Array] = field(default_factory=dict)
    #: From `simulate`: whether every order of arrival gives this same result.
    exact: bool | None = None

    @classmethod
    def of(cls, source: Any) -> Activity:
        """A checked copy of a golden, an object with `.spikes`, or a dict of spike arrays."""
        if isinstance(source, Mapping) and "populations" in source and "steps" in source:
            source = _recorded(source)
        spikes = source if isinstance(source, Mapping) else getattr(source, "spikes", None)
        if not isinstance(spikes, Mapping):
            raise TypeError(
                f"a {type(source).__name__} holds no spikes; pass the result of simulate, a golden, "
                "or a dict of arrays of steps by neurons"
            )
        fired = {name: _spike_array(name, array) for name, array in spikes.items()}
        potentials = {}
        for name, array in (getattr(source, "potentials", None) or {}).items():
            # Adding zero copies the array, and turns -0.0 into 0.0.
            potentials[name] = to_numpy(array) + np.float32(0)
            if name not in fired or potentials[name].shape != fired[name].shape:
                raise ValueError(f"the potentials of {name!r} do not have the shape of its spikes")
        return cls(fired, potentials, getattr(source, "exact", None))


def _recorded(golden: Mapping[str, Any]) -> Activity:
    listed, spikes = entry(golden, "spikes", "the golden"), {}
    for name, span in spans_of(golden).items():
        steps = entry(listed, name, "the golden's spikes")
        spikes[name] = tally(steps, golden["steps"], span.stop - span.start, f"the spikes of {name!r}")
    potentials = golden.get("potentials", {})
    return Activity(spikes, {name: np.asarray(values, np.float32) for name, values in potentials.items()})


def _spike_array(name: str, given: Any) -> Array:
    if isinstance(given, list | tuple):
        raise TypeError(f"the spikes of {name!r} are a list, which could be indices or flags; pass an array")
    if isinstance(given, Mapping):
        raise TypeError(
            f"{name!r} holds a dict, not a population's spikes; pass Activity(spikes, potentials)"
        )
    array = to_numpy(given)
    if array.ndim != 2:
        raise ValueError(f"the spikes of {name!r} have shape {array.shape}, not steps by neurons")
    if ((array != 0) & (array != 1)).any():
        raise ValueError(f"the spikes of {name!r} must be 0 or 1: a neuron spikes once a step at most")
    return array.astype(bool)
