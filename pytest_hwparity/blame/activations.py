"""Named activations, saved from any framework, as the reference."""

from __future__ import annotations

import heapq
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pytest_hwparity.blame.errors import ErrorLimits, is_float
from pytest_hwparity.blame.feeds import feeds_for
from pytest_hwparity.blame.interface import LayerGraph, Reference
from pytest_hwparity.blame.judging import Port
from pytest_hwparity.blame.options import Shapes
from pytest_hwparity.files.readers import read_file
from pytest_hwparity.files.stored import RawLayout
from pytest_hwparity.tensors.convert import to_numpy
from pytest_hwparity.tensors.formats import Array

_MOST_SIBLINGS = 8
#: A line passes near fewer points by chance.
_FEWEST_IN_A_CHANNEL = 4


class _Lazy(Mapping[str, Array]):
    def __init__(self, loaders: Mapping[str, Callable[[], Array]]) -> None:
        self._loaders = loaders

    def __getitem__(self, name: str) -> Array:
        return self._loaders[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._loaders

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaders)

    def __len__(self) -> int:
        return len(self._loaders)


def read_activations(source: str | os.PathLike[str] | Mapping[str, Any]) -> Mapping[str, Array]:
    """The tensors of a file or a mapping. Each is read when it is asked for, and not kept."""
    if isinstance(source, Mapping):
        return _Lazy({name: partial(to_numpy, tensor) for name, tensor in source.items()})
    return _Lazy({name: stored.load for name, stored in read_file(Path(source), RawLayout()).items()})


class SavedActivations(Reference):
    """A name is that of a tensor, of an operation, or of the PyTorch module that a run of them came from."""

    partial = True

    def __init__(self, graph: LayerGraph, source: Any) -> None:
        self._saved = read_activations(source)
        label = "a mapping" if isinstance(source, Mapping) else os.fspath(source)
        super().__init__(graph, {"model": label, "asked": "saved activations"})
        self._inputs = {
            spec.name: name for spec in graph.signature for name in sorted(spec.names) if name in self._saved
        }
        names = [name for name in self._saved if name not in self._inputs.values()]
        inside = _layers_by_module(graph)
        paired = _by_module(graph, inside, names)
        for folded, into in self._folded(names, paired, inside):
            paired[folded] = paired.pop(into)
            names.remove(into)
        paired |= _by_name(graph, names)
        self._names = {port: name for name, port in paired.items()}
        if not paired:
            some = [graph.names[index] for index, _ in graph.layers[-3:]]
            raise ValueError(
                f"nothing to compare: no tensor of {label} is named after a layer. It has names such as "
                f"{names[:3]}, and the model has {some}"
            )
        if unused := [name for name in names if name not in paired]:
            more = " and others" * (len(unused) > 5)
            self.notes.append(f"no layer was found for {len(unused):,} saved: {', '.join(unused[:5])}{more}")

    def _folded(
        self, names: Sequence[str], paired: Collection[str], modules: Collection[str]
    ) -> list[tuple[str, str]]:
        """Each module that left no layer as an exporter folded it into a sibling's weights, and that sibling.

        The sibling's layer then gives this module's result, as a convolution does that of its batch norm.
        """
        exported = {path[at:] for path in modules for at in range(len(path)) if path[at - 1] == "." or not at}
        siblings: dict[str, dict[str, int]] = defaultdict(dict)
        for at, name in enumerate(names):
            if name in paired:
                siblings[name.rpartition(".")[0]][name] = at
        found = []
        for at, name in ((at, name) for at, name in enumerate(names) if name not in exported):
            free = siblings[name.rpartition(".")[0]]
            # A file may not keep the order in which the modules ran.
            for other in heapq.nsmallest(_MOST_SIBLINGS, free, key=lambda other: abs(free[other] + 0.5 - at)):
                if _rescales_channels(self._saved[other], self._saved[name]):
                    found.append((name, other))
                    del free[other]
                    break
        return found

    def feeds(self, given: Any, shapes: Shapes, seed: int) -> list[Array]:
        """Those that the activations were computed from. Drawn ones would make every layer wrong."""
        stored = {ours: self._saved[theirs] for ours, theirs in self._inputs.items()}
        return feeds_for(self.graph.signature, given, shapes, None, stored)

    def outputs(self, feeds: Sequence[Array]) -> dict[int, Array]:
        ends = enumerate(self.graph.outputs)
        return {index: self._saved[self._names[port]] for index, port in ends if port in self._names}

    def matched(self) -> Collection[Port]:
        return self._names

    def tap(self, ports: Sequence[Port], feeds: Sequence[Array]) -> list[Array]:
        return [self._saved[self._names[port]] for port in ports]


