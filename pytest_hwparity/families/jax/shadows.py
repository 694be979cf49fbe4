"""Seeing into a jnp reference, for checks/limits.

The reference is traced, with its backward pass, and each primitive of the jaxpr becomes one step. The steps
run in numpy: first rounded to their own formats, which gives the reference's result, and then in each trial.
This part is imported only once JAX has been.
"""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from pytest_hwparity.checks.frameworks import Named
from pytest_hwparity.checks.limits.survey import Survey
from pytest_hwparity.checks.limits.trials import EXACT, Kind, Step, Trial, kinds
from pytest_hwparity.checks.verify.trials import GRADIENT
from pytest_hwparity.families.jax.programs import (
    UNTRACEABLE,
    enable_x64,
    keeping_width,
    run_primitive,
    wide,
)
from pytest_hwparity.tensors.formats import FORMATS, Array, Format

# Any other primitive is a FUNCTION if it keeps its operand's shape, and otherwise FUSED.
_KINDS = kinds(
    MOVE="""broadcast_in_dim reshape squeeze transpose rev concatenate stack unstack split tile slice pad iota
        dynamic_slice dynamic_update_slice gather scatter select_n copy device_put stop_gradient name neg abs
        sign max min clamp floor ceil round is_finite reduce_max reduce_min reduce_window_max
        reduce_window_min cummax cummin sort""",
    CAST="convert_element_type",
    COMPARE="eq ne lt le gt ge",
    SELECT="argmax argmin top_k",
    SCALE="mul div rem sqrt rsqrt square integer_pow",
    ADD="add add_any sub",
    BESIDE_ONE="tanh logistic erf erfc",
    SUM="reduce_sum cumsum scatter-add reduce_window_sum",
    PRODUCT="dot_general conv_general_dilated",
    FUSED="cumprod cumlogsumexp cholesky triangular_solve",
)
_CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2")
#: Their results depend on the format of their operands.
_READ_BITS = ("bitcast_convert_type", "reduce_precision", "nextafter")


class _Unseen(Exception):
    """The program has a step that cannot be followed."""


@dataclass(eq=False)
class _Value:
    #: As the reference has it. Floats are rounded to their format, and kept as float64.
    array: Array
    #: The narrowest format that is known to hold it. None for integers.
    held: Format | None
    #: A number in the program's text, which no trial changes.
    is_literal: bool = False
    made_by: _Entry | None = None


class _Entry(NamedTuple):
    step: Step
    compute: Callable[[list[Array]], list[Array]]
    inputs: Sequence[_Value]
    outputs: list[_Value]


_RECORDING: ContextVar[Tape | None] = ContextVar("recording", default=None)


def evaluate(reference: Callable[[Named], Named], tensors: Named) -> Named:
    """A reference that cannot be followed is left to JAX, and its limits are looser."""
    tape = _RECORDING.get() or Tape(Survey())
    arrays = {name: x for name, x in tensors.items() if isinstance(x, jax.Array)}
    with enable_x64(tape.users_x64), keeping_width(arrays.values()):
        with suppress(_Unseen, *UNTRACEABLE), np.errstate(all="ignore"):
            traced = jax.make_jaxpr(lambda given: OrderedDict(reference(tensors | given)), return_shape=True)
            program, shapes = traced(arrays)
            return tape.record(program, shapes, jax.tree.leaves(arrays))
        return reference(tensors)


