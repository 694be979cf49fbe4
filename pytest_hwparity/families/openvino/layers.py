"""Blame on OpenVINO: opening the model and the reference that the user names, and saving the guilty layer."""

from __future__ import annotations

import json
import math
import numbers
import os
import shlex
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pytest_hwparity.blame.interface import Port, Probe
from pytest_hwparity.blame.judging import ErrorLimits, OutputCheck, relative_error
from pytest_hwparity.blame.measuring import Layer
from pytest_hwparity.blame.report import assert_passed, write_layers_page
from pytest_hwparity.blame.search import blame
from pytest_hwparity.blame.steps import Steps
from pytest_hwparity.device import UnknownDevice
from pytest_hwparity.families.openvino.feeds import Shapes
from pytest_hwparity.families.openvino.graph import Graph, GraphOnDevice, format_at
from pytest_hwparity.families.openvino.ieb import write_ieb
from pytest_hwparity.families.openvino.model import Target
from pytest_hwparity.families.openvino.readers import FIRST_OUTPUT, start_folder
from pytest_hwparity.families.openvino.references import (
    DumpReference,
    GraphReference,
    ModelReference,
    OnnxReference,
)
from pytest_hwparity.families.openvino.runtime import explain_or_raise, ov
from pytest_hwparity.files.versions import FORMAT_VERSION
from pytest_hwparity.numerics.comparison import json_number
from pytest_hwparity.report.page import require_extra
from pytest_hwparity.tensors.formats import Array

#: Gives the device that a name means, on this core.
FindTarget = Callable[[Any, str], Target]

_MANIFEST = "hwparity-layer.json"
_FILES = ("layer.xml", "layer.bin", "inputs.npz", "actual.npy", "expected.npy", _MANIFEST)


@dataclass(frozen=True)
class LayerOptions:
    #: The path of an IR or ONNX file, or an `ov.Model`.
    model: Any
    #: Another model, a folder of dumps, "onnxruntime", "onnxruntime:FILE", or a device with its settings.
    reference: Any
    #: Where a reference that is a model runs.
    reference_device: str | None = None
    #: A file, or arrays by name or position. Inputs that are left out are drawn.
    inputs: Any = None
    shapes: Shapes = field(default_factory=dict)
    seed: int = 0
    tolerance: float | None = None
    rtol: float | None = None
    atol: float | None = None
    #: MiB of tapped tensors to hold at once.
    memory: float = 1024
    #: The release that wrote a folder of dumps.
    ov_version: str | None = None
    #: A folder for the guilty layer.
    save: str | os.PathLike[str] | None = None
    html: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if self.reference is None or self.reference == "":
            raise ValueError("give a reference: a device, a model, onnxruntime or a folder of dumps")
        if not isinstance(self.shapes, Mapping):
            raise ValueError(
                f'give shapes by input name, as in {{"x": (1, 128)}}, or {{"": (1, 128)}} for every dynamic '
                f"input, not {self.shapes!r:.40}"
            )
        for name in ("tolerance", "rtol", "atol", "memory", "seed"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
                raise ValueError(f"{name} must be a finite number, 0 or more, not {value!r:.40}")

    @property
    def reference_kind(self) -> Literal["onnxruntime", "model", "dumps", "device"]:
        spec = self.reference
        if isinstance(spec, str) and spec.partition(":")[0] == "onnxruntime":
            return "onnxruntime"
        if not isinstance(spec, str | os.PathLike) or os.path.isfile(spec):
            return "model"
        return "dumps" if os.path.isdir(spec) else "device"

    @property
    def reference_runs_on(self) -> str:
        """An OpenVINO device with its settings, or "" for a reference that needs none."""
        if self.reference_kind == "model":
            return self.reference_device or "CPU"
        return str(self.reference) if self.reference_kind == "device" else ""


def assert_layers(options: LayerOptions, target: Target, find: FindTarget) -> dict[str, Any]:
    """Runs in this process: the supervisor of `hw` tests reports a crash, a hang or a lost device."""
    __tracebackhide__ = True
    if options.html:
        require_extra("html", "jinja2")
    report, check = blame_layers(options, target, find, Steps(explain_or_raise))
    if options.html:
        write_layers_page(Path(options.html), report)
    assert check
    return assert_passed(report, check)


def blame_layers(
    options: LayerOptions, target: Target, find: FindTarget, steps: Steps
) -> tuple[dict[str, Any], OutputCheck | None]:
    if options.save:
        _make_way(Path(options.save))
    graph = Graph(options.model, target.core, steps)
    for port in graph.model.outputs:
        if format_at(port) is None:
            raise ValueError(f"an output is {port.element_type.get_type_name()}, which cannot be compared")
    tested = GraphOnDevice(graph, target)
    reference = _open_reference(options, tested, find, steps)
    feeds = reference.feeds(options.inputs, options.shapes, options.seed)
    probe = Probe(graph, tested, reference, feeds, steps, draw=bool(options.html))
    save = partial(_save_layer, Path(options.save), tested, probe) if options.save else None
    return blame(probe, ErrorLimits(options.tolerance, options.rtol, options.atol), options.memory, save)


def _open_reference(
    options: LayerOptions, tested: GraphOnDevice, find: FindTarget, steps: Steps
) -> GraphReference:
    spec, kind, graph, core = options.reference, options.reference_kind, tested.graph, tested.target.core
    if options.reference_device and kind != "model":
        raise ValueError(f"--reference-device is for a reference that is a model file, which {spec} is not")
    if kind == "onnxruntime":
        file = spec.partition(":")[2]
        path = Path(file or graph.label)
        if not file and (path.suffix.lower() == ".xml" or not path.is_file()):
            raise ValueError("ONNX Runtime needs an ONNX file; name one, as in onnxruntime:model.onnx")
        return OnnxReference(graph, path)
    if kind == "dumps":
        return DumpReference(graph, Path(spec), options.ov_version)
    other = graph if kind == "device" or _is_same(spec, options.model) else Graph(spec, core, steps)
    try:
        target = find(core, options.reference_runs_on)
    except UnknownDevice as error:
        if kind == "model":
            raise
        raise ValueError(f"the reference {spec} is no file, no folder and not onnxruntime; {error}") from None
    reference = ModelReference(graph, GraphOnDevice(other, target))
    if other is graph and target == tested.target:
        reference.notes.append(
            "both sides are one model in one configuration: this shows only that it repeats"
        )
    return reference


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, ov.Model) or isinstance(second, ov.Model):
        return first is second
    # Not `samefile`: a link to a graph is read with the weights beside the link.
    return Path(first).name == Path(second).name and Path(first).parent.samefile(Path(second).parent)


