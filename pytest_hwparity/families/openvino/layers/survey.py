"""Every layer's local and accumulated error, measured a batch at a time.

The local error is the layer's own: it is fed the reference's values. The accumulated error is what the
tapped model has there, inherited errors included.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_hwparity.families.openvino.graph import Port
from pytest_hwparity.families.openvino.layers.case import Case
from pytest_hwparity.families.openvino.layers.errors import Limits, relative_error
from pytest_hwparity.families.openvino.steps import halving
from pytest_hwparity.numerics.assertions import compare
from pytest_hwparity.numerics.formats import Array
from pytest_hwparity.report.finding import finding

MOST_DRAWN, MOST_EXPLAINED = 24, 3
# The reference's values, the tapped ones, the local ones, their inputs, and the requests' buffers.
_COPIES = 6


@dataclass
class Layer:
    port: Port
    local: float
    accumulated: float
    limit: float
    #: The error that its precision explains. Integers have none.
    rounding: float
    #: The operations before it that the reference has no values for. They share its error.
    includes: list[int]
    finding: dict[str, Any] = field(default_factory=dict)


def explain(got: Array, want: Array, draw: bool) -> dict[str, Any]:
    """The metrics, causes and heatmap of a wrong tensor."""
    if Case.misfit(got, want):
        return {}
    found = finding("", compare(got, want).outputs[""], draw=draw)
    del found["name"]
    return found


class Survey:
    def __init__(self, case: Case, limits: Limits) -> None:
        self._case, self._limits = case, limits
        graph = case.graph
        self.layers: dict[Port, Layer] = {}
        #: Those whose shape or kind of type is not the reference's.
        self.misfits: dict[Port, str] = {}
        self.not_tapped = graph.untappable()
        matched = case.steps.run("matching the layers", case.reference.matched)
        tappable = [port for port in graph.layers if port not in self.not_tapped]
        self.unmatched = {
            port: "the reference has no such tensor" for port in tappable if port not in matched
        }
        ports = [port for port in tappable if port in matched]
        case.matched = set(ports)
        self.batches = 0
        self._from_reference: Sequence[Port] = ()
        for batch in graph.batches(ports, case.feeds, case.job.memory * 2**20 / _COPIES):
            self.batches += 1
            for port, reason in halving(batch, self._measure):
                self.not_tapped[port] = reason
                # The layers that read it now run it too, unless it can still be had from the reference.
                if port not in self._from_reference:
                    case.matched.discard(port)

    def _measure(self, batch: Sequence[Port]) -> None:
        case, graph = self._case, self._case.graph
        span, progress = graph.span(batch), graph.layers.index(batch[0]) / len(graph.layers)
        share = len(batch) / len(graph.layers)
        case.steps.done = 0.25 + 0.7 * progress
        self._from_reference = ()
        expected = case.expected(self._with_operands(batch), span)
        self._from_reference = batch
        case.steps.done += 0.25 * share
        accumulated = self._accumulated(batch, expected, span)
        case.steps.done += 0.25 * share

        ports = [port for port in batch if port in accumulated]
        expected = case.expected(self._with_operands(ports), span)
        groups = {port: graph.upstream(port, case.matched) for port in ports}
        # A layer that was given the reference's values, and gave the reference's value, has run alone.
        same = {*graph.inputs, *(port for port, error in accumulated.items() if error == 0)}
        doubtful = [port for port in ports if not same >= {port, *groups[port][1]}]
        arrays = case.alone(doubtful, expected, f"isolating {span}")[0] if doubtful else []
        results = dict(zip(doubtful, arrays, strict=True))
        for port in ports:
            want = expected[port]
            got = results.get(port, want)
            self.layers[port] = Layer(
                port,
                local=relative_error(got, want) if port in results else 0.0,
                accumulated=accumulated[port],
                limit=self._limits.of_layer(got, want),
                rounding=self._limits.rounding(got, want),
                includes=sorted(groups[port][0] - {port[0]}),
            )
        # Explained now, because the tensors go with the batch.
        for layer in self.over_limit()[: MOST_DRAWN if case.job.draw else MOST_EXPLAINED]:
            if layer.port in results:
                layer.finding = explain(results[layer.port], expected[layer.port], case.job.draw)

    def _accumulated(
        self, batch: Sequence[Port], expected: dict[Port, Array], span: str
    ) -> dict[Port, float]:
        # Operands from earlier batches are tapped too, or the first layers would be fused with them.
        taps = sorted({*batch, *(expected.keys() & self.layers.keys())})
        errors = {}
        for port, got in zip(taps, self._case.tapped(taps, f"tapping {span}"), strict=True):
            if misfit := Case.misfit(got, expected[port]):
                self.misfits[port] = misfit
                self._case.matched.discard(port)
            else:
                errors[port] = relative_error(got, expected[port])
        return errors

    def _with_operands(self, ports: Sequence[Port]) -> set[Port]:
        return set(ports).union(*(self._case.graph.upstream(port, self._case.matched)[1] for port in ports))

    def ranked(self) -> list[Layer]:
        return sorted(self.layers.values(), key=lambda layer: (-layer.local, layer.port))

    def over_limit(self) -> list[Layer]:
        return [layer for layer in self.ranked() if layer.local > layer.limit]
