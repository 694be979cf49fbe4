"""The one call that the user gave, taken apart into named tensors and scalars."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from pytest_hwparity.checks.frameworks import Framework, Named, framework_of
from pytest_hwparity.inputs.shapes import Shape
from pytest_hwparity.tensors.convert import is_tensor, to_numpy
from pytest_hwparity.tensors.formats import Array, format_of
from pytest_hwparity.tensors.trees import map_leaves, named_leaves

__tracebackhide__ = True


class Example:
    """A tensor's name is its argument's, as in `x` or `cache.0`. A module's own are `parameter weight`."""

    def __init__(self, fn: Any, reference: Any, args: Any, kwargs: Mapping[str, Any] | None) -> None:
        if not callable(reference):
            raise TypeError(f"`reference` is a {type(reference).__name__}; pass a function or a module")
        if is_tensor(args):
            args = (args,)
        if not isinstance(args, tuple | list) or not isinstance(kwargs or {}, Mapping):
            raise TypeError(
                "give one call as a tuple of arguments and a dict of keywords, as in (x, w, 1e-6)"
            )
        self.fn, self.reference, self._keywords = fn, reference, dict(kwargs or {})
        self.positions = _names_of_positions(reference, fn, len(args), self._keywords)
        self._arguments = {**dict(zip(self.positions, args, strict=True)), **self._keywords}
        self._leaves = named_leaves(self._arguments)
        self.framework = framework_of([*self._leaves.values(), reference])

        #: The values of every tensor, on the host. They may share the user's memory, so none is written.
        self.arrays: dict[str, Array] = {}
        self.strides: dict[str, tuple[int, ...] | None] = {}
        self.needing_gradients: list[str] = []
        self._devices: list[str] = []
        self._frameworks: dict[str, Framework] = {}
        #: For each further place at which the example has one tensor: the first place.
        self._repeats: dict[str, str] = {}
        first_place: dict[int, str] = {}
        for name, leaf in self._leaves.items():
            if is_tensor(leaf) and first_place.setdefault(id(leaf), name) == name:
                self._add(name, leaf)
            elif is_tensor(leaf):
                self._repeats[name] = first_place[id(leaf)]
        #: The tensors among the arguments, as against those of a module.
        self.tensors = list(self.arrays)
        self.scalars = {name: leaf for name, leaf in self._leaves.items() if _is_number(leaf)}

        self.parameters: list[str] = []
        self.modules_agree = True
        self._states = self._pair_states()
        if not self.arrays:
            raise TypeError("the example holds no tensor; pass torch tensors or numpy arrays among `args`")

    @property
    def shapes(self) -> dict[str, Shape]:
        return {name: array.shape for name, array in self.arrays.items()}

    def name_of(self, argument: str | int) -> str:
        """An argument's name, from that or from its position."""
        by_position = dict(enumerate(self.positions))
        return by_position.get(argument, str(argument)) if isinstance(argument, int) else argument

    def tensors_named(self, arguments: bool | str | int | Collection[str | int]) -> list[str]:
        """True means all. The name of a list or dict of tensors covers each of them."""
        if isinstance(arguments, bool):
            return list(self.tensors) if arguments else []
        found = []
        for argument in [arguments] if isinstance(arguments, str | int) else arguments:
            covered = [name for name in self.tensors if f"{name}.".startswith(f"{self.name_of(argument)}.")]
            if not covered:
                raise ValueError(f"`inplace` names {argument!r}; choose from the tensors, {self.tensors}")
            found += covered
        return found

    def device(self) -> str:
        """The id of the device that holds the example. An accelerator counts before the host."""
        return max(self._devices, key=lambda device: (not device.endswith("cpu"), device != "cpu"))

    def floats(self, names: Collection[str]) -> list[str]:
        return [name for name in names if format_of(self.arrays[name].dtype).inexact]

    def left_alone(self) -> list[str]:
        """The parts of the call that no other value can be made up for."""
        found = [
            f"{name}, which is {leaf!r:.40}" if leaf is None or isinstance(leaf, str) else name
            for name, leaf in self._leaves.items()
            if name not in {*self.arrays, *self._repeats, *self.scalars}
        ]
        sequences = (name for name, value in self._arguments.items() if isinstance(value, tuple | list))
        return found + [f"the length of {name}" for name in sequences]

    def defaults(self) -> list[str]:
        """The reference's arguments that the example leaves out."""
        given = {*self.positions, *self._keywords}
        optional = (p for p in _signature(self.reference) if p.default is not p.empty and p.name not in given)
        return [f"{parameter.name}, which the example does not pass" for parameter in optional]

    def on_host(self, arrays: Mapping[str, Array]) -> dict[str, Any]:
        """Copies, each of the kind that the example has in its place."""
        return {
            name: self._frameworks[name].from_numpy(array)
            for name, array in arrays.items()
            if name in self._frameworks
        }

    def arguments(self, tensors: Named, scalars: Named) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The example's positional and keyword arguments, with these in place of its own."""
        given = {**tensors, **scalars, **{place: tensors[name] for place, name in self._repeats.items()}}
        leaves = (given.get(name, leaf) for name, leaf in self._leaves.items())
        arguments = map_leaves(lambda _: next(leaves), self._arguments)
        return tuple(arguments.pop(name) for name in self.positions), arguments

    @property
    def kernel_state(self) -> Mapping[str, str]:
        return self._states[0]

    def call_reference(self, tensors: Named, scalars: Named) -> dict[str, Any]:
        return self._call(self.reference, self._states[1], tensors, scalars)

    def call_kernel(self, kernel: Callable[..., Any], tensors: Named, scalars: Named) -> dict[str, Any]:
        return self._call(self.fn if self._states[0] else kernel, self._states[0], tensors, scalars)

    def _call(
        self, function: Any, state: Mapping[str, str], tensors: Named, scalars: Named
    ) -> dict[str, Any]:
        if state:
            own = {attribute: tensors[name] for attribute, name in state.items()}
            function = self._frameworks[next(iter(state.values()))].with_state(function, own)
        positional, keywords = self.arguments(tensors, scalars)
        outputs = named_leaves(function(*positional, **keywords))
        return {name: output for name, output in outputs.items() if output is not None}

    def _add(self, name: str, tensor: Any) -> None:
        framework = self._frameworks[name] = framework_of([tensor])
        try:
            self.arrays[name] = to_numpy(tensor)
        except TypeError as error:
            raise TypeError(f"the example's {name} cannot be used: {error}") from None
        self._devices.append(framework.device_of(tensor))
        self.strides[name] = framework.strides(tensor)
        if framework.needs_gradient(tensor):
            self.needing_gradients.append(name)

    def _pair_states(self) -> tuple[dict[str, str], dict[str, str]]:
        """For the kernel and the reference: the name of the tensor that stands for each attribute.

        Where the two modules correspond, both are given the reference's.
        """
        kernels, references = (framework_of([module]).state(module) for module in (self.fn, self.reference))
        of_kernel: dict[str, str] = {}
        of_reference: dict[str, str] = {}
        for noun, ours, theirs in zip(("parameter", "buffer"), kernels, references, strict=True):
            partners = _partners(ours, theirs, by_order=noun == "parameter")
            for attribute, tensor in theirs.items():
                self._add(of_reference.setdefault(attribute, f"{noun} {attribute}"), tensor)
            for attribute, tensor in ours.items():
                if attribute in partners:
                    of_kernel[attribute] = of_reference[partners[attribute]]
                else:
                    self._add(of_kernel.setdefault(attribute, f"the kernel's {noun} {attribute}"), tensor)
            if noun == "parameter":
                self.parameters = [of_reference[attribute] for attribute in partners.values()]
                self.modules_agree = len(partners) == len(ours) == len(theirs)
        shared = {*self.tensors, *self.parameters}
        self.needing_gradients = [name for name in self.needing_gradients if name in shared]
        self.buffers = [name for name in of_kernel.values() if name.startswith("buffer ")]
        return of_kernel, of_reference


def _partners(ours: Named, theirs: Named, *, by_order: bool) -> dict[str, str]:
    """By name. Parameters may also pair by order, and either all do or none."""

    def alike(pairs: Mapping[str, str]) -> dict[str, str]:
        return {
            a: b
            for a, b in pairs.items()
            if (ours[a].shape, ours[a].dtype) == (theirs[b].shape, theirs[b].dtype)
        }

    by_name = alike({name: name for name in ours if name in theirs})
    if not by_order:
        return by_name
    for pairs in (by_name, alike(dict(zip(ours, theirs, strict=False)))):
        if len(pairs) == len(ours) == len(theirs):
            return pairs
    return {}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.bool_ | np.integer | np.floating)


def _signature(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(getattr(function, "forward", function)).parameters.values())
    except (TypeError, ValueError):  # many built-in functions have none
        return []


def _names_of_positions(reference: Any, fn: Any, count: int, keywords: Collection[str]) -> list[str]:
    named = (
        [p.name for p in _signature(function) if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        for function in (reference, fn)
    )
    names = max(named, key=lambda found: min(len(found), count))[:count]
    names += [f"argument {position}" for position in range(len(names), count)]
    return [f"argument {position}" if name in keywords else name for position, name in enumerate(names)]
