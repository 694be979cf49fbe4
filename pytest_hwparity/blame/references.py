"""A reference that is a model, and how its inputs, outputs and layers pair with those under test."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from pytest_hwparity.blame.feeds import feeds_for
from pytest_hwparity.blame.interface import LayerGraph, Reference, Tested
from pytest_hwparity.blame.judging import Port
from pytest_hwparity.tensors.formats import Array

Ours = TypeVar("Ours")
Theirs = TypeVar("Theirs")


class ModelReference(Reference):
    """The same model or another, on any runtime."""

    def __init__(self, tested: Tested, other: Tested) -> None:
        super().__init__(graph := tested.graph, other.about)
        if other.graph is graph and other.about["asked"] == tested.about["asked"]:
            self.notes.append(
                "both sides are one model in one configuration: this shows only that it repeats"
            )
        self._other, self.narrow_weights = other, other.graph.narrow_weights
        ours, theirs = graph.signature, other.graph.signature
        #: The place of the model's input for each of the reference's.
        self._inputs = pair_ends([spec.names for spec in theirs], [spec.names for spec in ours])
        if len(self._inputs) < len(theirs):
            left, right = ([spec.name for spec in side] for side in (ours, theirs))
            raise ValueError(f"the model's inputs are {left}, but the reference needs {right}")
        self._outputs = pair_ends(graph.output_aliases, other.graph.output_aliases)
        paired = set(self._outputs.values())
        self.spare_outputs = [name for i, name in enumerate(other.graph.output_names) if i not in paired]
        self._ports = {port: port for port in graph.layers}

    def _its(self, feeds: Sequence[Array]) -> list[Array]:
        ordered = [feeds[ours] for _, ours in sorted(self._inputs.items())]
        return feeds_for(self._other.graph.signature, ordered, {}, None)

    def outputs(self, feeds: Sequence[Array]) -> dict[int, Array]:
        arrays = self._other.outputs(self._its(feeds))
        return {ours: arrays[theirs] for ours, theirs in self._outputs.items()}

    def matched(self) -> Collection[Port]:
        graph, other = self.graph, self._other.graph
        if other is not graph:
            ends = {graph.outputs[ours]: other.outputs[theirs] for ours, theirs in self._outputs.items()}
            ends |= {graph.inputs[ours]: other.inputs[theirs] for theirs, ours in self._inputs.items()}
            self._ports = {
                a: b for a, b in match_layers(graph, other, ends).items() if b not in other.untappable
            }
        return self._ports

    def tap(self, ports: Sequence[Port], feeds: Sequence[Array]) -> list[Array]:
        theirs = sorted({self._ports[port] for port in ports})
        arrays = dict(zip(theirs, self._other.tap(theirs, self._its(feeds)), strict=True))
        return [arrays[self._ports[port]] for port in ports]


def pair_ends(ours: Sequence[Collection[str]], theirs: Sequence[Collection[str]]) -> dict[int, int]:
    """Inputs or outputs, each given by its names. Those left over pair in order, if there are as many."""
    pairs: dict[int, int] = {}
    for index, names in enumerate(ours):
        free = (other for other in range(len(theirs)) if other not in pairs.values())
        if (found := next((other for other in free if set(names) & set(theirs[other])), None)) is not None:
            pairs[index] = found
    left = [index for index in range(len(ours)) if index not in pairs]
    right = [index for index in range(len(theirs)) if index not in pairs.values()]
    return pairs | dict(zip(left, right, strict=True)) if len(left) == len(right) else pairs


def pair_in_order(
    ours: Iterable[tuple[Hashable, Ours]], theirs: Iterable[tuple[Hashable, Theirs]]
) -> dict[Ours, Theirs]:
    """By key. A key may repeat, as long as it does so equally often on both sides."""
    left: dict[Hashable, list[Ours]] = defaultdict(list)
    right: dict[Hashable, list[Theirs]] = defaultdict(list)
    for key, mine in ours:
        left[key].append(mine)
    for key, other in theirs:
        right[key].append(other)
    return {
        mine: other
        for key in left
        if len(left[key]) == len(right[key])
        for mine, other in zip(left[key], right[key], strict=True)
    }


def match_layers(ours: LayerGraph, theirs: LayerGraph, ends: Mapping[Port, Port]) -> dict[Port, Port]:
    """By tensor name, operation name, place in the graph, and last by names that come from a counter."""

    def by(keys: Callable[[LayerGraph, Port], Iterable[Hashable]]) -> dict[Port, Port]:
        left, right = ([(key, p) for p in graph.layers for key in keys(graph, p)] for graph in (ours, theirs))
        return pair_in_order(left, right)

    def friendly(graph: LayerGraph, port: Port, made_up: bool) -> list[Hashable]:
        name = graph.names[port[0]]
        return (
            [(name, port[1])] if made_up == bool(re.fullmatch(rf"{graph.kinds[port[0]]}_\d+", name)) else []
        )

    matched = by(lambda graph, port: sorted(graph.tensor_names(port))) | dict(ends)
    # Where another runtime makes several operations of a node, the node's name need not go to the last.
    if type(ours) is type(theirs):
        matched = by(lambda graph, port: friendly(graph, port, False)) | matched
        _follow_operands(ours, theirs, matched)
        matched = by(lambda graph, port: friendly(graph, port, True)) | matched
        _follow_operands(ours, theirs, matched)
    return {port: matched[port] for port in ours.layers if port in matched}


def _follow_operands(ours: LayerGraph, theirs: LayerGraph, matched: dict[Port, Port]) -> None:
    """Where two operations match, so do their operands. This also places a layer that only one side has."""
    for port in reversed(ours.layers):
        other = matched.get(port)
        if other is None or ours.kinds[port[0]] != theirs.kinds[other[0]]:
            continue
        mine, wanted = ours.sources[port[0]], theirs.sources[other[0]]
        if len(mine) != len(wanted):
            continue
        pairs = list(zip(mine, wanted, strict=True))
        if all((a[0] in ours.live) == (b[0] in theirs.live) and matched.get(a, b) == b for a, b in pairs):
            matched.update((a, b) for a, b in pairs if a[0] in ours.live)
