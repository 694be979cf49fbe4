"""A wrong gain or a wrong offset: common to every element, or of each row or column."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pytest_hwparity.numerics.causes.diff import Cause, Diff
from pytest_hwparity.numerics.causes.noise import Grid, same_special
from pytest_hwparity.numerics.causes.sample import Values
from pytest_hwparity.tensors.formats import Array

SHORTEST_LINE = 8
# Truncated inputs also shrink a product, but that leaves a sixth of its squared error.
MOST_LEFT = 1 / 16
_MORE_THAN_ROUNDING = 0.02


@dataclass(frozen=True)
class Line:
    gain: float = 1.0
    offset: float = 0.0

    def applied_to(self, values: Values) -> Values:
        """`values` with the prediction in place of the expected side."""
        change = (self.gain - 1) * values.expected + self.offset
        predicted = self.gain * values.expected + self.offset
        error = values.error - change if abs(self.gain - 1) < 0.5 else values.actual - predicted
        return Values(values.actual, predicted, error)


def scale_and_offset(diff: Diff) -> list[Cause]:
    sample = diff.sample
    finite = np.isfinite(sample.values.error) & ~_at_limit(diff, sample.values.actual)
    values = sample.values[finite]
    if diff.pair.format.kind == "bool" or not _mostly_beyond_rounding(diff.grid, values):
        return []
    size = _noise_size(diff)[finite]

    def misfit(line: Line) -> float:
        return _rms(line.applied_to(values).error / size)

    gain, offset, both = _fitted_lines(values, size)
    singles = sorted((line for line in (gain, offset) if np.isfinite(misfit(line))), key=misfit)
    if not singles:
        return []
    rounding = _rms(diff.grid.step(values.actual) / size) / 2
    lines = [line for line in singles if misfit(line) <= misfit(singles[0]) * 1.01 + 1e-15]
    if values.error.size >= 4 and misfit(singles[0]) > max(3 * misfit(both), rounding):
        lines = [both]
    causes = []
    for line in lines:
        explains = misfit(line) <= max(misfit(Line()) / 4, min(rounding, misfit(Line()) / 2))
        if explains and (scope := _tested(diff, line, finite, 2 if line is both else 1)):
            causes += _described(line, values, scope, diff.grid)
    return causes


def _at_limit(diff: Diff, actual: Array) -> Array:
    """A gain may push values out of the format's range."""
    fmt = diff.pair.format
    at_limit: Array = (actual == float(fmt.max)) | ((actual == float(fmt.min)) & (fmt.min < 0))
    return at_limit


def _mostly_beyond_rounding(grid: Grid, values: Values) -> bool:
    live = values[(values.actual != 0) | (values.expected != 0)]
    whole_step = np.abs(live.error) >= grid.step(live.expected) * (1.01 if grid.precision else 1)
    # Values that became zero were lost, whatever line runs through them.
    return bool(np.count_nonzero(whole_step & (live.actual != 0)) >= max(2, live.error.size / 4))


def _noise_size(diff: Diff) -> Array:
    """What each element's noise is proportional to, so that quiet rows weigh as much as loud ones."""
    actual = diff.sample.values.actual
    if not diff.grid.precision:
        return np.ones_like(actual)
    magnitude = np.where(np.isfinite(actual), np.abs(actual), 0)
    rows = (magnitude / magnitude.shape[1]).sum(axis=1, keepdims=True)
    least = np.quantile(rows[rows > 0], 0.2) if rows.any() else 0.0
    size: Array = magnitude + np.maximum(rows, least) + diff.grid.least_step / diff.grid.epsilon
    return size


def _fitted_lines(values: Values, size: Array) -> tuple[Line, Line, Line]:
    """Weighted least squares: a gain alone, an offset alone, and both."""
    unit = size.min()
    expected, actual, one = values.expected / size, values.actual / size, unit / size
    mean_expected, mean_actual = (np.sum(side * one) / np.sum(one * one) for side in (expected, actual))
    centred = expected - mean_expected * one
    slope = np.sum(centred * actual) / np.sum(centred * centred)
    return (
        Line(gain=float(np.sum(expected * actual) / np.sum(expected * expected))),
        Line(offset=float(unit * np.sum(values.error / size * one) / np.sum(one * one))),
        Line(float(slope), float(unit * (mean_actual - slope * mean_expected))),
    )


