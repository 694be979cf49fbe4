"""What the user may say to `hw.check_layers` and `hwparity layers`."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

#: By input name. The shape named "" is for every dynamic input.
Shapes = Mapping[str, Sequence[int]]

_ACTIVATIONS = (".npz", ".safetensors", ".pt", ".pth", ".h5", ".hdf5")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Those that every runtime takes."""

    tolerance: float | None = None
    rtol: float | None = None
    atol: float | None = None
    #: MiB of tapped tensors to hold at once.
    memory: float = 1024
    html: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        self._require_amounts("tolerance", "rtol", "atol", "memory")

    def _require_amounts(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if value is not None and not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
                raise ValueError(f"{name} must be a finite number, 0 or more, not {value!r:.40}")


@dataclass(frozen=True)
class ModelOptions(Options):
    """Those of a runtime that reads model files."""

    #: The path of a model file, or the runtime's own model object.
    model: Any
    #: Another model, a device with its settings, "onnxruntime[:FILE]", activations or a folder of dumps.
    reference: Any
    #: Where a reference that is a model runs.
    reference_device: str | None = None
    #: A file, or arrays by name or position. Inputs that are left out are drawn.
    inputs: Any = None
    shapes: Shapes = field(default_factory=dict)
    seed: int = 0
    #: The release of OpenVINO that wrote a folder of dumps.
    ov_version: str | None = None
    #: A folder for the guilty layer.
    save: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_amounts("seed")
        if self.reference is None or self.reference == "":
            raise ValueError(
                "give a reference: a device, a model, onnxruntime, saved activations or a folder of dumps"
            )
        if not isinstance(self.shapes, Mapping):
            raise ValueError(
                f'give shapes by input name, as in {{"x": (1, 128)}}, or {{"": (1, 128)}} for every dynamic '
                f"input, not {self.shapes!r:.40}"
            )
        if self.reference_device and self.reference_kind != "model":
            raise ValueError(
                f"--reference-device is for a reference that is a model file, "
                f"which {self.reference!s:.200} is not"
            )

    @property
    def reference_kind(self) -> Literal["onnxruntime", "model", "activations", "dumps", "device"]:
        spec = self.reference
        if not isinstance(spec, str | os.PathLike):
            return "activations" if isinstance(spec, Mapping) else "model"
        if isinstance(spec, str) and spec.partition(":")[0] == "onnxruntime":
            return "onnxruntime"
        if os.path.isdir(spec):
            return "dumps"
        if Path(spec).suffix.lower() in _ACTIVATIONS:
            return "activations"
        return "model" if os.path.isfile(spec) else "device"

    @property
    def reference_runs_on(self) -> str:
        """A device of the model's own family with its settings, or "" for a reference that needs none."""
        if self.reference_kind == "model":
            return self.reference_device or "CPU"
        return str(self.reference) if self.reference_kind == "device" else ""

    def unknown_reference(self, error: Exception) -> Exception:
        """What to raise when `reference_runs_on` names no device."""
        if self.reference_kind == "model":
            return error
        return ValueError(
            f"the reference {self.reference} is no file, no folder and not onnxruntime; {error}"
        )

    @property
    def reference_is_the_model(self) -> bool:
        if self.reference_kind != "model" or self.reference is self.model:
            return self.reference_kind in ("model", "device")
        if not all(isinstance(side, str | os.PathLike) for side in (self.model, self.reference)):
            return False
        # Not `samefile`: a link to a graph is read with the weights beside the link.
        first, second = Path(self.model), Path(self.reference)
        return first.name == second.name and first.parent.samefile(second.parent)
