"""The calls to try along each axis."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice
from typing import Any, NamedTuple

import numpy as np

from pytest_hwparity.checks.frameworks import NUMPY
from pytest_hwparity.checks.verify.calls import Call, Calls, Change
from pytest_hwparity.checks.verify.dimensions import Sizes
from pytest_hwparity.checks.verify.domains import (
    LARGE_NEGATIVE,
    LARGE_POSITIVE,
    ORDINARY,
    Integers,
    is_constant,
)
from pytest_hwparity.checks.verify.layouts import GUARD, Guards, Layout, layout_of, other_layouts
from pytest_hwparity.inputs.rounds import ROUNDS

OPPOSED, FAR_ROWS, OTHER_FORMATS = "opposed", "far-rows", "other-formats"
#: Right arithmetic overflows on some rounds, and "normal" adds nothing to the example's own kind of values.
VALUE_ROUNDS = [*(name for name, kind in ROUNDS.items() if not kind.exact_only), OPPOSED]
#: The rounds whose faults need a row of many tiles.
_ROUNDS_FOR_LONG_ROWS = ("rising", "masked", "negative", "offset")
#: Tile edges and the widths of real models, those that differ most first.
_SIZES = (
    1,
    33,
    768,
    257,
    2,
    4099,
    129,
    384,
    1376,
    65,
    3,
    65537,
    31,
    1025,
    96,
    128,
    17,
    2048,
    513,
    40,
    64,
    256,
)
_MORE_SIZES = (5, 8, 16, 63, 127, 255, 512, 1024, 1536, 3072, 4096, 5120, 8193, 11008, 16385, 32769, 50257)
_SHAPE_CASES = 36
#: Beside one long dimension, the others shrink so that a call has about this many elements.
_ELEMENTS_BESIDE_A_LONG_AXIS = 2**14
_ELEMENTS_ON_A_SLOW_DEVICE = 2**13
#: Of one module's or one call's many tensors, so many are changed one at a time.
_MOST_TENSORS = 8
HUGE = 2**31
# The copies that the two sides and the protocol hold of a tensor past 2^31 elements.
_COPIES_OF_A_HUGE_CALL = 7

BACKWARD = Change("gradients", "backward", (), True, "the backward pass runs", "only the forward pass runs")
POISONED_ALLOCATIONS = Change(
    "memory",
    "guards",
    ("allocations",),
    Guards(GUARD, GUARD),
    "poison lies in and around what the kernel allocates",
    "memory is left as it comes",
)


class Planned(NamedTuple):
    axis: str
    call: Call
    #: Sizes to try in turn if these get no verdict.
    instead: Sequence[Sizes] = ()
    #: How many times the usual work it may take.
    weight: float = 1
    #: True if it runs even when its axis has had its share.
    required: bool = False


def with_config(call: Call, words: str) -> Call:
    """With poison, since freed memory may hold the right result from another configuration."""
    change = Change("configs", "config", (), words, words, "the configuration is left to the kernel")
    return call.without(POISONED_ALLOCATIONS).having(change, POISONED_ALLOCATIONS)


@dataclass
class Plan:
    calls: Calls
    base: Sizes
    left_out: Collection[str]
    budget: int
    seed: int
    #: For a simulator or a stand-in, on which a large call could pass for a hang.
    slow_device: bool = False
    #: For a device on which each shape costs a compilation.
    few_shapes: bool = False

    def __post_init__(self) -> None:
        self._example, self._dimensions = self.calls.example, self.calls.dimensions
        self._rng = np.random.default_rng(self.seed)
        self.left_alone: dict[str, list[str]] = {axis: [] for axis in AXES}
        self.not_run: dict[str, list[str]] = {axis: [] for axis in AXES}
        self._varied = [name for name in self._example.tensors if not self.calls.domains[name].fixed]
        #: What every variation starts from. A module's parameters need gradients even where only
        #: inference is meant, so they alone do not make the backward pass part of every call.
        self.trains = "gradients" not in self.left_out and any(
            name in self._example.tensors for name in self._example.needing_gradients
        )
        self.start = Call(self.base, (BACKWARD,) * self.trains)
        #: Sizes that are odd, unlike each other, and over a tile where the base is one.
        self._ragged = self._sizes(lambda position, size: (size * 5 // 4 + 2 * position + 2) | 1)
        self._long_rows = [self._beside(position, 259, elements=2**12) for position in range(len(self.base))]

    def variations(self, huge: bool, far: bool) -> list[Planned]:
        """Smallest first. `far` says that the device can put rows far apart."""
        planned = [case for axis, make in AXES.items() if axis not in self.left_out for case in make(self)]
        if huge and "shapes" not in self.left_out:
            planned += self._past_32_bits()
        if far and {"layouts", FAR_ROWS}.isdisjoint(self.left_out):
            planned += self._far_rows()
        unique: dict[Call, Planned] = {}
        for case in (case for case in planned if case.call != self.start):
            unique.setdefault(case.call, case)
        return sorted(unique.values(), key=lambda case: self._dimensions.elements(case.call.sizes))

    def is_too_slow(self, sizes: Sizes) -> bool:
        """The product of the sizes stands for the work of a matrix product."""
        elements, most = self._dimensions.elements, _ELEMENTS_ON_A_SLOW_DEVICE * self.budget
        large = elements(sizes) > max(most, 4 * elements(self.base))
        return self.slow_device and (large or math.prod(sizes) > max(most, 8 * math.prod(self.base)))

    def shapes(self) -> Iterator[Planned]:
        found = self._dimensions.found
        self.left_alone["shapes"] += self._dimensions.left_alone()
        if self.few_shapes and self.budget == 1:
            # The other axes use most of these too.
            unlike = [self._sizes(lambda *_: 1), self._ragged, *self._long_rows, self._beside(0, 1376)]
            yield from (Planned("shapes", self._drawn(sizes)) for sizes in dict.fromkeys(unlike))
            return
        wanted = [self._sizes(lambda *_: n) for n in (1, 2, 3)]  # noqa: B023
        wanted += [
            self._ragged,
            *self._long_rows,
            self._sizes(lambda position, _: (65, 40, 33)[position % 3] if position < 3 else 3),
        ]
        for sizes in wanted:
            yield Planned("shapes", self._drawn(sizes))
        count = max(12, _SHAPE_CASES // max(len(found), 1)) * self.budget
        for size in (*_SIZES, *_MORE_SIZES)[:count]:
            for position in range(len(found)):
                alone = self._sizes(lambda other, own: size if other == position else own)  # noqa: B023
                cheap = self._beside(position, size)
                fits = self._dimensions.elements(alone) <= 2**18
                yield Planned("shapes", self._drawn(cheap), [alone] * fits)
        if million := self._scaled_to(2**20, range(len(found))):
            # A product's work may grow with the square of that, and yet be small along one dimension.
            alone_at_a_million = (self._scaled_to(2**20, [position]) for position in range(len(found)))
            yield Planned("shapes", self._drawn(million), list(filter(None, alone_at_a_million)), weight=16)

    def in_whole(self, sizes: Sizes, tile: int) -> Sizes:
        """For a kernel that takes only whole tiles: an odd number of them, where the base has whole ones."""

        def rounded(position: int, own: int) -> int:
            unit = math.gcd(tile, own)
            return own if sizes[position] == own else (-(-sizes[position] // unit) | 1) * unit

        return self._sizes(rounded)

    def values(self) -> Iterator[Planned]:
        domains = self.calls.domains
        self.left_alone["values"] += [f"{name}: {d.fixed}" for name, d in domains.items() if d.fixed]
        distinct = (d.name for d in domains.values() if isinstance(d, Integers) and d.needs_distinct)
        self.left_alone["values"] += [f"{name} never repeats an index" for name in distinct]
        rounds = [name for name in VALUE_ROUNDS if name not in self.left_out] if self._varied else []
        floats = self._example.floats(self._varied) or self._varied
        for repeat in range(self.budget):
            for number, name in enumerate(rounds):
                ragged = replace(self.start, sizes=self._ragged, repeat=repeat)
                yield Planned("values", ragged.having(*self._round(name, self._varied)))
                if len(self._varied) > 1 and name != OPPOSED:
                    # Unusual values in every input can hide each other, as a tiny weight hides a tiny error.
                    one = floats[(number + repeat + self.seed) % len(floats)]
                    yield Planned(
                        "values", replace(self.start, repeat=repeat).having(*self._round(name, [one]))
                    )
        for sizes in self._long_rows:
            for name in (name for name in _ROUNDS_FOR_LONG_ROWS if name in rounds):
                yield Planned(
                    "values", replace(self.start, sizes=sizes).having(*self._round(name, self._varied))
                )
        if OTHER_FORMATS in self.left_out:
            return
        for name in self._example.floats(self._example.tensors)[:_MOST_TENSORS] if len(floats) > 1 else ():
            own = domains[name].format.name
            narrow = "float16" if self._example.framework is NUMPY else "bfloat16"
            if other := {"float32": narrow, "float16": "float32", "bfloat16": "float32"}.get(own):
                change = Change("values", "format", (name,), other, f"{name} is {other}", f"{name} is {own}")
                yield Planned("values", self.start.having(change))
        for fmt in ("int32", "int64") if "whole" in rounds and self.calls.has_integer_form() else ():
            words, tensors = f"the tensors are {fmt}", tuple(self._example.floats(self._example.tensors))
            change = Change("values", "format", tensors, fmt, words, "they are floats")
            yield Planned("values", Call(self.base, (change, *self._round("whole", self._varied))))

    def layouts(self) -> Iterator[Planned]:
        example, shapes = self._example, self._dimensions.at(self.base)[0]
        tensors = [name for name in example.tensors if example.arrays[name].size]
        self.left_alone["layouts"] += tensors[_MOST_TENSORS * self.budget :]
        for name in tensors[: _MOST_TENSORS * self.budget]:
            own = layout_of(example.shapes[name], example.strides[name])
            undone = f"{name} is contiguous" if own == Layout() else f"{name} has the example's strides"
            for words, layout in other_layouts(shapes[name]).items():
                # Equal rows would break the rules of indices, and could not be written to.
                repeats = layout.broadcast and not self.calls.may_repeat(name)
                if layout != own and not repeats:
                    change = Change("layouts", "layout", (name,), layout, f"{name} {words}", undone)
                    yield Planned("layouts", self._drawn(self.base).having(change))
        alike = (
            (a, b)
            for a, b in combinations(filter(self.calls.may_repeat, example.floats(tensors)), 2)
            if self.calls.interchangeable(a, b)
        )
        for a, b in islice(alike, 3 * self.budget):
            change = Change("layouts", "same", (b,), a, f"{a} and {b} are one tensor", "they are two tensors")
            yield Planned("layouts", self.start.having(change))

    def scalars(self) -> Iterator[Planned]:
        tied = self._dimensions.tied_scalars
        scalars = {name: value for name, value in self._example.scalars.items() if name not in tied}
        self.left_alone["scalars"] += [*self._example.left_alone(), *self._example.defaults()]
        self.left_alone["scalars"] += [f"{name}, which follows a size" for name in sorted(tied)]

        def change(name: str, value: Any) -> Change:
            own = scalars[name]
            value = type(own)(value)
            return Change("scalars", "scalar", (name,), value, f"{name} is {value}", f"{name} is {own}")

        changes = [change(name, other) for name in scalars for other in self._others(name, scalars[name])]
        for one in changes:
            yield Planned("scalars", self.start.having(one))
        flags = [one for one in changes if isinstance(one.value, bool | np.bool_)]
        pairs = ((a, b) for a, b in combinations(scalars, 2) if type(scalars[a]) is type(scalars[b]))
        swaps = [(change(a, scalars[b]), change(b, scalars[a])) for a, b in pairs if scalars[a] != scalars[b]]
        for together in [*swaps, *combinations(flags, 2)][: 8 * self.budget]:
            yield Planned("scalars", self.start.having(*together))
        # Some scalars matter only past the first tile, or where two sizes differ.
        for one in [*flags, *(changes[i] for i in self._rng.permutation(len(changes)))][: 8 * self.budget]:
            yield Planned("scalars", self._drawn(self._ragged).having(one))

    def gradients(self) -> Iterator[Planned]:
        wanted = self._example.needing_gradients
        if not wanted:
            self.left_alone["gradients"].append("no tensor of the example requires a gradient")
            return
        backward = Call(self.base, (BACKWARD,))
        yield Planned("gradients", backward)
        undone = "the upstream gradient is contiguous"
        for words, layout in _UPSTREAM_LAYOUTS.items():
            change = Change("gradients", "upstream", (), layout, f"the upstream gradient {words}", undone)
            yield Planned("gradients", backward.having(change))
        words, undone = "another forward pass runs before the backward pass", "none does"
        yield Planned(
            "gradients", backward.having(Change("gradients", "interleaved", (), True, words, undone))
        )
        for name in [*wanted[: 4 * self.budget], ""] if len(wanted) > 1 else [""]:
            others = tuple(other for other in wanted if other != name)
            words = f"only {name} requires a gradient" if name else "no tensor requires a gradient"
            change = Change("gradients", "no gradient", others, True, words, "the example's tensors all do")
            yield Planned("gradients", backward.having(change))

    def memory(self) -> Iterator[Planned]:
        # Poison in front of a tensor gives it an offset, which is for `layouts` to try first.
        guards = Guards(before=GUARD * ("layouts" not in self.left_out), after=GUARD)
        undone = POISONED_ALLOCATIONS.undone
        around_inputs = Change(
            "memory", "guards", ("inputs",), guards, "poison lies around each input", undone
        )
        for sizes in (self.base, self._ragged, *self._long_rows):
            if self._dimensions.elements(sizes) >= self._dimensions.elements(self.base):
                guarded = self._drawn(sizes).having(around_inputs)
                yield from [Planned("memory", guarded)] * (sizes in (self.base, self._ragged))
                yield Planned("memory", guarded.having(POISONED_ALLOCATIONS))

    def parameters(self) -> Iterator[Planned]:
        example = self._example
        if not example.modules_agree:
            self.not_run["parameters"].append(
                "the two sides' parameters do not pair up by name or by order, so each keeps its own"
            )
            return
        # A buffer with a pattern, such as a mask or a table, may be built into the kernel.
        buffers = [name for name in example.buffers if is_constant(example.arrays[name])]
        if names := tuple(example.floats([*example.parameters, *buffers])):
            change = Change(
                "parameters",
                "round",
                names,
                ORDINARY,
                "the parameters are drawn anew",
                "they are the module's own",
            )
            for repeat in range(2 * self.budget):
                yield Planned("parameters", replace(self.start, repeat=repeat).having(change))

    def configs(self, found: Mapping[str, Call]) -> Iterator[Planned]:
        """`found` has a call that meets each configuration. They are known only once the kernel has run."""
        pinned = [with_config(call, words) for words, call in found.items()]
        yield from (Planned("configs", call, weight=16, required=True) for call in pinned)
        long_rows = (self._beside(position, 1027, elements=2**11) for position in range(len(self.base)))
        for sizes in dict.fromkeys([self._ragged, *long_rows]):
            others = (replace(call, sizes=sizes) for call in pinned if call.sizes != sizes)
            yield from (Planned("configs", call) for call in others)

    def _far_rows(self) -> Iterator[Planned]:
        """The offsets that a contiguous tensor past 2^31 elements would have, without its elements.

        So only the first axis is spread, and over enough rows that offsets in a tile of 128 still fit.
        """
        shapes = self._dimensions.at(self.base)[0]
        tensors = [name for name in self._example.tensors if len(shapes[name]) > 1 and all(shapes[name])]
        for name in tensors[: 4 * self.budget]:
            words = f"{name} has rows so far apart that their offsets pass 2^31"
            change = Change("layouts", "layout", (name,), Layout(far=True), words, "its rows are adjacent")
            places = [place for place, one in enumerate(self._dimensions.found) if (name, 0) in one.members]
            choices = [*(self._beside(place, 131, elements=2**11) for place in places), self.base]
            choices = [sizes for sizes in choices if self._dimensions.at(sizes)[0][name][0] > 2]
            if choices:
                yield Planned(
                    "layouts", self._drawn(choices[0]).having(change), choices[1:], 16, required=True
                )

    def _round(self, name: str, tensors: Collection[str], axis: str = "values") -> list[Change]:
        changes = []
        for position, tensor in enumerate(tensors):
            own = (LARGE_POSITIVE, LARGE_NEGATIVE)[position % 2] if name == OPPOSED else name
            kinds = {
                ORDINARY: "new values like the example's",
                LARGE_POSITIVE: "values near 4",
                LARGE_NEGATIVE: "values near -4",
            }
            words = kinds.get(own) or f'round "{own}" ({ROUNDS[own].description})'
            domain = self.calls.domains[tensor]
            if domain.is_restricted and own != ORDINARY:
                words += ", as far as the example's rules allow"
            if tensor not in self._example.floats(tensors):
                words = "new values in the example's range"
            changes.append(
                Change(
                    axis,
                    "round",
                    (tensor,),
                    own,
                    f"{tensor} holds {words}",
                    f"{tensor} holds the example's values",
                )
            )
        return changes

    def _drawn(self, sizes: Sizes) -> Call:
        """With new values, since a tensor of ones would hide a wrong index."""
        changes = self._round(ORDINARY, self._varied) if "values" not in self.left_out else []
        return replace(self.start, sizes=sizes).having(*changes)

    def _sizes(self, size_of: Callable[[int, int], int]) -> Sizes:
        pairs = enumerate(zip(self._dimensions.found, self.base, strict=True))
        return tuple(found.nearest(size_of(position, size)) for position, (found, size) in pairs)

    def _beside(self, position: int, size: int, elements: int = _ELEMENTS_BESIDE_A_LONG_AXIS) -> Sizes:
        elements //= 8 if self.slow_device else 1
        for most in (math.inf, 32, 16, 8, 4, 2):
            sizes = self._sizes(lambda other, own: size if other == position else int(min(own, most)))  # noqa: B023
            if self._dimensions.elements(sizes) <= max(elements, self._dimensions.elements(self.base)):
                break
        return sizes

    def _scaled_to(self, elements: int, positions: Collection[int]) -> Sizes | None:
        """The least sizes at which a tensor has more than this many elements, with only these growing."""

        def grown(scale: float) -> Sizes:
            return self._sizes(
                lambda position, size: math.ceil(size * scale) if position in positions else size
            )

        def enough(scale: float) -> bool:
            shapes = self._dimensions.at(grown(scale))[0]
            return any(math.prod(shapes[name]) > elements for name in self._example.tensors)

        low, high = 1.0, float(elements) * 2
        if not enough(high):
            return None
        while high > low * 1.001:
            middle = math.sqrt(low * high)
            low, high = (low, middle) if enough(middle) else (middle, high)
        return grown(high)

    def _past_32_bits(self) -> list[Planned]:
        def size_in_bytes(sizes: Sizes) -> int:
            shapes = self._dimensions.at(sizes)[0]
            return sum(
                math.prod(shapes[name]) * array.itemsize for name, array in self._example.arrays.items()
            )

        candidates = (self._scaled_to(HUGE + HUGE // 2048, [position]) for position in range(len(self.base)))
        sizes = min(filter(None, candidates), key=size_in_bytes, default=None)
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if sizes and size_in_bytes(sizes) * _COPIES_OF_A_HUGE_CALL <= memory:
            drawn = self._round(ORDINARY, self._varied)  # so that indices reach the far end
            return [Planned("shapes", Call(sizes, tuple(drawn)), weight=math.inf)]
        need = (
            f"it needs {size_in_bytes(sizes) * _COPIES_OF_A_HUGE_CALL >> 30} GiB"
            if sizes
            else "no size can grow"
        )
        self.not_run["shapes"].append(f"a tensor past 2^31 elements: {need}")
        return []

    def _others(self, name: str, value: Any) -> list[Any]:
        if isinstance(value, bool | np.bool_):
            return [not value]
        if isinstance(value, float | np.floating):
            others = [0.0, 1.0, 2.0, -value, -1.0, value * 0.37, value * 2.5]
        elif self.calls.ignores(
            name
        ):  # a setting, such as a block's size, for which 0 may mean an endless loop
            others = [other for other in (1, value - 1, value + 1, value * 2, value // 2) if other > 0]
        else:
            # Elsewhere -1 is a code of the kernel's own, such as "no window".
            signed = value < 0 or name.partition(".")[0] in ("dim", "axis", "dims", "axes")
            others = [n for n in (0, 1, value - 1, value + 1, value * 2 + 1, -1) if n >= 0 or signed]
        return [other for other in dict.fromkeys(others) if other != value]


_UPSTREAM_LAYOUTS: dict[str, Callable[[int], Layout]] = {
    "is broadcast, as sum().backward() gives it": lambda rank: Layout(broadcast=tuple(range(rank))),
    "is a transposed view": lambda rank: Layout(tuple(reversed(range(rank)))),
    "takes every second element of its buffer": lambda rank: Layout(step=2, offset=1),
}

#: At one size, the cases run in this order.
AXES: dict[str, Callable[[Plan], Iterator[Planned]]] = {
    "shapes": Plan.shapes,
    "gradients": Plan.gradients,
    "parameters": Plan.parameters,
    "scalars": Plan.scalars,
    "layouts": Plan.layouts,
    "values": Plan.values,
    "memory": Plan.memory,
    "configs": lambda plan: iter(()),
}
