"""Seeing into a torch reference, for checks/limits.

The reference runs once, and a tape records its operators, those of the backward pass too. A trial replays
them on float64 shadows. A shadow belongs to a storage, so views and in-place operators need no special case.
This part is imported only once torch has been.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from pytest_hwparity.checks.limits.survey import Survey, TooMuchWork
from pytest_hwparity.checks.limits.trials import EXACT, Kind, Step, Trial
from pytest_hwparity.families.torch.modes import Exits, Resolving, tensors_among
from pytest_hwparity.families.torch.traits import traits_of
from pytest_hwparity.tensors.formats import Array, Format, format_of

_UPDATES = re.compile(r"native_batch_norm|_native_batch_norm_legit")
_ALONG_AN_AXIS = ("cum", "logcum", "index_", "scatter", "embedding", "linalg", "put")
_SOFTMAX_NODES = ("SoftmaxBackward0", "SafeSoftmaxBackward0")
_WAYS_OUT = ("numpy", "tolist", "__array__", "__dlpack__")

_Pairs = list[tuple[Tensor, Tensor]]


def _is_float(tensor: Tensor) -> bool:
    return bool(tensor.dtype.is_floating_point or tensor.dtype.is_complex)


@cache
def _format(dtype: torch.dtype) -> Format:
    return format_of(dtype)


_OPERAND = object()


class _Call:
    """An operator with its arguments, to be run again on other tensors and in float64."""

    def __init__(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.op, self.traits, self._keywords = op, traits_of(op), list(kwargs)
        self._arguments = [self._template(value) for value in (*args, *kwargs.values())]
        self._positional = len(args)
        tensors = tensors_among((args, list(kwargs.values())))
        changed = tensors_among(
            [args[at] if at < len(args) else kwargs.get(name) for at, name in self.traits.written]
        )
        #: Which of its tensors it writes to. An `out=` has no values to read.
        self.written = [next(at for at, x in enumerate(tensors) if x is tensor) for tensor in changed]
        self.floats = [at for at, tensor in enumerate(tensors) if _is_float(tensor)]
        self.step = Step(self.traits.name, self._kind(args, kwargs), terms=self._terms(args, tensors))
        node = torch._C._current_autograd_node()
        self.step.backward = node is not None
        summed_for = node.name() if node is not None and self.step.kind is Kind.SUM else ""
        self.step.saved, self.step.of_a_shift = summed_for in _SOFTMAX_NODES, summed_for == "SubBackward0"

    def _template(self, value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [self._template(item) for item in value]
        if isinstance(value, torch.dtype) and value.is_floating_point:
            return torch.float64
        return _OPERAND if isinstance(value, Tensor) else value

    def _kind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Kind:
        name = self.traits.name
        if self.traits.kind is Kind.CAST:
            dtypes = {getattr(value, "dtype", value) for value in (*args, kwargs.get("dtype"))}
            return Kind.CAST if sum(isinstance(dtype, torch.dtype) for dtype in dtypes) > 1 else Kind.MOVE
        if name == "sort" and kwargs.get("stable"):
            return Kind.MOVE
        accumulates = name in ("index_put", "put") and len(args) > 3 and args[3]
        if accumulates or (name == "scatter" and "reduce" in kwargs):
            return Kind.SUM if accumulates else Kind.FUSED
        if name == "pow" and isinstance(args[1], int | float) and abs(args[1]) <= 2:
            return Kind.SCALE
        if name == "round" and kwargs.get("decimals"):
            return Kind.FUNCTION
        return self.traits.kind

    def _terms(self, args: tuple[Any, ...], tensors: list[Tensor]) -> int:
        name = self.traits.name
        if name == "convolution":
            return int(args[1].numel() // max(args[1].shape[1 if args[6] else 0], 1))
        if name == "convolution_backward":
            return int(
                max(args[0].numel() // max(args[0].shape[1], 1), args[2].numel() // max(len(args[2]), 1))
            )
        if self.traits.kind is Kind.PRODUCT:
            return 1 if name == "addr" else int(tensors[-2].shape[-1])
        if name.startswith(_ALONG_AN_AXIS):
            return max((side for tensor in tensors for side in tensor.shape), default=1)
        return 0

    def outputs(self, tensors: list[Tensor], returned: Any) -> list[Tensor]:
        """What it wrote to, and then whatever else it returned."""
        if not self.written:
            return tensors_among(returned)
        changed = [tensors[at] for at in self.written]
        return changed + [x for x in tensors_among(returned) if not any(x is tensor for tensor in changed)]

    def run(self, arrays: list[Array], trial: Trial) -> list[Array]:
        """Its outputs in `trial`. `arrays` stand for its tensors, and are left as they are."""

        def compute(operands: list[Array]) -> list[Array]:
            for at, operand in zip(self.floats, operands, strict=True):
                arrays[at] = np.asarray(operand)
            given = list(map(torch.from_numpy, arrays))
            for at in self.written:
                given[at] = given[at].clone()
            values = _filled(self._arguments, iter(given))
            keywords = dict(zip(self._keywords, values[self._positional :], strict=True))
            returned = self.op(*values[: self._positional], **keywords)
            return [_widened(output) for output in self.outputs(given, returned)]

        return trial.apply(self.step, compute, [arrays[at] for at in self.floats])


def _widened(tensor: Tensor) -> Array:
    if tensor.dtype is not torch.float64 and tensor.dtype.is_floating_point:
        tensor = tensor.double()
    array: Array = tensor.numpy(force=tensor.dtype.is_complex)  # forcing is slow, and resolves a conjugate
    return array


def _filled(values: list[Any], tensors: Iterator[Tensor]) -> list[Any]:
    return [next(tensors) if x is _OPERAND else _filled(x, tensors) if type(x) is list else x for x in values]


def _cost(call: _Call, tensors: list[Tensor]) -> tuple[float, float]:
    """The elements that an operator touches, and its multiply-adds, before it runs."""
    sizes, name, terms = [tensor.numel() for tensor in tensors], call.traits.name, max(call.step.terms, 1)
    if name.startswith("convolution"):
        image, weight = tensors[0], tensors[1 if name == "convolution" else 2]
        return 2 * sum(sizes), 4 * sizes[0] / max(image.shape[1], 1) * weight.numel()  # float64 is slow here
    if call.step.kind is Kind.PRODUCT:
        columns = tensors[-1].shape[-1] if tensors[-1].ndim > 1 or name == "addr" else 1
        return sum(sizes) + 3 * sizes[-2] * columns / terms, sizes[-2] * columns
    if call.traits.is_pointwise and len({tensor.shape for tensor in tensors}) > 1:
        with suppress(ValueError):  # the operator itself will say what is wrong with its shapes
            return sum(sizes) + math.prod(np.broadcast_shapes(*(tensor.shape for tensor in tensors))), 0
    return sum(sizes) + max(sizes), max(sizes) * terms * name.startswith("linalg")


class _Opening(Resolving):
    def _opened(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, _Pairs]:
        """A fused operator's result, and each of its outputs beside the same from its steps in this mode."""
        # Batch norm updates its running statistics in place, and must do so only once.
        updated = [
            at for at in (3, 4) if _UPDATES.fullmatch(traits_of(op).name) and torch.is_tensor(args[at])
        ]
        opened = None
        try:
            with self:
                copies = [arg.clone() if at in updated else arg for at, arg in enumerate(args)]
                opened = traits_of(op).opened(*copies, **kwargs)  # type: ignore[misc]
        except TooMuchWork:
            raise
        except Exception:  # the fused operator will say what is wrong with the call
            updated = []
        real = op(*args, **kwargs)
        outputs = zip(*(x if isinstance(x, tuple | list) else [x] for x in (real, opened)), strict=False)
        pairs = [*outputs, *((args[at], copies[at]) for at in updated)]
        return real, [(x, y) for x, y in pairs if x is not None and y is not None and x.numel() == y.numel()]


