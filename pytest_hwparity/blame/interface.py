"""What blame asks of a runtime: to list a model's layers, to tap them, and to run some on given inputs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from pytest_hwparity.blame.feeds import Input, feeds_for, suited
from pytest_hwparity.blame.judging import Port
from pytest_hwparity.blame.options import Shapes
from pytest_hwparity.blame.steps import Steps
from pytest_hwparity.tensors.formats import Array


class LayerGraph(ABC):
    """A model as numbered operations. The `layers` are the tensors that it computes from its inputs.

    Work on constants counts as its reader's.
    """

    #: What the user gave it as.
    label: str
    names: list[str]
    kinds: list[str]
    signature: list[Input]
    output_names: list[str]
    #: All that each output is called.
    output_aliases: list[set[str]]
    #: Whether it stores weights in float16.
    narrow_weights = False

    def __init__(
        self,
        sources: list[list[Port]],
        inputs: list[Port],
        outputs: list[Port],
        shape_readers: Collection[int] = (),
    ) -> None:
        """`sources` has each operation's operands. The `shape_readers` use only the shapes of theirs."""
        self.sources, self.inputs, self.outputs = sources, inputs, outputs
        #: The layers that cannot be tapped, and why.
        self.untappable: dict[Port, str] = {}
        #: The layers that hold graphs of their own.
        self.nested: list[Port] = []
        #: The operations that round to whole steps. At a tie, either neighbour is right.
        self.quantisers: set[int] = set()
        #: The operations that depend on the inputs, and those that depend on more than the inputs' shapes.
        self.live = {index for index, _ in inputs}
        self.from_values = set(self.live)
        for index, operands in enumerate(sources):
            if any(source in self.live for source, _ in operands):
                self.live.add(index)
            if index not in shape_readers and any(source in self.from_values for source, _ in operands):
                self.from_values.add(index)
        read = {port for operands in sources for port in operands if port[0] in self.live}
        self.layers = sorted(read.union(outputs).difference(inputs))

    @abstractmethod
    def sizes(self, feeds: Sequence[Array]) -> Mapping[Port, int]:
        """About how many bytes each layer gives, on these inputs."""

    @abstractmethod
    def tensor_names(self, port: Port) -> Collection[str]:
        """What the model's file calls this tensor, as opposed to the operation that gives it."""

    def describe(self, port: Port) -> dict[str, Any]:
        return {"name": self.names[port[0]], "type": self.kinds[port[0]], "index": port[0], "port": port[1]}

    def span(self, ports: Sequence[Port]) -> str:
        """Names a run of layers, and no other run the same."""
        first, last = (self.layers.index(port) + 1 for port in (ports[0], ports[-1]))
        if first == last:
            return f"layer {first} of {len(self.layers)}, {self.names[ports[0][0]]}"
        return f"layers {first} to {last} of {len(self.layers)}"

    def left_out(self, reasons: Mapping[Port, str]) -> list[dict[str, Any]]:
        return [self.describe(port) | {"reason": reason} for port, reason in sorted(reasons.items())]

    def not_tapped(self, failed: Mapping[Port, str]) -> list[dict[str, Any]]:
        return self.left_out(
            {**dict.fromkeys(self.nested, "the layers inside it"), **self.untappable, **failed}
        )

    def upstream(self, port: Port, stops: Collection[Port] = ()) -> tuple[set[int], set[Port]]:
        """The operations that compute `port` from the inputs and `stops`, and which of those they read."""
        inside, edge, waiting = {port[0]}, set(), [port[0]]
        for index in waiting:
            for source in self.sources[index]:
                if source in stops or source in self.inputs:
                    edge.add(source)
                elif source[0] in self.live and source[0] not in inside:
                    inside.add(source[0])
                    waiting.append(source[0])
        return inside, edge

    def batches(self, ports: Iterable[Port], feeds: Sequence[Array], budget: float) -> Iterator[list[Port]]:
        """Runs of `ports` that hold about `budget` bytes at most, or one tensor."""
        sizes = self.sizes(feeds)
        batch: list[Port] = []
        held = 0
        for port in ports:
            if batch and held + sizes[port] > budget:
                yield batch
                batch, held = [], 0
            batch.append(port)
            held += sizes[port]
        if batch:
            yield batch


