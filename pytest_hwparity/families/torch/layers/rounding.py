"""What a module's formats explain: the reference's own error when it is made to compute in them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.ao.quantization import FakeQuantizeBase
from torch.nn.attention import SDPBackend, sdpa_kernel

from pytest_hwparity.checks.limits.trials import Kind
from pytest_hwparity.families.torch.layers.internals import children_of, unwrapped
from pytest_hwparity.families.torch.layers.values import Kept, tensors_in
from pytest_hwparity.families.torch.shadows import _Mode, _traits
from pytest_hwparity.tensors.formats import format_of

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
# On x86, torch's quantised kernels keep the top bit of an activation free.
_ACTIVATION_STEPS = 127
#: Calibration leaves a few outliers beyond a quantised tensor's range. More than this share is a fault.
_MOST_CLIPPED = 0.01


@dataclass(frozen=True)
class Precision:
    floats: str = "f32"
    #: The format of its weights, if they are quantised.
    weights: str = ""

    def __str__(self) -> str:
        return self.weights or self.floats

    @classmethod
    def narrowest(cls, names: Collection[str]) -> Precision:
        """`names` may be those of dtypes."""
        names = {_NAMES.get(name.removeprefix("torch."), name) for name in names}
        return cls(
            min(sorted(names & FLOATS.keys()), key=FLOATS.__getitem__, default="f32"),
            min(sorted(names & QUANTISED.keys()), key=QUANTISED.__getitem__, default=""),
        )


def stored_formats(module: nn.Module, apart: Collection[nn.Module]) -> set[str]:
    """Those of its weights, and of its descendants' unless they are judged `apart`."""
    module = unwrapped(module)
    state: dict[str, Any] = {}
    module._save_to_state_dict(state, "", True)  # this unpacks the weights of torch's quantised modules
    tensors = [*tensors_in(state).values(), *module.buffers(recurse=False)]
    # A subclass, such as torchao's, has the dtype that it stands for, and holds its integers as attributes.
    tensors += [inner for tensor in tensors for inner in tensors_in(vars(tensor)).values()]
    formats = {str(tensor.dtype) for tensor in tensors if tensor.is_floating_point() or _is_weight(tensor)}
    if isinstance(module, FakeQuantizeBase):
        formats.add(str(getattr(module, "dtype", "")))
    children = (child for _, child in children_of(module) if child not in apart)
    return formats.union(*(stored_formats(child, apart) for child in children))


def _is_weight(tensor: Tensor) -> bool:
    """Older models keep their causal masks as bytes."""
    return bool(tensor.is_quantized or tensor.dtype is not torch.uint8 or (tensor > 1).any())


def keep_bits(tensor: Tensor, bits: int) -> Tensor:
    """Rounded to `bits` of significand. It always loses some, so that two runs in one format differ."""
    own = format_of(tensor.dtype)
    if own.bits < 16:
        return tensor
    dropped = max(own.precision - bits, 2 if own.bits > 16 else 1)
    whole = tensor.view(getattr(torch, f"int{own.bits}"))
    to_even = (whole >> dropped) & 1
    rounded = to_even.add_(whole).add_((1 << dropped - 1) - 1).bitwise_and_(-1 << dropped).view(tensor.dtype)
    return torch.where(rounded.isfinite() & tensor.isfinite(), rounded, tensor)  # masks stay finite


def quantised(tensor: Tensor, scheme: str, is_weight: bool) -> Tensor:
    """With one scale for the whole tensor, which is the coarsest way in use."""
    if scheme.startswith("fp8"):
        return keep_bits(tensor, QUANTISED[scheme])
    low, high = tensor.min().clamp(max=0), tensor.max().clamp(min=0)
    largest = 2 ** (QUANTISED[scheme] - 1) - 1
    step = torch.maximum(-low, high) / largest if is_weight else (high - low) / _ACTIVATION_STEPS
    return (tensor / step).round_().mul_(step) if 0 < step < torch.inf else tensor


def as_kept(tensor: Tensor, kept: Kept) -> Tensor:
    """`tensor` after the last rounding of the module that gave `kept`."""
    if not tensor.is_floating_point():
        return tensor
    if kept.grid is None:
        return keep_bits(tensor, format_of(kept.dtype).precision)
    step, low, high = kept.grid
    rounded = (tensor / step).round_().mul_(step)
    clipped = rounded.clamp(low, high)
    return clipped if (clipped != rounded).float().mean() <= _MOST_CLIPPED else rounded


class Rounding(_Mode):
    """Rounds the operands of each operator to `precision()`, unless that is None.

    `product_bits` is for float32 products that the device may compute in less, as in TF32. It drops
    `coarser` more bits than the formats do.
    """

    def __init__(
        self, model: nn.Module, precision: Callable[[], Precision | None], product_bits: int, coarser: int
    ) -> None:
        super().__init__()
        self._precision, self._product_bits, self._coarser = precision, product_bits, coarser
        self._weights = {_address(weight) for weight in model.parameters()}

    @contextmanager
    def applying(self) -> Iterator[None]:
        # A model may compute attention in steps, and round its scores, where the reference has one operator.
        with sdpa_kernel(SDPBackend.MATH), self:
            yield

    def _dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        traits, precision = _traits(op), self._precision()
        if precision is None or traits.is_free or traits.kind in (Kind.CAST, Kind.COMPARE):
            return op(*args, **kwargs)
        has_weights = bool(precision.weights) and any(map(self._is_matrix_of_weights, args))
        if traits.kind is Kind.MOVE and not has_weights:
            return op(*args, **kwargs)
        bits = min(FLOATS[precision.floats], self._product_bits if traits.kind is Kind.PRODUCT else 64)

        def rounded(value: Any) -> Any:
            if not _is_plain_float(value):
                return value
            if has_weights and value.ndim > 1:
                value = quantised(value, precision.weights, _address(value) in self._weights)
            return keep_bits(value, bits - self._coarser)

        written = {at for at, _ in traits.written}
        return op(*(value if at in written else rounded(value) for at, value in enumerate(args)), **kwargs)

    def _is_matrix_of_weights(self, value: Any) -> bool:
        return _is_plain_float(value) and value.ndim > 1 and _address(value) in self._weights


def _is_plain_float(value: Any) -> bool:
    if type(value) not in (Tensor, nn.Parameter) or value.layout != torch.strided or value.is_nested:
        return False
    return bool(value.is_floating_point() and value.numel())


def _address(tensor: Tensor) -> int:
    """The same for a weight and for its transpose."""
    return int(tensor.untyped_storage().data_ptr()) if _is_plain_float(tensor) else 0
