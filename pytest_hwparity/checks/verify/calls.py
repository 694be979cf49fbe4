"""A call is the example at some sizes, with some changes. Undoing them one by one shows which matters."""

from __future__ import annotations

import math
import zlib
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from pytest_hwparity.checks.cases import identical
from pytest_hwparity.checks.verify.dimensions import AllowedSizes, Dimensions, Sizes
from pytest_hwparity.checks.verify.domains import (
    ORDINARY,
    Floats,
    Impossible,
    Integers,
    Shapes,
    domain_of,
    is_constant,
)
from pytest_hwparity.checks.verify.example import Example
from pytest_hwparity.checks.verify.layouts import ROW_MAJOR, Layout, layout_of
from pytest_hwparity.tensors.convert import to_numpy
from pytest_hwparity.tensors.formats import FORMATS, Array

__tracebackhide__ = True

Kind = Literal[
    "round",
    "format",
    "layout",
    "scalar",
    "same",
    "no gradient",
    "backward",
    "upstream",
    "interleaved",
    "guards",
    "config",
]


@dataclass(frozen=True)
class Change:
    axis: str
    kind: Kind
    targets: tuple[str, ...]
    value: Hashable
    #: Both follow "when": the change, and the example's own way.
    words: str = field(compare=False)
    undone: str = field(compare=False)


@dataclass(frozen=True)
class Call:
    sizes: Sizes
    changes: tuple[Change, ...] = ()
    #: Tells apart two draws of one round.
    repeat: int = 0

    def having(self, *changes: Change) -> Call:
        return replace(self, changes=(*self.changes, *changes))

    def without(self, change: Change) -> Call:
        return replace(self, changes=tuple(other for other in self.changes if other != change))

    def settings(self, kind: Kind) -> dict[str, Any]:
        """What the changes of this kind give each of their targets."""
        return {name: one.value for one in self.changes if one.kind == kind for name in one.targets or [""]}


class Arguments(NamedTuple):
    arrays: dict[str, Array]
    scalars: dict[str, Any]
    layouts: dict[str, Layout]
    #: For a tensor that is another one passed again: that other.
    same: dict[str, str]
    needing_gradients: list[str]