class Tested(Protocol):
    """A model on a device. Its methods raise `RuntimeError` for whatever the runtime cannot do."""

    runtime: str
    #: The names of the model and of the reference that `save` writes.
    saved_as: tuple[str, str]
    #: What it is and, once `outputs` has been called, what it ran on.
    about: dict[str, Any]

    @property
    def graph(self) -> LayerGraph: ...

    def outputs(self, feeds: Sequence[Array]) -> dict[int, Array]:
        """Its untapped outputs, by place."""

    def tap(self, ports: Sequence[Port], feeds: Sequence[Array]) -> list[Array]:
        """Its values for these layers, all from one run."""

    def run_alone(self, ports: Sequence[Port], known: Mapping[Port, Array]) -> list[Array]:
        """What each of these layers gives when it is fed the nearest `known` tensors."""

    def save(self, port: Port, known: Mapping[Port, Array], folder: Path) -> dict[str, Array]:
        """Write the model that `run_alone` runs, and `known[port]` as its reference. Gives its inputs."""


class Reference(ABC):
    """Gives the right values for the tensors of `graph`."""

    narrow_weights = False
    #: Whether it may lack some of the model's outputs.
    partial = False

    def __init__(self, graph: LayerGraph, about: dict[str, Any]) -> None:
        self.graph, self.about = graph, about
        self.notes: list[str] = []
        #: Its outputs that the model lacks.
        self.spare_outputs: list[str] = []

    def feeds(self, given: Any, shapes: Shapes, seed: int) -> list[Array]:
        return feeds_for(self.graph.signature, given, shapes, suited(seed))

    @abstractmethod
    def outputs(self, feeds: Sequence[Array]) -> dict[int, Array]:
        """By the place of the model's own."""

    @abstractmethod
    def matched(self) -> Collection[Port]:
        """The layers that it has values for."""

    @abstractmethod
    def tap(self, ports: Sequence[Port], feeds: Sequence[Array]) -> list[Array]: ...


@dataclass
class PartRunner:
    """Runs parts of a model and of its reference on one set of inputs, each run as a named step."""

    graph: LayerGraph
    tested: Tested
    reference: Reference
    feeds: list[Array]
    steps: Steps
    #: Whether findings hold heatmaps.
    draw: bool
    #: The layers that the reference has values for. The graph is cut at these.
    matched: set[Port] = field(default_factory=set)
    _held: dict[Port, Array] = field(default_factory=dict)

    def operands(self, port: Port) -> set[Port]:
        """The nearest tensors before `port` that the reference has values for."""
        return self.graph.upstream(port, self.matched)[1]

    def expected(self, ports: Iterable[Port], what: str) -> dict[Port, Array]:
        """The reference's values for these layers and inputs. The last run's are kept, and no others."""
        known = dict(zip(self.graph.inputs, self.feeds, strict=True))
        wanted = sorted(set(ports) - set(known))
        if not all(port in self._held for port in wanted):
            self._held = {}
            arrays = self.steps.run(
                f"tapping the reference at {what}",
                lambda: self.reference.tap(wanted, self.feeds),
                optional=True,
            )
            self._held = dict(zip(wanted, arrays, strict=True))
        return known | {port: self._held[port] for port in wanted}

    def tapped(self, ports: Sequence[Port], step: str) -> list[Array]:
        return self.steps.run(step, lambda: self.tested.tap(ports, self.feeds), optional=True)

    def alone(self, ports: Sequence[Port], known: Mapping[Port, Array], what: str) -> list[Array]:
        return self.steps.run(f"isolating {what}", lambda: self.tested.run_alone(ports, known), optional=True)
