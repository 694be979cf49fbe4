"""Which wrong results a check that passed would also have passed, and how much tighter it could be.

A check is blamed only for what is true of all its calls, so one telling call clears it. Nothing here imports
ml_dtypes, which would add its formats to numpy's own tables.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, TypedDict, cast

from pytest_hwparity.numerics.adopted import Pair

#: What a check can miss, the worst first. The last is a case of `LAST_ROW` that is often intended.
ZEROS, GAIN, LAST_ROW, LOOSE, ZERO_ROW = WEAKNESSES = ("zeros", "gain", "last row", "loose", "zero row")
GAIN_SIZE = 0.01
#: A tolerance is loose if it is this many times both the error and what is usual for the format.
FAR_LOOSER = 100
#: A suggested tolerance leaves this much room above the largest error.
HEADROOM = 4

#: The tolerance that is usual for a format. Any other float is coarser than all of these.
_USUAL = {"float64": 1e-7, "float32": 1e-5, "float16": 1e-3, "bfloat16": 1.6e-2}
_USUAL |= {"complex128": _USUAL["float64"], "complex64": _USUAL["float32"]}
_COARSE = 0.25
#: Below this share of a format's usual tolerance, two values that disagree are both a rounded zero.
_NOISE = 0.1


class Strength(TypedDict):
    """What some calls of one check show. Each figure is the largest among them."""

    weaknesses: list[str]
    rtol: float
    atol: float
    error: float
    peak: float
    #: A tolerance under which every call would still pass.
    enough_rtol: float
    enough_atol: float


def cleared() -> Strength:
    return Strength(weaknesses=[], rtol=0, atol=0, error=0, peak=0, enough_rtol=0, enough_atol=0)


def combined(strengths: Iterable[Strength | None]) -> Strength | None:
    """None stands for calls that show nothing either way, and is the answer if all are such."""
    telling: list[Any] = [strength for strength in strengths if strength]
    if len(telling) < 2:
        return next(iter(telling), None)
    merged: Any = {name: max(one[name] for one in telling) for name in telling[0]}
    merged["weaknesses"] = [name for name in WEAKNESSES if all(name in one["weaknesses"] for one in telling)]
    return cast(Strength, merged)


def strength_of(pair: Pair) -> Strength | None:
    """Of a pair that passed. None if it was empty or held only zeros. Callers silence numpy's warnings."""
    import numpy as np

    actual, expected, rtol, atol, _ = pair
    # As in assert_allclose(residual, 0, atol=...): its scale is the author's to know.
    if any(side.ndim == 0 and side == 0 for side in (actual, expected)):
        return cleared()
    if rtol == atol == 0 and expected.ndim < 2:
        return cleared() if (expected != 0).any() else None

    actual, expected = np.broadcast_arrays(actual, expected)
    whole = _Scan(actual, expected, rtol, atol)
    if whole.peak == 0 and whole.zeros_pass:
        return None
    usual = max(_usual(actual.dtype), _usual(expected.dtype))
    if actual.ndim == 0 and usual:  # it may be the `item()` of a float32 tensor
        usual = max(usual, _USUAL["float32"])
    if whole.peak < _NOISE * usual and HEADROOM * whole.error >= whole.peak and whole.zeros_pass:
        return None
    if whole.peak == 0:  # it expects NaNs or infinities, which zeros would not match
        return cleared()

    # What a format's usual tolerance lets through is no fault of the check's.
    gain_is_rounding = max(rtol, atol) <= usual and usual > GAIN_SIZE
    has_rows = expected.ndim > 1 and 1 < expected.shape[-1] < expected.size
    last = (-1,) * (expected.ndim - 1)
    share = HEADROOM * whole.share
    far = FAR_LOOSER * usual * (1 - 1e-9)
    found = {
        ZEROS: whole.zeros_pass,
        GAIN: whole.gain_passes and _usual(actual.dtype) > 0 and not gain_is_rounding,
        LAST_ROW: has_rows and _Scan(actual[last], expected[last], rtol, atol).zeros_pass,
        ZERO_ROW: has_rows and not (expected[last] != 0).any(),
        LOOSE: usual > 0
        and whole.share * FAR_LOOSER <= 1
        and min(max(rtol, atol), rtol + atol / whole.peak) >= far,
    }
    if rtol or atol:  # never tighter than is usual, at the size of these values
        share = min(1.0, max(share, usual / (rtol + atol / whole.peak)))
    return Strength(
        weaknesses=[name for name in WEAKNESSES if found[name]],
        rtol=rtol,
        atol=atol,
        error=whole.error,
        peak=whole.peak,
        enough_rtol=min(rtol, max(usual, _rounded_up(rtol * share))),
        enough_atol=min(atol, _rounded_up(atol * share)),
    )


class _Scan:
    """One reading of two arrays of one shape, in blocks of 64-bit floats."""

    def __init__(self, actual: Any, expected: Any, rtol: float, atol: float) -> None:
        import numpy as np

        self.zeros_pass = self.gain_passes = True
        #: `share` is the most of its own limit that any element's error takes up.
        self.peak = self.error = self.share = 0.0
        wide = np.complex128 if "c" in (actual.dtype.kind, expected.dtype.kind) else np.float64
        flags: Any = ["external_loop", "buffered", "zerosize_ok"]
        for got, want in np.nditer(
            [actual, expected], flags, op_dtypes=[wide, wide], casting="unsafe", buffersize=1 << 15
        ):
            finite = np.isfinite(want)
            if not finite.all():
                self.zeros_pass = False
                got, want = got[finite], want[finite]
            if not want.size:
                continue
            size, error = np.abs(want), np.abs(got - want)
            allowed = atol + rtol * size
            self.zeros_pass &= bool((size <= allowed).all())
            self.gain_passes = self.gain_passes and bool(
                (np.abs(got * (1 + GAIN_SIZE) - want) <= allowed).all()
            )
            self.peak, self.error = max(self.peak, float(size.max())), max(self.error, float(error.max()))
            self.share = max(self.share, float(np.fmax.reduce(error / allowed, initial=0)))


def _usual(dtype: Any) -> float:
    """0 for integers."""
    name = dtype.type.__name__
    return _USUAL.get(name, _COARSE if "float" in name else 0.0)


def _rounded_up(value: float) -> float:
    """To one significant digit."""
    if value < 1e-300:
        return value
    exponent = math.floor(math.log10(value))
    return float(f"{math.ceil(value / 10.0**exponent * (1 - 1e-9))}e{exponent}")
