"""Dynamic quantisation to int8, and the count of tokens routed to each expert."""

from __future__ import annotations

import numpy as np
import torch

from benchmarks.catch_rate.corpus import Operation, right, wrong

from .common import Array, Tensor, ceil_div, quiet, wide

SMALLEST_RANGE = 2.0**-40
EXPERTS = 64


@quiet
def _quantise(x: Array) -> Array:
    """Symmetric, with one float32 scale from the finite values. Ties go to even, and NaN to zero."""
    x = wide(x)
    largest = np.where(np.isfinite(x), np.abs(x), 0).max()
    scale = np.float32(max(largest, SMALLEST_RANGE)) / np.float32(127)
    return np.clip(np.rint(np.where(np.isnan(x), 0, x) / scale), -127, 127).astype(np.int8)


QUANTISE = Operation(
    "quantise", lambda rows, size: [((rows, size), "bfloat16")], _quantise, exact=True, family="torch"
)


def _scale(x: Tensor) -> Tensor:
    return x.float().nan_to_num(0, 0, 0).abs().amax().clamp(min=SMALLEST_RANGE).reshape(1) / 127


def _steps(x: Tensor, scale: Tensor | float) -> Tensor:
    return (x.float() / scale).nan_to_num(0).clamp(-127, 127)


@right(QUANTISE)
def quantise_rounds_by_addition(x: Tensor) -> Tensor:
    """Clamps first, and rounds by adding and taking away a constant whose last place is one."""
    return (_steps(x, _scale(x)) + 1.5 * 2**23 - 1.5 * 2**23).to(torch.int8)


@wrong(QUANTISE, "rounding")
def quantise_ties_away_from_zero(x: Tensor) -> Tensor:
    """Rounds halves away from zero, as the C library does, and not to even."""
    steps = _steps(x, _scale(x))
    return (steps.double() + 0.5 * steps.sign()).trunc().to(torch.int8)


@wrong(QUANTISE, "trace")
def quantise_scale_passed_by_value(x: Tensor) -> Tensor:
    """The scale goes through the host as a launch argument, so a trace keeps the one that it recorded."""
    (scale,) = _scale(x).tolist()
    return _steps(x, scale).round().to(torch.int8)


def _expert_counts(choices: Array) -> Array:
    """How often each expert is chosen. Choices are taken modulo the number of experts."""
    return np.bincount(choices.ravel() % EXPERTS, minlength=EXPERTS).astype(np.int32)


EXPERT_COUNTS = Operation(
    "expert_counts",
    lambda tokens, picks: [((tokens, picks), "int32")],
    _expert_counts,
    exact=True,
    family="torch",
)


def _private_counts(choices: Tensor) -> Tensor:
    """A histogram for each block of 1024 choices."""
    experts = choices.reshape(-1) & (EXPERTS - 1)
    size = experts.shape[0]
    slots = torch.arange(size) // 1024 * EXPERTS + experts
    counts = torch.zeros(ceil_div(size, 1024) * EXPERTS, dtype=torch.int32)
    return counts.index_add(0, slots, torch.ones_like(experts)).reshape(-1, EXPERTS)


@right(EXPERT_COUNTS)
class expert_counts_cleared_workspace:
    """Merges private histograms in a workspace that it keeps, and clears that on the device."""

    def __init__(self) -> None:
        self.counts = torch.zeros(EXPERTS, dtype=torch.int32)

    def __call__(self, choices: Tensor) -> Tensor:
        return self.counts.zero_().add_(_private_counts(choices).sum(0, dtype=torch.int32)).clone()


@wrong(EXPERT_COUNTS, "trace")
class expert_counts_cleared_by_host:
    """The host clears the mapped workspace, which a trace does not record, so replays pile up."""

    def __init__(self) -> None:
        self.mapped = np.zeros(EXPERTS, np.int32)
        self.counts = torch.from_numpy(self.mapped)

    def __call__(self, choices: Tensor) -> Tensor:
        self.mapped.fill(0)
        return self.counts.add_(_private_counts(choices).sum(0, dtype=torch.int32)).clone()


@wrong(EXPERT_COUNTS, "race")
class expert_counts_merge_not_atomic:
    """Blocks merge with a plain load and store, so one that overlaps the next loses its update."""

    def __init__(self) -> None:
        self.scheduler = np.random.default_rng(37)

    def __call__(self, choices: Tensor) -> Tensor:
        counts = _private_counts(choices)
        kept = self.scheduler.random(counts.shape[0]) >= 0.02
        kept[-1] = True
        return (counts * torch.from_numpy(kept)[:, None]).sum(0, dtype=torch.int32)
