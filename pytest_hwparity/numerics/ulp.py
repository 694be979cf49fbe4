"""Distances counted in steps of a float format."""

from __future__ import annotations

from typing import Any

import numpy as np

from pytest_hwparity.numerics.formats import Array, Format
from pytest_hwparity.numerics.values import bits_of


def steps_between(left: Any, right: Any, fmt: Format, xp: Any = np) -> Any:
    """The signed number of steps of `fmt` from `right` to `left`, finite float64 arrays of library `xp`.

    A value between two of the format's counts as a fraction, and one beyond its range as if the exponent
    went on. Binades and steps are subtracted separately, because their sum needs more than 53 bits.
    """
    left_binades, left_steps = _position(left, fmt, xp)
    right_binades, right_steps = _position(right, fmt, xp)
    return (left_binades - right_binades) * 2.0 ** (fmt.precision - 1) + (left_steps - right_steps)


def counts_by_bits(fmt: Format) -> bool:
    """Whether the bits are a sign and then a count of steps from zero, with no padding."""
    return fmt.kind == "float" and fmt.min < 0 and fmt.bits == 8 * fmt.dtype.itemsize


def steps_by_bits(left: Array, right: Array) -> Array:
    """The distance between finite values of one format that `counts_by_bits`. Ten times faster."""
    left, right = bits_of(left), bits_of(right)
    sign = left.dtype.type(1 << (8 * left.itemsize - 1))
    steps: Array = np.maximum(left, right) - np.minimum(left, right)
    opposite = (left ^ right) >= sign
    if opposite.any():
        # Across zero the magnitudes add. Multiplying by the mask is faster than np.where.
        steps += (left + right - sign - steps) * opposite
    return steps


def remainder_in_steps(nearest: Array, remainder: Array, fmt: Format) -> Array:
    """What float64 dropped from a 64-bit integer, in steps of `fmt`."""
    inward = np.where(nearest * remainder < 0, np.nextafter(nearest, 0), nearest)
    steps: Array = np.ldexp(remainder, fmt.precision - np.frexp(inward)[1])
    return steps


def relative_error_below(steps: float, fmt: Format) -> float:
    """A relative error up to which two values are surely no more than `steps` apart.

    A step at x exceeds |x| / 2**precision, and with a relative error r no value between the two is
    smaller than (1 - r) * |expected|.
    """
    share = steps * 2.0**-fmt.precision
    return share / (1 + share) * (1 - 2.0**-40)


def _position(values: Any, fmt: Format, xp: Any) -> tuple[Any, Any]:
    """Signed binades above the lowest, and signed steps from zero if the value were in the lowest."""
    fraction, exponent = xp.frexp(values)
    binades = xp.sign(values) * (exponent - (fmt.min_exponent + 1))
    steps = fraction * 2.0**fmt.precision
    subnormal = abs(values) < fmt.smallest_normal
    if subnormal.any():
        binades = xp.where(subnormal, 0.0, binades)
        steps = xp.where(subnormal, values / fmt.smallest_normal * 2.0 ** (fmt.precision - 1), steps)
    return binades, steps
