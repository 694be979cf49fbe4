"""Faults of a format: at its zeros, NaN, infinity and limits, or small errors all over from its rounding."""

from __future__ import annotations

import math

import numpy as np

from pytest_hwparity.numerics.causes.affine import structured
from pytest_hwparity.numerics.causes.diff import Cause, Census, Diff
from pytest_hwparity.numerics.causes.noise import Grid
from pytest_hwparity.numerics.causes.sample import RealPair
from pytest_hwparity.tensors.blocks import blocks
from pytest_hwparity.tensors.formats import FORMATS, Format
from pytest_hwparity.words import counted

# Limits that are convincing even when a single element sits at them.
_LIMITS = {
    float(limit): fmt
    for fmt in reversed(FORMATS.values())
    for limit in (fmt.min, fmt.max)
    if abs(limit) >= 127
}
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


def _only_specials(census: Census, flushed_in: Format | None = None) -> bool:
    """Whether everything that is wrong is a NaN, an infinity or a flushed subnormal."""
    return (
        census.wrong <= census.non_finite.total() + census.flushed_and_wrong[flushed_in or census.pair.format]
    )


def signed_zero(diff: Diff) -> Cause | None:
    census = diff.census
    if not census.signed_zeros or not _only_specials(census):
        return None
    directions = (
        (census.negative_zeros, "-0.0 in place of +0.0"),
        (census.signed_zeros - census.negative_zeros, "+0.0 in place of -0.0"),
    )
    found = " and ".join(f"{what} in {counted(count, 'element')}" for count, what in directions if count)
    return Cause("signed-zero", found + _nothing_else(census, census.nan_payloads))


def nan_payload(diff: Diff) -> Cause | None:
    census = diff.census
    if not census.nan_payloads or not _only_specials(census):
        return None
    got, want = census.payload_example
    found = f"both sides are NaN but with other bits in {counted(census.nan_payloads, 'element')}"
    return Cause(
        "nan-payload", f"{found}, first {got} for {want}{_nothing_else(census, census.signed_zeros)}"
    )


def _nothing_else(census: Census, other_bit_differences: int) -> str:
    return "" if census.unequal or other_bit_differences else "; nothing else differs"


def non_finite(diff: Diff) -> Cause | None:
    census = diff.census
    total = census.non_finite.total()
    if not total or 2 * total < census.wrong:
        return None
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in census.non_finite.items() if count)
    first = diff.pair.values_at(np.array([census.first_non_finite]))
    return Cause(
        "non-finite",
        f"a NaN or infinity is on one side only in {counted(total, 'element')} (actual: {kinds}), first at "
        f"{diff.pair.index(census.first_non_finite)}: {first.actual[0]:g} for {first.expected[0]:g}",
    )


def flush_to_zero(diff: Diff) -> Cause | None:
    census, pair = diff.census, diff.pair
    formats = sorted(census.flushed, key=lambda fmt: -fmt.min_exponent)
    for fmt, narrower in zip(formats, [*formats[1:], None], strict=False):
        count = census.flushed[fmt] - (census.flushed[narrower] if narrower else 0)
        # Blaming a format that neither tensor has takes more evidence.
        foreign = fmt is not pair.format
        if count < (3 if foreign else 1) or (foreign and not diff.sample.values.actual.any()):
            continue
        if _only_specials(census, fmt) and _no_subnormal(pair, fmt):
            return Cause(
                "flush-to-zero",
                f"{counted(census.flushed[fmt], 'value')} below {fmt.smallest_normal:.3g}, the smallest "
                f"normal {fmt}, became zero, and the result holds no subnormal",
            )
    return None


def _no_subnormal(pair: RealPair, fmt: Format) -> bool:
    for _, (piece,) in blocks(pair.actual):
        magnitude = np.abs(pair.as_float(piece))
        if ((magnitude < fmt.smallest_normal) & (magnitude > 0)).any():
            return False
    return True


