"""Which tensor of one model is which of another."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from pytest_hwparity.families.openvino.graph import Graph, Port

Ours = TypeVar("Ours")
Theirs = TypeVar("Theirs")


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


def match_layers(ours: Graph, theirs: Graph, ends: Mapping[Port, Port]) -> dict[Port, Port]:
    """By tensor name, friendly name, place in the graph, and last by the names that OpenVINO makes up."""

    def by(keys: Callable[[Graph, Port], Iterable[Hashable]]) -> dict[Port, Port]:
        left, right = ([(key, p) for p in graph.layers for key in keys(graph, p)] for graph in (ours, theirs))
        return pair_in_order(left, right)

    def friendly(graph: Graph, port: Port, made_up: bool) -> list[Hashable]:
        name = graph.names[port[0]]
        return (
            [(name, port[1])] if made_up == bool(re.fullmatch(rf"{graph.kinds[port[0]]}_\d+", name)) else []
        )

    matched = by(lambda graph, port: friendly(graph, port, False))
    matched |= by(lambda graph, port: sorted(graph.output(port).names))
    matched |= ends
    _follow_operands(ours, theirs, matched)
    matched = by(lambda graph, port: friendly(graph, port, True)) | matched
    _follow_operands(ours, theirs, matched)
    return {port: matched[port] for port in ours.layers if port in matched}


def _follow_operands(ours: Graph, theirs: Graph, matched: dict[Port, Port]) -> None:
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
