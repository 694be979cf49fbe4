"""Moving a kernel's tensors to and from a device, and poisoning them so that nothing is right by luck."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pytest_hwparity.device import Device
from pytest_hwparity.numerics.comparison import TensorComparison
from pytest_hwparity.tensors.convert import to_numpy
from pytest_hwparity.tensors.formats import Array, format_of
from pytest_hwparity.tensors.trees import map_leaves, named_leaves

__tracebackhide__ = True

#: Keyword arguments of `Device.upload`, by the position or key of an input. "*" stands for every input.
UploadOptions = Mapping[Any, Mapping[str, Any]]


class Buffers:
    """Inputs are held by name, in flat dicts. Outputs keep the nesting that the kernel gave them."""

    def __init__(self, device: Device, options: UploadOptions | None = None) -> None:
        self._device, self._options = device, options or {}
        #: Results that have been downloaded: a copy on the device, and the one on the host.
        self._known: list[tuple[Any, Array]] = []

    def upload(self, arrays: Mapping[str, Array]) -> dict[str, Any]:
        options = _options_by_input(list(arrays), self._options)
        return {name: self._upload_one(name, array, options[name]) for name, array in arrays.items()}

    def _upload_one(self, name: str, array: Array, options: Mapping[str, Any]) -> Any:
        return self._device.upload(array, **options)

    def download(self, outputs: Any, source: str = "the kernel") -> Any:
        if not named_leaves(outputs):
            raise TypeError(f"{source} returned no outputs, so nothing can be compared; return its results")
        remedy = "return device tensors, also those written in place"
        return _convert(self._download_one, outputs, source, remedy)

    def _download_one(self, tensor: Any) -> Array:
        if self._known and (duplicate := self._device.duplicate(tensor)) is not None:
            for known, array in self._known:
                if identical(duplicate, known):
                    return array.copy()
        return self._device.download(tensor)

    def remember(self, outputs: Any, downloaded: Any) -> None:
        """From now on, a result that the device can show to have the same bits is not downloaded."""
        for tensor, array in zip(*(named_leaves(x).values() for x in (outputs, downloaded)), strict=True):
            if (duplicate := self._device.duplicate(tensor)) is not None:
                self._known.append((duplicate, array))

    def snapshot(self, tensor: Any) -> Any:
        """What `tensor` holds now: on the device if it can be compared there, and else on the host."""
        duplicate = self._device.duplicate(tensor)
        return self._device.download(tensor) if duplicate is None else duplicate

    def write(self, tensors: Mapping[str, Any], arrays: Mapping[str, Array]) -> Mapping[str, Any]:
        """The tensors that now hold `arrays`: the same ones, unless the device's are immutable."""
        if self._device.immutable:
            return self.upload(arrays)
        for name, tensor in tensors.items():
            self._device.write(tensor, arrays[name])
        return tensors

    def poison_inputs(self, tensors: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        if not self._device.immutable:
            self.write(tensors, {name: input_poison(array) for name, array in arrays.items()})

    def poison_outputs(self, outputs: Any, like: Any, right: Any) -> None:
        if not self._device.immutable:
            avoid, held = named_leaves(right), named_leaves(like)
            poison = {name: output_poison(array, avoid.get(name, array)) for name, array in held.items()}
            self.write(named_leaves(outputs), poison)

    def poison_free_memory(self, right: Any) -> None:
        """Allocators hand back what was freed last, which may be a temporary that held the right answer."""
        poisons = [output_poison(output, output) for output in named_leaves(right).values()]
        map_leaves(self._device.upload, poisons * 3)


def _options_by_input(names: list[str], options: UploadOptions) -> dict[str, dict[str, Any]]:
    """A key that names a list or dict of inputs covers all of them, and the narrower key wins."""
    if not isinstance(options, Mapping) or not all(isinstance(one, Mapping) for one in options.values()):
        raise TypeError(
            '`upload` maps inputs to their options, as in upload={0: {"dtype": "bfloat16"}}; '
            'the key "*" stands for every input'
        )
    chosen = {name: dict(options.get("*", {})) for name in names}
    for key in sorted(options.keys() - {"*"}, key=lambda key: len(str(key))):
        covered = [name for name in names if f"{name}.".startswith(f"{key}.")]
        if not covered:
            raise ValueError(f"`upload` names {key!r}; choose from the inputs, {names}")
        for name in covered:
            chosen[name].update(options[key])
    return chosen


def host_copies(tree: Any, source: str, remedy: str) -> Any:
    """Private, row-major numpy copies of what a user's function returned."""

    def copy(tensor: Any) -> Array:
        array = to_numpy(tensor)
        return array.astype(array.dtype.newbyteorder("="), order="C")

    return _convert(copy, tree, source, remedy)


def _convert(convert: Callable[[Any], Any], tree: Any, source: str, remedy: str) -> Any:
    try:
        return map_leaves(convert, tree)
    except TypeError as error:
        raise TypeError(f"{source} returned something unusable ({error}); {remedy}") from None


def identical(one: Any, other: Any) -> bool:
    """Whether two trees of tensors hold the same bits in the same shapes. It stays where they both are."""
    ours, theirs = named_leaves(one), named_leaves(other)
    return ours.keys() == theirs.keys() and all(_same_bits(ours[name], theirs[name]) for name in ours)


def _same_bits(a: Any, b: Any) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    if isinstance(a, np.ndarray | np.generic) and a.nbytes <= 1 << 20:
        return bool(a.tobytes() == b.tobytes())
    with np.errstate(all="ignore"):
        return 0 in a.shape or TensorComparison(a, b).screen.same_bits()


def output_poison(like: Array, right: Array) -> Array:
    """Values of `like`'s shape and format that no check can mistake for `right`."""
    fmt = format_of(like.dtype)
    if right.shape != like.shape:
        right = like
    with np.errstate(all="ignore"):
        if fmt.has_nan:
            return np.where(right != right, np.ones((), fmt.dtype), np.array(np.nan).astype(fmt.dtype))
        low, high = np.array(fmt.min).astype(fmt.dtype), np.array(fmt.max).astype(fmt.dtype)
        return np.where(right.real.astype(np.float64) > (fmt.min + fmt.max) / 2, low, high)


def input_poison(values: Array) -> Array:
    """Values that differ from `values` everywhere. Integers stay in their range: they may be indices."""
    fmt = format_of(values.dtype)
    if fmt.kind != "int" or values.size == 0:
        return output_poison(values, values)
    low, high = int(values.min()), int(values.max())
    if low == high:
        return np.full_like(values, low - 1 if low > 1 or low == fmt.max else low + 1)
    poison: Array = np.where(values == values.min(), values.max(), values.min())
    return poison.astype(fmt.dtype)


def harmless_variant(values: Array, variant: int) -> Array:
    """Other values that are as safe to run as `values`: floats keep their signs, zeros and order."""
    fmt = format_of(values.dtype)
    if not fmt.inexact:
        return np.roll(values, variant) if values.ndim else values
    with np.errstate(all="ignore"):
        return np.asarray(values * np.array(0.5**variant).astype(fmt.dtype), dtype=fmt.dtype)
