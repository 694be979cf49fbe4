"""What a model is compared with."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pytest_hwparity.families.openvino.feeds import feeds_for, suited
from pytest_hwparity.families.openvino.graph import Graph, Port, names_of
from pytest_hwparity.families.openvino.layers.job import Job
from pytest_hwparity.families.openvino.layers.matching import match_layers, pair_ends
from pytest_hwparity.families.openvino.running import Target
from pytest_hwparity.numerics.formats import Array


def _names(ports: Sequence[Any]) -> list[set[str]]:
    return [names_of(port) for port in ports]


class Reference(ABC):
    """Gives its values for the tensors of the model under test, by that model's ports."""

    #: What it ran on, once `outputs` has been called.
    about: dict[str, Any]
    #: Whether it stores weights in float16.
    narrow_weights = False

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.notes: list[str] = []
        #: Its outputs that the model lacks.
        self.spare_outputs: list[str] = []

    def feeds(self, job: Job) -> list[Array]:
        return feeds_for(self.graph.model, job.inputs, job.shapes, suited(job.seed))

    @abstractmethod
    def outputs(self, feeds: Sequence[Array]) -> dict[int, Array]:
        """Its untapped outputs, by the place of the model's own."""

    @abstractmethod
    def matched(self) -> Collection[Port]:
        """The layers that it has values for."""

    @abstractmethod
    def tap(self, ports: Sequence[Port], feeds: Sequence[Array]) -> list[Array]:
        """The values of these layers, all from one run."""

    def _pair_inputs(self, theirs: Sequence[Collection[str]]) -> dict[int, int]:
        """The place of the model's input for each of the reference's."""
        ours = _names(self.graph.model.inputs)
        pairs = pair_ends(theirs, ours)
        if len(pairs) < len(theirs):
            left, right = ([min(names) for names in side] for side in (ours, theirs))
            raise ValueError(f"the model's inputs are {left}, but the reference needs {right}")
        return dict(sorted(pairs.items()))

    def _pair_outputs(self, theirs: Sequence[Collection[str]]) -> dict[int, int]:
        pairs = pair_ends(_names(self.graph.model.outputs), theirs)
        self.spare_outputs = [min(names) for index, names in enumerate(theirs) if index not in pairs.values()]
        return pairs


class ModelReference(Reference):
    """The same model or another, on an OpenVINO device."""

    def __init__(self, graph: Graph, other: Graph, target: Target, label: str) -> None:
        super().__init__(graph)
        self._other, self._target, self._label = other, target, label
        self._inputs = self._pair_inputs(_names(other.model.inputs))
        self._outputs = self._pair_outputs(_names(other.model.outputs))
        self._ports: Mapping[Port, Port] = {}
        self.narrow_weights = other.has_narrow_weights()

    def _its(self, feeds: Sequence[Array]) -> list[Array]:
        return feeds_for(self._other.model, [feeds[ours] for ours in self._inputs.values()], {}, suited(0))

    def outputs(self, feeds: Sequence[Array]) -> dict[int, Array]:
        arrays, about = self._target.run_and_describe(self._other.model, self._its(feeds))
        self.about = {"model": self._label, **about}
        return {ours: arrays[theirs] for ours, theirs in self._outputs.items()}

    def matched(self) -> Collection[Port]:
        graph, other = self.graph, self._other
        if other is graph:
            self._ports = {port: port for port in graph.layers}
        else:
            ends = {graph.outputs[ours]: other.outputs[theirs] for ours, theirs in self._outputs.items()}
            ends |= {graph.inputs[ours]: other.inputs[theirs] for theirs, ours in self._inputs.items()}
            untappable = other.untappable()
            self._ports = {a: b for a, b in match_layers(graph, other, ends).items() if b not in untappable}
        return self._ports

    def tap(self, ports: Sequence[Port], feeds: Sequence[Array]) -> list[Array]:
        theirs = sorted({self._ports[port] for port in ports})
        arrays = self._target.run(self._other.tapped(theirs), self._its(feeds))
        by_port = dict(zip(theirs, arrays, strict=True))
        return [by_port[self._ports[port]] for port in ports]
