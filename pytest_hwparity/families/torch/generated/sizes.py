"""Choosing sizes at which a problem fits. It is measured on torch's meta device, which allocates nothing."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import combinations
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

from pytest_hwparity.families.torch.generated.source import Size, SizedFile
from pytest_hwparity.guard.memory import growing_by_at_most
from pytest_hwparity.tensors.trees import named_leaves

Sizes = dict[Size, int]

#: Budgets, in elements. A problem within FITS keeps its sizes, and a larger one is shrunk to SMALL.
FITS, SMALL, MOST = 2**21, 2**16, 2**24
_FLOPS_FOR_AN_ELEMENT = 256
# For a problem that builds its inputs with numpy, which has no meta device: until it runs in so many
# bytes, all its large numbers are halved.
_MOST_BYTES, _LARGE = 1 << 30, 128
# Kernels tile a batch least, and are likeliest to be written for the sizes of their weights.
_SHRINK_A_BATCH, _SHRINK_A_WEIGHT = 64, 0.5
_FEWEST_IN_A_GROUP = 4


class _Placing(TorchFunctionMode):  # type: ignore[misc]
    """Overrides a device that the problem names itself, and notes the largest tensor."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device, self.largest = device, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = {key: self._device if key == "device" else value for key, value in (kwargs or {}).items()}
        if func in (torch.Tensor.cuda, torch.Tensor.cpu):
            return args[0]
        if func is torch.Tensor.to:
            args = [self._device if isinstance(one, str | torch.device) else one for one in args]
        if func is torch.Tensor.item and args[0].is_meta:
            return 1
        result = func(*args, **kwargs)
        if isinstance(result, torch.Tensor):
            self.largest = max(self.largest, result.numel())
        return result


@contextmanager
def placed_on(device: str) -> Iterator[_Placing]:
    with torch.device(device), _Placing(device) as placing:
        yield placing


class _Measure(NamedTuple):
    """The elements of the inputs, the weights and the largest tensor, or the arithmetic if that is more."""

    cost: float
    weights: int = 0
    #: The shapes of the inputs.
    shapes: tuple[tuple[int, ...], ...] = ()
    #: False if the forward pass needs real values, and so was measured only in part.
    complete: bool = False
    largest: int = 0


def _tensors(tree: Any) -> list[Any]:
    return [leaf for leaf in named_leaves(tree).values() if isinstance(leaf, torch.Tensor)]


def _measure(run: Callable[[], ModuleType], must_complete: bool) -> _Measure:
    flops = FlopCounterMode(display=False)
    with growing_by_at_most(_MOST_BYTES), torch.no_grad(), placed_on("meta") as placing:
        try:
            module = run()
            model, inputs = module.Model(*module.get_init_inputs()), module.get_inputs()
        except MemoryError:
            return _Measure(math.inf)
        try:
            with flops:
                model(*inputs)
            complete = True
        except Exception:
            if must_complete:
                raise
            complete = False
    weights = sum(tensor.numel() for tensor in (*model.parameters(), *model.buffers()))
    elements = weights + sum(tensor.numel() for tensor in _tensors(inputs)) + placing.largest
    cost = max(elements, flops.get_total_flops() / _FLOPS_FOR_AN_ELEMENT) + elements * 1e-6
    shapes = tuple(tuple(tensor.shape) for tensor in _tensors(inputs))
    return _Measure(cost, weights, shapes, complete, placing.largest)


def _half(size: int) -> int:
    """An odd size stays odd, so that it still ends in part of a tile."""
    return size // 2 | size % 2


