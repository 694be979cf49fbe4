"""Faults that one call cannot show. The races are simulated: a seeded generator picks each interleaving."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from benchmarks.catch_rate.corpus import Operation, right, wrong
from benchmarks.catch_rate.kernels.elementwise import ADD, BIAS, TRANSPOSE
from benchmarks.catch_rate.kernels.normalisations import SOFTMAX
from benchmarks.catch_rate.kernels.reductions import MATMUL, SUM
from benchmarks.catch_rate.kernels.tiles import F32, TILE, Array, alike, column_tiles, padded

ATOMIC_SUM = replace(SUM, name="atomic sum", deterministic=False)
TRACED_ADD = replace(ADD, name="traced add", family="torch")
TRACED_SOFTMAX = replace(SOFTMAX, name="traced softmax", family="torch")
RESCALE = Operation("rescale", alike(), lambda x: x / (np.abs(x).max() + 1), exact=False, family="torch")


class Cached:
    def __init__(self) -> None:
        self.cache: dict[Any, Any] = {}


@wrong(TRANSPOSE, "cache")
class ProgramCachedBySize(Cached):
    def __call__(self, x: Array) -> Array:
        order = self.cache.setdefault(x.size, np.arange(x.size).reshape(x.shape).T.reshape(-1))
        return x.reshape(-1)[order].reshape(x.shape[::-1])


@right(TRANSPOSE)
class ProgramCachedByShape(Cached):
    def __call__(self, x: Array) -> Array:
        return x.reshape(-1)[self.cache.setdefault(x.shape, np.arange(x.size).reshape(x.shape).T)]


@wrong(ADD, "cache")
class ProgramKeepsItsFirstAddresses(Cached):
    def __call__(self, x: Array, y: Array) -> Array:
        return np.add(*self.cache.setdefault(x.shape, (x, y)))


@wrong(BIAS, "cache")
class BiasCopiedOncePerShape(Cached):
    def __call__(self, x: Array, bias: Array) -> Array:
        return x + self.cache.setdefault(bias.shape, bias.copy())


@wrong(MATMUL, "cache")
class WeightsPackedOncePerAddress(Cached):
    def __call__(self, a: Array, b: Array) -> Array:
        if self.cache.get("source") is not b:
            self.cache = {"source": b, "packed": b.copy()}
        return a @ self.cache["packed"]


@wrong(SUM, "cache")
class AccumulatorNeverCleared(Cached):
    def __call__(self, x: Array) -> Array:
        self.cache[x.shape] = self.cache.get(x.shape, 0) + x.sum(1)
        return self.cache[x.shape].copy()


@wrong(SUM, "cache")
class WorkspaceKeepsAWiderCallsColumns(Cached):
    def __call__(self, x: Array) -> Array:
        row = self.cache.setdefault(padded(x).shape[1], np.zeros(padded(x).shape[1], F32))
        row[: x.shape[1]] = x[-1]
        return x.sum(1) + row[x.shape[1] :].sum()


@wrong(ADD, "cache")
def add_overwrites_its_input(x: Array, y: Array) -> Array:
    x += y
    return x.copy()


@wrong(RESCALE, "trace")
def rescale_bakes_in_its_scale(x: Array) -> Array:
    return x / (x.abs().max().tolist() + 1)


@right(RESCALE)
def rescale_on_the_device(x: Array) -> Array:
    return x * (x.abs().max() + 1).reciprocal()


@wrong(TRACED_SOFTMAX, "trace")
def softmax_bakes_in_a_fast_path(x: Array) -> Array:
    if x.abs().max().tolist() < 20:
        return x.exp() / x.exp().sum(1, keepdim=True)
    return x.softmax(1)


@wrong(TRACED_ADD, "trace")
def add_stages_an_input_on_the_host(x: Array, y: Array) -> Array:
    return x + torch.tensor(y.tolist())


@wrong(TRACED_ADD, "trace")
class AddIntoOneSharedOutput(Cached):
    def __call__(self, x: Array, y: Array) -> Array:
        if x.shape not in self.cache:
            self.cache[x.shape] = torch.zeros_like(x)
        return torch.add(x, y, out=self.cache[x.shape])


@wrong(TRACED_ADD, "trace")
def add_into_a_buffer_cleared_outside_the_trace(x: Array, y: Array) -> Array:
    total = _cleared_on_the_host(x)
    return total.add_(x).add_(y).clone()


def _cleared_on_the_host(like: Array) -> Array:
    """A tensor whose filling no trace records."""
    with torch.utils._python_dispatch._disable_current_modes():
        return torch.full(like.shape, -0.0)


class Racing:
    def __init__(self) -> None:
        self.scheduler = np.random.default_rng(0)


@right(ATOMIC_SUM)
class AtomicSumInAnyOrder(Racing):
    def __call__(self, x: Array) -> Array:
        return sum(self.scheduler.permutation([tile.sum(1) for tile in column_tiles(x)]))


@wrong(SUM, "race")
class SumThatShouldRepeatUsesAtomics(AtomicSumInAnyOrder):
    pass


@wrong(ATOMIC_SUM, "race")
class SumLosesAnUpdateInOneCallOf20(Racing):
    def __call__(self, x: Array) -> Array:
        parts = np.array([tile.sum(1) for tile in column_tiles(x)])
        if len(parts) > 1 and self.scheduler.random() < 1 / 20:
            parts[tuple(self.scheduler.integers(parts.shape))] = 0
        return parts.sum(0)


@wrong(TRANSPOSE, "race")
class TransposeReadsBeforeItsBarrier(Racing):
    """One tile in 2,000 has an element left from the tile before."""

    def __call__(self, x: Array) -> Array:
        out = x.copy().reshape(-1)
        starts = np.arange(TILE**2, x.size, TILE**2)
        late = starts[self.scheduler.random(starts.size) < 1 / 2000]
        out[late] = out[late - TILE**2]
        return out.reshape(x.shape).T


@wrong(ADD, "race")
class AddIsReadBeforeItsLastBlockEnds(Racing):
    """In one call of 50, if there is more than one block."""

    def __call__(self, x: Array, y: Array) -> Array:
        out = x + y
        if x.size > 1024 and self.scheduler.random() < 1 / 50:
            out.reshape(-1)[(x.size - 1) // 1024 * 1024 :] = 0
        return out
