"""The guilty layer as a model of its own, with its inputs, for a bug report."""

from __future__ import annotations

import json
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pytest_hwparity.blame.errors import relative_error
from pytest_hwparity.blame.interface import PartRunner
from pytest_hwparity.blame.judging import Layer, Port
from pytest_hwparity.files.versions import FORMAT_VERSION
from pytest_hwparity.numerics.comparison import json_number
from pytest_hwparity.tensors.formats import Array

_MANIFEST = "hwparity-layer.json"
_MODELS = ("layer.xml", "layer.bin", "layer.onnx", "reference.npz")
_FILES = (*_MODELS, "inputs.npz", "actual.npy", "expected.npy", _MANIFEST)


def make_way(folder: Path) -> None:
    """An earlier layer goes now, so that it cannot be taken for this run's."""
    if not folder.exists():
        return
    if (folder / _MANIFEST).is_file():
        shutil.rmtree(folder / "reference", ignore_errors=True)
        for name in _FILES:
            (folder / name).unlink(missing_ok=True)
    elif not folder.is_dir() or any((folder / name).exists() for name in (*_FILES, "reference")):
        raise ValueError(f"saving the layer in {folder} would replace other files; choose another folder")


def save_layer(
    folder: Path, probe: PartRunner, layer: Layer, edge: set[Port], report: dict[str, Any]
) -> dict[str, Any]:
    """Save what computes `layer` from `edge`, and say if that still shows the fault."""
    port, what = layer.port, f"{probe.graph.span([layer.port])} to save it"
    known = probe.expected([port, *edge], what)
    (got,) = probe.alone([port], known, what)
    error, (model, reference) = relative_error(got, known[port]), probe.tested.saved_as
    command = ["hwparity", "layers", model, "--inputs", "inputs.npz", "--reference", reference]
    command += ["--device", probe.tested.about["asked"], "--tolerance", f"{layer.limit:g}"]
    saved = {
        "folder": str(folder),
        "layer": probe.graph.describe(port),
        "error": json_number(error),
        "reproduces": error > layer.limit,
        "command": shlex.join(command),
    }
    folder.mkdir(parents=True, exist_ok=True)
    about = {key: report[key] for key in ("fault", "tested", "reference")}
    manifest = {"format": "hwparity-layer", "version": FORMAT_VERSION, **saved, **about}
    (folder / _MANIFEST).write_text(json.dumps(manifest, indent=2), encoding="utf-8")
    save_arrays(folder / "inputs.npz", probe.tested.save(port, known, folder))
    np.save(folder / "actual.npy", _for_numpy(got))
    np.save(folder / "expected.npy", _for_numpy(known[port]))
    return saved


def save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    plain: dict[str, Any] = {name: _for_numpy(array) for name, array in arrays.items()}
    np.savez(path, **plain)


def _for_numpy(array: Array) -> Array:
    """numpy's files lose bfloat16 and the 8-bit floats, all of whose values float32 holds."""
    return array.astype(np.float32) if array.dtype.name.startswith(("bfloat", "float8")) else array