def saturation(diff: Diff) -> Cause | None:
    census, pair = diff.faults, diff.pair
    if not census.held or not np.isfinite(census.held).all() or pair.format.kind == "bool":
        return None
    known = all(bound in _LIMITS for bound in census.held)
    if census.wrong < (1 if known else 2):
        return None
    first = pair.values_at(census.positions)
    # One value with errors of both signs is a fill, not a bound.
    signs = [np.unique(np.sign(first.error[first.actual == bound])) for bound in census.held]
    if any(sign.size > 1 or np.isnan(sign).any() for sign in signs):
        return None
    low, high, raised, lowered = _clamped(pair, census.held)
    if not set(census.held) <= {low, high} or raised + lowered < census.wrong:
        return None
    if not known and (low == high or not _varies_between(diff, low, high)):
        return None
    sides = [
        f"{counted(count, 'value')} {side} {bound:g} became {bound:g}"
        + (f", the limit of {_LIMITS[bound]}" if bound in _LIMITS else "")
        for count, side, bound in ((lowered, "above", high), (raised, "below", low))
        if count
    ]
    return Cause("saturation", " and ".join(sides))


def _varies_between(diff: Diff, low: float, high: float) -> bool:
    """With nothing between the bounds, as in a mask, any wrong value looks clamped."""
    actual = diff.sample.values.actual
    return bool(((actual > low) & (actual < high)).any())


def _clamped(pair: RealPair, bounds: list[float]) -> tuple[float, float, int, int]:
    """The actual range, and how many elements at one of `bounds` were raised and lowered to it."""
    low, high = np.inf, -np.inf
    raised, lowered = dict.fromkeys(bounds, 0), dict.fromkeys(bounds, 0)
    for _, *pieces in pair.pieces():
        actual, expected = (pair.as_float(piece) for piece in pieces)
        low = min(low, float(np.fmin.reduce(actual, axis=None)))
        high = max(high, float(np.fmax.reduce(actual, axis=None)))
        for bound in bounds:
            at_bound = actual == bound
            raised[bound] += int(np.count_nonzero(at_bound & (expected < bound)))
            lowered[bound] += int(np.count_nonzero(at_bound & (expected > bound)))
    return low, high, raised.get(low, 0), lowered.get(high, 0)


def _only_small_errors(diff: Diff) -> bool:
    census = diff.census
    special = census.non_finite.total() + census.flushed[diff.pair.format]
    return _only_specials(census) and census.unequal > special


def _side_of_whole_numbers(diff: Diff) -> tuple[str, int, int] | None:
    """Where whole numbers are off by up to one, nearly all one way: the way, how many, and of how many."""
    values = diff.sample.values.differing
    count = values.error.size
    if diff.census.largest_error > 1 or count < FEWEST_TO_SHOW_A_SIDE or (values.actual % 1).any():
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


def truncation(diff: Diff) -> Cause | None:
    if not _only_small_errors(diff):
        return None
    return (None if diff.pair.integral else _cut_to_grid(diff)) or _cut_to_whole_numbers(diff)


def _cut_to_whole_numbers(diff: Diff) -> Cause | None:
    side, most, count = _side_of_whole_numbers(diff) or ("", 0, 0)
    # Cutting and rounding part ways on about half of all values. Ties alone are far fewer.
    if side not in ("toward zero", "below") or most < np.count_nonzero(diff.sample.values.expected) / 4:
        return None
    how = "rounded down" if side == "below" else "cut to a whole number"
    return Cause(
        "truncation",
        f"{most:,} of {counted(count, f'differing{diff.sample.qualifier} element')} lie {side} by at most 1, "
        f"as if {how} instead of rounded to nearest",
    )


