"""ONNX Runtime as the reference: an implementation that shares no code with the device's."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pytest_hwparity.families.openvino.graph import Graph, Port
from pytest_hwparity.families.openvino.layers.reference import Reference
from pytest_hwparity.numerics.formats import Array


class OnnxReference(Reference):
    def __init__(self, graph: Graph, path: Path) -> None:
        super().__init__(graph)
        if missing := [name for name in ("onnx", "onnxruntime") if find_spec(name) is None]:
            raise ValueError(f"this reference needs {' and '.join(missing)}: install the openvino extra")
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        self._runtime = import_module("onnxruntime")
        self._runtime.disable_telemetry_events()
        self._path = path
        self._tensors: dict[Port, str] = {}
        self.about = {
            "model": str(path),
            "asked": "onnxruntime",
            "device": "CPU",
            "runtime": f"ONNX Runtime {self._runtime.__version__}",
            "precision": "the model's own types",
        }

    def outputs(self, feeds: Sequence[Array]) -> dict[int, Array]:
        names, arrays = self._run(str(self._path), None, feeds)
        pairs = self._pair_outputs([{name} for name in names])
        self._tensors = {self.graph.outputs[ours]: names[theirs] for ours, theirs in pairs.items()}
        return {ours: arrays[theirs] for ours, theirs in pairs.items()}

    def matched(self) -> Collection[Port]:
        self._proto = import_module("onnx").load(self._path, format="protobuf", load_external_data=False)
        computed = {name for node in self._proto.graph.node for name in node.output}
        for port in self.graph.layers:
            # Not by friendly name: where a node becomes several operations, it need not name the last.
            if names := computed & self.graph.output(port).names:
                self._tensors.setdefault(port, min(names))
        return self._tensors

    def tap(self, ports: Sequence[Port], feeds: Sequence[Array]) -> list[Array]:
        names = [self._tensors[port] for port in ports]
        del self._proto.graph.output[:]
        for name in dict.fromkeys(names):
            self._proto.graph.output.add().name = name
        return self._run(self._proto.SerializeToString(), names, feeds)[1]

    def _run(
        self, model: Any, names: list[str] | None, feeds: Sequence[Array]
    ) -> tuple[list[str], list[Array]]:
        options = self._runtime.SessionOptions()
        # A reference should have no fusions of its own.
        options.graph_optimization_level = self._runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        folder = str(self._path.absolute().parent)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        try:
            session = self._runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
            inputs = [port.name for port in session.get_inputs()]
            pairs = self._pair_inputs([{name} for name in inputs])
            arrays = session.run(names, {inputs[theirs]: feeds[ours] for theirs, ours in pairs.items()})
        except Exception as error:  # its errors share no base class
            raise RuntimeError(f"ONNX Runtime cannot run {self._path}: {error}") from None
        return [port.name for port in session.get_outputs()], arrays
