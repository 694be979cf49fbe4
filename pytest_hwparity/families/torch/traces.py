"""A trace on a GPU is a CUDA or HIP graph. On the CPU it is the list of operators that torch dispatched.

Both keep the operators and forget the Python around them. The list is also blind to work done through numpy
or a raw pointer. Such a function is not traceable on the CPU, which does not make it wrong.

torch's `make_fx` records the same, but takes seconds to import and tens of milliseconds for each trace.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from pytest_hwparity.device import NotTraceable, Trace
from pytest_hwparity.families.torch.modes import Exits, Mode, among, tensors_among
from pytest_hwparity.numerics.assertions import compare
from pytest_hwparity.tensors.trees import map_leaves, named_leaves
from pytest_hwparity.words import first_line

_WAYS_OUT = {"numpy", "__array__", "__dlpack__", "data_ptr", "untyped_storage"}
_VIEWS = {"detach", "alias"}


class GraphTrace(Trace):
    def __init__(self, record: Callable[..., Any], buffers: Sequence[Any], device: Any) -> None:
        self._device = device
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(device):
            # Libraries set up a workspace for each stream on first use, which a capture forbids.
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                record(*buffers)
            torch.cuda.synchronize()

            # The outer context restores the stream: after a failed capture, `graph` does not.
            with warnings.catch_warnings(record=True) as caught, torch.cuda.stream(stream):
                warnings.simplefilter("always")
                with torch.cuda.graph(self._graph, stream=stream):
                    self.outputs = record(*buffers)
        # torch tells of an empty graph only by this warning.
        self.empty = any("graph is empty" in str(warning.message).lower() for warning in caught)

    def replay(self) -> None:
        with torch.cuda.device(self._device):
            self._graph.replay()
            torch.cuda.synchronize()

    def release(self) -> None:
        self._graph.reset()


class OperatorTrace(Trace):
    def __init__(self, record: Callable[..., Any], buffers: Sequence[Any]) -> None:
        originals = [buffer.clone() for buffer in buffers]
        recorder, exits = _Recorder(buffers), list[str]()
        try:
            with _without_compiling(), recorder, Exits(_WAYS_OUT, lambda way, _: exits.append(way)):
                self.outputs = record(*buffers)
        except Exception as error:
            record(*originals)  # if it fails unrecorded too, the fault is the kernel's
            raise NotTraceable(f"it cannot be recorded: {first_line(error)}") from error
        if recorder.refusal:
            raise NotTraceable(f"it cannot be recorded: {recorder.refusal}")
        outputs = list(named_leaves(self.outputs).values())
        if not all(isinstance(output, torch.Tensor) for output in outputs):
            raise NotTraceable("it cannot be recorded: an output is not a torch tensor")

        self._buffers, self._inputs, self._calls = buffers, recorder.inputs, recorder.calls
        self._results = recorder.symbolic(outputs)
        self._last_use = {value: call for call in self._calls for value in (*call.operands, *call.results)}
        self._last_use.update(dict.fromkeys(among(self._results, _Value)))
        #: The tensors that are neither inputs nor results of an operator.
        constants = tensors_among([self._results, *(call.arguments for call in self._calls)])
        self.empty = all(call.name in _VIEWS for call in self._calls)

        if self.empty and not constants:
            raise NotTraceable("there is nothing to record: it returns its inputs")
        if any(type(constant) not in (torch.Tensor, torch.nn.Parameter) for constant in constants):
            raise NotTraceable("it cannot be recorded: it uses a subclass of Tensor")  # made with no operator
        if self._has_unwritten_memory() or (exits and self._computed_outside(constants, originals)):
            raise NotTraceable("it cannot be recorded: it computes outside torch's operators")

    def _has_unwritten_memory(self) -> bool:
        """Whether it uses an uninitialised tensor that no operator writes to, itself or through a view."""
        used, written = set(among(self._results, _Value)), set[_Value]()
        for call in reversed(self._calls):
            if call.name.startswith(("empty", "new_empty")) and used.intersection(call.results) - written:
                return True
            used.update(call.operands)
            if call.operator._schema.is_mutable or (call.operator.is_view and written & set(call.results)):
                written.update(call.operands)
        return False

    def _computed_outside(self, constants: list[Any], originals: list[Any]) -> bool:
        """Whether whole tensors reach the outputs unseen. A lone value that does so is baked in: a fault."""
        computed = set(self._inputs)
        for call in self._calls:
            reads_values = not (call.name.endswith("_like") or call.name.startswith("new_"))
            if reads_values and computed.intersection(call.operands):
                computed.update(call.results)
        if any(constant.numel() > 1 for constant in constants) or not computed.issuperset(self._results):
            return True
        # A write that was not seen makes the same inputs give another result.
        return compare(self._run(originals), list(named_leaves(self.outputs).values())).mismatches > 0

    def _run(self, buffers: Sequence[Any]) -> Any:
        tensors = dict(zip(self._inputs, buffers, strict=True))

        def filled(arguments: Any) -> Any:
            return map_leaves(lambda x: tensors[x] if isinstance(x, _Value) else x, arguments)

        with torch.no_grad():
            for call in self._calls:
                args, kwargs = filled(call.arguments)
                returned = tensors_among(call.operator(*args, **kwargs))
                tensors.update(zip(call.results, returned, strict=False))
                for value in (*call.operands, *call.results):
                    if self._last_use[value] is call:
                        tensors.pop(value, None)
        return filled(self._results)

    def replay(self) -> None:
        results = iter(self._run(self._buffers))
        self.outputs = map_leaves(lambda _: next(results), self.outputs)


@dataclass(eq=False)
class _Value:
    """Stands for an input, or for a tensor that an operator returned."""

    #: It comes from literals alone, as `torch.tensor(2.0) * 3` does, and so is the same in every call.
    is_literal: bool = False


@dataclass(eq=False)
class _Call:
    operator: Any
    name: str
    #: Positional and keyword, with a `_Value` for each tensor that is no constant.
    arguments: Any
    operands: list[_Value]
    results: list[_Value]


class _Recorder(Mode):
    def __init__(self, buffers: Sequence[Any]) -> None:
        super().__init__()
        self.inputs = [_Value() for _ in buffers]
        self.calls: list[_Call] = []
        #: Why the calls do not stand for the function, or "".
        self.refusal = ""
        self._values = WeakIdKeyDictionary()
        self._values.update(zip(buffers, self.inputs, strict=True))

    def symbolic(self, arguments: Any) -> Any:
        return map_leaves(lambda x: self._values.get(x, x) if isinstance(x, torch.Tensor) else x, arguments)

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = operator.overloadpacket.__name__, kwargs or {}
        if name == "lift_fresh":  # of `torch.tensor(...)`, which each replay must find unchanged
            operator = torch.ops.aten.lift_fresh_copy.default
        arguments = self.symbolic([args, kwargs])
        returned = operator(*args, **kwargs)
        if operator.namespace == "profiler":
            return returned
        operands, tensors = among(arguments, _Value), tensors_among(returned)
        if operator.is_view or operator._schema.is_mutable:
            for operand in operands:
                operand.is_literal = False
        from_literals = all(operand.is_literal for operand in operands)
        if not from_literals and _reads_a_value(operator, returned):
            self.refusal = "it reads a tensor's value on the host, as .item() does"
        is_literal = name == "lift_fresh" or (from_literals and len(operands) > 0)
        results = [_Value(is_literal) for _ in tensors]
        self._values.update(zip(tensors, results, strict=True))
        self.calls.append(_Call(operator, name, arguments, operands, results))
        return returned


@contextmanager
def _without_compiling() -> Iterator[None]:
    """Code that the compiler met under the recorder would run uncompiled from then on, so it must raise.

    A compiled function does under fx's flag. `torch.cond` and `flex_attention` compile at each call.
    """

    def refuse(*args: Any, **kwargs: Any) -> None:
        raise RuntimeError("it calls torch.compile")

    tracing = torch.fx._symbolic_trace
    before = tracing._is_fx_tracing_flag, torch.compile
    tracing._is_fx_tracing_flag, torch.compile = True, refuse
    try:
        yield
    finally:
        tracing._is_fx_tracing_flag, torch.compile = before


def _reads_a_value(operator: Any, returned: Any) -> bool:
    if operator.namespace != "aten":
        return bool(among(returned, int | float | complex))
    return torch.Tag.data_dependent_output in operator.tags or operator is torch.ops.aten.is_nonzero.default
