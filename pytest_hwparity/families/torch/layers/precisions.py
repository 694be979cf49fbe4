"""Which formats each module computes in."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.ao.quantization import ObserverBase

from pytest_hwparity.families.torch.layers.internals import children_of, own_state, unwrapped
from pytest_hwparity.families.torch.layers.models import FIRST, Model, ModuleCall
from pytest_hwparity.families.torch.layers.values import tensors_in

#: Significand bits, by the name that reports use.
FLOATS = {"f64": 53, "f32": 24, "f16": 11, "bf16": 8}
#: The bits of a quantised weight: all of an integer's, and the significand of an 8-bit float.
QUANTISED = {"int8": 8, "int4": 4, "fp8": 4, "fp8_e5m2": 3}
_DTYPES = {
    "f64": "float64 complex128",
    "f32": "float32 complex64",
    "f16": "float16",
    "bf16": "bfloat16",
    "int8": "int8 uint8 qint8 quint8",
    "int4": "quint4x2",
    "fp8": "float8_e4m3fn float8_e4m3fnuz",
    "fp8_e5m2": "float8_e5m2 float8_e5m2fnuz",
}
_NAMES = {dtype: name for name, dtypes in _DTYPES.items() for dtype in dtypes.split()}


@dataclass(frozen=True)
class ModuleFormats:
    floats: str = "f32"
    #: The format of its weights, if they are quantised. The next two are as coarse as they come, by default.
    weights: str = ""
    quantises_inputs: bool = True
    per_channel: bool = False

    def __str__(self) -> str:
        return self.weights or self.floats

    @classmethod
    def narrowest(cls, names: Collection[str]) -> ModuleFormats:
        """`names` may be those of dtypes."""
        names = {_NAMES.get(name.removeprefix("torch."), name) for name in names}
        return cls(
            min(sorted(names & FLOATS.keys()), key=FLOATS.__getitem__, default="f32"),
            min(sorted(names & QUANTISED.keys()), key=QUANTISED.__getitem__, default=""),
        )


def _stored(module: nn.Module) -> Iterator[Tensor]:
    for tensor in (*tensors_in(own_state(module)).values(), *module.buffers(recurse=False)):
        yield tensor
        # A subclass, such as torchao's, has the dtype that it stands for, and its integers as attributes.
        yield from tensors_in(vars(tensor)).values()


def _is_torchs_own(module: nn.Module) -> bool:
    return any(kind.__module__.startswith("torch.ao.") for kind in type(module).__mro__)


def stored_formats(module: nn.Module, apart: Collection[nn.Module] = ()) -> set[str]:
    """Those of its weights, and of its descendants' unless they are judged `apart`."""
    module = unwrapped(module)
    formats = {str(tensor.dtype) for tensor in _stored(module) if not _is_mask(tensor)}
    if _is_torchs_own(module) and not isinstance(module, ObserverBase):
        formats.add(str(getattr(module, "dtype", "")))
    children = (child for _, child in children_of(module) if child not in apart)
    return formats.union(*(stored_formats(child, apart) for child in children))


def _is_mask(tensor: Tensor) -> bool:
    """Older models keep their causal masks as bytes."""
    return tensor.dtype is torch.uint8 and not (tensor > 1).any()


def is_per_channel(module: nn.Module) -> bool:
    """With a scale for each channel, every row of integers reaches the end of their range."""
    matrices = [tensor for tensor in _stored(module) if tensor.dtype is torch.int8 and tensor.ndim > 1]
    rows = [matrix.flatten(1).aminmax(dim=1) for matrix in matrices if matrix.numel()]
    return bool(rows) and all(((low < -126) | (high > 126) | (low == high)).all() for low, high in rows)


def weight_only(model: Model, names: Collection[str]) -> set[str]:
    """Those of these quantised modules that are linear in their input, and so do not quantise it."""
    waiting = {name for name in names if not _is_torchs_own(model.modules[name])}
    linear = set()

    def probe(call: ModuleCall, run: Callable[[], Any]) -> Any:
        name, x, result = call.key[0], call.arguments.get(FIRST), run()
        if name in waiting and all(
            isinstance(each, Tensor) and each.is_floating_point() for each in (x, result)
        ):
            waiting.remove(name)
            assert isinstance(x, Tensor)
            part = x * torch.rand(x.shape, generator=torch.Generator().manual_seed(0)).to(x)
            results = []
            for call.arguments[FIRST] in part, x - part, torch.zeros_like(x):
                results.append(run().float())
            defect = (results[0] + results[1] - results[2] - result).abs().mean()
            if defect <= max(torch.finfo(result.dtype).eps, 1e-5) * result.float().abs().mean():
                linear.add(name)
        return result

    if waiting:
        model.run(probe)
    return linear
