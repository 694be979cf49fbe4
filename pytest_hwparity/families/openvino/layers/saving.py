"""The guilty layer as a small model with its inputs, for a bug report."""

from __future__ import annotations

import json
import shlex
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from pytest_hwparity.families.openvino.graph import Port
from pytest_hwparity.families.openvino.layers.case import Case
from pytest_hwparity.families.openvino.layers.errors import relative_error
from pytest_hwparity.families.openvino.runtime import ov
from pytest_hwparity.files.ieb import write_ieb
from pytest_hwparity.files.ieb_folder import start_folder
from pytest_hwparity.files.ieb_names import FIRST_OUTPUT
from pytest_hwparity.files.versions import FORMAT_VERSION
from pytest_hwparity.numerics.formats import Array
from pytest_hwparity.numerics.pair import json_number

_MANIFEST = "hwparity-layer.json"
_FILES = ("layer.xml", "layer.bin", "inputs.npz", "actual.npy", "expected.npy", _MANIFEST)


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
    case: Case, port: Port, edge: set[Port], limit: float, about: dict[str, Any]
) -> dict[str, Any]:
    """Save what computes `port` from `edge`, and say whether that is still off by more than `limit`."""
    assert case.job.save
    folder, what = Path(case.job.save), f"{case.graph.span([port])} to save it"
    known = case.expected([port, *edge], what)
    (got,), model, feeds = case.alone([port], known, f"isolating {what}")
    names = [f"input_{index}" for index in range(len(feeds))]
    for parameter, name in zip(model.get_parameters(), names, strict=True):
        parameter.output(0).set_names({name})
    model.output(0).set_names({"output"})
    error = relative_error(got, known[port])
    command = ["hwparity", "layers", "layer.xml", "--inputs", "inputs.npz", "--reference", "reference"]
    saved = {
        "folder": str(folder),
        "layer": case.graph.describe(port),
        "error": json_number(error),
        "reproduces": error > limit,
        "command": shlex.join([*command, "--device", str(case.target), "--tolerance", f"{limit:g}"]),
    }
    folder.mkdir(parents=True, exist_ok=True)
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
