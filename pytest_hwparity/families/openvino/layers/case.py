"""A model, its reference and its inputs, ready to be run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pytest_hwparity.device import UnknownDevice
from pytest_hwparity.families.openvino.device import target_named
from pytest_hwparity.families.openvino.graph import Graph, Port, format_at
from pytest_hwparity.families.openvino.layers.dump_reference import DumpReference
from pytest_hwparity.families.openvino.layers.errors import is_float
from pytest_hwparity.families.openvino.layers.job import Job
from pytest_hwparity.families.openvino.layers.onnx_reference import OnnxReference
from pytest_hwparity.families.openvino.layers.reference import ModelReference, Reference
from pytest_hwparity.families.openvino.running import Target, label_of, read_model
from pytest_hwparity.families.openvino.steps import Steps
from pytest_hwparity.numerics.formats import Array


class Case:
    def __init__(self, job: Job, target: Target, steps: Steps) -> None:
        self.job, self.target, self.steps = job, target, steps
        self.graph = Graph(read_model(target.core, job.model, steps))
        for port in self.graph.model.outputs:
            if format_at(port) is None:
                raise ValueError(
                    f"an output is {port.element_type.get_type_name()}, which cannot be compared"
                )
        self.reference = self._open_reference()
        self.feeds = self.reference.feeds(job)
        #: The layers that the reference has values for. The graph is cut at these.
        self.matched: set[Port] = set()
        self._held: dict[Port, Array] = {}

    def _open_reference(self) -> Reference:
        job, core = self.job, self.target.core
        spec, kind = job.reference, job.reference_kind
        if kind == "model":
            other = Graph(read_model(core, spec, self.steps))
            return ModelReference(
                self.graph, other, target_named(core, job.reference_runs_on), label_of(spec)
            )
        if job.reference_device:
            raise ValueError(
                f"--reference-device is for a reference that is a model file, which {spec} is not"
            )
        if kind == "onnxruntime":
            file = spec.partition(":")[2]
            path = Path(file or label_of(job.model))
            if not file and (path.suffix.lower() == ".xml" or not path.is_file()):
                raise ValueError("ONNX Runtime needs an ONNX file; name one, as in onnxruntime:model.onnx")
            return OnnxReference(self.graph, path)
        if kind == "dumps":
            return DumpReference(self.graph, Path(spec), job.ov_version)
        try:
            return ModelReference(self.graph, self.graph, target_named(core, str(spec)), label_of(job.model))
        except UnknownDevice as error:
            raise ValueError(
                f"the reference {spec} is no file, no folder and not onnxruntime; {error}"
            ) from None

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
        return self.steps.run(
            step, lambda: self.target.run(self.graph.tapped(ports), self.feeds), optional=True
        )

    def alone(
        self, ports: Sequence[Port], known: dict[Port, Array], step: str
    ) -> tuple[list[Array], Any, list[Array]]:
        """These layers' results when fed the `known` values, with the model that gave them and its inputs."""

        def run() -> tuple[list[Array], Any, list[Array]]:
            typed = {port: self._in_own_format(port, array) for port, array in known.items()}
            model, taken = self.graph.cut(ports, typed)
            feeds = [typed[port] for port in taken]
            return self.target.run(model, feeds), model, feeds

        return self.steps.run(step, run, optional=True)

    def _in_own_format(self, port: Port, array: Array) -> Array:
        fmt = format_at(self.graph.output(port))
        assert fmt
        return array.astype(fmt.dtype, copy=False)

    @staticmethod
    def misfit(got: Array, want: Array) -> str:
        """Why two tensors cannot be compared element by element, if they cannot."""
        if got.shape != want.shape:
            return f"its shape is {got.shape}, and the reference's is {want.shape}"
        if is_float(got) != is_float(want):
            return f"it is {got.dtype.name}, and the reference's is {want.dtype.name}"
        return ""
