"""One layer's own error, against what its format explains."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from pytest_hwparity.blame.causes import Rerun, layer_finding
from pytest_hwparity.blame.errors import (
    Error,
    ErrorLimits,
    error_of,
    is_float,
    misfit,
    peak_of,
    relative_error,
    widened,
)
from pytest_hwparity.tensors.formats import Array

#: A tensor: its operation's place in execution order, and which of that operation's outputs it is.
Port = tuple[int, int]

#: A layer may be off by so many times what a reference that rounds as it does is off by.
OVER_ROUNDED = 4
#: And by so many times what it moves when its operands are nudged.
_OVER_NUDGED = 2
_NUDGES = 4
#: A smooth layer that is off by so many times more after one nudge is not tried again.
_HOPELESS = 16
#: What a layer that quantises its own operands and weights may be off by, when nothing better is known.
_INT8 = 5e-2


@dataclass
class Layer:
    name: str
    kind: str
    #: Its own error, when it is fed the reference's values.
    local: float
    #: What the model is off by there, inherited errors included.
    accumulated: float
    limit: float
    #: The error that its format explains. Integers have none.
    rounding: float
    port: Port = (0, 0)
    #: The operations before it that the reference has no values for. They share its error.
    includes: list[str] = field(default_factory=list)
    #: Its error as the only output of the model up to it, if that is what it is blamed for.
    prefix_error: float | None = None
    detail: str = ""
    finding: dict[str, Any] = field(default_factory=dict)
    #: Its format explains so much that a layer which gave only zeros would pass too.
    zeros_would_pass: bool = False

    @property
    def over(self) -> bool:
        return self.local > self.limit


def excess(error: float, limit: float) -> float:
    """An error as a multiple of its limit."""
    return error / limit if limit else math.inf if error else 0.0


def judge_layer(
    name: str,
    kind: str,
    got: Array,
    want: Array,
    limits: ErrorLimits,
    *,
    precision: str = "",
    rounded: Array | None = None,
    operands: Sequence[Array] = (),
    rerun: Rerun | None = None,
    quantiser: bool = False,
    accumulated: float = 0.0,
    draw: bool = False,
    explain: bool = True,
) -> Layer:
    """`got` is what the layer gives on the reference's `operands`. No tensor is kept.

    Some layers magnify the rounding of their operands. How much is learnt from `rounded`, the reference's
    result when it rounds as the layer does, or else by running the layer again through `rerun`.
    """
    limits = replace(limits, precisions=(*limits.precisions, precision))
    error, floor = error_of(got, want), limits.rounding(got, want)
    local, rounding, allowed = max(error), floor, [floor]
    if rounded is not None:
        if math.isfinite(max(cost := error_of(rounded, want))):
            # Measured rounding replaces the allowance for an unknown layer, down to one step of the format.
            least = limits.precision(got, want).nudge if floor and limits.is_narrow(got, want) else floor
            allowed = [max(least, OVER_ROUNDED * measure) for measure in cost]
            # Each measure has its own limit: outliers can make int8 ruin the mean, and still spare the peak.
            local, rounding = max(zip(error, allowed, strict=True), key=lambda pair: excess(*pair))
    elif precision == "int8" and floor:
        rounding = max(floor, _INT8)
    # In float32, a comparison or an index sees the very values that the reference's did.
    rounds = is_float(want) or quantiser or limits.is_narrow(*operands)
    if rerun and rounds and rounding < local < math.inf and any(map(_may_be_rounded, operands)):
        nudge = limits.precision(got, want, *operands).nudge
        rounding = max(rounding, _magnified_rounding(got, error, floor, nudge, rerun, quantiser))
    # A loose tolerance does not excuse a layer, whose error may grow on its way to the outputs.
    limit = min(rounding, math.inf if limits.tolerance is None else limits.tolerance)
    layer = Layer(name, kind, local, accumulated, limit, rounding)
    layer.zeros_would_pass = min(*allowed, limit) >= 1
    if explain and layer.over:
        layer.finding = layer_finding(got, want, limits, operands, rerun, draw)
    return layer


def _magnified_rounding(
    got: Array, error: Error, floor: float, nudge: float, rerun: Rerun, quantiser: bool
) -> float:
    """How far the layer moves when its operands move by a rounding, if that accounts for `error`. Else 0.

    A tie in a quantiser moves by a whole step, but few elements are ties. So both measures must be covered.
    """
    start = widened(got)
    spread = np.zeros(got.shape, start.real.dtype)
    for seed in range(_NUDGES):
        for size in nudge, -nudge:
            moved = rerun(partial(_nudged, np.random.default_rng(seed), size, quantiser))
            if moved is None or misfit(moved, got):
                return 0.0
            with np.errstate(all="ignore"):
                spread = np.fmax(spread, np.nan_to_num(np.abs(widened(moved) - start), posinf=0))
        allowed = [max(floor, _OVER_NUDGED * moves) for moves in error_of(start + spread, start)]
        if all(found <= most for found, most in zip(error, allowed, strict=True)):
            # A layer whose results vary by themselves would excuse any error.
            again = rerun(lambda operand: operand)
            return max(allowed) if again is not None and relative_error(again, got) <= floor else 0.0
        if is_float(got) and not quantiser and error.mean > _HOPELESS * allowed[1]:
            break
    return 0.0


def _may_be_rounded(operand: Array) -> bool:
    """Floats that are all whole numbers are masks, counts or quantised values."""
    if not is_float(operand) or np.iscomplexobj(operand):
        return False
    values = widened(operand)
    return bool((np.isfinite(values) & (values != np.rint(values))).any())


def _nudged(rng: np.random.Generator, size: float, by_peak: bool, operand: Array) -> Array:
    """A quantiser shifts its operand by its range before it rounds, so it errs by a share of the peak."""
    if not _may_be_rounded(operand):
        return operand
    shares = size * rng.uniform(-1, 1, operand.shape)
    with np.errstate(all="ignore"):
        nudged = np.asarray(operand + shares * (peak_of(operand) if by_peak else operand)).astype(
            operand.dtype
        )
    return np.where(np.isfinite(nudged), nudged, operand)
