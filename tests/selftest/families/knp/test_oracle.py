import copy

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis.errors import InvalidArgument

from pytest_hwparity.families.knp import networks, simulate
from tests.knp.goldens import GOLDENS, golden


def one_neuron(synapses, steps=2, kind="EXCITATORY", semantics="master", **params):
    """`synapses` are weights and delays, from one input line that spikes at step 0."""
    return {
        "semantics": semantics,
        "steps": steps,
        "input_size": 1,
        "populations": [{"name": "n", "size": 1, "params": params}],
        "projections": [
            {"from": "input", "to": "n", "type": kind, "synapses": [[0, 0, *s] for s in synapses]}
        ],
        "input_spikes": [[0]] + [[]] * (steps - 1),
    }


def trace(network):
    result = simulate(network)
    return result.potentials["n"][:, 0].tolist(), np.flatnonzero(result.spikes["n"]).tolist()


@pytest.mark.parametrize("name", GOLDENS)
def test_every_golden_exactly(name):
    recorded = golden(name)
    network = {key: value for key, value in recorded.items() if key not in ("spikes", "potentials")}
    for revision in [None, "release", "master"] if network["semantics"] == "both" else [None]:
        result = simulate(network, revision)
        spikes = {n: [np.flatnonzero(step).tolist() for step in fired] for n, fired in result.spikes.items()}
        assert spikes == recorded["spikes"]
        assert {n: values.tolist() for n, values in result.potentials.items()} == recorded["potentials"]
        assert result.exact


def test_the_revision_can_be_overridden():
    result = simulate(golden("10_inhibitory_current_release"), "master")
    assert (
        result.potentials["hidden"].tolist() == golden("10_inhibitory_current_master")["potentials"]["hidden"]
    )


@pytest.mark.parametrize("start, rounded", [(2.5, 3), (-2.5, -3), (0.49999997, 0), (-8388609, -30000)])
def test_halves_round_away_from_zero(start, rounded):
    assert trace(one_neuron([], steps=1, potential=start, activation_threshold=9))[0] == [rounded]


def test_an_input_listed_twice_arrives_twice():
    network = one_neuron([(2, 1)], activation_threshold=9) | {"input_spikes": [[0, 0], []]}
    assert trace(network) == ([0, 4], [])


def test_masters_own_parameters():
    network = one_neuron([(2, 1), (1, 2)], 3, additional_threshold=1.5, is_reset=False, is_diff=True)
    assert trace(network) == ([0, 2, 0.5], [2])
    assert trace(one_neuron([], 4, activation_threshold=0, activity_time=-3))[1] == [2, 3]


def test_each_addition_is_float32_and_exact_says_when_order_matters():
    never_fires = {"additional_threshold": 1e9}
    large_first, large_last = (
        simulate(one_neuron([(weight, 1) for weight in weights], **never_fires))
        for weights in ([2**24, 1, 1], [1, 1, 2**24])
    )
    assert [result.potentials["n"][1, 0] for result in (large_first, large_last)] == [2**24, 2**24 + 2]
    assert not large_first.exact
    assert simulate(one_neuron([(2**24 - 1, 1), (1, 1)])).exact
    assert not simulate(one_neuron([(2**22, 1), (0.25, 1)])).exact
    assert not simulate(one_neuron([(0.1, 1)])).exact
    assert not simulate(one_neuron([(-3, 1), (3, 1)], kind="BLOCKING")).exact


@pytest.mark.parametrize(
    "network, words",
    [
        (one_neuron([(1, 0)]), "a delay must be 1 or more"),
        (one_neuron([(1, 1.5)]), "delay: 1.5 is not a finite uint32"),
        (one_neuron([(1e39, 1)]), r"weight: 1e\+39 is not a finite float32"),
        (one_neuron([(1,)]), "each synapse is"),
        (one_neuron([(1, 1), (1,)]), "different lengths"),
        (one_neuron([(1, 1)], kind="INHIBITORY_CONDUCTANCE"), "at step 1, where master fails"),
        (one_neuron([(1, 1)], kind="DOPAMINE", semantics="both"), "the revisions disagree on DOPAMINE"),
        (one_neuron([], kind="MODULATORY"), "unknown type"),
        (one_neuron([], semantics="v3"), "is not release, master or both"),
        (one_neuron([], semantics="release", activity_time=1), "only the master revision"),
        (one_neuron([], activation_threshold=65536), "65536 is not a finite uint16"),
        (one_neuron([], activation_threshold=[1, 2]), "give one value or 1, not 2"),
        (one_neuron([], saturate="false"), "give numbers"),
        (one_neuron([], treshold=1), "unknown parameter 'treshold'"),
        (one_neuron([]) | {"input_spikes": [[-1], []]}, "step 0: index -1 is outside 0..0"),
        (one_neuron([]) | {"input_spikes": [[]]}, "has 1 steps, but the network has 2"),
        (one_neuron([]) | {"format": "knp-golden/2"}, "this release reads knp-golden/1"),
        (one_neuron([]) | {"steps": 10**10}, "exceed 134,217,728"),
        (one_neuron([]) | {"populations": [{"name": "m", "size": 1}]}, "'to' is 'n'; choose from m"),
        (one_neuron([]) | {"populations": [{"name": "n", "size": 1, "neuron": "BLIFAT"}]}, "only AltAILIF"),
        (one_neuron([]) | {"input_spikes": np.zeros((2, 1), bool)}, "step 0: give indices, not flags"),
        (one_neuron([]) | {"populations": [{"name": "n", "size": 1, "parms": {}}]}, "unknown key 'parms'"),
        (one_neuron([]) | {"populations": [{"name": "n", "size": 1, "params": [1]}]}, "parameters as a dict"),
        (
            one_neuron([]) | {"projections": [{"from": "n", "to": "n", "kind": "BLOCKING", "synapses": []}]},
            "projection 0: unknown key 'kind'",
        ),
        ({}, "the network has no 'steps'"),
    ],
)
def test_a_bad_network_is_refused_by_name(network, words):
    with pytest.raises(ValueError, match=words):
        simulate(network)


def test_drawn_networks_are_exact_varied_and_mostly_lively():
    lively, kinds = [], set()

    @settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
    @given(networks())
    def check(network):
        result, backwards = simulate(network), copy.deepcopy(network)
        backwards["projections"].reverse()
        for projection in backwards["projections"]:
            projection["synapses"].reverse()
        assert result.exact
        np.testing.assert_equal(vars(simulate(backwards)), vars(result))
        lively.append(any(fired.any() for fired in result.spikes.values()))
        kinds.update(projection["type"] for projection in network["projections"])

    check()
    assert np.mean(lively) > 0.5 and len(kinds) >= 4


@pytest.mark.parametrize("arguments", [{"revision": "v3"}, {"max_steps": 129}, {"max_neurons": 0}])
def test_the_strategy_refuses_what_it_cannot_draw(arguments):
    with pytest.raises(InvalidArgument):
        networks(**arguments)