def _tested(diff: Diff, line: Line, fitted: Array, parameters: int) -> str | None:
    """The elements on which `line` holds, in words, or None if it does not hold."""
    sample, fmt = diff.sample, diff.pair.format
    predicted = line.applied_to(sample.values)
    scale = abs(line.gain) * diff.scale
    # The noise follows the values as they were before the offset; the offset adds rounding of its own.
    slack = abs(line.offset) * max(diff.grid.epsilon, 2.0**-9) + _magnified_step(diff, line)
    residual = Values(predicted.actual - line.offset, predicted.expected - line.offset, predicted.error)
    tolerance = diff.tolerance_for(residual, scale)
    wrong = replace(tolerance, absolute=tolerance.absolute + slack).wrong(residual, scale)
    overflowed = (predicted.expected >= float(fmt.max)) | (predicted.expected <= float(fmt.min))
    misses = int(np.count_nonzero(wrong & ~(overflowed & ~fitted)))
    if misses > wrong.size // 2000 or not _follows_expected(diff, predicted[fitted], parameters):
        return None
    return sample.scope(wrong.size, misses)


def _magnified_step(diff: Diff, line: Line) -> float:
    """The expected side's own rounding after the gain, and for integers the rounding of the product."""
    stored = Grid.of(diff.pair.expected_format)
    if stored.precision:
        return abs(line.gain) * stored.least_step / 2
    if diff.sample.positions.size < 32:
        return 1e-6
    off_by_one = abs(line.gain) + 0.1 if diff.sample.values.expected.std() >= 4 else 0.0
    return 0.501 + off_by_one


def _follows_expected(diff: Diff, predicted: Values, parameters: int) -> bool:
    """Unrelated data with another mean also lies near a line: the variation must be followed too."""
    actual, expected = predicted.actual, predicted.expected
    if np.ptp(diff.sample.values.expected) == 0:
        return bool(np.ptp(actual) == 0) and (actual.size > 2 or diff.grid.precision > 4)
    if np.ptp(actual) == 0:
        return False
    if (actual.size - parameters) * diff.sample.bits_per_match < 14:
        return False
    unit = np.abs(expected).max()
    variation = float(np.std(expected / unit))
    unexplained = np.maximum(np.abs(predicted.error) - diff.grid.step(actual) / 2, 0)
    # A few distinct values can lie roughly on a line by chance.
    margin = 10 if np.unique(expected).size >= 8 else 500
    rounding_apart = _rms(unexplained / unit) <= variation / margin
    return rounding_apart and (actual.size >= 32 or _rms(predicted.error / unit) <= variation / 3)


def _described(line: Line, values: Values, scope: str, grid: Grid) -> list[Cause]:
    gain = f"{line.gain:.6g} times " if line.gain != 1 else ""
    if line.gain != 1 and abs(line.gain - 1) < 1e-3:
        gain = f"(1 {'+' if line.gain > 1 else '-'} {abs(line.gain - 1):.3g}) times "
    offset = f" {'plus' if line.offset > 0 else 'minus'} {abs(line.offset):.6g}" if line.offset else ""
    beyond_a_step = np.maximum(np.abs(line.applied_to(values).error) - grid.step(values.actual), 0)
    left = beyond_a_step.mean() / np.abs(values.actual).mean()
    fit = f"give or take {left:.0%}" if left > _MORE_THAN_ROUNDING else "up to rounding"
    evidence = f"actual is {gain}expected{offset} in {scope}, {fit}"
    effects = {"scale": abs(line.gain - 1) * np.abs(values.expected).mean(), "offset": abs(line.offset)}
    return [
        Cause(name, evidence) for name in sorted(effects, key=lambda name: -effects[name]) if effects[name]
    ]


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values * values)))