class Tape:
    def __init__(self, survey: Survey) -> None:
        self.used = False
        self.gradients: Collection[str] = ()
        self.users_x64 = bool(jax.config.jax_enable_x64)
        self._survey = survey
        self._entries: list[_Entry] = []
        self._outputs: dict[str, _Value] = {}

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = _RECORDING.set(self)
        try:
            with enable_x64(True):  # `within_rounding` passes float64 straight to the reference
                yield
        finally:
            _RECORDING.reset(token)

    def applying(self, trial: Trial) -> AbstractContextManager[object]:
        return enable_x64(True)  # type: ignore[no-any-return]

    def record(self, program: Any, shapes: Named, arrays: list[Any]) -> Named:
        self._outputs = dict(zip(shapes, self._call(program, list(map(_input, arrays))), strict=True))
        self.used = True
        return {name: self._outputs[name].array.astype(shape.dtype) for name, shape in shapes.items()}

    def finish(self, outputs: dict[str, Any]) -> bool:
        if not self.used:
            return any(isinstance(output, jax.Array) for output in outputs.values())
        self.gradients = [name for name in self._outputs if name.startswith(GRADIENT.format(""))]
        forward = self._needed_for(name for name in self._outputs if name not in self.gradients)
        needed = self._needed_for(self._outputs)
        self._entries = [entry for entry in self._entries if not needed.isdisjoint(entry.outputs)]
        for step, _, inputs, results in self._entries:
            step.backward = forward.isdisjoint(results)
            if step.backward and step.name == "reduce_sum" and _made_by(inputs[0]) == "mul":
                step.saved = "exp" in map(_made_by, inputs[0].made_by.inputs)  # type: ignore[union-attr]
            step.of_a_shift = step.backward and step.name == "reduce_sum" and _made_by(inputs[0]) == "neg"
            self._survey.steps.append(step)
        return outputs.keys() == self._outputs.keys()

    def _needed_for(self, names: Iterable[str]) -> set[_Value]:
        needed = {self._outputs[name] for name in names}
        for entry in reversed(self._entries):
            if not needed.isdisjoint(entry.outputs):
                needed.update(entry.inputs)
        return needed

    def replay(self, trial: Trial) -> dict[str, Array]:
        shadows: dict[_Value, Array] = {}

        def read(value: _Value) -> Array:
            if value not in shadows:
                is_input = value.held and not value.is_literal
                shadows[value] = trial.input(value.array, value.held) if is_input else value.array  # type: ignore[arg-type]
            return shadows[value]

        for entry in self._entries:
            given = list(map(read, entry.inputs))
            floats = [at for at, value in enumerate(entry.inputs) if value.held and not value.is_literal]

            def compute(operands: list[Array]) -> list[Array]:
                changed = dict(zip(floats, operands, strict=True))  # noqa: B023
                return entry.compute([np.asarray(changed.get(at, x)) for at, x in enumerate(given)])  # noqa: B023

            results = trial.apply(entry.step, compute, [given[at] for at in floats])
            shadows.update(zip(entry.outputs, map(np.asarray, results), strict=True))
        return {name: read(value) for name, value in self._outputs.items()}

    def _call(self, program: Any, arguments: Sequence[_Value]) -> list[_Value]:
        jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
        values = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*map(_input, constants), *arguments], strict=True)
        )

        def read(atom: Any) -> _Value:
            return (
                self._literal(np.asarray(atom.val, atom.aval.dtype)) if hasattr(atom, "val") else values[atom]
            )

        for equation in jaxpr.eqns:
            name, options, inputs = equation.primitive.name, equation.params, list(map(read, equation.invars))
            if name in _CALLS:
                results = self._call(options.get("jaxpr") or options["call_jaxpr"], inputs)
            elif name == "scan":
                results = self._scan(options, inputs)
            elif name in _READ_BITS or (name not in _KINDS and _has_program(equation)) or equation.effects:
                raise _Unseen
            else:
                results = self._primitive(equation, inputs)
            values.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _scan(self, options: Any, inputs: list[_Value]) -> list[_Value]:
        """Unrolled, as is a `fori_loop` of a fixed length."""
        if not options["length"] or "num_consts" not in options:
            raise _Unseen
        constants, carried = options["num_consts"], options["num_carry"]
        carry, sequences = inputs[constants : constants + carried], inputs[constants + carried :]
        order, rows = -1 if options["reverse"] else 1, []
        for at in range(options["length"])[::order]:
            items = [self._moved(lambda x, at=at: x[0][at], [sequence]) for sequence in sequences]
            results = self._call(options["jaxpr"], [*inputs[:constants], *carry, *items])
            carry = results[:carried]
            rows.append(results[carried:])
        return [*carry, *(self._moved(np.stack, column[::order]) for column in zip(*rows, strict=True))]

    def _moved(self, move: Callable[..., Any], inputs: Sequence[_Value]) -> _Value:
        formats = [value.held for value in inputs if value.held]
        fmt = max(formats, key=lambda fmt: fmt.precision) if formats else None
        self._survey.charge(inputs[0].array.size * len(inputs) / 8, steps=0.2)
        return self._run(Step("move", Kind.MOVE), lambda x: [np.asarray(move(x))], inputs, [fmt])[0]

    def _literal(self, number: Array) -> _Value:
        value = _input(number)
        if value.held and value.held.bits == 16 and np.isfinite(number):
            size = abs(float(number))
            # JAX has already rounded a constant such as 0.1 to 16 bits. A kernel need not.
            if not (size.is_integer() and size <= 256) and math.frexp(size)[0] != 0.5:
                source = _Value(value.array, FORMATS["float32"])
                return self._run(Step("constant", Kind.CAST), list, [source], [value.held])[0]
        value.is_literal = True
        return value

    def _primitive(self, equation: Any, inputs: list[_Value]) -> list[_Value]:
        name, avals = equation.primitive.name, [output.aval for output in equation.outvars]
        formats, size = [_format(aval.dtype) for aval in avals], sum(aval.size for aval in avals)
        is_elementwise = any(value.array.shape == avals[0].shape for value in inputs)
        kind = _KINDS.get(name, Kind.FUNCTION if is_elementwise else Kind.FUSED)
        step = Step(name.replace("logistic", "sigmoid"), kind if any(formats) or kind in EXACT else Kind.MOVE)
        step.terms = _terms(name, equation.params, [value.array for value in inputs])
        touched = size + sum(value.array.size for value in inputs)
        self._survey.charge(touched, size * step.terms * (kind is Kind.PRODUCT), 0.3 if kind in EXACT else 1)
        return self._run(step, lambda operands: run_primitive(equation, operands), inputs, formats)

    def _run(
        self,
        step: Step,
        compute: Callable[[list[Array]], list[Array]],
        inputs: Sequence[_Value],
        formats: list[Format | None],
    ) -> list[_Value]:
        step.held = tuple(value.held for value in inputs if value.held and not value.is_literal)
        step.fmt = next(filter(None, formats), None)
        entry = _Entry(step, compute, inputs, [])
        for result, fmt in zip(compute([value.array for value in inputs]), formats, strict=True):
            if fmt:
                result, fmt = result.astype(fmt.dtype).astype(np.float64), step.holding(fmt)
            entry.outputs.append(_Value(result, fmt, made_by=entry))
        self._entries.append(entry)
        return entry.outputs


