"""Moving a kernel's inputs and outputs, which may be nested, to and from a device."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from pytest_hwparity.checks.poison import output_poison
from pytest_hwparity.device import Device
from pytest_hwparity.numerics.convert import to_numpy
from pytest_hwparity.numerics.trees import map_leaves, named_leaves

#: Keyword arguments of `Device.upload`, by the position or key of an input. "*" stands for every input.
UploadOptions = Mapping[Any, Mapping[str, Any]]


class Buffers:
    def __init__(self, device: Device, options: UploadOptions | None = None) -> None:
        self._device, self._options = device, options or {}

    def upload(self, values: Any) -> Any:
        """The inputs on the device, each with its own options."""
        __tracebackhide__ = True
        options = iter(_options_of_each(list(named_leaves(values)), self._options))
        return map_leaves(lambda array: self._device.upload(array, **next(options)), values)

    def download(self, outputs: Any, source: str) -> Any:
        __tracebackhide__ = True
        if not named_leaves(outputs):
            raise TypeError(f"{source} returned no outputs, so nothing can be compared; return its results")
        remedy = "return device tensors, also those written in place"
        return _convert(self._device.download, outputs, source, remedy)

    def write(self, tensors: Any, arrays: Any) -> None:
        for tensor, array in zip(named_leaves(tensors).values(), named_leaves(arrays).values(), strict=True):
            self._device.write(tensor, array)

    def poison(self, outputs: Any, like: Any, right: Any) -> None:
        avoid = named_leaves(right)
        self.write(outputs, [output_poison(x, avoid.get(name, x)) for name, x in named_leaves(like).items()])

    def soil_free_memory(self, right: Any) -> None:
        """Allocators hand back what was freed last, which may be a temporary that held the right answer."""
        poisons = [output_poison(output, output) for output in named_leaves(right).values()]
        map_leaves(self._device.upload, poisons * 3)


def _options_of_each(names: list[str], options: UploadOptions) -> list[dict[str, Any]]:
    """A key that names a list or dict of inputs covers all of them, and the narrower key wins."""
    __tracebackhide__ = True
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
    return list(chosen.values())


def host_copies(tree: Any, source: str, remedy: str) -> Any:
    """Private numpy copies of what a user's function returned."""
    __tracebackhide__ = True
    return _convert(_host_copy, tree, source, remedy)


def _host_copy(tensor: Any) -> Any:
    array = to_numpy(tensor)
    return array.astype(array.dtype.newbyteorder("="), order="C")


def _convert(convert: Callable[[Any], Any], tree: Any, source: str, remedy: str) -> Any:
    __tracebackhide__ = True
    try:
        return map_leaves(convert, tree)
    except TypeError as error:
        raise TypeError(f"{source} returned something unusable ({error}); {remedy}") from None
