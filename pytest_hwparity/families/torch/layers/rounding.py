"""What a module's formats explain: the reference's own error when it is made to compute in them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from pytest_hwparity.checks.limits.trials import Kind
from pytest_hwparity.families.torch.device import float32_modes
from pytest_hwparity.families.torch.layers.precisions import FLOATS, QUANTISED, ModuleFormats
from pytest_hwparity.families.torch.layers.values import Kept
from pytest_hwparity.families.torch.modes import Resolving
from pytest_hwparity.families.torch.traits import traits_of
from pytest_hwparity.tensors.formats import format_of

#: The bits of a float32 product, in each of the modes that torch may be allowed.
_PRODUCT_BITS = {"ieee": FLOATS["f64"], "tf32": FLOATS["f16"], "bf16": FLOATS["bf16"]}
# On x86, torch's quantised kernels keep the top bit of an activation free.
_ACTIVATION_STEPS = 127
#: Calibration leaves a few outliers beyond a quantised tensor's range. More than this share is a fault.
_MOST_CLIPPED = 0.01


@dataclass(frozen=True)
class Variation:
    """Another way to round, for where one run's luck would decide."""

    #: How many more bits to drop.
    coarser: int = 0
    #: If not 0, the seed of noise that stands in for the rounding to quantised steps.
    dither: int = 0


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


class Rounding(Resolving):
    """Rounds the operands of each operator of `model` to `precision()`, unless that is None."""

    def __init__(
        self,
        model: nn.Module,
        precision: Callable[[], ModuleFormats | None],
        device: torch.device,
        variation: Variation,
    ) -> None:
        super().__init__()
        self._precision, self._variation = precision, variation
        self._product_bits = min(
            _PRODUCT_BITS[mode] for mode in ("ieee", *float32_modes(device.type).values())
        )
        self._weights = {_address(weight) for weight in model.parameters()} - {0}
        self._noise = torch.Generator().manual_seed(variation.dither)

    @contextmanager
    def applying(self) -> Iterator[None]:
        # A model may compute attention in steps, and round its scores, where the reference has one operator.
        with sdpa_kernel(SDPBackend.MATH), self:
            yield

    def _dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        traits, precision = traits_of(op), self._precision()
        if precision is None or traits.is_free or traits.kind in (Kind.CAST, Kind.COMPARE):
            return op(*args, **kwargs)
        is_packed = op.namespace == "quantized"
        has_weights = bool(precision.weights) and (is_packed or any(map(self._is_matrix_of_weights, args)))
        if traits.kind is Kind.MOVE and not has_weights:
            return op(*args, **kwargs)
        bits = min(FLOATS[precision.floats], self._product_bits if traits.kind is Kind.PRODUCT else 64)

        def rounded(value: Any) -> Any:
            if not _is_plain_float(value):
                return value
            if has_weights and value.ndim > 1:
                value = self._quantised(value, precision, traits.name)
            return keep_bits(value, bits - self._variation.coarser)

        written = {at for at, _ in traits.written}
        return op(*(value if at in written else rounded(value) for at, value in enumerate(args)), **kwargs)

    def _quantised(self, tensor: Tensor, precision: ModuleFormats, operator: str) -> Tensor:
        is_weight, bits = _address(tensor) in self._weights, QUANTISED[precision.weights]
        if not (is_weight or precision.quantises_inputs):
            return tensor
        if precision.weights.startswith("fp8"):
            return keep_bits(tensor, bits)
        if not is_weight:
            step = (tensor.max().clamp(min=0) - tensor.min().clamp(max=0)) / _ACTIVATION_STEPS
        elif precision.per_channel:  # a product takes the weights with a channel in each column
            within = [-2] if operator.endswith("mm") else list(range(1, tensor.ndim))
            step = tensor.abs().amax(within, keepdim=True) / (2 ** (bits - 1) - 1)
        else:
            step = tensor.abs().max() / (2 ** (bits - 1) - 1)
        step = step.nan_to_num(0, 0).clamp(min=torch.finfo(tensor.dtype).tiny)
        if self._variation.dither:
            return tensor + step * (torch.rand(tensor.shape, generator=self._noise).to(tensor) - 0.5)
        return (tensor / step).round_().mul_(step)

    def _is_matrix_of_weights(self, value: Any) -> bool:
        return _is_plain_float(value) and value.ndim > 1 and _address(value) in self._weights


def _is_plain_float(value: Any) -> bool:
    if type(value) not in (Tensor, nn.Parameter) or value.layout != torch.strided or value.is_nested:
        return False
    return bool(value.is_floating_point() and value.numel())


def _address(tensor: Tensor) -> int:
    """The same for a weight and for its transpose."""
    return int(tensor.untyped_storage().data_ptr()) if _is_plain_float(tensor) else 0
