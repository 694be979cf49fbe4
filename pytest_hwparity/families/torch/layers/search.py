"""`hw.check_layers` on PyTorch: from the user's arguments to the verdict."""

from __future__ import annotations

import copy
import fnmatch
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from pytest_hwparity.blame.activations import read_activations
from pytest_hwparity.blame.causes import MOST_EXPLAINED
from pytest_hwparity.blame.judging import Layer
from pytest_hwparity.blame.outputs import OutputCheck
from pytest_hwparity.blame.search import assert_judged
from pytest_hwparity.device import DeviceInfo
from pytest_hwparity.families.torch.layers.comparing import Finding, ModuleComparison, TorchOptions
from pytest_hwparity.families.torch.layers.internals import children_of, survives_copying, unwrapped
from pytest_hwparity.families.torch.layers.models import Model, devices_of, floating_dtype
from pytest_hwparity.families.torch.layers.pairing import ROOT, output_name
from pytest_hwparity.families.torch.layers.precisions import FLOATS, QUANTISED, ModuleFormats, stored_formats
from pytest_hwparity.families.torch.layers.values import Store
from pytest_hwparity.report.page import require_extra
from pytest_hwparity.tensors.convert import type_name
from pytest_hwparity.tensors.formats import Array

# Keeps pytest from printing a device tensor, which can hang.
__tracebackhide__ = True

Reference = Model | Mapping[str, Array]

_MOST_DRAWN = 24


def check_layers(info: DeviceInfo, model: Any, reference: Any, inputs: Any, **given: Any) -> dict[str, Any]:
    options = _options(given)
    notes: list[str] = []
    with torch.inference_mode(False), closing(Store(options.memory)) as store:
        tested, other = _sides(torch.device(info.name), model, reference, inputs, notes)
        for pattern in options.whole:
            if not fnmatch.filter(tested.modules, pattern):
                raise ValueError(f"whole: no module is named {pattern!r}")
        search = _Search(tested, other, options, store, notes)
        comparison, layers = search.comparison, search.layers()
        check = _output_check(
            comparison,
            options,
            _described(tested, comparison.precision) | {"hardware": info.description},
            _about_reference(other, reference),
        )
        if check.errors and not any(layer.over for layer in layers):
            check.rounded = comparison.rounded_outputs()
    if [layer.name for layer in layers] == [""] and children_of(model) and not tested.compiled:
        notes.append("no module inside the model could be paired, so it is judged as a whole")
    if not (layers or check.expected):
        raise ValueError(_nothing_to_compare(comparison, other))
    return assert_judged(check, layers, options, unmatched=comparison.unmatched, notes=notes)


def _options(given: dict[str, Any]) -> TorchOptions:
    if isinstance(given.get("whole"), str):
        given = given | {"whole": [given["whole"]]}
    options = TorchOptions(**given)
    if options.precision not in (None, *FLOATS, *QUANTISED):
        raise ValueError(
            f"precision must be one of {', '.join([*FLOATS, *QUANTISED])}, not {options.precision!r}"
        )
    if options.html:
        require_extra("html", "jinja2")
    return options


def _sides(
    device: torch.device, model: Any, reference: Any, inputs: Any, notes: list[str]
) -> tuple[Model, Reference]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model must be a torch.nn.Module, not a {type_name(model)}")
    if not isinstance(reference, nn.Module | Mapping | str | os.PathLike):
        raise TypeError(
            "the reference must be a torch.nn.Module, or named activations in a file or a dict, "
            f"not a {type_name(reference)}"
        )
    modules = [side for side in (model, reference) if isinstance(side, nn.Module)]
    for tensor in (tensor for side in modules for tensor in (*side.parameters(), *side.buffers())):
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise ValueError("a model has weights without values; load them, or run its lazy modules once")
    arguments = _arguments(inputs)
    formats = {floating_dtype(side) for side in modules} | (set() if len(modules) == 2 else {torch.float32})
    tested = Model(_on(device, model), arguments, device, formats)
    if not isinstance(reference, nn.Module):
        return tested, read_activations(reference)
    other = Model(reference, arguments, next(iter(devices_of(reference)), torch.device("cpu")), formats)
    if tested.root is reference and other.device.type == device.type:
        notes.append("both sides are one model on one device: this shows only that it repeats")
    tested.align_with(other)
    other.align_with(tested)
    return tested, other


def _on(device: torch.device, model: nn.Module) -> nn.Module:
    """`model`, or a copy if it is elsewhere: the result must be of the device that it names."""
    places = {(place.type, place.index or 0) for place in devices_of(model)}
    if not places or (device.type, device.index or 0) in places:
        return model
    if not all(map(survives_copying, model.modules())):
        raise ValueError(
            f"the model is not on {device}, and a copy would lose a compiled or replaced forward; "
            "move it there first, with model.to(hw.handle)"
        )
    return copy.deepcopy(model).to(device)


def _arguments(inputs: Any) -> dict[int | str, Any]:
    if isinstance(inputs, Tensor):
        return {0: inputs}
    if isinstance(inputs, tuple | list):
        return dict(enumerate(inputs))
    if isinstance(inputs, Mapping) and all(isinstance(key, str) for key in inputs):
        return dict(inputs)
    raise TypeError(
        "inputs must be a tensor, a tuple of arguments or a dict of keyword arguments, "
        f"not a {type_name(inputs)}"
    )


