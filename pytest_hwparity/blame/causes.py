"""Why a layer is wrong. Its operands allow tests that two results alone do not."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pytest_hwparity.blame.errors import ErrorLimits, is_float, misfit, relative_error, widened
from pytest_hwparity.numerics.comparison import TensorComparison
from pytest_hwparity.report.finding import finding
from pytest_hwparity.tensors.formats import Array, format_of

#: Runs the layer again, with a function applied to each of its float operands. None if that fails.
Rerun = Callable[[Callable[[Array], Array]], Array | None]

MOST_EXPLAINED = 3
#: Any small error that is spread over a tensor looks like these, so its size is no evidence for them.
_GUESSES = ("lower-precision", "rounding-noise")
_LINES = ("scale", "offset")
_NARROW = {"bfloat16": "bfloat16", "float16": "float16 or TF32"}
_POINTS, _FEWEST_POINTS = 256, 48


def finding_of(pair: TensorComparison, draw: bool) -> dict[str, Any]:
    """The metrics, causes and heatmap of a wrong tensor."""
    if misfit(pair.actual, pair.expected):
        return {}
    found = {key: value for key, value in finding("", pair, draw=draw).items() if key != "name"}
    found["explanations"] = [cause for cause in found["explanations"] if cause["id"] not in _GUESSES]
    return found


def layer_finding(
    got: Array, want: Array, limits: ErrorLimits, operands: Sequence[Array], rerun: Rerun | None, draw: bool
) -> dict[str, Any]:
    found = finding_of(TensorComparison(got, want), draw)
    if not found or not is_float(got) or np.iscomplexobj(got):
        return found
    if all(cause["id"] == "outlier" for cause in found["explanations"]):
        narrow = limits.is_narrow(got, want)
        with np.errstate(all="ignore"):
            cause = (not narrow and _lower_precision(got, want, rerun)) or _other_formula(got, want, operands)
        if cause:
            found["explanations"] = [cause]
    elif all(cause["id"] in _LINES for cause in found["explanations"]):
        with np.errstate(all="ignore"):
            x, y = _sampled(want, got)
            slope = ((x - x.mean()) * y).sum() / np.square(x - x.mean()).sum()
            line = y.mean() + slope * (widened(want) - x.mean())
            # A curve lies near a line too, but what the line leaves over is then smooth.
            if relative_error(got, line) > limits.rounding(got, want) and _other_formula(got, line, operands):
                found["explanations"] = list(filter(None, [_other_formula(got, want, operands)]))
    return found


def _sampled(*arrays: Array) -> list[Array]:
    """The same places of each, where all are finite."""
    places = np.linspace(0, arrays[0].size - 1, min(arrays[0].size, _POINTS), dtype=int)
    values = [widened(array.flat[places]) for array in arrays]
    return [one[np.isfinite(values).all(0)] for one in values]


def _lower_precision(got: Array, want: Array, rerun: Rerun | None) -> dict[str, str] | None:
    """Only where the result is on a narrow format's grid, or ignores the bits of its operands beyond it."""
    error = relative_error(got, want)
    for name, words in _NARROW.items():
        fmt = format_of(name)
        if error > 2.0 ** (3 - fmt.precision):
            continue

        def rounded(array: Array, dtype: Any = fmt.dtype) -> Array:
            return array.astype(dtype).astype(array.dtype)

        if np.array_equal(rounded(got), got) and not np.array_equal(rounded(want), want):
            return {"id": "lower-precision", "evidence": f"every value of the result is one of {words}"}
        if rerun and _is_blind_to(rounded, got, rerun, error):
            evidence = f"the result does not change when its inputs are first rounded to {words}"
            return {"id": "lower-precision", "evidence": evidence}
    return None


def _is_blind_to(change: Callable[[Array], Array], got: Array, rerun: Rerun, error: float) -> bool:
    moved = []

    def watched(operand: Array) -> Array:
        changed = change(operand)
        moved.append(relative_error(changed, operand))
        return changed

    again = rerun(watched)
    # A change far below the error would go unseen in any layer.
    return again is not None and relative_error(again, got) < min(error, max(moved, default=0)) / 64


def _other_formula(got: Array, want: Array, operands: Sequence[Array]) -> dict[str, str] | None:
    """Rounding errors jump about from one input to the next. Those of another formula follow a curve."""
    for operand in operands:
        if operand.shape != got.shape or not is_float(operand) or np.iscomplexobj(operand):
            continue
        # Points far enough apart that no step of a format holds two of them.
        inputs, gave, should = _sampled(operand, got, want)
        inputs, first = np.unique(inputs, return_index=True)
        errors = (gave - should)[first]
        if np.count_nonzero(errors) < _FEWEST_POINTS:
            continue
        if np.abs(np.diff(errors)).mean() < np.abs(errors - np.median(errors)).mean() / 3:
            worst = np.abs(errors).argmax()
            return {
                "id": "other-formula",
                "evidence": f"the error is a smooth function of the input, which rounding is not; it is "
                f"{errors[worst]:.2g} where the input is {inputs[worst]:.3g}",
            }
    return None