@dataclass
class SizeChooser:
    source: SizedFile
    settings: Mapping[str, Any]
    _measured: dict[tuple[int, ...], _Measure | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.written: Sizes = {size: size.written for size in self.source.sizes}
        self._whole = _measure(lambda: self.source.run({}, self.settings), must_complete=False)
        #: The elements of the largest tensor, at the sizes that the problem wrote.
        self.largest = self._whole.largest

    def cost(self, sizes: Sizes) -> float:
        measure = self._measure(sizes)
        return measure.cost if measure else math.inf

    def shrunk(self, budget: float = SMALL) -> Sizes:
        """Halve the largest size, again and again, while the model still takes its inputs."""
        sizes = self.written
        if self._whole.cost <= FITS:
            return sizes
        while self.cost(sizes) == math.inf and (large := [size for size in sizes if sizes[size] > _LARGE]):
            sizes = self._halved(sizes, large)
        self._study(sizes)
        return self._halved_to(budget, sizes)

    def thinnest(self, shrunk: Sizes) -> Sizes:
        """Every size as small as it goes, which leaves the most room to stretch one. Weights keep theirs."""
        return self._halved_to(0, shrunk, [*self._of_weights, *self._counts])

    def _halved_to(self, budget: float, sizes: Sizes, fixed: Collection[Size] = ()) -> Sizes:
        while self.cost(sizes) > budget:
            moves = (move for move in self._moves(sizes) if not any(size in fixed for size in move))
            smaller = (self._halved(sizes, move) for move in moves)
            usable = (one for one in smaller if self._keeps_groups(one) and self.cost(one) < self.cost(sizes))
            if not (found := next(usable, None)):
                break
            sizes = found
        return sizes

    def stretched(self, shrunk: Sizes, budget: float) -> list[Sizes]:
        """For each size that shrank: sizes with that one as near to what the problem wrote as fits.

        A kernel that holds a row in one block is right when shrunk, and wrong on the problem itself.
        """
        found: list[Sizes] = []
        for size in (size for size in shrunk if shrunk[size] < size.written):
            if any(sizes[size] > shrunk[size] for sizes in found):
                continue
            equal = [
                other for other in shrunk if (other.written, shrunk[other]) == (size.written, shrunk[size])
            ]
            length = size.written
            while length > shrunk[size]:
                longer = (shrunk | dict.fromkeys(group, length) for group in ([size], equal))
                if fitting := next((sizes for sizes in longer if self.cost(sizes) <= budget), None):
                    found.append(fitting)
                    break
                length = _half(length) if length > 3 else 0
        return found

    def _measure(self, sizes: Sizes) -> _Measure | None:
        """None if the problem does not run at these sizes."""
        if (key := tuple(sizes.values())) not in self._measured:
            try:
                measure = _measure(lambda: self.source.run(sizes, self.settings), self._whole.complete)
            except Exception:
                measure = None
            self._measured[key] = measure
        return self._measured[key]

    def _halved(self, sizes: Sizes, which: list[Size]) -> Sizes:
        return sizes | {size: _half(sizes[size]) for size in which}

    def _study(self, sizes: Sizes) -> None:
        """What each number does, from what changes with it. One that changes nothing is no size."""
        self._urgency: dict[Size, float] = {}
        self._counts: list[Size] = []
        self._of_weights: list[Size] = []
        before = self._measure(sizes)
        for size in sizes if before else ():
            after = self._measure(self._halved(sizes, [size]))
            assert before
            if after == before:
                if not self._measure(sizes | {size: sizes[size] + 1}):  # it must divide another size
                    self._counts.append(size)
            elif not after or after.weights != before.weights:
                self._urgency[size] = _SHRINK_A_WEIGHT
                self._of_weights.append(size)
            else:
                pairs = zip(before.shapes, after.shapes, strict=False)
                is_batch = any(len(old) > 2 and old[0] != new[0] for old, new in pairs)
                self._urgency[size] = _SHRINK_A_BATCH if is_batch else 1

    def _keeps_groups(self, sizes: Sizes) -> bool:
        """A norm over a group of one element gives a constant, which would prove nothing."""
        return all(
            sizes[size] >= sizes[count] * min(size.written // count.written, _FEWEST_IN_A_GROUP)
            for count in self._counts
            for size in self._of_weights
            if size.written % count.written == 0
        )

    def _moves(self, sizes: Sizes) -> Iterator[list[Size]]:
        """Sizes to halve together, the best first. Equal ones stay equal where they can."""
        least: dict[float, int] = {_SHRINK_A_BATCH: 4}
        free = [size for size, urgency in self._urgency.items() if sizes[size] >= least.get(urgency, 16)]
        counts = [count for count in self._counts if sizes[count] >= 4]
        for size in sorted(free, key=lambda size: -sizes[size] * self._urgency[size]):
            equal = [other for other in free if (other.written, sizes[other]) == (size.written, sizes[size])]
            yield [other for other in equal if self._urgency[other] == self._urgency[size]]
            yield from (equal, [size], [size, *counts], [*equal, *counts])
        yield from map(list, combinations(free, 2))
        yield [*free, *counts]
