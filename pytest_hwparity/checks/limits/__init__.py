"""Limits that come from the reference, element by element. docs/limits.md explains them.

`reference` runs it, `watched` sees into numpy (a family's `shadows` part sees into its library), `trials`
imitate a right kernel's rounding, `spread` turns them into limits, and `judge` applies those.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pytest_hwparity.checks.limits.judge import RoundingLimit
from pytest_hwparity.checks.limits.reference import RecordedReference
from pytest_hwparity.checks.limits.spread import Spread, Terms
from pytest_hwparity.checks.limits.survey import TooMuchWork
from pytest_hwparity.checks.limits.trials import TF32, Arithmetic, Trial
from pytest_hwparity.numerics.comparison import Comparison
from pytest_hwparity.numerics.criteria import Criterion
from pytest_hwparity.tensors.formats import FORMATS, Array, Format, format_of

__all__ = ["FromReference", "ReferenceJudge", "TooMuchWork"]

# Keeps pytest from printing the arguments.
__tracebackhide__ = True


def float_format(name: str, spec: Any) -> Format | None:
    """The format that the argument `name` gives, if any."""
    if name == "intermediates" and isinstance(spec, str) and spec.strip().lower() == "tf32":
        return TF32
    fmt = None if spec is None else format_of(spec)
    if fmt and not fmt.inexact:
        raise ValueError(f"{name} must be a float format such as bfloat16, not {fmt}")
    return fmt


class FromReference(Criterion):
    """A kernel may err as float32 arithmetic does on the reference's own steps, and no more.

    The reference runs in its own formats, as it is written.

    Args:
        intermediates: "tf32" if the kernel's matrix products use it; or a format, such as "bfloat16", to
            which the kernel may round the operands of any step.
        most_work: `expect` raises `TooMuchWork` instead of passing this. A million is about 10 ms.
    """

    needs_reference = True

    def __init__(self, intermediates: Any = None, most_work: float | None = None) -> None:
        self.intermediates, self.most_work = float_format("intermediates", intermediates), most_work

    def __call__(self, actual: Any, expected: Any) -> Comparison:
        raise TypeError("FromReference needs inputs and a reference; call its `expect`, and judge with that")

    def expect(self, reference: Callable[[Any], Any], values: Any) -> tuple[Any, ReferenceJudge]:
        """What `reference(values)` gives, in numpy arrays, and the judge of a kernel's result beside it."""
        ran = RecordedReference(reference, values, self.most_work)
        return ran.result, ReferenceJudge(ran, self.intermediates)


class ReferenceJudge(RoundingLimit):
    def __init__(self, reference: RecordedReference, intermediates: Format | None) -> None:
        self._reference, exact = reference, reference.outputs
        while not reference.keeps_formats:
            found = self._outputs_of(Trial(_arithmetic_of(reference, intermediates)))
            if found.keys() == exact.keys():
                exact = found
                break
            reference.fall_back()
        spreads = {name: Spread(exact[name], own) for name, own in reference.outputs.items()}
        super().__init__(reference, _arithmetic_of(reference, intermediates), spreads)

    @property
    def note(self) -> str:
        """Why the limits are looser than they could be, if they are."""
        if spot := self._reference.survey.blind_spot:
            return f"The reference {spot}, so its limits come from nudging its inputs, and are looser."
        return ""

    def _outputs_of(self, trial: Trial) -> dict[str, Array]:
        own = self._reference.outputs
        # A changed value may put an index out of range, or change how many elements a mask selects.
        with suppress(Exception):
            outputs = self._reference.run(trial)
            return {name: x for name, x in outputs.items() if name in own and x.shape == own[name].shape}
        return {}

    def _terms(self, name: str, fmt: Format) -> Terms:
        arithmetic, own = self._arithmetic, format_of(self._reference.outputs[name].dtype)
        words = f"the rounding of the reference's own steps in {arithmetic.working}"
        if arithmetic.intermediates:
            words += f", with {arithmetic.intermediates} intermediates"
        return self._usual_terms(name, own, words)

    def _too_coarse(self, name: str, fmt: Format) -> str | None:
        own = format_of(self._reference.outputs[name].dtype)
        if fmt.precision < own.precision:
            return f"it is {fmt}, which is less precise than the reference's {own}"
        return None


def _arithmetic_of(reference: RecordedReference, intermediates: Format | None) -> Arithmetic:
    survey = reference.survey
    inputs = [format_of(array.dtype) for array in reference.floats]
    outputs = [fmt for fmt in (format_of(x.dtype) for x in reference.outputs.values()) if fmt.inexact]
    in_float64 = all(fmt.precision == 53 for fmt in inputs + outputs)
    storage = _coarsest([fmt for fmt in outputs if fmt.bits == 16 and fmt in inputs])
    unseen = [intermediates, storage]
    if reference.keeps_formats:
        # A smaller nudge would be lost when the inputs are cast back.
        unseen.append(_coarsest([fmt for fmt in inputs if fmt.bits >= 16]))
    return Arithmetic(
        working=FORMATS["float64" if in_float64 else "float32"],
        storage=storage,
        intermediates=intermediates,
        unseen_terms=min(reference.longest_sum, Arithmetic.serial_terms) if survey.blind_spot else 0,
        unseen_format=_coarsest(unseen),
        loose_ties=bool(survey.blind_spot) or any(step.backward for step in survey.steps),
        tied_infinities=any(step.backward and step.name == "eq" for step in survey.steps),
        exact_casts=not survey.blind_spot and not survey.arithmetic and not intermediates,
    )


def _coarsest(formats: list[Any]) -> Format | None:
    return min(filter(None, formats), key=lambda fmt: fmt.precision, default=None)
