"""Small errors all over: the wrong rounding, too few bits, or just another order of operations."""

from __future__ import annotations

import math

import numpy as np

from pytest_hwparity.numerics.causes.case import Case
from pytest_hwparity.numerics.causes.cause import Cause, counted
from pytest_hwparity.numerics.causes.grid import Grid
from pytest_hwparity.numerics.causes.specials import only_specials

# Long float32 sums lose up to about 6 bits; TF32 loses 12.
MOST_BITS_LOST_TO_NOISE = 7
# A product of two rounded inputs keeps a little more than their significand, or less if they are truncated.
_ROUNDED_INPUTS = (
    (2.5, 5.8, "float8"),
    (6.8, 9.8, "bfloat16"),
    (9.8, 12.8, "float16 or TF32"),
    (20, 26, "float32"),
)


def _only_small_errors(case: Case) -> bool:
    survey = case.survey
    special = survey.non_finite.total() + survey.flushed[case.pair.format]
    return only_specials(survey) and survey.unequal > special


def truncation(case: Case) -> Cause | None:
    if case.pair.integral or not _only_small_errors(case):
        return None
    values = case.sample.values
    values = values[np.isfinite(values.error) & (values.error != 0)]
    steps = -values.error * np.sign(values.expected) / case.grid.step(values.expected)
    toward_zero = int(np.count_nonzero((steps > 0) & (steps <= 1)))
    misrounded = int(np.count_nonzero((steps > 0.5) & (steps <= 1)))
    # Against a finer reference the exact neighbour is known; otherwise only the direction speaks.
    fewest = 1 if (steps % 1 != 0).all() and toward_zero == steps.size else 6
    if toward_zero < 0.9 * steps.size or misrounded < max(fewest, steps.size / 8):
        return None
    target = f"{case.grid.precision} bits" if case.grid.precision else "a whole number"
    name = f" ({case.grid.name})" if case.grid.name else ""
    sampled = "" if case.sample.whole else " sampled"
    return Cause(
        "truncation",
        f"{toward_zero:,} of {counted(steps.size, f'differing{sampled} element')} lie toward zero by at most "
        f"one step, as if cut to {target}{name} instead of rounded to nearest",
    )


def lower_precision(case: Case) -> Cause | None:
    fmt, grid = case.pair.format, case.grid
    if not fmt.inexact or not _only_small_errors(case):
        return None
    if grid != Grid.of(fmt):
        name = {"float16": "float16 or TF32"}.get(grid.name, grid.name)
        like = f", as in {name}," if name else ""
        scope = case.sample.scope(int(np.isfinite(case.sample.values.actual).sum()))
        found = f"the {fmt} result has only {grid.precision} significant bits{like} in {scope}"
        return Cause("lower-precision", found)
    bits = _bits_kept(case)
    if bits > _bits_stored(case) - MOST_BITS_LOST_TO_NOISE:
        return None
    names = [name for low, high, name in _ROUNDED_INPUTS if low <= bits < high]
    like = f", as if the inputs were rounded to {names[0]}" if names else ""
    return Cause(
        "lower-precision",
        f"the {fmt} result agrees to about {bits:.1f} of its {fmt.precision} bits over "
        f"{case.sample.scope(case.sample.positions.size)}{like}",
    )


def rounding_noise(case: Case) -> Cause | None:
    survey, pair = case.survey, case.pair
    if not _only_small_errors(case):
        return None
    found = f"{counted(survey.unequal - survey.non_finite.total(), 'finite value')} moved, by at most"
    if not pair.format.inexact and survey.largest_error <= 1:
        return Cause("rounding-noise", f"{found} {survey.largest_error:.3g}, within one integer step")
    if not (pair.format.inexact or pair.expected_format.inexact):
        return None
    if _bits_kept(case) < min(_bits_stored(case) - 1, 3):
        return None
    expected = case.sample.values.expected
    peak = np.abs(expected[np.isfinite(expected)]).max(initial=survey.largest_error)
    coarser = min(pair.format, pair.expected_format, key=lambda fmt: fmt.precision or math.inf)
    steps = survey.largest_error / float(Grid.of(coarser).step(np.array(peak)))
    sampled = "" if case.sample.whole else " sampled"
    return Cause(
        "rounding-noise",
        f"{found} {survey.largest_error:.3g}, which is {steps:.3g} ULP of {coarser} "
        f"at the largest{sampled} magnitude, {peak:.3g}",
    )


def _bits_stored(case: Case) -> int:
    return min(fmt.precision for fmt in (case.pair.format, case.pair.expected_format) if fmt.inexact)


def _bits_kept(case: Case) -> float:
    """The signal-to-noise ratio in bits, every row weighing the same. Subnormal steps are not noise."""
    values = case.sample.values
    usable = np.isfinite(values.error) & (case.scale > 0) & (values.actual != 0)
    values, scale = values[usable], case.scale[usable]
    error = np.maximum(np.abs(values.error) - case.tolerance.absolute, 0)
    size = np.maximum(scale, np.abs(values.expected) / 8)
    noise, signal = (float(np.sum((side / size) ** 2)) for side in (error, values.expected))
    return math.log2(signal / noise) / 2 if noise and signal else math.inf