def _by_name(graph: LayerGraph, names: Sequence[str]) -> dict[str, Port]:
    ports = {graph.names[port[0]]: port for port in reversed(graph.layers)}
    ports |= {name: port for port in graph.layers for name in graph.tensor_names(port)}
    for port, aliases in zip(graph.outputs, graph.output_aliases, strict=True):
        ports |= dict.fromkeys(aliases, port)
    return {name: ports[name] for name in names if name in ports}


def _rescales_channels(before: Array, after: Array) -> bool:
    """Whether `after` is another tensor, made by a gain and an offset for each index of axis 1."""
    if before.shape != after.shape or before.ndim < 2 or not (is_float(before) and before.size):
        return False
    if before.size < _FEWEST_IN_A_CHANNEL * before.shape[1] or np.array_equal(before, after):
        return False
    x, y = (np.moveaxis(side, 1, 0).reshape(side.shape[1], -1).astype(float) for side in (before, after))
    with np.errstate(all="ignore"):
        dx, dy = (side - side.mean(1, keepdims=True) for side in (x, y))
        gains = np.nan_to_num((dx * dy).sum(1, keepdims=True) / (dx * dx).sum(1, keepdims=True))
        return bool(np.abs(dy - gains * dx).mean() < ErrorLimits().rounding(after) * np.abs(y).mean())


def _layers_by_module(graph: LayerGraph) -> dict[str, list[Port]]:
    inside: dict[str, list[Port]] = defaultdict(list)
    for port in graph.layers:
        if port[0] in graph.from_values:
            for module in _modules_of(graph.names[port[0]], *graph.tensor_names(port)):
                inside[module].append(port)
    return dict(inside)


def _by_module(graph: LayerGraph, inside: Mapping[str, list[Port]], names: Sequence[str]) -> dict[str, Port]:
    """A module's result is the last layer under its path, if all its other layers lead to that one."""
    # OpenVINO names the last layer after its output, so the module before it may not really end there.
    in_modules = {port for ports in inside.values() for port in ports}
    renamed = (port for port in graph.outputs if graph.names[port[0]] in graph.output_names)
    unsure = set().union(*(graph.upstream(port, in_modules)[1] for port in renamed if port not in in_modules))
    paired = {}
    for name in names:
        # The exported model may have been wrapped in another, which adds to the start of each path.
        paths = [name] if name in inside else [path for path in inside if path.endswith(f".{name}")]
        # A module's second call is exported as `act_1`, and nothing says which of them was saved.
        if len(paths) != 1 or (f"{paths[0]}_1" in inside and f"{name}_1" not in names):
            continue
        *others, last = inside[paths[0]]
        before = graph.upstream(last)[0] - {last[0]}
        if last not in unsure and all(index in before for index, _ in others):
            paired[name] = last
    return paired


def _modules_of(*layer_names: str) -> set[str]:
    """`mlp` and `mlp.act`, for ONNX's `/mlp/act/Tanh` or OpenVINO's `__module.mlp.act/aten::tanh/Tanh`."""
    found = set()
    for name in layer_names:
        if scoped := re.match(r"__module\.([^/]+)/", name):
            path = scoped[1]
        else:
            parts = name.strip("/").split("/")[:-1]
            # The exporter repeats the name of a Sequential in its children's: /layer1/layer1.0/conv1.
            following = [*parts[1:], ""]
            path = ".".join(a for a, b in zip(parts, following, strict=False) if not b.startswith(f"{a}."))
        steps = path.split(".") if path else []
        found |= {".".join(steps[: depth + 1]) for depth in range(len(steps))}
    return found
