"""What kind of step each of torch's operators is, as far as rounding goes."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from pytest_hwparity.checks.limits.trials import Kind, kinds

# Any other operator is a FUNCTION if it is pointwise, and otherwise FUSED.
_KINDS = kinds(
    MOVE="""clone cat stack index _unsafe_index index_select gather take masked_select flip roll rot90
        repeat constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d
        replication_pad2d replication_pad3d where masked_fill masked_scatter index_fill index_copy
        index_put put scatter tril triu diag_embed embedding fill zero slice_backward select_backward
        diagonal_backward slice_scatter select_scatter diagonal_scatter as_strided_scatter im2col
        pixel_shuffle pixel_unshuffle channel_shuffle upsample_nearest1d upsample_nearest2d
        upsample_nearest3d max_unpool2d max_unpool3d neg abs sign sgn signbit copysign relu hardtanh
        threshold hardshrink maximum minimum fmax fmin amax amin aminmax mode clamp clamp_min clamp_max
        floor ceil round trunc nan_to_num heaviside nextafter isnan isinf lift_fresh_copy""",
    CAST="_to_copy copy convert_element_type",
    COMPARE="eq ne lt le gt ge threshold_backward hardtanh_backward",
    SELECT="""argmax argmin max min topk sort kthvalue median nanmedian cummax cummin
        max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d""",
    SCALE="mul div reciprocal sqrt rsqrt remainder fmod floor_divide leaky_relu leaky_relu_backward",
    ADD="add sub rsub",
    FUNCTION="softplus softplus_backward logaddexp logaddexp2",
    BESIDE_ONE="tanh sigmoid erf erfc special_ndtr elu celu hardsigmoid log_sigmoid_forward",
    GATED="""gelu silu mish hardswish gelu_backward silu_backward mish_backward hardswish_backward
        elu_backward tanh_backward sigmoid_backward log_sigmoid_backward""",
    SUM="""sum nansum mean cumsum trace index_add scatter_add embedding_dense_backward col2im
        unfold_backward avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d
        avg_pool2d_backward avg_pool3d_backward _adaptive_avg_pool2d_backward
        _adaptive_avg_pool3d_backward upsample_linear1d upsample_bilinear2d upsample_trilinear3d
        max_pool2d_with_indices_backward max_pool3d_with_indices_backward""",
    PRODUCT="mm bmm mv dot vdot addmm baddbmm addbmm addmv addr convolution convolution_backward",
)
# Fused operators whose inner steps matter, such as the rounding of a mean.
_OPENED = re.compile(
    r"(_?native_(layer|group|batch)_norm(_legit|_legit_no_training)?|_fused_rms_norm|(_log)?_softmax"
    r"|logsumexp|nll_loss(2d)?|(mse|smooth_l1|huber)_loss|binary_cross_entropy(_with_logits)?"
    r"|glu|lerp|addcmul|addcdiv)(_forward|_backward|_backward_data)?"
)


class Traits(NamedTuple):
    name: str
    kind: Kind
    #: The position and name of each argument that it writes to.
    written: tuple[tuple[int, str], ...]
    #: Its result does not depend on the values of its operands, or is a view of them.
    is_free: bool
    is_pointwise: bool
    opened: Callable[..., Any] | None


@cache
def traits_of(op: Any) -> Traits:
    name = op.overloadpacket.__name__.removesuffix("_")
    arguments = enumerate(op._schema.arguments)
    written = tuple((at, arg.name) for at, arg in arguments if arg.alias_info and arg.alias_info.is_write)
    is_view = op.is_view or torch.Tag.inplace_view in op.tags or name == "_unsafe_view"
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    is_free = is_view or is_random or name.endswith("_like") or name.startswith("new_")
    is_pointwise = torch.Tag.pointwise in op.tags
    kind = _KINDS.get(name, Kind.FUNCTION if is_pointwise else Kind.FUSED)
    has_out = bool(written) and op is not torch.ops.aten._native_batch_norm_legit.default
    opened = decomposition_table.get(op) if _OPENED.fullmatch(name) and not has_out else None
    if name in ("var", "std", "var_mean", "std_mean") and op.namespace == "aten" and not has_out:
        opened = partial(_moments, name)
    if name in ("_softmax", "_safe_softmax") and not has_out:
        opened = partial(_softmax, name == "_safe_softmax")
    return Traits(name, kind, written, is_free, is_pointwise, opened)


def _moments(name: str, x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    """torch's own decomposition ends in another fused variance."""
    wide, dim = x.to(torch.promote_types(x.dtype, torch.float32)), dim or list(range(x.ndim))
    mean = wide.mean(dim, keepdim=True)
    centred = wide - mean
    count = x.numel() / max(mean.numel(), 1) - (1 if correction is None else correction)
    spread = (centred * centred).sum(dim, keepdim=keepdim) / max(count, 0)
    spread = (spread.sqrt() if name.startswith("std") else spread).to(x.dtype)
    return (spread, mean.reshape(spread.shape).to(x.dtype)) if name.endswith("mean") else spread


def _softmax(is_safe: bool, x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    top = wide.amax(dim, keepdim=True)
    powers = (wide - top).exp()
    # A fused backward pass computes the scores again, and divides by the sum that the forward pass saved.
    saved = (wide - top).exp() if x.grad_fn else powers
    shares = powers / saved.sum(dim, keepdim=True)
    return (shares.masked_fill(top == -math.inf, 0) if is_safe else shares).to(dtype or x.dtype)
