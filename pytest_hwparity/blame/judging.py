"""Whether a model gives the reference's outputs, and one measure of error that ranks layers of any scale."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pytest_hwparity.blame.interface import Probe
from pytest_hwparity.device import DeviceUnavailable
from pytest_hwparity.numerics.comparison import TensorComparison, json_number
from pytest_hwparity.numerics.criteria import Close, CloseToPeak, PerOutput, Rule
from pytest_hwparity.report.finding import finding
from pytest_hwparity.tensors.blocks import blocks, same_value
from pytest_hwparity.tensors.formats import Array, format_of

MOST_EXPLAINED = 3
RUNNING = "running the model"
#: What a whole model, and what one layer, may be off by in each precision.
_DEFAULTS = {"f32": (1e-4, 1e-4), "f16": (1e-2, 3e-3), "bf16": (5e-2, 2e-2)}
_PRECISIONS = {"float16": "f16", "bfloat16": "bf16"}
#: Attention masks hold values near the largest float. As a peak, they would hide every other error.
_SENTINEL = 1e30
#: So would masks of -10000 or -1e9. They are told from data by the gap between them and all other values.
_MASK_BELOW, _MASK_GAP = -9e3, 100


def is_float(array: Array) -> bool:
    return format_of(array.dtype).inexact


def has_signal(array: Array) -> bool:
    """Whether it holds a finite value other than zero."""
    return any((np.isfinite(block) & (block != 0)).any() for _, (block,) in blocks(array))


def misfit(got: Array, want: Array) -> str:
    """Why two tensors cannot be compared element by element, if they cannot."""
    if got.shape != want.shape:
        return f"its shape is {got.shape}, and the reference's is {want.shape}"
    if is_float(got) != is_float(want):
        return f"it is {got.dtype.name}, and the reference's is {want.dtype.name}"
    return ""


def relative_error(got: Array, want: Array) -> float:
    """The largest error over `want`'s peak. Another shape, or a lone NaN or infinity, is infinitely far."""
    if got.shape != want.shape:
        return math.inf
    if np.array_equal(got, want):
        return 0.0
    peak, worst = peak_of(want) or 1.0, 0.0
    for _, pieces in blocks(got, want):
        left, right = map(_widened, pieces)
        with np.errstate(all="ignore"):
            errors = np.abs(left - right) / np.maximum(np.abs(right), peak)
        if np.isnan(errors).any():
            errors = np.where(same_value(left, right), 0, np.where(np.isnan(errors), math.inf, errors))
        worst = max(worst, float(errors.max()))
    # Integers beyond 2**53 can differ by less than a float shows.
    return worst if is_float(want) else max(worst, 2.0**-64)


def _widened(block: Array) -> Array:
    """The difference of two close float32 values is exact, so only other formats are widened."""
    return block if block.dtype == np.float32 else block.astype(np.float64)


def peak_of(array: Array) -> float:
    """The largest magnitude, masks aside."""
    peak, low_peak, low_least = 0.0, 0.0, math.inf
    for _, (values,) in blocks(array):
        block = _widened(values)
        size = np.abs(block)
        if (largest := float(size.max())) < -_MASK_BELOW:
            peak = max(peak, largest)
            continue
        counted, low = size < _SENTINEL, block < _MASK_BELOW
        peak = max(peak, float(size[counted & ~low].max(initial=0)))
        lows = size[counted & low]
        low_peak = max(low_peak, float(lows.max(initial=0)))
        low_least = min(low_least, float(lows.min(initial=math.inf)))
    masked = is_float(array) and low_least > _MASK_GAP * peak
    return peak if masked else max(peak, low_peak)


@dataclass(frozen=True)
class ErrorLimits:
    """An output may be off by `tolerance * peak + atol + rtol * abs(expected)`. Integers are exact."""

    tolerance: float | None = None
    rtol: float | None = None
    atol: float | None = None
    #: What the two sides computed in.
    precisions: tuple[str, ...] = ()

    def _default(self, arrays: tuple[Array, ...]) -> tuple[float, float]:
        names = ("f32", *self.precisions, *(_PRECISIONS.get(array.dtype.name, "") for array in arrays))
        return max(_DEFAULTS[name] for name in names if name in _DEFAULTS)

    def of_output(self, *arrays: Array) -> float:
        if self.tolerance is not None:
            return self.tolerance
        return self._default(arrays)[0] if self.rtol is None and self.atol is None else 0.0

    def rounding(self, *arrays: Array) -> float:
        """What the precision alone may cost one layer."""
        return self._default(arrays)[1] if all(map(is_float, arrays)) else 0.0

    def of_layer(self, *arrays: Array) -> float:
        """A loose verdict does not excuse a layer, whose error may grow on its way to the outputs."""
        return min(self.rounding(*arrays), math.inf if self.tolerance is None else self.tolerance)

    def rule(self, got: Array, want: Array) -> Rule:
        if not is_float(want):
            return Close(0, 0)
        return CloseToPeak(self.of_output(got, want), self.rtol or 0, self.atol or 0, peak_of(want))

    def in_words(self, got: Array, want: Array) -> str:
        if not is_float(want):
            return "exact"
        terms = {
            "{:g} of the peak": self.of_output(got, want),
            "atol {:g}": self.atol,
            "rtol {:g}": self.rtol,
        }
        return " + ".join(words.format(value) for words, value in terms.items() if value) or "exact"