def _format(dtype: Any) -> Format | None:
    fmt = FORMATS.get(dtype.name)
    if fmt is None or fmt.kind == "complex":  # random keys, for one
        raise _Unseen
    return fmt if fmt.inexact else None


def _input(array: Any) -> _Value:
    fmt = _format(array.dtype)
    return _Value(np.asarray(array).astype(wide(array.dtype)), fmt)


def _made_by(value: _Value) -> str:
    return value.made_by.step.name if value.made_by else ""


def _has_program(equation: Any) -> bool:
    return any(hasattr(inner, "eqns") for inner in jax.tree.leaves(list(equation.params.values())))


def _terms(name: str, options: Any, operands: list[Array]) -> int:
    """The length of a primitive's sums, where the sizes of its operands and result do not tell."""
    if name == "dot_general":
        return int(math.prod(operands[0].shape[axis] for axis in options["dimension_numbers"][0][0]))
    if name == "conv_general_dilated":
        return int(operands[1].size // max(operands[1].shape[options["dimension_numbers"].rhs_spec[0]], 1))
    if name == "reduce_window_sum":
        return int(math.prod(options["window_dimensions"]))
    if name.startswith(("cum", "scatter")):
        return int(max(side for operand in operands for side in (1, *operand.shape)))
    return 0