class Calls:
    """The calls that can be made from one example. The reference is asked what it allows."""

    def __init__(self, example: Example, seed: int, sizes: AllowedSizes | None) -> None:
        """`sizes` is None if every shape is to stay as it is."""
        self.example, self._seed = example, seed
        self.domains = {name: domain_of(name, x, example.shapes) for name, x in example.arrays.items()}
        self.dimensions = Dimensions(example)
        self._layouts = {
            name: layout_of(x.shape, example.strides[name]) for name, x in example.arrays.items()
        }
        if sizes is not None:
            self.dimensions.find(self._accepts, self._ignores_at_full_size, sizes)
        whole = self.dimensions.of_example
        small = (self.dimensions.small(keeping) for keeping in (None, *reversed(range(len(whole)))))
        #: The sizes at which to vary the example, the best first.
        self.bases = [
            sizes
            for sizes in dict.fromkeys(small)
            if sizes != whole and self.dimensions.elements(sizes) <= 2**20
            if self._accepts(*self.dimensions.at(sizes))
        ] or [whole]

        self._shapes, tied = self.dimensions.at(self.bases[0])
        self._scalars = {**example.scalars, **tied}
        self._arrays = self._values(self._shapes, {})
        self._result = self._reference(self._arrays, self._scalars)
        if not self._same_result(self._arrays):
            raise ValueError(
                "the reference gives two results for one call, so it cannot say what is right; "
                "turn off its randomness, as with model.eval()"
            )
        for name in example.tensors:
            self._narrow(name)

    def arguments(self, call: Call) -> Arguments:
        """Raises `Impossible` if no values obey the example's rules at these sizes."""
        shapes, tied = self.dimensions.at(call.sizes)
        arrays, same = self._values(shapes, call.settings("round"), call.repeat), call.settings("same")
        with np.errstate(all="ignore"):
            arrays |= {
                name: arrays[name].astype(FORMATS[to].dtype) for name, to in call.settings("format").items()
            }
        layouts = {**self._layouts, **call.settings("layout")}
        arrays = {name: layouts[name].values(array) for name, array in arrays.items() if name not in same}
        scalars = {**self.example.scalars, **tied, **call.settings("scalar")}
        excused = {*call.settings("no gradient"), *same}
        wanted = [name for name in self.example.needing_gradients if name not in excused]
        wanted = [name for name in wanted if FORMATS[arrays[name].dtype.name].inexact]
        return Arguments(arrays, scalars, layouts, same, wanted)

    def describe(self, call: Call) -> str:
        arrays, scalars, layouts, same, _ = self.arguments(call)
        parts = [f"{name} the same tensor as {other}" for name, other in same.items()]
        for name in (name for name in self.example.tensors if name in arrays):
            array, layout = arrays[name], layouts[name]
            words = f"{name} {array.dtype.name} {array.shape}"
            if layout.strides(array.shape) != ROW_MAJOR.strides(array.shape):
                words += f" with strides {layout.strides(array.shape)}"
            parts.append(words + (f" at offset {layout.offset}" if layout.offset else ""))
        return ", ".join([*parts, *(f"{name} {value}" for name, value in scalars.items())])

    def describe_sizes(self, sizes: Sizes, beside: Sizes) -> str:
        shapes, others = (self.dimensions.at(each)[0] for each in (sizes, beside))
        changed = [name for name in self.example.tensors if shapes[name] != others[name]]
        return " and ".join(f"{name} has shape {shapes[name]}" for name in changed[:3])

    def ignores(self, scalar: str) -> bool:
        value = self._scalars[scalar]
        return all(self._same_result(self._arrays, {scalar: other}) for other in (value - 1, value + 1, 0))

    def has_integer_form(self) -> bool:
        """Whether the reference, which gives floats for floats, gives integers for integers."""
        floats = self.example.floats(self.example.tensors)
        if not floats or any(self.domains[name].is_restricted for name in floats):
            return False
        whole = {name: np.ones_like(self._arrays[name], np.int32) for name in floats}
        results = self._attempt({**self._arrays, **whole}, self._scalars) or {}
        kinds = {
            (FORMATS[self._result[n].dtype.name].kind, x.dtype.kind)
            for n, x in results.items()
            if n in self._result
        }
        return kinds == {("float", "i")}

    def may_repeat(self, name: str) -> bool:
        """Whether a tensor's rows may be one row, or its memory another tensor's."""
        domain = self.domains[name]
        is_tied = isinstance(domain, Integers) and (domain.needs_distinct or domain.extent.total)
        return not (domain.fixed or domain.rules or is_tied or f"changed {name}" in self._result)

    def interchangeable(self, one: str, other: str) -> bool:
        """Whether `one` can be passed in place of `other` too."""
        a, b = self.domains[one], self.domains[other]
        bounds = [(domain.low, domain.high) for domain in (a, b) if isinstance(domain, Floats)]
        alike = (a.example.shape, a.format) == (b.example.shape, b.format) and self._shapes[
            one
        ] == self._shapes[other]
        return alike and len(bounds) == 2 and bounds[0] == bounds[1]

    def _values(self, shapes: Shapes, rounds: Mapping[str, str], repeat: int = 0) -> dict[str, Array]:
        def draw(name: str) -> Array:
            # From the names, so that no other change alters a tensor's values.
            key = zlib.crc32(f"{name} {rounds.get(name)}".encode())
            rng = np.random.default_rng([self._seed, key, repeat])
            return self.domains[name].values(rng, shapes, rounds.get(name, ""))

        with np.errstate(all="ignore"):
            return {name: draw(name) for name in self.domains}

    def _reference(self, arrays: Mapping[str, Array], scalars: Mapping[str, Any]) -> dict[str, Array]:
        """Its outputs, and the arguments as it leaves them."""
        tensors = self.example.on_host(arrays)
        reference = partial(self.example.call_reference, scalars={**self.example.scalars, **scalars})
        outputs = self.example.framework.evaluate(reference, tensors)
        try:
            results = {name: to_numpy(output) for name, output in outputs.items()}
        except TypeError as error:
            raise TypeError(f"the reference returned something unusable ({error})") from None
        after = {name: to_numpy(tensors[name]) for name in self.example.tensors}
        return results | {f"changed {name}": after[name] for name in changed_among(after, arrays)}

    def _attempt(self, arrays: Mapping[str, Array], scalars: Mapping[str, Any]) -> dict[str, Array] | None:
        try:
            return self._reference(arrays, scalars)
        except Exception:
            return None

    def _accepts(self, shapes: Shapes, scalars: Mapping[str, int]) -> bool:
        try:
            return self._attempt(self._values(shapes, {}), scalars) is not None
        except Impossible:
            return False

    def _ignores_at_full_size(self, scalar: str) -> bool:
        arrays, value = self.example.arrays, self.example.scalars[scalar]
        return _alike(self._attempt(arrays, {}), self._attempt(arrays, {scalar: value // 2}))

    def _same_result(self, arrays: Mapping[str, Array], scalars: Mapping[str, Any] | None = None) -> bool:
        return _alike(self._result, self._attempt(arrays, {**self._scalars, **(scalars or {})}))

    def _allows(self, name: str, value: float) -> bool:
        """Whether the reference takes this value in every third place, and gives no more NaN for it."""
        array = self._arrays[name].copy()
        array.flat[::3] = value
        result = self._attempt({**self._arrays, name: array}, self._scalars)
        return result is not None and count_nans(result.values()) <= count_nans(self._result.values())

    def _narrow(self, name: str) -> None:
        domain, array = self.domains[name], self._arrays[name]
        if isinstance(domain, Floats) and not domain.fixed:
            if is_constant(array) or not np.isfinite(array).all():
                # A kernel may count on the zeros of an output or a workspace that the reference only writes.
                redrawn = self._values(self._shapes, {name: ORDINARY})
                domain.fixed = "the reference does not read it" * self._same_result(redrawn)
            if domain.format.kind == "float" and domain.least >= -1:
                domain.low = self._bound(name, -1, domain.least)
            if domain.format.kind == "float" and domain.most <= 1:
                domain.high = self._bound(name, 1, domain.most)
        elif isinstance(domain, Integers) and not domain.is_data:
            self._find_what_it_indexes(domain)

    def _bound(self, name: str, direction: int, extreme: float) -> float:
        """The farthest of infinity, 1, 0 and -1 in this direction to which the reference lets values go."""
        for bound, probe in ((math.inf, 8), (1, 0.95), (0, -0.05), (-1, -1.05)):
            if bound >= extreme * direction and self._allows(name, probe * direction):
                return bound * direction
        return extreme

    def _find_what_it_indexes(self, domain: Integers) -> None:
        name, array = domain.name, self._arrays[domain.name]
        sides = {slot: self._shapes[slot[0]][slot[1]] for slot in domain.extent.within}
        for side in sorted({side for side in sides.values() if side <= domain.format.max})[:4]:
            if self._allows(name, side - 1) and not self._allows(name, side):
                longer = (slot for slot in sides if self.example.shapes[slot[0]][slot[1]] > domain.high)
                domain.extent.indexes = [slot for slot in longer if sides[slot] == side]
                break
        if not (domain.distinct and array.ndim):
            return
        # A scatter gives one result whatever the order of its rows, unless two of them go to one place.
        axis = int(np.argmax(array.shape))

        def order_matters(indices: Array) -> bool:
            given = {**self._arrays, name: indices}
            own = self.example.shapes[name][axis]
            flipped = {
                other: np.flip(x, shape.index(own)) if own in (shape := self.example.shapes[other]) else x
                for other, x in given.items()
            }
            return not _alike(self._attempt(given, self._scalars), self._attempt(flipped, self._scalars))

        is_permutation = array.shape[axis] == array.size == domain.high - domain.low + 1 > 3
        repeats = np.full_like(array, array.flat[0])
        domain.needs_distinct = is_permutation or (order_matters(repeats) and not order_matters(array))


def changed_among(after: Mapping[str, Array], before: Mapping[str, Array]) -> list[str]:
    """The tensors that no longer hold what they were given."""
    return [name for name, array in after.items() if not identical(array, before[name])]


def count_nans(arrays: Collection[Array]) -> int:
    return sum(int(np.count_nonzero(array != array)) for array in arrays)


def _alike(one: Mapping[str, Array] | None, other: Mapping[str, Array] | None) -> bool:
    """The same but for the order of a sum."""
    if one is None or other is None or one.keys() != other.keys():
        return False
    for name, array in one.items():
        a, b = (x.astype(np.complex128 if np.iscomplexobj(x) else np.float64) for x in (array, other[name]))
        slack = 4 * FORMATS[array.dtype.name].epsilon if FORMATS[array.dtype.name].inexact else 0
        peak = np.abs(a).max(initial=0, where=np.isfinite(a))
        if a.shape != b.shape or not np.allclose(a, b, rtol=0, atol=slack * peak, equal_nan=True):
            return False
    return True