def explain(pair: TensorComparison, draw: bool) -> dict[str, Any]:
    """The metrics, causes and heatmap of a wrong tensor."""
    if misfit(pair.actual, pair.expected):
        return {}
    return {key: value for key, value in finding("", pair, draw=draw).items() if key != "name"}


class OutputCheck:
    """The untapped model against the reference. `results` has an entry for each output of either side."""

    def __init__(self, probe: Probe, limits: ErrorLimits) -> None:
        self._draw, self.feeds, names = probe.draw, probe.feeds, probe.graph.output_names
        #: The outputs' names, which may repeat, made unique.
        self.keys = [f"{name}#{index}" if name in names[:index] else name for index, name in enumerate(names)]
        self.actual = probe.steps.run(RUNNING, lambda: probe.tested.outputs(probe.feeds))
        probe.steps.done = 0.15
        self.expected = probe.steps.run("running the reference", lambda: probe.reference.outputs(probe.feeds))
        if not self.expected:
            raise ValueError(f"nothing to compare: the reference has none of the outputs {names}")
        sides = probe.tested.about, probe.reference.about
        self.limits = replace(limits, precisions=tuple(side.get("precision", "") for side in sides))
        paired = [i for i, want in self.expected.items() if not misfit(self.actual[i], want)]
        rules = {self.keys[i]: self.limits.rule(self.actual[i], self.expected[i]) for i in paired}
        #: Actual and expected by name, for the outputs that can be compared element by element.
        self.sides = [
            {self.keys[i]: side[i] for i in sorted(paired)} for side in (self.actual, self.expected)
        ]
        self.comparison = PerOutput(rules).evaluate(*self.sides)
        #: Those of the wrong outputs, by place.
        self.errors: dict[int, float] = {}
        self.weaknesses: list[str] = []
        self.results = [{"name": name, **self._result(index)} for index, name in enumerate(names)]
        self.results += [{"name": name, **_lacking("the model")} for name in probe.reference.spare_outputs]
        self.passed = all(result["passed"] for result in self.results)
        if self.passed:
            self._refuse_hollow_pass(sides)

    def _result(self, index: int) -> dict[str, Any]:
        key, got, want = self.keys[index], self.actual[index], self.expected.get(index)
        if want is None:
            self.errors[index] = math.inf
            return _lacking("the reference")
        error, pair = relative_error(got, want), self.comparison.outputs.get(key)
        size = "by a NaN or an infinity" if error == math.inf else f"by {error:.2g} of its peak"
        message = (f"off {size}" if error else "equal") + f" (limit: {self.limits.in_words(got, want)})"
        result = {
            "passed": bool(pair and pair.passed),
            "error": json_number(error),
            "message": misfit(got, want) or message,
        }
        if not (pair and pair.passed):
            self.errors[index] = error
            return result | (
                explain(pair, self._draw) if pair is not None and len(self.errors) <= MOST_EXPLAINED else {}
            )
        if not has_signal(want):
            self.weaknesses.append(f'output "{key}" has no finite value but zero, so its match proves little')
        elif pair.weakness:
            self.weaknesses.append(f'output "{key}" passed, but {pair.weakness}')
        return result

    def _refuse_hollow_pass(self, sides: tuple[dict[str, Any], ...]) -> None:
        if not any(np.isfinite(want).any() for want in self.expected.values()):
            raise ValueError(
                "nothing to compare: the outputs are empty, NaN or infinite; give other --inputs"
            )
        for side in sides:
            precision, layers = side.get("precision"), side.get("layer_precisions")
            if precision in ("bf16", "f16") and layers and precision not in layers:
                raise DeviceUnavailable(
                    f"{side['device']} took the {precision} precision hint, but ran no layer in {precision}: "
                    f"they ran in {', '.join(layers)}"
                )


def _lacking(side: str) -> dict[str, Any]:
    return {"passed": False, "error": None, "message": f"{side} lacks it"}
