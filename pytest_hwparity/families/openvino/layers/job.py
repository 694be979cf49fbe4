"""What the user asks for."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Job:
    #: The path of an IR or ONNX file, or an `ov.Model`.
    model: Any
    #: Another model, a folder of dumps, "onnxruntime", "onnxruntime:FILE", or a device with its settings.
    reference: Any
    #: Where a reference that is a model runs.
    reference_device: str | None = None
    #: A file, or arrays by name or position. Inputs that are left out are drawn.
    inputs: Any = None
    #: By input name. The shape named "" is for every dynamic input.
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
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
    #: Whether the report holds heatmaps.
    draw: bool = False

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