def _make_way(folder: Path) -> None:
    """An earlier layer goes now, so that it cannot be taken for this run's."""
    if not folder.exists():
        return
    if (folder / _MANIFEST).is_file():
        shutil.rmtree(folder / "reference", ignore_errors=True)
        for name in _FILES:
            (folder / name).unlink(missing_ok=True)
    elif not folder.is_dir() or any((folder / name).exists() for name in (*_FILES, "reference")):
        raise ValueError(f"saving the layer in {folder} would replace other files; choose another folder")


def _save_layer(
    folder: Path, tested: GraphOnDevice, probe: Probe, layer: Layer, edge: set[Port], report: dict[str, Any]
) -> dict[str, Any]:
    """Save what computes `layer` from `edge`, for a bug report, and say if that still shows the fault."""
    port, limit, what = layer.port, layer.limit, f"{tested.graph.span([layer.port])} to save it"
    known = probe.expected([port, *edge], what)
    (got,) = probe.alone([port], known, what)
    model, feeds = tested.graph.cut([port], known)
    names = [f"input_{index}" for index in range(len(feeds))]
    for parameter, name in zip(model.get_parameters(), names, strict=True):
        parameter.output(0).set_names({name})
    model.output(0).set_names({"output"})
    error = relative_error(got, known[port])
    command = ["hwparity", "layers", "layer.xml", "--inputs", "inputs.npz", "--reference", "reference"]
    saved = {
        "folder": str(folder),
        "layer": tested.graph.describe(port),
        "error": json_number(error),
        "reproduces": error > limit,
        "command": shlex.join([*command, "--device", str(tested.target), "--tolerance", f"{limit:g}"]),
    }
    folder.mkdir(parents=True, exist_ok=True)
    about = {key: report[key] for key in ("fault", "tested", "reference")}
    manifest = {"format": "hwparity-layer", "version": FORMAT_VERSION, **saved, **about}
    (folder / _MANIFEST).write_text(json.dumps(manifest, indent=2), encoding="utf-8")
    ov.save_model(model, folder / "layer.xml", compress_to_fp16=False)
    arrays: dict[str, Any] = dict(zip(names, map(_for_numpy, feeds), strict=True))
    np.savez(folder / "inputs.npz", **arrays)
    np.save(folder / "actual.npy", _for_numpy(got))
    np.save(folder / "expected.npy", _for_numpy(known[port]))
    start_folder(folder / "reference")
    write_ieb(folder / "reference" / f"#{FIRST_OUTPUT}_output.ieb", known[port])
    return saved


def _for_numpy(array: Array) -> Array:
    """numpy's files lose bfloat16 and the 8-bit floats, all of whose values float32 holds."""
    return array.astype(np.float32) if array.dtype.name.startswith(("bfloat", "float8")) else array