class _View(NamedTuple):
    storage: int
    shape: tuple[int, ...]
    #: In bytes of the shadow.
    strides: tuple[int, ...]
    offset: int


@dataclass
class _Storage:
    #: Keeps its address from being used again while the tape records.
    real: Any
    elements: int
    #: None for integers.
    held: Format | None
    #: What it held when it was first read, unless a recorded operator made it.
    start: Array | None = None
    written: bool = False
    backward: bool = False


class Tape(_Opening):
    def __init__(self, survey: Survey) -> None:
        super().__init__()
        self.used = False
        self.gradients: list[str] = []
        self._survey = survey
        self._numbers: dict[tuple[int, int, torch.dtype], int] = {}
        self._storages: list[_Storage] = []
        self._entries: list[tuple[_Call, list[_View], list[_View]]] = []
        self._outputs: dict[str, _View] = {}
        self._last_read: dict[int, int] = {}

    @contextmanager
    def recording(self) -> Iterator[None]:
        # The plain formula for attention is made of operators that the tape knows.
        with sdpa_kernel(SDPBackend.MATH), Exits(_WAYS_OUT, self._left), self:
            yield

    def _left(self, way: str, tensor: Tensor) -> None:
        if _is_float(tensor):
            self._survey.lose_sight(f"leaves torch through .{way}()")

    @contextmanager
    def applying(self, trial: Trial) -> Iterator[None]:
        with sdpa_kernel(SDPBackend.MATH), _Live(trial):
            yield

    def _dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if op is torch.ops.aten._efficientzerotensor.default:  # it would have no storage
            op = torch.ops.aten.zeros.default
        self.used, traits = True, traits_of(op)
        if traits.is_free and not traits.written and op is not torch.ops.aten.view.dtype:
            self._survey.charge(0, steps=0.05)
            return op(*args, **kwargs)
        tensors = tensors_among((args, list(kwargs.values())))
        if not tensors:
            self._survey.charge(math.prod(args[0]) if args and isinstance(args[0], list) else 0, steps=0.1)
            return op(*args, **kwargs)
        if spot := self._blind_spot(op, tensors):
            self._survey.lose_sight(spot)
        if traits.is_free or spot:
            self._survey.charge(sum(tensor.numel() for tensor in tensors) if spot else 0, steps=0.1)
            if torch.Tag.nondeterministic_seeded in op.tags:
                self._numbers.pop(_key(tensors[0]), None)  # random numbers are read again, as constants
            return op(*args, **kwargs)
        if traits.opened:
            real, pairs = self._opened(op, args, kwargs)
            if not pairs:
                self._survey.lose_sight(f"calls {op.name()} in a way that cannot be followed")
            for fused, same in pairs:
                # The fused result stays the reference's own, and takes its shadow from the steps.
                call = _Call(torch.ops.aten._to_copy.default, (same,), {"dtype": fused.dtype})
                self._record(call, [self._view(same)], [fused])
            return real
        return self._run(_Call(op, args, kwargs), tensors, lambda: op(*args, **kwargs))

    def _blind_spot(self, op: Any, tensors: list[Tensor]) -> str:
        if op.namespace not in ("aten", "prims"):
            return f"calls the custom operator {op.name()}"
        for tensor in tensors:
            if tensor.dtype.is_complex or tensor.layout is not torch.strided or not tensor.is_cpu:
                return "uses complex or sparse tensors, or another device"
        reads = {
            torch.ops.aten._local_scalar_dense.default: "calls .item()",
            torch.ops.aten.view.dtype: "reads bits",
        }
        return reads[op] if op in reads and _is_float(tensors[0]) and self._is_computed(tensors[0]) else ""

    def _run(self, call: _Call, tensors: list[Tensor], run: Callable[[], Any]) -> Any:
        step = call.step
        follows = any(x.requires_grad or self._is_computed(x) for x in tensors)
        follows = follows or any(_key(tensors[at]) in self._numbers for at in call.written)
        if not follows and not step.backward and step.kind in (Kind.MOVE, Kind.COMPARE):
            # No trial would change it, so its result is read later as an input. A huge table is never copied.
            returned = run()
            self._survey.charge(sum(x.numel() for x in tensors_among(returned)) / 8, steps=0.2)
            return returned
        self._survey.charge(*_cost(call, tensors))
        # How many elements a mask selects must not change.
        is_dynamic = torch.Tag.dynamic_output_shape in call.op.tags
        views = [self._view(x.clone() if is_dynamic and x.dtype is torch.bool else x) for x in tensors]
        returned = run()
        outputs = call.outputs(tensors, returned)
        if any(x.dtype.is_complex or x.layout is not torch.strided for x in outputs):
            self._survey.lose_sight("uses complex or sparse tensors, or another device")
        elif any(map(_is_float, outputs)) or (outputs and not is_dynamic):
            self._record(call, views, outputs)
        return returned

    def _record(self, call: _Call, inputs: list[_View], outputs: list[Tensor]) -> None:
        step = call.step
        step.held = tuple(held for view in inputs if (held := self._storages[view.storage].held))
        step.fmt = next((_format(x.dtype) for x in outputs if _is_float(x)), None)
        if step.fmt is None and step.kind not in EXACT:
            step.kind = Kind.MOVE
        views = [self._view(output, is_new=True) for output in outputs]
        for view, output in zip(views, outputs, strict=True):
            storage = self._storages[view.storage]
            storage.written, storage.backward = True, step.backward
            if storage.held:
                storage.held = step.holding(_format(output.dtype))
        self._survey.steps.append(step)
        self._entries.append((call, inputs, views))

    def _is_computed(self, tensor: Tensor) -> bool:
        number = self._numbers.get(_key(tensor))
        return number is not None and self._storages[number].written

    def _view(self, tensor: Tensor, is_new: bool = False) -> _View:
        key = _key(tensor)
        if key not in self._numbers:
            held = _format(tensor.dtype) if _is_float(tensor) else None
            storage = _Storage(tensor.untyped_storage(), key[1] // tensor.element_size(), held)
            if not is_new:
                self._survey.charge(storage.elements / 2, steps=0)
                whole = tensor.detach().as_strided((storage.elements,), (1,), 0)
                storage.start = whole.to(torch.float64 if held else whole.dtype, copy=True).numpy()
            self._numbers[key] = len(self._storages)
            self._storages.append(storage)
        width = 8 if _is_float(tensor) else tensor.element_size()
        strides = tuple(stride * width for stride in tensor.stride())
        offset = int(tensor.storage_offset()) * width if tensor.numel() else 0
        return _View(self._numbers[key], tuple(tensor.shape), strides, offset)

    def finish(self, outputs: dict[str, Any]) -> bool:
        if not all(
            isinstance(x, Tensor) and x.layout is torch.strided and not x.is_complex()
            for x in outputs.values()
        ):
            return False
        self._outputs = {name: self._view(output) for name, output in outputs.items()}
        self.gradients = [
            name for name, view in self._outputs.items() if self._storages[view.storage].backward
        ]
        # Each shadow is freed after its last use.
        for at, (_, inputs, results) in enumerate(self._entries):
            self._last_read.update((view.storage, at) for view in inputs + results)
        self._last_read.update((view.storage, -1) for view in self._outputs.values())
        self._storages = [replace(storage, real=None) for storage in self._storages]
        return True

    def replay(self, trial: Trial) -> dict[str, Array]:
        shadows: dict[int, Array] = {}

        def read(view: _View) -> Array:
            if (whole := shadows.get(view.storage)) is None:
                storage = self._storages[view.storage]
                assert storage.start is not None
                whole = trial.input(storage.start, storage.held) if storage.held else storage.start
                whole = shadows[view.storage] = whole.copy() if storage.written else whole
            return np.ndarray(view.shape, whole.dtype, whole, view.offset, view.strides)

        for at, (call, inputs, outputs) in enumerate(self._entries):
            for view, result in zip(outputs, call.run([read(view) for view in inputs], trial), strict=True):
                storage = self._storages[view.storage]
                if view.storage not in shadows and storage.start is None:
                    if result.size == storage.elements and result.strides == view.strides and not view.offset:
                        shadows[view.storage] = result.ravel("K")
                        continue
                    shadows[view.storage] = np.zeros(storage.elements, result.dtype)
                read(view)[...] = result.reshape(view.shape)
            for view in inputs:
                if self._last_read[view.storage] == at:
                    shadows.pop(view.storage, None)
        return {name: read(view) for name, view in self._outputs.items()}


def _key(tensor: Tensor) -> tuple[int, int, torch.dtype]:
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.nbytes(), tensor.dtype


class _Live(_Opening):
    """Applies a trial to the operators of a reference that is running in float64."""

    def __init__(self, trial: Trial) -> None:
        super().__init__()
        self._trial = trial
        self._computed: set[int] = set()

    def _dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        traits, tensors = traits_of(op), tensors_among((args, list(kwargs.values())))
        floats = [tensor for tensor in tensors if _is_float(tensor)]
        is_wide = all(
            x.dtype in (torch.float64, torch.complex128) and x.layout is torch.strided for x in floats
        )
        if traits.is_free or op.namespace not in ("aten", "prims") or not floats or not is_wide:
            return op(*args, **kwargs)
        arithmetic = self._trial.arithmetic
        computed = [tensor.untyped_storage().data_ptr() in self._computed for tensor in floats]
        call = _Call(op, args, kwargs)
        if traits.opened:
            returned, pairs = self._opened(op, args, kwargs)
        else:
            given = arithmetic.storage or arithmetic.working
            call.step.held = tuple(arithmetic.working if is_computed else given for is_computed in computed)
            results = []
            if call.step.kind not in (Kind.MOVE, Kind.CAST):
                results = call.run([tensor.numpy(force=True) for tensor in tensors], self._trial)
            returned = op(*args, **kwargs)
            changed = (torch.from_numpy(np.asarray(result)) for result in results)
            pairs = list(zip(call.outputs(tensors, returned), changed, strict=False))
        for output, values in pairs:
            if output.numel() == values.numel():
                output.copy_(values.reshape(output.shape))
        mark = self._computed.add if any(computed) or call.step.kind not in EXACT else self._computed.discard
        for output in call.outputs(tensors, returned):
            if output.layout is torch.strided:
                mark(output.untyped_storage().data_ptr())
        return returned
