"""ONNX Runtime with its telemetry off, and sessions that know which provider really ran their nodes."""

from __future__ import annotations

import ctypes
import json
import os
import re
import shutil
import warnings
import weakref
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

# Only this stops the event that it sends as it starts, so it must come before the import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime as ort

from pytest_hwparity.device import DeviceUnavailable, FaultKind, UnknownDevice
from pytest_hwparity.families.cpu.device import host_description
from pytest_hwparity.families.models import bind_inputs, join_settings, model_file
from pytest_hwparity.families.staging import native_bytes
from pytest_hwparity.numerics.errors import WeakCheckWarning
from pytest_hwparity.tensors.formats import FORMATS, Array, format_of

__all__ = ["ELEMENT_TYPES", "VERSION", "Session", "Target", "fault_in", "ort"]

ort.disable_telemetry_events()  # Windows' own telemetry ignores the variable

VERSION: str = ort.__version__
SUFFIX = "ExecutionProvider"
#: The providers that send a model's inputs to another machine.
REMOTE = ("Azure",)

_LEVELS = {
    "none": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
_TYPE_NAMES = {"float32": "FLOAT", "float64": "DOUBLE"}
#: ONNX's number for each format of whole bytes.
ELEMENT_TYPES: dict[str, int] = {
    name: onnx.TensorProto.DataType.Value(theirs)
    for name, fmt in FORMATS.items()
    if (theirs := _TYPE_NAMES.get(name, name.replace("_", "").upper())) in onnx.TensorProto.DataType.keys()  # noqa: SIM118
    and (fmt.bits >= 8 or name == "bool")
}
_FORMAT_OF = {
    f"tensor({onnx.TensorProto.DataType.Name(number).lower()})": FORMATS[name]
    for name, number in ELEMENT_TYPES.items()
}
# CUDA's errors that spoil the context for the rest of the process. 702 is the driver's watchdog.
_LOST = re.compile(r"CUDA failure (700|702|710|71[4-9])\b")


def fault_in(error: BaseException) -> FaultKind | None:
    lost = _LOST.search(str(error))
    return None if not lost else "HANG" if lost[1] == "702" else "CRASH"


@dataclass(frozen=True)
class Target:
    """An execution provider, by its short name, and its settings.

    The setting `optimization` is the graph optimisation level. A key with a dot in it is an entry of the
    session's configuration, and any other is an option of the provider.
    """

    provider: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: The operator types that the provider may leave to the CPU without a warning.
    on_cpu: Collection[str] = ()

    def __post_init__(self) -> None:
        if self.provider.lower().removesuffix(SUFFIX.lower()) in map(str.lower, REMOTE):
            raise UnknownDevice(f"onnxruntime:{self.provider} calls a remote service, so it is never opened")
        if self.optimization not in _LEVELS:
            raise UnknownDevice(f"onnxruntime:{self}: choose optimization from {', '.join(_LEVELS)}")
        if self.provider == "CPU" and self.provider_options:  # it would ignore them
            raise UnknownDevice(
                f"onnxruntime:CPU has no option {', '.join(self.provider_options)}; it takes `optimization`, "
                "and session entries such as session.disable_prepacking"
            )

    def __str__(self) -> str:
        return join_settings(self.provider, self.settings)

    @property
    def optimization(self) -> str:
        return str(self.settings.get("optimization", "all")).lower()

    @property
    def provider_options(self) -> dict[str, str]:
        return {k: str(v) for k, v in self.settings.items() if "." not in k and k != "optimization"}

    @property
    def hardware(self) -> str:
        return host_description() if self.provider == "CPU" else f"{self.provider}{SUFFIX}"

    def compile(self, model: Any, folder: Path | None = None) -> Session:
        """`model` is a path, or a `ModelProto` or its bytes, whose external weights are in `folder`."""
        return Session(self, model, folder)


class Session:
    """Call it with the model's inputs, by position or by name.

    It returns the one output, or a dict of the outputs by name. The first call finds out where each node
    ran: it warns of any that were left to the CPU, and raises `DeviceUnavailable` if all were.
    """

    def __init__(self, target: Target, model: Any, folder: Path | None = None) -> None:
        self._target = target
        options = ort.SessionOptions()
        options.graph_optimization_level = _LEVELS[target.optimization]
        options.log_severity_level = 4  # whatever matters is raised
        for key, value in target.settings.items():
            if "." in key:
                options.add_session_config_entry(key, str(value))
        if folder:
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path", str(folder.absolute())
            )
        # Only a profile shows, in every release, the nodes that moved to the CPU after partitioning.
        self._profiling = target.provider != "CPU"
        if self._profiling:
            scratch = mkdtemp(prefix="hwparity-")
            weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(scratch, "profile"))
        if isinstance(model, onnx.ModelProto):
            model = model.SerializeToString()
        elif not isinstance(model, bytes):
            model = str(model_file(Path(model), "an ONNX file"))
        provider = target.provider + SUFFIX
        self.session = ort.InferenceSession(
            model, options, providers=[(provider, target.provider_options)], enable_fallback=False
        )
        self.session.disable_fallback()  # older releases ignore the argument
        if provider not in self.session.get_providers():
            raise DeviceUnavailable(f"{provider} did not load, and ONNX Runtime put the CPU in its place")
        self.input_names: list[str] = [port.name for port in self.session.get_inputs()]
        self.output_names: list[str] = [port.name for port in self.session.get_outputs()]
        #: The operator type of each node that the first call left to the CPU, by the node's name.
        self.left_to_cpu: dict[str, str] = {}
        self._unused = False

    def __call__(self, /, *by_position: Any, **by_name: Any) -> Any:
        outputs = self.infer(bind_inputs(self.input_names, by_position, by_name))
        return dict(zip(self.output_names, outputs, strict=True)) if len(outputs) > 1 else outputs[0]

    def infer(self, feeds: Sequence[Array]) -> list[Array]:
        """From the inputs to the outputs, both in the model's order."""
        ports = self.session.get_inputs()
        values = {port.name: _to_value(port, feed) for port, feed in zip(ports, feeds, strict=True)}
        results = self.session.run_with_ort_values(self.output_names, values)
        if self._profiling:
            self._read_profile()
        if self._unused:
            raise DeviceUnavailable(f"{self._target.provider}{SUFFIX} ran no node: {self._leftovers()}")
        return list(map(_to_array, self.output_names, results))

    def describe(self) -> dict[str, Any]:
        """What really ran, once there has been a call."""
        return {
            "asked": f"onnxruntime:{self._target}",
            "device": self._target.provider + (", CPU" if self.left_to_cpu else ""),
            "hardware": self._target.hardware,
            "runtime": f"ONNX Runtime {VERSION}",
            "precision": "the model's own types",
            "left_to_cpu": dict(self.left_to_cpu),
        }

    def _read_profile(self) -> None:
        self._profiling = False
        events = json.loads(Path(self.session.end_profiling()).read_bytes())
        ran = {
            event["name"].removesuffix("_kernel_time"): event["args"]
            for event in events
            if event["name"].endswith("_kernel_time") and not event["args"]["op_name"].startswith("Memcpy")
        }
        self.left_to_cpu = {
            name: node["op_name"] for name, node in ran.items() if node["provider"] == f"CPU{SUFFIX}"
        }
        self._unused = len(self.left_to_cpu) == len(ran)
        if not self._unused and (unexpected := set(self.left_to_cpu.values()) - set(self._target.on_cpu)):
            warnings.warn(
                f"onnxruntime:{self._target} did not run the whole model: {self._leftovers()}. If that is "
                f"intended, say so with @pytest.mark.onnxruntime(on_cpu={sorted(unexpected)})",
                WeakCheckWarning,
                stacklevel=4,
            )

    def _leftovers(self) -> str:
        if not self.left_to_cpu:
            return "none was left after optimisation"
        counts = Counter(self.left_to_cpu.values()).most_common()
        listed = ", ".join(f"{count} {kind}" for kind, count in counts)
        return f'it left {listed} to the CPU, starting with "{next(iter(self.left_to_cpu))}"'


def _to_value(port: Any, array: Array) -> Any:
    if port.type not in _FORMAT_OF:
        raise TypeError(f'input "{port.name}" is a {port.type}; only tensors of whole bytes can be given')
    if not isinstance(array, np.ndarray | np.generic):
        raise TypeError(f'input "{port.name}" is a {type(array).__name__}; give a numpy array')
    if (given := format_of(array.dtype)) != (wanted := _FORMAT_OF[port.type]):
        raise TypeError(
            f'input "{port.name}" is {given.name}, but the model takes {wanted.name}; convert it in `inputs`'
        )
    # As bits, since ONNX Runtime knows none of ml_dtypes' types.
    bits = native_bytes(array).view(f"u{array.itemsize}").reshape(array.shape)
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, ELEMENT_TYPES[wanted.name])


def _to_array(name: str, value: Any) -> Array:
    if (kind := value.data_type()) not in _FORMAT_OF:
        raise TypeError(f'output "{name}" is a {kind}; only tensors of whole bytes can be compared')
    # `value.numpy()` refuses bfloat16, and labels 8-bit floats as integers.
    array = np.empty(value.shape(), _FORMAT_OF[kind].dtype)
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array
