"""Whether the untapped model gives the reference's outputs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pytest_hwparity.blame.causes import MOST_EXPLAINED, finding_of
from pytest_hwparity.blame.errors import (
    Error,
    ErrorLimits,
    error_of,
    has_signal,
    is_float,
    misfit,
    peak_of,
    relative_error,
)
from pytest_hwparity.blame.judging import OVER_ROUNDED
from pytest_hwparity.blame.options import Options
from pytest_hwparity.device import DeviceUnavailable
from pytest_hwparity.numerics.comparison import json_number
from pytest_hwparity.numerics.criteria import PerOutput
from pytest_hwparity.tensors.formats import Array

#: An output whose mean error is larger than this is of no use, whatever the reason.
_MOST_DRIFT = 0.25


class OutputCheck:
    """`results` has an entry for each output of either side."""

    def __init__(
        self,
        names: Sequence[str],
        actual: Mapping[int, Array],
        expected: Mapping[int, Array],
        options: Options,
        tested: dict[str, Any],
        reference: dict[str, Any],
        *,
        feeds: Sequence[Array] = (),
        spare: Sequence[str] = (),
        partial: bool = False,
        draw: bool = False,
    ) -> None:
        """The outputs go by their place in `names`. `tested` and `reference` say what each side ran on.

        `spare` names those that only the reference has. A `partial` reference need not have them all.
        """
        if not (expected or partial):
            raise ValueError(f"nothing to compare: the reference has none of the outputs {list(names)}")
        self.actual, self.expected, self.feeds, self._draw = actual, expected, feeds, draw
        self.tested, self.reference = tested, reference
        self.limits = ErrorLimits.of(options, tested, reference)
        #: The outputs' names, which may repeat, made unique.
        self.keys = [f"{name}#{index}" if name in names[:index] else name for index, name in enumerate(names)]
        paired = [i for i, want in expected.items() if not misfit(actual[i], want)]
        rules = {self.keys[i]: self.limits.rule(actual[i], expected[i]) for i in paired}
        #: Actual and expected by name, for the outputs that can be compared element by element.
        self.sides = [{self.keys[i]: side[i] for i in sorted(paired)} for side in (actual, expected)]
        self.comparison = PerOutput(rules).evaluate(*self.sides) if rules else None
        #: Those of the wrong outputs, by place.
        self.errors: dict[int, Error] = {}
        #: The reference's outputs when it rounds as the model does, where the runtime can tell.
        self.rounded: dict[int, Array] = {}
        self.weaknesses: list[str] = []
        self.notes = [
            f'output "{name}" is not compared, as the reference lacks it'
            for index, name in enumerate(names)
            if partial and index not in expected
        ]
        self._results = {
            index: {"name": name, **self._result(index)}
            for index, name in enumerate(names)
            if index in expected or not partial
        }
        self.results = [*self._results.values(), *({"name": name, **_lacking("the model")} for name in spare)]

    @property
    def passed(self) -> bool:
        return all(result["passed"] for result in self.results)

    def _result(self, index: int) -> dict[str, Any]:
        key, got, want = self.keys[index], self.actual[index], self.expected.get(index)
        if want is None:
            self.errors[index] = Error(math.inf, math.inf)
            return _lacking("the reference")
        error, pair = (
            error_of(got, want),
            None if self.comparison is None else self.comparison.outputs.get(key),
        )
        size = "by a NaN or an infinity" if error.worst == math.inf else f"by {error.worst:.2g} of its peak"
        message = (f"off {size}" if error.worst else "equal") + f" (limit: {self.limits.in_words(got, want)})"
        result = {
            "passed": bool(pair and pair.passed),
            "error": json_number(error.worst),
            "message": misfit(got, want) or message,
        }
        if not (pair and pair.passed):
            self.errors[index] = error
            explained = len(self.errors) <= MOST_EXPLAINED
            return result | (finding_of(pair, self._draw) if pair is not None and explained else {})
        if not has_signal(want):
            self.weaknesses.append(f'output "{key}" has no finite value but zero, so its match proves little')
        elif pair.weakness:
            self.weaknesses.append(f'output "{key}" passed, but {pair.weakness}')
        return result

    def allowed(self) -> float:
        """The user's own limits, as one fraction of a peak."""
        limits = self.limits
        peaks = (peak_of(want) for want in self.expected.values() if is_float(want))
        peak = max(peaks, default=0.0) or 1.0
        return (limits.tolerance or 0) + (limits.rtol or 0) + (limits.atol or 0) / peak

    def accept_drift(self, index: int, quantised: bool) -> None:
        """Pass an output of a narrow model whose layers are all right, unless the user set its limit."""
        error, got, want = self.errors[index], self.actual[index], self.expected.get(index)
        if want is None or self.limits.given or misfit(got, want):
            return
        if is_float(want):
            cost = relative_error(self.rounded[index], want) if index in self.rounded else 0.0
            slight = (
                (quantised or self.limits.is_narrow(got, want))
                and error.worst < 1
                and error.mean <= _MOST_DRIFT
            )
            explained = slight or max(error) <= OVER_ROUNDED * cost < math.inf
        else:  # an index or a class is right or wrong, but a quantised value may be one step away
            explained = (
                quantised and want.dtype.name in ("int8", "uint8") and error.worst * peak_of(want) < 1.5
            )
        if not explained:
            return
        del self.errors[index]
        self._results[index] |= {
            "passed": True,
            "message": f"off by {error.worst:.2g} of its peak, which is the rounding of layers that are "
            "each right (give a tolerance to limit it)",
        }
        if error.mean > _MOST_DRIFT:
            self.notes.append(
                f'output "{self.keys[index]}" is off by {error.mean:.0%} on average: rounding explains the '
                "error of every layer, so the format is too coarse for this model"
            )

    def refuse_hollow_pass(self) -> None:
        if self.expected and not any(np.isfinite(want).any() for want in self.expected.values()):
            raise ValueError(
                "nothing to compare: the outputs are empty, NaN or infinite; give other --inputs"
            )
        for side in self.tested, self.reference:
            precision, layers = side.get("precision"), side.get("layer_precisions")
            if precision in ("bf16", "f16") and layers and precision not in layers:
                raise DeviceUnavailable(
                    f"{side['device']} took the {precision} precision hint, but ran no layer in {precision}: "
                    f"they ran in {', '.join(layers)}"
                )


def _lacking(side: str) -> dict[str, Any]:
    return {"passed": False, "error": None, "message": f"{side} lacks it"}
