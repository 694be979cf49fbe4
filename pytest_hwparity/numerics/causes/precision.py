"""Small errors all over: the wrong rounding, too few bits, or just another order of operations."""

from __future__ import annotations

import math

import numpy as np

from pytest_hwparity.numerics.causes.case import Case
from pytest_hwparity.numerics.causes.cause import Cause, counted
from pytest_hwparity.numerics.causes.grid import Grid
from pytest_hwparity.numerics.causes.lines import structured
from pytest_hwparity.numerics.causes.specials import only_specials

# Long float32 sums lose up to about 6 bits; TF32 loses 12.
MOST_BITS_LOST_TO_NOISE = 7
# A row's sum, rounded otherwise, scales the whole row. It does not do so by 1 part in 2**8.
FEWEST_BITS_IN_STRUCTURED_NOISE = 8
FEWEST_TO_SHOW_A_SIDE = 8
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


def _side_of_whole_numbers(case: Case) -> tuple[str, int, int] | None:
    """Where whole numbers are off by up to one, nearly all one way: the way, how many, and of how many."""
    values = case.sample.values
    values = values[np.isfinite(values.error) & (values.error != 0)]
    count = values.error.size
    if case.survey.largest_error > 1 or count < FEWEST_TO_SHOW_A_SIDE or (values.actual % 1).any():
        return None
    outward = values.error * np.sign(values.expected)
    sides = {
        "toward zero": outward < 0,
        "below": values.error < 0,
        "above": values.error > 0,
        "away from zero": outward > 0,
    }
    side = max(sides, key=lambda side: sides[side].sum())
    return (side, most, count) if (most := int(sides[side].sum())) >= 0.9 * count else None


def truncation(case: Case) -> Cause | None:
    if not _only_small_errors(case):
        return None
    return (None if case.pair.integral else _cut_to_grid(case)) or _cut_to_whole_numbers(case)


def _cut_to_whole_numbers(case: Case) -> Cause | None:
    side, most, count = _side_of_whole_numbers(case) or ("", 0, 0)
    # Cutting and rounding part ways on about half of all values. Ties alone are far fewer.
    if side not in ("toward zero", "below") or most < np.count_nonzero(case.sample.values.expected) / 4:
        return None
    sampled = case.sample.qualifier
    how = "rounded down" if side == "below" else "cut to a whole number"
    return Cause(
        "truncation",
        f"{most:,} of {counted(count, f'differing{sampled} element')} lie {side} by at most 1, "
        f"as if {how} instead of rounded to nearest",
    )


def _cut_to_grid(case: Case) -> Cause | None:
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
    sampled = case.sample.qualifier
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
    if (
        bits > _bits_stored(case) - MOST_BITS_LOST_TO_NOISE
        or _side_of_whole_numbers(case)
        or structured(case)
    ):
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
    if not _only_small_errors(case) or _side_of_whole_numbers(case):
        return None
    found = f"{counted(survey.unequal - survey.non_finite.total(), 'finite value')} moved, by at most"
    if not pair.format.inexact and survey.largest_error <= 1:
        return Cause("rounding-noise", f"{found} {survey.largest_error:.3g}, within one integer step")
    if not (pair.format.inexact or pair.expected_format.inexact):
        return None
    bits, stored = _bits_kept(case), _bits_stored(case)
    if bits < min(stored - 1, 3):
        return None
    if bits <= max(stored - MOST_BITS_LOST_TO_NOISE, FEWEST_BITS_IN_STRUCTURED_NOISE) and structured(case):
        return None
    expected = case.sample.values.expected
    peak = np.abs(expected[np.isfinite(expected)]).max(initial=survey.largest_error)
    coarser = min(pair.format, pair.expected_format, key=lambda fmt: fmt.precision or math.inf)
    steps = survey.largest_error / float(Grid.of(coarser).step(np.array(peak)))
    sampled = case.sample.qualifier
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
