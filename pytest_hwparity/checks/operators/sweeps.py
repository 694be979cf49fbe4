"""Values that cover a format. They know nothing of any operator or device, and never change between runs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache

import numpy as np

from pytest_hwparity.numerics.formats import FORMATS, Array, Format
from pytest_hwparity.numerics.rounding import round_to

#: The size of a quick sweep: one 32 x 32 tile.
QUICK = 1024
_PAIRS = 1 << 15
_CHUNK_BITS = 20


def generator() -> np.random.Generator:
    return np.random.default_rng(754)


def unsigned(fmt: Format) -> str:
    return f"uint{fmt.bits}"


def every_value(fmt: Format) -> Array:
    return np.arange(1 << fmt.bits).astype(unsigned(fmt)).view(fmt.dtype)


def every_float32() -> Iterator[Array]:
    chunk = np.arange(1 << _CHUNK_BITS, dtype=np.uint32)
    for number in range(1 << (32 - _CHUNK_BITS)):
        yield (chunk + np.uint32(number << _CHUNK_BITS)).view(np.float32)


def with_neighbours(floats: Array, fmt: Format) -> Array:
    bits = floats.view(unsigned(fmt))
    one = bits.dtype.type(1)
    return np.concatenate([bits, bits + one, bits - one]).view(fmt.dtype)


def landmarks(fmt: Format) -> Array:
    """The few values that every other one of them is paired with."""
    if fmt.kind == "int":
        wanted = [0, 1, 2, 3, 7, 10, fmt.max // 2, fmt.max - 1, fmt.max]
        return np.array([v for v in {*wanted, *(-v for v in wanted), fmt.min} if v >= fmt.min], fmt.dtype)
    normal = fmt.smallest_normal
    sizes = [0, fmt.smallest_subnormal, normal / 2, normal, 0.5, 1, 2, 3, fmt.max, math.inf]
    return round_to([*sizes, *(-float(size) for size in sizes), math.nan], fmt)


def _edges(fmt: Format) -> Array:
    if fmt.kind == "int":
        near = {s * (2**k + d) for k in range(fmt.bits + 1) for d in (-1, 0, 1) for s in (1, -1)}
        return np.array(sorted(v for v in near if fmt.min <= v <= fmt.max), fmt.dtype)
    ends = [fmt.max, fmt.smallest_normal, fmt.smallest_subnormal]
    sizes = [
        *(n + 0.5 for n in (1, 2, 3, 2 ** (fmt.precision - 1) - 1)),
        *(2.0**k for k in (fmt.precision - 1, fmt.precision, 31, 63)),
        *(n * math.pi / 4 for n in (1, 2, 4, 6, 8, 400)),
        # Where squares and exponentials leave the format's range, and the way there.
        *map(math.sqrt, ends),
        *(abs(math.log(end)) + offset for end in ends for offset in (-1, -0.5, -0.125, 0, 0.5)),
    ]
    # The neighbours of infinities, zeros and NaN include signalling NaNs and NaNs with payloads.
    return with_neighbours(
        np.concatenate([landmarks(fmt), round_to([*sizes, *(-s for s in sizes)], fmt)]), fmt
    )


def _binades(fmt: Format, fields: Array, each: int) -> Array:
    """For both signs of each exponent field: its two ends, and a value from each of `each` slices."""
    width = fmt.precision - 1
    slices = (np.arange(each) + generator().random((2, len(fields), each))) / each
    fractions = np.minimum(slices * 2.0**width, 2.0**width - 1).astype(np.uint64)
    ends = np.broadcast_to(np.array([0, 2**width - 1], np.uint64), (2, len(fields), 2))
    fractions = np.concatenate([fractions, ends], -1)
    signs = np.array([0, 1 << (fmt.bits - 1)], np.uint64)[:, None, None]
    bits: Array = signs | (fields.astype(np.uint64)[:, None] << np.uint64(width)) | fractions
    return bits.ravel().astype(unsigned(fmt)).view(fmt.dtype)


def any_bits(fmt: Format, count: int, rng: np.random.Generator) -> Array:
    return np.frombuffer(rng.bytes(count * fmt.bits // 8), fmt.dtype).copy()


def any_length(fmt: Format, count: int, rng: np.random.Generator) -> Array:
    """Integers of every bit length alike."""
    shifted: Array = any_bits(fmt, count, rng) >> rng.integers(0, fmt.bits, count).astype(fmt.dtype)
    return shifted


def _everyday(fmt: Format, count: int, rng: np.random.Generator) -> Array:
    if fmt.kind == "int":
        return any_length(fmt, count, rng)
    return round_to(rng.choice([-1, 1], count) * 2 ** rng.uniform(-8, 7, count), fmt)


@cache
def values(fmt: Format, quick: bool) -> Array:
    """A full sweep holds the quick one."""
    if fmt.bits == 8 or (fmt.bits == 16 and not quick):
        return every_value(fmt)
    rng = generator()
    if quick:
        chosen = np.concatenate([_edges(fmt), any_bits(fmt, QUICK // 4, rng)])
        return np.concatenate([chosen, _everyday(fmt, QUICK - len(chosen), rng)])
    if fmt.kind == "int":
        return np.concatenate(
            [values(fmt, True), any_length(fmt, _PAIRS, rng), any_bits(fmt, _PAIRS // 4, rng)]
        )
    fields, one = np.arange(1 << (fmt.bits - fmt.precision)), 1 - fmt.min_exponent
    everywhere, near_one = (128, 2048) if fmt.bits == 32 else (4, 256)
    subnormals = any_length(FORMATS[unsigned(fmt)], 2048, rng) % (1 << (fmt.precision - 1))
    return np.concatenate(
        [
            values(fmt, True),
            _binades(fmt, fields, everywhere),
            _binades(fmt, fields[one - 10 : one + 10], near_one),
            subnormals.astype(unsigned(fmt)).view(fmt.dtype),
        ]
    )


@cache
def pairs(fmt: Format, quick: bool) -> tuple[Array, Array]:
    """Every pair of landmarks, then pairs that are far apart, everyday, and close enough to cancel."""
    marks, rng = landmarks(fmt), generator()
    if quick:
        first, second = [np.repeat(marks, len(marks))], [np.tile(marks, len(marks))]
        count = (QUICK - len(marks) ** 2) // 4
    elif fmt.bits == 8:
        first, second, count = [np.repeat(every_value(fmt), 256)], [np.tile(every_value(fmt), 256)], 0
    else:
        first, second = ([side] for side in pairs(fmt, True))
        count = _PAIRS // (8 if fmt.name == "float64" else 4)
    pool, near = values(fmt, quick), _everyday(fmt, count, rng)
    nudged = near.view(unsigned(fmt)) ^ rng.integers(0, 8, count).astype(unsigned(fmt))
    first += [rng.choice(pool, count), rng.choice(pool, count), _everyday(fmt, count, rng), near]
    second += [
        rng.choice(pool, count),
        rng.choice(marks, count),
        _everyday(fmt, count, rng),
        nudged.view(fmt.dtype),
    ]
    sides = np.concatenate(first), np.concatenate(second)
    if fmt.kind == "float":
        for side in sides:  # C leaves pow(1, NaN) and hypot(inf, NaN) open for a signalling NaN
            side[np.isnan(side)] = np.nan
    return sides


def ties(source: Format, target: Format, quick: bool) -> Array:
    """Values of `source` on and beside the midpoints between values of the float format `target`."""
    below = values(target, True)[:: 8 if target.bits > 8 else 2]
    if not quick:
        below = np.concatenate([below, values(target, False)[:: 5 if target.bits > 8 else 1]])
    above = (below.view(unsigned(target)) + np.ones(1, unsigned(target))).view(target.dtype)
    middles = below.astype(np.float64) / 2 + above.astype(np.float64) / 2
    middles = middles[np.abs(middles) < source.max]
    if source.kind == "float":
        return with_neighbours(round_to(middles, source), source)
    whole = middles.astype(source.dtype)
    return np.concatenate([whole, whole + 1, whole - 1])
