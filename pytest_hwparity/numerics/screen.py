"""Quick proofs that a check passes.

A screen works in the narrowest float that holds both sides and leaves a margin for its own rounding. It
may fail to prove a pass, and the exact comparison then decides; it never proves a false one.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from pytest_hwparity.numerics.blocks import blocks
from pytest_hwparity.numerics.correlation import Moments
from pytest_hwparity.numerics.formats import Array, Format
from pytest_hwparity.numerics.values import as_float, bits_of, dot, exact_float, widen

# Many times the rounding of a few float32 operations.
ELEMENT_MARGIN = 2.0**-20
# Twice the worst rounding of a float32 sum over one block.
SUM_MARGIN = 2.0**-8

_FIRST_LOOK = 4096
_BITS_BLOCK_BYTES = 1 << 20


class ErrorBounds(NamedTuple):
    """Upper bounds on the errors, and the exact peak of expected. Not finite if an element is not."""

    squares: float
    largest: float
    peak: float

    @classmethod
    def around(cls, squares: float, largest: float, peak: float, size: int, dtype: Any) -> ErrorBounds:
        underflow = size * float(np.finfo(dtype).tiny) if largest else 0.0
        return cls(squares * (1 + SUM_MARGIN) + underflow, largest * (1 + ELEMENT_MARGIN), peak)


class Screen(Protocol):
    """False and None mean "not proven"."""

    def same_bits(self, any_nan: bool = False) -> bool: ...

    def within(self, rtol: float, atol: float) -> bool: ...

    def within_ulp(self, max_ulp: float) -> bool: ...

    def error_bounds(self) -> ErrorBounds | None: ...

    def moments(self) -> Moments | None: ...

    def expected_sizes(self) -> Iterator[tuple[float, float]]:
        """For each block of expected, about the largest finite magnitude and the sum of finite squares."""


def cautious_tolerance(formats: tuple[Format, Format], rtol: float, atol: float) -> tuple[Any, float, float]:
    """The float to work in, if there is one, and tolerances tightened by more than it rounds."""
    dtype = exact_float(*formats)
    if dtype and (atol < 1e-30 or 0 < rtol < 1e-30):
        dtype = np.float64  # float32 would round a subnormal limit up
    return dtype, min(rtol, 1.0) * (1 - ELEMENT_MARGIN), min(atol, 1e30) * (1 - ELEMENT_MARGIN)


class HostScreen:
    """The screen for numpy arrays. Callers silence numpy's floating-point warnings."""

    def __init__(self, actual: Array, expected: Array, formats: tuple[Format, Format]) -> None:
        if not actual.flags.c_contiguous:
            # No answer depends on the order, so follow memory.
            axes = sorted(range(actual.ndim), key=lambda axis: -abs(actual.strides[axis]))
            actual, expected = actual.transpose(axes), expected.transpose(axes)
        self._actual, self._expected, self._formats = actual, expected, formats

    def same_bits(self, any_nan: bool = False) -> bool:
        if self._formats[0] is not self._formats[1]:
            return False
        elements = _BITS_BLOCK_BYTES // self._actual.itemsize
        for _, pieces in blocks(self._actual, self._expected, elements=elements):
            got, want = (bits_of(piece) if piece.nbytes % 8 else piece.view(np.uint64) for piece in pieces)
            if not (got == want).all():
                return False
        return True

    def within(self, rtol: float, atol: float) -> bool:
        dtype, rtol, atol = cautious_tolerance(self._formats, rtol, atol)
        if dtype is None or rtol == atol == 0:
            return self.same_bits()
        needs_rtol = False
        for got, want in self._floats(dtype):
            error = got - want
            np.abs(error, out=error)
            if not needs_rtol and float(error.max()) <= atol:
                continue
            needs_rtol = True
            allowed = np.abs(want)
            allowed *= dtype(rtol)
            error -= allowed
            if not float(error.max()) <= atol:
                return False
        return True

    def within_ulp(self, max_ulp: float) -> bool:
        return self.same_bits()

    def error_bounds(self) -> ErrorBounds | None:
        dtype = exact_float(*self._formats)
        if dtype is None:
            return None
        squares = largest = peak = 0.0
        for got, want in self._floats(dtype):
            error = got - want
            squares += dot(error, error)  # carries any NaN or infinity
            largest = max(largest, float(error.max()), -float(error.min()))
            peak = max(peak, float(want.max()), -float(want.min()))
        return ErrorBounds.around(squares, largest, peak, self._actual.size, dtype)

    def moments(self) -> Moments | None:
        return None  # on the host, the exact ones cost no more

    def expected_sizes(self) -> Iterator[tuple[float, float]]:
        for _, (block,) in blocks(self._expected, elements=_FIRST_LOOK):
            sizes = np.abs(widen(block, self._formats[1])[0])
            sizes[~np.isfinite(sizes)] = 0
            yield float(sizes.max()), dot(sizes, sizes)

    def _floats(self, dtype: Any) -> Iterator[tuple[Array, Array]]:
        for _, (got, want) in blocks(self._actual, self._expected):
            yield as_float(got, self._formats[0], dtype), as_float(want, self._formats[1], dtype)