class _Search:
    """Compares the two sides, and again with what is opaque opened up, if that is where the fault is."""

    def __init__(
        self, model: Model, reference: Reference, options: TorchOptions, store: Store, notes: list[str]
    ) -> None:
        self._model, self._reference, self._options, self._store = model, reference, options, store
        self._notes = notes
        self._sides = [side for side in (model, reference) if isinstance(side, Model)]
        self.comparison = self._compare()
        if any(side.drew_random_numbers and _is_training(side.root) for side in self._sides):
            notes.append("the models were run in eval mode, as they draw random numbers in training mode")
            for side in self._sides:
                side.in_eval_mode = True
            self.comparison = self._compare()
        self._findings = self._explained(self.comparison)
        self._open_fused_layers()
        self._open_compiled_modules()

    def layers(self) -> list[Layer]:
        """A shared module has one, its worst."""
        ranked = sorted(self._findings.values(), key=lambda found: found.excess)
        return sorted(
            {found.layer.name: found.layer for found in ranked}.values(), key=lambda layer: layer.port
        )

    def _compare(self) -> ModuleComparison:
        return ModuleComparison(self._model, self._reference, self._options, self._store)

    def _explained(self, comparison: ModuleComparison) -> dict[str, Finding]:
        wrong, draw = comparison.wrong(), bool(self._options.html)
        worst_first = sorted(wrong, key=lambda name: -wrong[name].layer.local)
        for name in worst_first[: _MOST_DRAWN if draw else MOST_EXPLAINED]:
            comparison.explain(name, draw)
        return dict(comparison.findings)

    def _wrong(self, findings: Mapping[str, Finding]) -> dict[nn.Module, str]:
        return {self._model.modules[name]: name for name, found in findings.items() if found.layer.over}

    def _open_fused_layers(self) -> None:
        """On its fast path, torch's own transformer layer calls none of its modules."""
        fused = (nn.TransformerEncoder, nn.TransformerEncoderLayer)
        wrong = {name for module, name in self._wrong(self._findings).items() if isinstance(module, fused)}
        if not wrong or not torch.backends.mha.get_fastpath_enabled():
            return
        with _without_fast_path():
            findings = self._explained(self._compare())
        if self._wrong(findings):
            self._findings = findings
            return
        for name in wrong:
            self._findings[name].layer.detail = "it is wrong only on torch's fused fast path"

    def _open_compiled_modules(self) -> None:
        """Compiles the children of each wrong module alone, until none of a module's children is wrong."""
        parts = self._model.compiled
        wrong = {module: name for module, name in self._wrong(self._findings).items() if module in parts}
        if not wrong:
            return
        self._model.recompiled = {}
        if self._wrong(findings := self._explained(self._compare())):
            self._notes.append("the model is wrong without torch.compile too, and was judged without it")
            self._findings = findings
            return
        while wrong:
            inside = {module: list(_callable_children(module)) for module in wrong}
            parts = {child: parts[module] for module, children in inside.items() for child in children}
            self._model.recompiled = parts
            findings = self._explained(self._compare()) if parts else {}
            deeper = {module: name for module, name in self._wrong(findings).items() if module in parts}
            for module, name in wrong.items():
                if deeper.keys().isdisjoint(inside[module]):
                    alone = ", and none of its modules is when compiled alone" * bool(inside[module])
                    self._findings[name].layer.detail = f"it is wrong only when compiled{alone}"
                else:
                    del self._findings[name]
            self._findings |= {
                name: found for name, found in findings.items() if self._model.modules[name] in parts
            }
            wrong = deeper


def _is_training(model: nn.Module) -> bool:
    return any(module.training for module in model.modules())


def _callable_children(module: nn.Module) -> Iterator[nn.Module]:
    for _, child in children_of(module):
        if getattr(child.forward, "__func__", None) is nn.Module.forward:  # a list or a dict of modules
            yield from _callable_children(child)
        else:
            yield child


@contextmanager
def _without_fast_path() -> Iterator[None]:
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(True)


def _output_check(
    comparison: ModuleComparison, options: TorchOptions, tested: dict[str, Any], reference: dict[str, Any]
) -> OutputCheck:
    root, expected = comparison.tape[ROOT], comparison.pairing.outputs
    return OutputCheck(
        [output_name(place) for place in root.returned],
        {index: kept.load() for index, kept in enumerate(root.returned.values())},
        {index: expected[place] for index, place in enumerate(root.returned) if place in expected},
        options,
        tested,
        reference,
        feeds=[kept.load() for kept in root.given.values()],
        spare=[output_name(place) for place in expected if place not in root.returned],
        partial="device" not in reference,
        draw=bool(options.html),
    )


def _described(model: Model, precision: ModuleFormats) -> dict[str, Any]:
    return {
        "model": "compiled " * (model.root in model.compiled) + type(unwrapped(model.root)).__name__,
        "asked": f"torch:{model.device}",
        "device": f"torch:{model.device}",
        "runtime": f"torch {torch.__version__}",
        "precision": str(precision),
    }


def _about_reference(reference: Reference, given: Any) -> dict[str, Any]:
    if isinstance(reference, Model):
        return _described(reference, ModuleFormats.narrowest(stored_formats(reference.root)))
    return {
        "model": "a dict" if isinstance(given, Mapping) else os.fspath(given),
        "asked": "named activations",
    }


def _nothing_to_compare(comparison: ModuleComparison, reference: Reference) -> str:
    if isinstance(reference, Model):
        return "nothing to compare: the two models return no tensor in the same place"
    reasons = [f"{name} ({reason})" for name, reason in comparison.unmatched.items()]
    return (
        f"nothing to compare: no activation has a module's name and shape. The activations start with "
        f"{list(reference)[:3]}, and the modules with {', '.join(reasons[:3]) or 'the model itself (output)'}"
    )