def _cut_to_grid(diff: Diff) -> Cause | None:
    values = diff.sample.values.differing
    steps = -values.error * np.sign(values.expected) / diff.grid.step(values.expected)
    toward_zero = int(np.count_nonzero((steps > 0) & (steps <= 1)))
    misrounded = int(np.count_nonzero((steps > 0.5) & (steps <= 1)))
    # Against a finer reference the exact neighbour is known; otherwise only the direction speaks.
    fewest = 1 if (steps % 1 != 0).all() and toward_zero == steps.size else 6
    if toward_zero < 0.9 * steps.size or misrounded < max(fewest, steps.size / 8):
        return None
    target = f"{diff.grid.precision} bits" if diff.grid.precision else "a whole number"
    name = f" ({diff.grid.name})" if diff.grid.name else ""
    return Cause(
        "truncation",
        f"{toward_zero:,} of {counted(steps.size, f'differing{diff.sample.qualifier} element')} lie toward "
        f"zero by at most one step, as if cut to {target}{name} instead of rounded to nearest",
    )


def lower_precision(diff: Diff) -> Cause | None:
    fmt, grid = diff.pair.format, diff.grid
    if not fmt.inexact or not _only_small_errors(diff):
        return None
    if grid != Grid.of(fmt):
        name = {"float16": "float16 or TF32"}.get(grid.name, grid.name)
        like = f", as in {name}," if name else ""
        scope = diff.sample.scope(int(np.isfinite(diff.sample.values.actual).sum()))
        found = f"the {fmt} result has only {grid.precision} significant bits{like} in {scope}"
        return Cause("lower-precision", found)
    bits = _bits_kept(diff)
    if (
        bits > _bits_stored(diff) - MOST_BITS_LOST_TO_NOISE
        or _side_of_whole_numbers(diff)
        or structured(diff)
    ):
        return None
    names = [name for low, high, name in _ROUNDED_INPUTS if low <= bits < high]
    like = f", as if the inputs were rounded to {names[0]}" if names else ""
    return Cause(
        "lower-precision",
        f"the {fmt} result agrees to about {bits:.1f} of its {fmt.precision} bits over "
        f"{diff.sample.scope(diff.sample.positions.size)}{like}",
    )


def rounding_noise(diff: Diff) -> Cause | None:
    census, pair = diff.census, diff.pair
    if not _only_small_errors(diff) or _side_of_whole_numbers(diff):
        return None
    found = f"{counted(census.unequal - census.non_finite.total(), 'finite value')} moved, by at most"
    if not pair.format.inexact and census.largest_error <= 1:
        return Cause("rounding-noise", f"{found} {census.largest_error:.3g}, within one integer step")
    if not (pair.format.inexact or pair.expected_format.inexact):
        return None
    bits, stored = _bits_kept(diff), _bits_stored(diff)
    if bits < min(stored - 1, 3):
        return None
    if bits <= max(stored - MOST_BITS_LOST_TO_NOISE, FEWEST_BITS_IN_STRUCTURED_NOISE) and structured(diff):
        return None
    expected = diff.sample.values.expected
    peak = np.abs(expected[np.isfinite(expected)]).max(initial=census.largest_error)
    coarser = min(pair.format, pair.expected_format, key=lambda fmt: fmt.precision or math.inf)
    steps = census.largest_error / float(Grid.of(coarser).step(np.array(peak)))
    return Cause(
        "rounding-noise",
        f"{found} {census.largest_error:.3g}, which is {steps:.3g} ULP of {coarser} "
        f"at the largest{diff.sample.qualifier} magnitude, {peak:.3g}",
    )


def _bits_stored(diff: Diff) -> int:
    return min(fmt.precision for fmt in (diff.pair.format, diff.pair.expected_format) if fmt.inexact)


def _bits_kept(diff: Diff) -> float:
    """The signal-to-noise ratio in bits, every row weighing the same. Subnormal steps are not noise."""
    values = diff.sample.values
    usable = np.isfinite(values.error) & (diff.scale > 0) & (values.actual != 0)
    values, scale = values[usable], diff.scale[usable]
    error = np.maximum(np.abs(values.error) - diff.tolerance.absolute, 0)
    size = np.maximum(scale, np.abs(values.expected) / 8)
    noise, signal = (float(np.sum((side / size) ** 2)) for side in (error, values.expected))
    return math.log2(signal / noise) / 2 if noise and signal else math.inf
