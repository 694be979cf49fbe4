"""Every layer's local and accumulated error, measured a batch at a time.

The local error is the layer's own: it is fed the reference's values. The accumulated error is what the
tapped model has there, inherited errors included. Tapping undoes fusions, and so may hide a fault: prefixes
of the model, with one output each, find those.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from pytest_hwparity.blame.causes import MOST_EXPLAINED, Rerun, finding_of, layer_finding
from pytest_hwparity.blame.errors import ErrorLimits, is_float, misfit, relative_error
from pytest_hwparity.blame.interface import PartRunner
from pytest_hwparity.blame.judging import Layer, Port, judge_layer
from pytest_hwparity.blame.steps import StepFailed, halving
from pytest_hwparity.numerics.comparison import TensorComparison
from pytest_hwparity.tensors.formats import Array

MOST_DRAWN = 24
# The reference's values, the tapped ones, the local ones, their inputs, and the requests' buffers.
_COPIES = 6


class LayerErrors:
    def __init__(self, probe: PartRunner, limits: ErrorLimits, memory: float) -> None:
        """`memory` is in MiB."""
        self._probe, self._limits = probe, limits
        graph = probe.graph
        self.layers: dict[Port, Layer] = {}
        #: Those whose shape or kind of type is not the reference's.
        self.misfits: dict[Port, str] = {}
        #: Those that the runtime failed on, and why.
        self.failed: dict[Port, str] = {}
        self.batches = 0
        self._from_reference: Sequence[Port] = ()
        matched = probe.steps.run("matching the layers", probe.reference.matched)
        tappable = [port for port in graph.layers if port not in graph.untappable]
        self.unmatched = {
            port: "the reference has no such tensor" for port in tappable if port not in matched
        }
        ports = [port for port in tappable if port in matched]
        probe.matched = set(ports)
        for batch in graph.batches(ports, probe.feeds, memory * 2**20 / _COPIES):
            self.batches += 1
            for port, reason in halving(batch, self._measure):
                self.failed[port] = reason
                # The layers that read it now run it too, unless it can still be had from the reference.
                if port not in self._from_reference:
                    probe.matched.discard(port)

    def _measure(self, batch: Sequence[Port]) -> None:
        probe, graph = self._probe, self._probe.graph
        span, progress = graph.span(batch), graph.layers.index(batch[0]) / len(graph.layers)
        share = len(batch) / len(graph.layers)
        probe.steps.done = 0.25 + 0.7 * progress
        self._from_reference = ()
        expected = probe.expected(self._with_operands(batch), span)
        self._from_reference = batch
        probe.steps.done += 0.25 * share
        accumulated = self._accumulated(batch, expected, span)
        probe.steps.done += 0.25 * share

        ports = [port for port in batch if port in accumulated]
        expected = probe.expected(self._with_operands(ports), span)
        groups = {port: graph.upstream(port, probe.matched) for port in ports}
        # A layer that was given the reference's values, and gave the reference's value, has run alone.
        same = {*graph.inputs, *(port for port, error in accumulated.items() if error == 0)}
        doubtful = [port for port in ports if not same >= {port, *groups[port][1]}]
        arrays = probe.alone(doubtful, expected, span) if doubtful else []
        results = dict(zip(doubtful, arrays, strict=True))
        operands = {port: {source: expected[source] for source in sorted(groups[port][1])} for port in ports}
        reruns = {port: self._rerun(port, operands[port]) for port in ports}
        for port in ports:
            inside, want = groups[port][0], expected[port]
            layer = self.layers[port] = judge_layer(
                graph.names[port[0]],
                graph.kinds[port[0]],
                results.get(port, want),
                want,
                self._limits,
                operands=list(operands[port].values()),
                rerun=reruns[port],
                quantiser=not inside.isdisjoint(graph.quantisers),
                accumulated=accumulated[port],
                explain=False,
            )
            layer.port, layer.includes = port, [graph.names[index] for index in sorted(inside - {port[0]})]
        # Explained now, because the tensors go with the batch.
        over = sorted((layer for layer in self.layers.values() if layer.over), key=lambda layer: -layer.local)
        for layer in over[: MOST_DRAWN if probe.draw else MOST_EXPLAINED]:
            if (port := layer.port) in results:
                given = list(operands[port].values())
                layer.finding = layer_finding(
                    results[port], expected[port], self._limits, given, reruns[port], probe.draw
                )

    def _rerun(self, port: Port, operands: dict[Port, Array]) -> Rerun:
        probe, runs = self._probe, count(2)

        def rerun(change: Callable[[Array], Array]) -> Array | None:
            known = {
                source: change(value) if is_float(value) else value for source, value in operands.items()
            }
            try:
                return probe.alone([port], known, f"{probe.graph.span([port])}, run {next(runs)}")[0]
            except StepFailed:  # the layer stays judged on its first run
                return None

        return rerun

    def _accumulated(
        self, batch: Sequence[Port], expected: dict[Port, Array], span: str
    ) -> dict[Port, float]:
        # Operands from earlier batches are tapped too, or the first layers would be fused with them.
        taps = sorted({*batch, *(expected.keys() & self.layers.keys())})
        errors = {}
        for port, got in zip(taps, self._probe.tapped(taps, f"tapping {span}"), strict=True):
            if reason := misfit(got, expected[port]):
                self.misfits[port] = reason
                self._probe.matched.discard(port)
            else:
                errors[port] = relative_error(got, expected[port])
        return errors

    def _with_operands(self, ports: Sequence[Port]) -> set[Port]:
        return set(ports).union(*map(self._probe.operands, ports))

    def undone(self) -> set[Port]:
        """The layers whose difference a later one undoes, as when a scale is folded in elsewhere."""
        layers, operands = self.layers, self._probe.operands

        def off(ports: set[Port]) -> set[Port]:
            return {
                port for port in ports & layers.keys() if layers[port].accumulated > layers[port].rounding
            }

        found = {
            port
            for port, layer in layers.items()
            if layer.over
            and layer.accumulated <= min(layer.rounding, layer.local / 4)
            and off(operands(port))
        }
        if not found:
            return found
        readers: dict[Port, set[Port]] = {port: set() for port in layers}
        for port in layers:
            for source in operands(port) & layers.keys():
                readers[source].add(port)
        # A difference is undone only if none of it reaches a layer that keeps it, or an output.
        for port in sorted(off(set(layers)) - set(self._probe.graph.outputs), reverse=True):
            if readers[port] & found and off(readers[port]) <= found:
                found.add(port)
        return {port for port in found if layers[port].over}


@dataclass(frozen=True)
class Onset:
    """The layer whose prefix is wrong while those of its operands are right."""

    port: Port
    error: float
    finding: dict[str, Any]


def first_wrong(
    probe: PartRunner, layers: dict[Port, Layer], output: Port, is_wrong: Callable[[Layer, float], bool]
) -> Onset | None:
    """Bisect the ancestors of `output`. None if even its own prefix is right.

    `is_wrong` says whether a layer's error, when it ends a prefix, shows the fault.
    """
    graph = probe.graph
    errors: dict[Port, float] = {}
    last_wrong: list[Array] = []

    def wrong(port: Port) -> bool:
        if port not in errors:
            span = graph.span([port])
            want = probe.expected([port, *probe.operands(port)], span)[port]
            (got,) = probe.tapped([port], f"running the prefix that ends at {span}")
            errors[port] = relative_error(got, want)
            if is_wrong(layers[port], errors[port]):
                last_wrong[:] = got, want
        return is_wrong(layers[port], errors[port])

    def before(port: Port) -> set[Port]:
        ancestors = (graph.upstream(port)[0] - {port[0]}) & graph.from_values
        return {other for other in layers if other[0] in ancestors}

    if output not in layers or not wrong(output):
        return None
    culprit, suspects = output, before(output)
    while True:
        while suspects:
            middle = sorted(suspects)[len(suspects) // 2]
            if wrong(middle):
                culprit, suspects = middle, suspects & before(middle)
            else:
                suspects -= {middle, *before(middle)}
        # A right layer may have swallowed an ancestor's error, so the operands are not taken on trust.
        operands = sorted(graph.upstream(culprit, layers)[1] & before(culprit))
        operand = next(filter(wrong, operands), None)
        if operand is None:
            return Onset(
                culprit,
                errors[culprit],
                finding_of(TensorComparison(last_wrong[0], last_wrong[1]), probe.draw),
            )
        culprit, suspects = operand, before(operand) - set(errors)


def smallest_group(probe: PartRunner, onset: Onset) -> set[Port]:
    """Where to cut the graph, so that few layers are left before the onset and it is still wrong."""
    graph, port = probe.graph, onset.port
    cuts = probe.matched - {port}
    for depth in range(1, 9):
        edge = graph.upstream(port, cuts)[1] & cuts
        if not edge:
            break
        cuts -= edge
        edge = graph.upstream(port, cuts)[1]
        what = f"{graph.span([port])}, with {depth} before it"
        known = probe.expected([port, *edge], what)
        (got,) = probe.alone([port], known, what)
        if relative_error(got, known[port]) >= onset.error / 2:
            return edge
    return graph.upstream(port)[1]
