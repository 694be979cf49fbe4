"""Running a reference: once as it is written, and then once for each trial."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, ExitStack
from functools import cache
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from pytest_hwparity.checks.limits.survey import Survey, TooMuchWork
from pytest_hwparity.checks.limits.trials import Trial
from pytest_hwparity.checks.limits.watched import Watched, watch, watched_by
from pytest_hwparity.family import installed
from pytest_hwparity.tensors.convert import to_numpy
from pytest_hwparity.tensors.formats import Array, Format, format_of
from pytest_hwparity.tensors.trees import map_leaves, named_leaves

# Keeps pytest from printing the arguments.
__tracebackhide__ = True


class Tape(Protocol):
    """What the `shadows` part of a family offers, as `Tape(survey)`, to follow its library's operators."""

    #: Whether the reference used the library at all.
    used: bool
    #: After `finish`, the outputs that a backward pass made.
    gradients: Collection[str]

    def recording(self) -> AbstractContextManager[object]: ...

    def finish(self, outputs: dict[str, Any]) -> bool:
        """Whether these are all the library's own tensors, and so can be replayed."""

    def replay(self, trial: Trial) -> dict[str, Array]:
        """The outputs, from the recorded operators alone."""

    def applying(self, trial: Trial) -> AbstractContextManager[object]:
        """Has `trial` change the library's float64 operators while the reference runs again."""


@cache
def _shadows(library: str) -> ModuleType | None:
    return installed()[library].part("shadows")


def widened(array: Array) -> Array:
    wide = {"float": np.float64, "complex": np.complex128}.get(format_of(array.dtype).kind)
    return array.astype(wide) if wide else array


class RecordedReference:
    """A reference that has run on `values`: in their own formats, or with `in_float64` on widened copies.

    Trials replay a tape where there is a whole one. Otherwise they call the reference again.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        values: Any,
        most_work: float | None = None,
        in_float64: bool = False,
    ) -> None:
        self._function, self._values, self._in_float64 = function, values, in_float64
        self.inputs: list[Array] = [x for x in named_leaves(values).values() if isinstance(x, np.ndarray)]
        self.floats = [array for array in self.inputs if format_of(array.dtype).inexact]
        self.survey = Survey(most_work)
        #: Set where the reference refuses float64, so that trials can only move its inputs by whole steps.
        self.keeps_formats = False
        # A family is named after its library, which nothing here may be the first to import.
        modules = [_shadows(name) for name in installed() if sys.modules.get(name)]
        self._tapes: list[Tape] = [module.Tape(self.survey) for module in modules if module]
        returned = self._first_run()
        leaves = named_leaves(returned)
        self._tapes = [tape for tape in self._tapes if tape.used or (in_float64 and tape.finish(leaves))]
        self.tape = None if in_float64 else self._whole_tape(leaves)
        self.result = map_leaves(lambda tensor: np.asarray(to_numpy(tensor)), returned)
        self.outputs: dict[str, Array] = named_leaves(self.result)
        if self.tape is None:
            self.survey.charge(sum(array.size for array in (*self.floats, *self.outputs.values())))

    def _first_run(self) -> Any:
        def watched(array: Array, fmt: Format) -> Array:
            return watch(widened(array) if self._in_float64 else array, fmt)

        try:
            with ExitStack() as stack:
                for context in (watched_by(self.survey), *(tape.recording() for tape in self._tapes)):
                    stack.enter_context(context)
                return self._call(watched)
        except TooMuchWork:
            raise
        except Exception:
            self._tapes, self.keeps_formats = [], not self._in_float64
            self.survey.lose_sight("cannot be watched")
        # Either the watching was at fault, or this raises the reference's own error.
        return self._call(lambda array, fmt: widened(array) if self._in_float64 else array)

    def _whole_tape(self, outputs: dict[str, Any]) -> Tape | None:
        whole = None if self.survey.blind_spot else next((t for t in self._tapes if t.finish(outputs)), None)
        if whole is None:
            floats = [x for x in outputs.values() if format_of(to_numpy(x).dtype).inexact and np.ndim(x)]
            if self._tapes or not all(isinstance(output, Watched) for output in floats):
                self.survey.lose_sight("computes in arrays that cannot be watched")
            elif not floats and not self.survey.steps and self.floats:
                self.survey.lose_sight("shows none of its steps")
        return whole

    def fall_back(self) -> bool:
        """Give up the present way of running trials for a looser one, if there is one."""
        if self.tape is None and self.keeps_formats:
            return False
        self.survey.lose_sight("has a step that does not run in float64")
        self.tape, self.keeps_formats = None, self.tape is None
        return True

    @property
    def longest_sum(self) -> int:
        """A guess from the shapes alone."""
        fewest = max(min((output.size for output in self.outputs.values()), default=1), 1)
        last_axes = (array.shape[-1] for array in self.inputs if array.ndim)
        return max([1, *last_axes, *(math.ceil(array.size / fewest) for array in self.inputs)])

    def run(self, trial: Trial) -> dict[str, Array]:
        """The outputs of `trial`."""

        def changed(array: Array, fmt: Format) -> Array:
            values = trial.input(widened(array), fmt)
            if self.keeps_formats:
                return values.astype(array.dtype)
            return watch(values, fmt, None if self._in_float64 else fmt)

        with np.errstate(all="ignore"), ExitStack() as stack:
            if self.tape:
                return self.tape.replay(trial)
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")  # the first run has given the reference's own
            if not self.keeps_formats and "cannot be watched" not in self.survey.blind_spot:
                for context in (watched_by(trial), *(tape.applying(trial) for tape in self._tapes)):
                    stack.enter_context(context)
            returned = self._call(changed)
        return {name: np.asarray(to_numpy(tensor)) for name, tensor in named_leaves(returned).items()}

    def _call(self, convert: Callable[[Array, Format], Array]) -> Any:
        def converted(value: Any) -> Any:
            fmt = format_of(value.dtype) if isinstance(value, np.ndarray) else None
            return convert(value, fmt) if fmt and fmt.inexact else value

        return self._function(map_leaves(converted, self._values))
