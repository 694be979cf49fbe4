"""Hypothesis networks on which every correct backend must agree exactly."""

from __future__ import annotations

from typing import Any

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from pytest_hwparity.families.knp.network import FORMAT, INPUT

# Master fails on INHIBITORY_CONDUCTANCE.
_TYPES = {
    "both": [],
    "release": ["INHIBITORY_CURRENT", "INHIBITORY_CONDUCTANCE", "DOPAMINE", "BLOCKING"],
    "master": ["INHIBITORY_CURRENT", "BLOCKING", "DOPAMINE"],
}
_FLAGS = ("is_diff", "is_reset", "leak_rev", "saturate", "do_not_save")
# Small values, so that potentials often land exactly on a threshold.
_RANGES = {
    "activation_threshold": (0, 12),
    "negative_activation_threshold": (0, 12),
    "potential_leak": (-3, 3),
    "potential_reset_value": (0, 6),
}
_LARGEST_WEIGHT, _MOST_SYNAPSES, _MOST_INPUT_SPIKES, _MOST_FURTHER_PROJECTIONS = 9, 24, 6, 3
# At these limits a potential stays below 2**21: 128 steps of 11 projections, each of 24 synapses that deliver
# 6 times. That is half of the exact range for quarters.
_LIMITS = {"max_populations": 8, "max_neurons": 64, "max_steps": 128}


def networks(
    *,
    revision: str | None = None,
    quarters: bool | None = None,
    max_populations: int = 3,
    max_neurons: int = 8,
    max_steps: int = 16,
) -> st.SearchStrategy[dict[str, Any]]:
    """Dicts in the golden format, without results, inside the exact range.

    Args:
        revision: "both", "release" or "master". By default it is drawn.
        quarters: whether weights and potentials are quarters or whole numbers. By default it is drawn.
        max_neurons: of each population, and of the input.
    """
    if revision not in (None, *_TYPES):
        raise InvalidArgument(f"revision={revision!r}: choose from {', '.join(_TYPES)}")
    for (name, limit), value in zip(_LIMITS.items(), (max_populations, max_neurons, max_steps), strict=True):
        if not isinstance(value, int) or not 1 <= value <= limit:
            raise InvalidArgument(f"{name}={value!r}: give a whole number from 1 to {limit}")
    return _networks(revision, quarters, max_populations, max_neurons, max_steps)


@st.composite
def _networks(
    draw: st.DrawFn,
    revision: str | None,
    quarters: bool | None,
    max_populations: int,
    max_neurons: int,
    max_steps: int,
) -> dict[str, Any]:
    revision = revision or draw(st.sampled_from(list(_TYPES)))
    in_quarters = draw(st.booleans()) if quarters is None else quarters
    values: st.SearchStrategy[float] = st.integers(-_LARGEST_WEIGHT, _LARGEST_WEIGHT)
    if in_quarters:
        values = st.integers(-4 * _LARGEST_WEIGHT, 4 * _LARGEST_WEIGHT).map(lambda fourths: fourths / 4)
    names = [f"layer{number}" for number in range(draw(st.integers(1, max_populations)))]
    sizes = {name: draw(st.integers(1, max_neurons)) for name in (INPUT, *names)}
    populations = [
        {
            "name": name,
            "neuron": "AltAILIF",
            "size": sizes[name],
            "params": draw(_params(sizes[name], values)),
        }
        for name in names
    ]
    # A chain carries the input to every population. The rest may skip, loop back and inhibit.
    links = [(source, target, "EXCITATORY") for source, target in zip(sizes, names, strict=False)]
    further = st.tuples(*map(st.sampled_from, (list(sizes), names, [*_TYPES[revision], "EXCITATORY"])))
    links += draw(st.lists(further, min_size=int(revision != "both"), max_size=_MOST_FURTHER_PROJECTIONS))
    projections = []
    for source, target, kind in links:
        # Blocking weights of both signs would make the order of arrival matter.
        weights = st.integers(-6, -1) if kind == "BLOCKING" else values
        synapse = st.tuples(_index(sizes[source]), _index(sizes[target]), weights, st.integers(1, 4))
        synapses = draw(st.lists(synapse.map(list), min_size=1, max_size=_MOST_SYNAPSES))
        projections.append({"from": source, "to": target, "type": kind, "synapses": synapses})
    steps = draw(st.integers(min(4, max_steps), max_steps))
    lines = st.lists(_index(sizes[INPUT]), max_size=_MOST_INPUT_SPIKES)
    return {
        "format": FORMAT,
        "semantics": revision,
        "steps": steps,
        "input_size": sizes[INPUT],
        "populations": populations,
        "projections": projections,
        "input_spikes": draw(st.lists(lines, min_size=steps, max_size=steps)),
    }


def _index(size: int) -> st.SearchStrategy[int]:
    return st.integers(0, size - 1)


def _params(size: int, potentials: st.SearchStrategy[float]) -> st.SearchStrategy[dict[str, Any]]:
    """Each is left out, shared by the population, or given for each neuron."""
    each: dict[str, st.SearchStrategy[Any]] = {
        "potential": potentials,
        **{name: st.integers(*ends) for name, ends in _RANGES.items()},
        **{flag: st.booleans() for flag in _FLAGS},
    }
    optional = {name: one | st.lists(one, min_size=size, max_size=size) for name, one in each.items()}
    return st.fixed_dictionaries({}, optional=optional)
