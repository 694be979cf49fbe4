"""Finding a fault that tapping hides, by compiling prefixes of the model with one output each."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pytest_hwparity.families.openvino.graph import Port
from pytest_hwparity.families.openvino.layers.case import Case
from pytest_hwparity.families.openvino.layers.errors import relative_error
from pytest_hwparity.families.openvino.layers.survey import Layer, explain
from pytest_hwparity.numerics.formats import Array

#: Whether a layer's error, when it ends a prefix, shows the fault.
IsWrong = Callable[[Layer, float], bool]


@dataclass(frozen=True)
class Onset:
    """The layer whose prefix is wrong while those of its operands are right."""

    port: Port
    error: float
    finding: dict[str, Any]


def first_wrong(case: Case, layers: Mapping[Port, Layer], output: Port, is_wrong: IsWrong) -> Onset | None:
    """Bisect the ancestors of `output`. None if even its own prefix is right."""
    graph = case.graph
    errors: dict[Port, float] = {}
    last_wrong: list[Array] = []

    def wrong(port: Port) -> bool:
        if port not in errors:
            span = graph.span([port])
            want = case.expected([port, *graph.upstream(port, case.matched)[1]], span)[port]
            (got,) = case.tapped([port], f"running the prefix that ends at {span}")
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
            return Onset(culprit, errors[culprit], explain(last_wrong[0], last_wrong[1], case.job.draw))
        culprit, suspects = operand, before(operand) - set(errors)


def smallest_group(case: Case, onset: Onset) -> set[Port]:
    """Where to cut the graph, so that few layers are left before the onset and it is still wrong."""
    graph, port = case.graph, onset.port
    cuts = case.matched - {port}
    for depth in range(1, 9):
        edge = graph.upstream(port, cuts)[1] & cuts
        if not edge:
            break
        cuts -= edge
        edge = graph.upstream(port, cuts)[1]
        what = f"{graph.span([port])}, with {depth} before it"
        known = case.expected([port, *edge], what)
        (got,), _, _ = case.alone([port], known, f"isolating {what}")
        if relative_error(got, known[port]) >= onset.error / 2:
            return edge
    return graph.upstream(port)[1]
