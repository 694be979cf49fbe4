"""Blame on ONNX Runtime: running parts of a model, and opening the reference that the user names."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from pytest_hwparity.blame import search
from pytest_hwparity.blame.activations import SavedActivations
from pytest_hwparity.blame.interface import Reference, Tested
from pytest_hwparity.blame.judging import Port
from pytest_hwparity.blame.options import ModelOptions
from pytest_hwparity.blame.references import ModelReference
from pytest_hwparity.blame.saving import save_arrays
from pytest_hwparity.blame.steps import Steps
from pytest_hwparity.device import DeviceUnavailable, UnknownDevice
from pytest_hwparity.families.onnxruntime.device import target_named
from pytest_hwparity.families.onnxruntime.graph import Graph
from pytest_hwparity.families.onnxruntime.session import Target, fault_in, ort
from pytest_hwparity.numerics.errors import WeakCheckWarning
from pytest_hwparity.tensors.formats import Array

#: Before it, a model that is given as bytes cannot find its external weights, so no layer can be tapped.
_OLDEST = (1, 21)


def assert_layers(target: Target, model: Any, reference: Any, **options: Any) -> dict[str, Any]:
    __tracebackhide__ = True
    return search.assert_layers(ModelOptions(model, reference, **options), partial(open_sides, target))


def open_sides(device: Target | str, options: ModelOptions, steps: Steps) -> tuple[Tested, Reference]:
    steps.explain = _explain_or_raise
    spec, kind = options.reference, options.reference_kind
    if kind == "dumps":
        raise ValueError(f"{spec} is a folder; OpenVINO's dumps are a reference only for a model on OpenVINO")
    target = target_named(device) if isinstance(device, str) else device
    graph = Graph(options.model, steps)
    tested = GraphOnProvider(graph, target)
    if kind == "activations":
        return tested, SavedActivations(graph, spec)
    if kind == "onnxruntime":
        file = spec.partition(":")[2]
        return tested, ModelReference(tested, as_reference(Graph(file, steps) if file else graph))
    try:
        runs_on = target_named(options.reference_runs_on)
    except UnknownDevice as error:
        raise options.unknown_reference(error) from None
    other = graph if options.reference_is_the_model else Graph(spec, steps)
    return tested, ModelReference(tested, as_reference(other, runs_on))


def as_reference(graph: Graph, target: Target | None = None) -> GraphOnProvider:
    """A reference should have no fusions of its own, unless its settings ask for them."""
    target = target or Target("CPU")
    return GraphOnProvider(graph, Target(target.provider, {"optimization": "none", **target.settings}))


def _explain_or_raise(error: RuntimeError) -> str:
    if fault_in(error):
        raise error
    return " ".join(str(error).split())[:500]


class GraphOnProvider:
    """What blame runs: see `blame.interface.Tested`."""

    runtime = "ONNX Runtime"
    saved_as = ("layer.onnx", "reference.npz")

    def __init__(self, graph: Graph, target: Target) -> None:
        if tuple(map(int, re.findall(r"\d+", ort.__version__)[:2])) < _OLDEST:
            raise ValueError(
                f"onnxruntime {ort.__version__} cannot tap the layers of a model with external weights; "
                "upgrade it to {}.{} or later".format(*_OLDEST)
            )
        self.graph, self.target = graph, target
        self.about: dict[str, Any] = {"model": graph.label, "asked": f"onnxruntime:{target}"}
        #: A layer is fed its operands in the types that the tapped model gave them.
        self._types: dict[Port, np.dtype[Any]] = {}

    def outputs(self, feeds: Sequence[Array]) -> dict[int, Array]:
        with self._as_runtime_errors():
            session = self.target.compile(self.graph.whole)
            arrays = session.infer(feeds)
        self.about |= session.describe() | {"precision": self.graph.precision}
        return dict(enumerate(arrays))

    def tap(self, ports: Sequence[Port], feeds: Sequence[Array]) -> list[Array]:
        arrays = self.run_alone(ports, dict(zip(self.graph.inputs, feeds, strict=True)))
        self._types |= {port: array.dtype for port, array in zip(ports, arrays, strict=True)}
        return arrays

    def run_alone(self, ports: Sequence[Port], known: Mapping[Port, Array]) -> list[Array]:
        model, feeds = self._cut(ports, known)
        # Where the nodes run was reported for the whole model.
        with self._as_runtime_errors(), warnings.catch_warnings():
            warnings.simplefilter("ignore", WeakCheckWarning)
            try:
                return self.target.compile(model, self.graph.folder).infer(list(feeds.values()))
            except DeviceUnavailable as refusal:  # the CPU's result would say nothing of the provider
                raise RuntimeError(refusal) from None

    def save(self, port: Port, known: Mapping[Port, Array], folder: Path) -> dict[str, Array]:
        serialised, feeds = self._cut([port], known)
        model = onnx.load_from_string(serialised)
        onnx.load_external_data_for_model(model, str(self.graph.folder or ""))
        onnx.save(model, folder / self.saved_as[0])
        save_arrays(folder / self.saved_as[1], {model.graph.output[0].name: known[port]})
        return feeds

    def _cut(self, ports: Sequence[Port], known: Mapping[Port, Array]) -> tuple[bytes, dict[str, Array]]:
        typed = {port: np.asarray(value, self._types.get(port, value.dtype)) for port, value in known.items()}
        return self.graph.cut(ports, typed)

    @contextmanager
    def _as_runtime_errors(self) -> Iterator[None]:
        try:
            yield
        except (DeviceUnavailable, WeakCheckWarning):
            raise
        except Exception as error:  # its errors share no base class
            raise RuntimeError(f"ONNX Runtime cannot run {self.graph.label}: {error}") from None