@dataclass(frozen=True)
class Fit:
    """Weighted least squares on each row or each column of the sample."""

    unit: str
    terms: dict[str, Array]  # by cause: each line's gain, or its offset
    left: float  # the share of the squared error that remains
    follows: bool  # whether the two sides also vary alike along the lines
    widespread: bool  # whether most lines have a part in the error


def structured(diff: Diff) -> bool:
    """Whether gains and offsets, by row or by column, account for nearly all of the error."""
    return _best_fit(diff) is not None


def by_line(diff: Diff, *, only_if_widespread: bool = False) -> list[Cause]:
    """A gain or an offset of its own for each row or column. Rounding has no such structure."""
    sample = diff.sample
    comparable = np.isfinite(sample.values.error) | same_special(sample.values)
    if diff.pair.format.kind == "bool" or len(diff.pair.shape) < 2 or not comparable.all():
        return []
    fit = _best_fit(diff)
    if fit is None or not fit.follows or (only_if_widespread and not fit.widespread):
        return []
    verbs = {"scale": "times a gain", "offset": "plus an offset"}
    change = " ".join(
        f"{verbs[name]} ({term.min():.6g} to {term.max():.6g})" for name, term in fit.terms.items()
    )
    evidence = (
        f"each {fit.unit} is expected {change} of its own, which accounts for {1 - fit.left:.1%} "
        f"of the squared error over {sample.scope(sample.positions.size)}"
    )
    return [Cause(name, evidence) for name in fit.terms]


def _best_fit(diff: Diff) -> Fit | None:
    values = diff.sample.values
    size = np.abs(values.actual) + np.abs(values.expected)
    # Zeros on both sides were masked or clamped, whatever came before.
    usable = np.isfinite(size) & (size > 0)
    size = np.where(usable, size + diff.scale, np.inf)
    error, expected = (np.where(usable, side / size, 0) for side in (values.error, values.expected))
    one = np.where(usable, size.min() / size, 0)
    unit = float(size.min())
    fits = _fits("row", error, expected, one, unit) + _fits("column", error.T, expected.T, one.T, unit)
    # A second term has to earn its place.
    return min(fits, key=lambda fit: (fit.left + 1e-9) * 9 ** len(fit.terms), default=None)


def _fits(name: str, error: Array, expected: Array, one: Array, unit: float) -> list[Fit]:
    """Those that leave little, for lines along the last axis. Each array is divided by the local size."""
    energy = _dot(error, error)
    squares = error * error
    # Any line fits an error that lies in two or three elements.
    spread = np.nan_to_num(energy * energy / _dot(squares, squares))
    if error.shape[1] < SHORTEST_LINE or not np.sum(spread * energy) > 4 * energy.sum():
        return []
    offset, mean = _slope(error, one), _slope(expected, one)
    centred = expected - mean * one
    gain, slope = _slope(error, expected), _slope(error, centred)
    varied = centred + error - offset * one
    variation = min(_dot(centred, centred).sum(), _dot(varied, varied).sum())
    live = one.any(axis=1)
    widespread = bool(np.median(energy) > 2 * MOST_LEFT * energy.mean())
    fits = []
    for terms, predicted in (
        ({"scale": 1 + gain}, gain * expected),
        ({"offset": unit * offset}, offset * one),
        ({"scale": 1 + slope, "offset": unit * (offset - slope * mean)}, slope * centred + offset * one),
    ):
        rest = error - predicted
        left = _dot(rest, rest).sum() / (1 - len(terms) / error.shape[1])
        if left <= MOST_LEFT * energy.sum():
            kept = {cause: term[live] for cause, term in terms.items()}
            fits.append(Fit(name, kept, float(left / energy.sum()), bool(left < variation / 100), widespread))
    return fits


def _dot(left: Array, right: Array) -> Array:
    sums: Array = np.einsum("ij,ij->i", left, right)
    return sums[:, None]


def _slope(values: Array, along: Array) -> Array:
    slope: Array = np.nan_to_num(_dot(values, along) / _dot(along, along), posinf=0, neginf=0)
    return slope
