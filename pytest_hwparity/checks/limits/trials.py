"""Trials: runs of a reference in float64, each imitating one liberty that a right kernel may take.

This file is the whole model of what rounding may do. A library's part only says what `Kind` of step each
of its operators is, and hands the operands to `Trial.apply` as numpy arrays.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum, auto

import numpy as np

from pytest_hwparity.numerics.rounding import round_to
from pytest_hwparity.tensors.formats import FORMATS, Array, Format

#: One operator, from its float operands to its results. It changes none of them.
Compute = Callable[[list[Array]], list[Array]]

TF32 = replace(FORMATS["float32"], name="tf32", precision=11)

# The largest error of each step, in roundings of the working format. Vendors promise 2 to 4 ULP of their
# library functions, and a kernel may spend a few operations on what the reference does in one.
_ARITHMETIC, _LIBRARY, _BESIDE_ONE = 2.0, 6.0, 8.0
# Noise of up to this many roundings has the rms of one real rounding.
_ONE_ROUNDING = 0.8
# A score this low, or lower, is how a mask is written.
_MASK = -1e4


class Kind(IntEnum):
    MOVE = auto()  # copies or chooses values, or is a step function such as floor
    CAST = auto()
    COMPARE = auto()
    SELECT = auto()  # gives indices, and so must break ties
    SCALE = auto()  # its error is relative to its result: multiply, divide, square root
    ADD = auto()
    FUNCTION = auto()
    BESIDE_ONE = auto()  # often built from a 1, as in 2 / (1 + exp(-2x)) - 1, so its error is absolute
    GATED = auto()  # its first operand times such a function
    SUM = auto()  # linear, with no negative weights
    PRODUCT = auto()  # a sum of products
    FUSED = auto()  # anything else


EXACT = (Kind.MOVE, Kind.CAST, Kind.COMPARE, Kind.SELECT)
_SUMMING = (Kind.SUM, Kind.PRODUCT, Kind.FUSED)


def kinds(**names: str) -> dict[str, Kind]:
    """From `SUM="sum mean"` to `{"sum": Kind.SUM, "mean": Kind.SUM}`."""
    return {name: Kind[kind] for kind, listed in names.items() for name in listed.split()}


@dataclass
class Step:
    """One operator of the reference."""

    name: str
    kind: Kind
    #: For each float operand, the narrowest format that is known to hold its values.
    held: tuple[Format, ...] = ()
    #: The format to which the reference rounds the result, if that is known.
    fmt: Format | None = None
    #: The length of its sums, where the sizes of its operands and result do not tell.
    terms: int = 0
    backward: bool = False
    #: A sum that a fused kernel takes from its saved 16-bit output, as attention does for softmax's gradient.
    saved: bool = False
    #: The gradient of what was subtracted from a whole row, as softmax subtracts its maximum.
    of_a_shift: bool = False
    #: Whether the exact run found that gradient to be zero, so that a kernel has no need to compute it.
    vanishes: bool = False

    def holding(self, fmt: Format) -> Format:
        """The narrowest format known to hold a result of `fmt`. A widened copy has no new bits."""
        if self.kind in EXACT and all(held.precision < fmt.precision for held in self.held):
            return max(self.held, key=lambda held: held.precision, default=fmt)
        return fmt


@dataclass(frozen=True)
class Arithmetic:
    """How a right kernel computes."""

    working: Format
    #: The 16-bit format of the call, to which fused kernels round at the usual places.
    storage: Format | None = None
    #: What the user declared: any operand may be rounded to it, or for TF32 those of products.
    intermediates: Format | None = None
    #: The most terms that it adds one after another.
    serial_terms: int = 4096
    #: The length of the sums that may be out of sight, or 0 if every step is seen. Nudged inputs stand in.
    unseen_terms: int = 0
    #: A narrower format in which those steps may run.
    unseen_format: Format | None = None
    #: Whether an input that lies on a threshold may count as being on either side.
    loose_ties: bool = False
    #: Whether a gradient goes to whichever of several equal infinities is the maximum.
    tied_infinities: bool = False
    #: Whether zero times NaN may be zero outside a sum of products too, as where a mask is applied.
    masks_by_multiplying: bool = True
    #: The reference does no arithmetic, so its casts are the very thing to check.
    exact_casts: bool = False

    @property
    def unit(self) -> float:
        """One rounding. Noise smaller than four of float64's would be lost in the trial's own."""
        return 2.0 ** -min(self.working.precision, 51)


def is_wide(values: Array) -> bool:
    return values.dtype.char in "dD"


class Trial:
    """The exact run, and the base of the others."""

    def __init__(self, arithmetic: Arithmetic, number: int = 0) -> None:
        self.arithmetic, self.number = arithmetic, number
        self._only_noise_is_left = False

    def input(self, values: Array, fmt: Format) -> Array:
        """What stands for an input of format `fmt`, which has been widened to `values`."""
        return values

    def apply(self, step: Step, compute: Compute, operands: list[Array]) -> list[Array]:
        results = self._results(step, compute, operands)
        if step.fmt and step.kind is Kind.CAST and self._quantises(step.fmt):
            return [round_to(result, step.fmt).astype(np.float64) for result in results]
        return results

    def _quantises(self, fmt: Format) -> bool:
        """A cast to 8 bits or fewer is part of the formula, and no rounding error."""
        return fmt.kind == "float" and (fmt.bits <= 8 or self.arithmetic.exact_casts)

    def _results(self, step: Step, compute: Compute, operands: list[Array]) -> list[Array]:
        results = compute(operands)
        if step.of_a_shift:
            step.vanishes = self._only_noise_is_left or _cancels(operands[0], results[0])
        elif step.backward and step.kind is Kind.ADD and operands:
            # Under a constant upstream gradient, softmax's terms cancel before they are summed.
            self._only_noise_is_left = _cancels(operands[0], results[0])
        return results


def _cancels(terms: Array, total: Array) -> bool:
    before, after = (abs(x).max(initial=0, where=np.isfinite(x)) for x in (terms, total))
    return bool(after <= 1e-10 * before)


class Noise(Trial):
    """Every step errs at random by as much as rounding does. The spread of these runs is the sigma."""

    def __init__(self, arithmetic: Arithmetic, number: int = 0) -> None:
        super().__init__(arithmetic, number)
        self._rng = np.random.default_rng(self._seed())
        self._last_two = ("", "")

    def _seed(self) -> int:
        return self.number

    def input(self, values: Array, fmt: Format) -> Array:
        if terms := self.arithmetic.unseen_terms:
            values = self._nudged(values, 2 * _ARITHMETIC + math.sqrt(terms) / 2)
            if unseen := self.arithmetic.unseen_format:
                values = self._rounded(values, unseen)
        return values

    def _results(self, step: Step, compute: Compute, operands: list[Array]) -> list[Array]:
        if not all(map(is_wide, operands)):
            return compute(operands)
        if step.kind in EXACT:
            results = self._exact_step(step, compute, operands)
            rounds = step.kind is Kind.CAST and step.held and step.fmt and not self._quantises(step.fmt)
            finest = step.held[-1].precision if rounds else 0
        else:
            results = self._inexact_step(step, compute, self._narrowed(step, operands))
            finest = self.arithmetic.working.precision
            self._last_two = self._last_two[1], step.name + "1" * (len(operands) == 1)
        if step.fmt and step.fmt.precision < finest:
            return [self._rounded(result, step.fmt) if is_wide(result) else result for result in results]
        return results

    def _exact_step(self, step: Step, compute: Compute, operands: list[Array]) -> list[Array]:
        return compute(operands)

    def _inexact_step(self, step: Step, compute: Compute, operands: list[Array]) -> list[Array]:
        kind = step.kind
        if kind is Kind.SCALE:
            results = [self._nudged(result, _ARITHMETIC) for result in compute(operands)]
            if self._last_two == ("exp1", "add1") and step.name in ("div", "divide", "reciprocal"):
                # A sigmoid written out.
                gated = np.minimum(abs(operands[0]), 16) if len(operands) == 2 else 1
                return [self._beside_one(result, gated) for result in results]
            return results
        if kind is Kind.ADD:
            # Nudging the operands covers equal formulas, such as x * r - mean * r for (x - mean) * r.
            return compute([self._nudged(operand, 1.5 * _ARITHMETIC) for operand in operands])
        if kind in (Kind.SUM, Kind.PRODUCT):
            results, sizes = compute(operands), compute([abs(operand) for operand in operands])
            if step.vanishes and self.number % 2:
                # Computed, it would cancel the errors of its terms. A kernel that omits it keeps them.
                return [np.asarray(results[0] * 0)]
            if step.saved and (storage := self.arithmetic.storage) and results[0].size:
                # The terms of that other sum are out of sight, and are alike from row to row.
                size = sizes[0] + np.nan_to_num(sizes[0], posinf=0).mean()
                return [self._shifted(results[0], size, 2.0**-storage.precision / self.arithmetic.unit)]
            return [
                self._shifted(result, abs(size), _sum_roundings(self._terms(step, operands, result)))
                for result, size in zip(results, sizes, strict=True)
            ]
        results = self._with_nudged_operands(
            compute, operands, _ARITHMETIC * (2 if kind is Kind.FUSED else 1)
        )
        if kind is Kind.FUSED:
            return [
                self._nudged(result, _LIBRARY + _sum_roundings(self._terms(step, operands, result)))
                for result in results
            ]
        results = [self._nudged(result, _LIBRARY) for result in results]
        if kind is Kind.FUNCTION or not operands:
            return results
        return [self._beside_one(result, abs(operands[0]) if kind is Kind.GATED else 1) for result in results]

    def _with_nudged_operands(self, compute: Compute, operands: list[Array], roundings: float) -> list[Array]:
        """No nudge may take an operand out of the function's domain, or off a pole at 1 or -1."""
        results = compute([np.where(abs(x) == 1, x, self._nudged(x, roundings)) for x in operands])
        if all(np.isfinite(result).all() for result in results):
            return results
        pairs = zip(results, compute(operands), strict=True)
        return [np.where(np.isfinite(nudged), nudged, plain) for nudged, plain in pairs]

    def _narrowed(self, step: Step, operands: list[Array]) -> list[Array]:
        """The operands, after any rounding to 16 bits or TF32 that is declared or usual."""
        storage, declared = self.arithmetic.storage, self.arithmetic.intermediates
        if not (storage or declared):
            return operands
        is_product = step.kind is Kind.PRODUCT
        if declared is TF32 and not is_product:
            declared = None
        # Matrix units take 16 bits; an activation is cast before it meets a 16-bit weight; and a backward
        # pass reads activations that were saved in 16 bits.
        usual = storage and (
            any(held.precision <= storage.precision for held in step.held)
            or (step.backward and step.kind not in (Kind.SUM, Kind.ADD))
        )
        largest, narrowed = max((operand.size for operand in operands), default=0), []
        for operand, held in zip(operands, step.held, strict=True):
            allowed = (declared, storage if is_product or (usual and operand.size == largest) else None)
            fmt = min(filter(None, allowed), key=lambda fmt: fmt.precision, default=held)
            narrowed.append(self._rounded(operand, fmt) if fmt.precision < held.precision else operand)
        return narrowed

    def _terms(self, step: Step, operands: list[Array], result: Array) -> float:
        largest = max((operand.size for operand in operands), default=1)
        return min(step.terms or max(largest / max(result.size, 1), 1), self.arithmetic.serial_terms)

    def _beside_one(self, result: Array, scale: Array | float) -> Array:
        if np.shape(scale) not in ((), result.shape) or result.dtype != np.float64:
            return result
        return self._shifted(result, np.where(result < 0, -scale, scale), _BESIDE_ONE)

    def _nudged(self, values: Array, roundings: float) -> Array:
        """`values` with a relative error of up to that many roundings of the working format."""
        if not is_wide(values):
            return values
        size = roundings * self.arithmetic.unit
        factors = self._noise(values, size)
        factors += 1 + size * self._shared()
        return np.asarray(values * factors)

    def _shifted(self, values: Array, scale: Array, roundings: float) -> Array:
        """`values` with an error of up to that many roundings of `scale`."""
        if not is_wide(values):
            return values
        size = roundings * self.arithmetic.unit
        shift = (self._noise(values, size) + size * self._shared()) * scale
        return np.asarray(values + np.where(np.isfinite(shift), shift, 0))

    def _rounded(self, values: Array, fmt: Format) -> Array:
        """`values` with an error like that of rounding to `fmt`."""
        errors = self._noise(values, _ONE_ROUNDING * 2.0**-fmt.precision)
        if fmt.min_exponent > self.arithmetic.working.min_exponent:
            errors *= fmt.smallest_normal / np.clip(
                abs(values), fmt.smallest_subnormal / 2, fmt.smallest_normal
            )
        return np.asarray(values * (1 + errors))

    def _shared(self) -> float:
        """A part of the error that all elements share, as from a rounded constant."""
        return self._rng.random() - 0.5

    def _noise(self, values: Array, size: float) -> Array:
        """Uniform within `size`, and a hash of the significand: equal values round alike."""
        if values.dtype != np.float64:
            return self._noise(values.real, size) + 1j * self._noise(values.imag, size)
        multiplier = (int(self._rng.random() * 2**51) | 1) << 12
        return np.asarray((values.view(np.int64) * multiplier) * (size * 2.0**-63))


def _sum_roundings(terms: float) -> float:
    """In roundings of the sum of the terms' magnitudes, which bounds every partial sum in any order."""
    return _ARITHMETIC + 0.4 * math.sqrt(terms)


class _BreaksTies(Noise):
    def _pattern(self, shape: tuple[int, ...]) -> Array:
        """By place and not by value, and never near 0."""
        noise = self._rng.random(shape) - 0.5
        return np.asarray(noise + np.copysign(0.5, noise))

    def _exact_step(self, step: Step, compute: Compute, operands: list[Array]) -> list[Array]:
        if step.kind is Kind.COMPARE and step.backward:
            # `x > 0` and `not x <= 0` are the same mask, but for NaN.
            side = math.inf if self.number % 2 else -math.inf
            return compute([np.where(np.isnan(x), side, x) for x in operands])
        if step.kind is not Kind.SELECT or len(operands) != 1 or operands[0].dtype != np.float64:
            return compute(operands)
        keys = np.nan_to_num(operands[0], nan=4e305, posinf=1e305, neginf=-1e305)
        spacing = max(self.arithmetic.unit / 64, 2.0**-44)
        results = compute([np.asarray(keys + (abs(keys) * spacing + 1e-100) * self._pattern(keys.shape))])
        return [
            np.where(x > 2e305, np.nan, np.where(abs(x) > 5e304, x * np.inf, x)) if is_wide(x) else x
            for x in results
        ]


class Probe(_BreaksTies):
    """Noise several times too strong, which finds the jumps that rounding could set off.

    Probes come in opposite pairs, so that one of them crosses any threshold. The first pair makes the first
    and the last of equal values the greatest.
    """

    #: Their noise is about eight sigmas.
    STRENGTH = 6.0

    def __init__(self, arithmetic: Arithmetic, number: int = 0, strength: float = STRENGTH) -> None:
        super().__init__(arithmetic, number)
        self._strength = strength

    def _seed(self) -> int:
        return 1000 + self.number // 2

    def input(self, values: Array, fmt: Format) -> Array:
        if self.arithmetic.loose_ties:
            noise = self._noise(values, _ARITHMETIC * self.arithmetic.unit)
            if self.arithmetic.tied_infinities:
                values = np.nan_to_num(values, nan=np.nan, posinf=1e100, neginf=-1e100)
            values = np.where(np.isfinite(values), values + noise * (abs(values) + 1e-100), values)
        return super().input(values, fmt)

    def _pattern(self, shape: tuple[int, ...]) -> Array:
        rising = self.number < 2
        pattern = np.linspace(0.5, 1, math.prod(shape)).reshape(shape) if rising else super()._pattern(shape)
        return np.asarray(-pattern if self.number % 2 else pattern)

    def _shared(self) -> float:
        return 0.0

    def _noise(self, values: Array, size: float) -> Array:
        return np.asarray(self._pattern(values.shape) * (size * self._strength))


class Drift(_BreaksTies):
    """The errors that do not average out: a serial sum of like terms, flushing, and the ends of a range.

    Each of `COUNT` runs has another mixture of them.
    """

    COUNT = 8

    def __init__(self, arithmetic: Arithmetic, number: int = 0) -> None:
        super().__init__(arithmetic, number)
        self._sums = 0
        self._overflows, self._spoils_infinity = number in (1, 6), number in (2, 5)

    def _seed(self) -> int:
        return 2000 + self.number

    def input(self, values: Array, fmt: Format) -> Array:
        values = self._flushed(values, fmt.smallest_normal)
        if terms := self.arithmetic.unseen_terms:
            values = np.asarray(values * (1 + self._pattern(values.shape) * terms * self.arithmetic.unit / 2))
        return values

    def _inexact_step(self, step: Step, compute: Compute, operands: list[Array]) -> list[Array]:
        working = self.arithmetic.working
        results = []
        for result in compute(operands):
            if is_wide(result):
                if step.kind in _SUMMING:
                    result = self._drifted(step, operands, result)
                result = self._flushed(self._rounded(result, working), 4 * working.smallest_normal)
            results.append(result)
        return results

    def _exact_step(self, step: Step, compute: Compute, operands: list[Array]) -> list[Array]:
        results = super()._exact_step(step, compute, operands)
        if self._spoils_infinity and step.name in ("masked_fill", "where") and results[0].dtype == np.float64:
            # A kernel may add its mask where the reference chooses it, and that does not hide a NaN.
            hidden = results[0] == 0 if step.backward else results[0] <= _MASK
            for operand in operands:
                results = [np.where(hidden & ~(operand < np.inf), np.nan, results[0])]
        return results

    def _drifted(self, step: Step, operands: list[Array], result: Array) -> Array:
        share = self._terms(step, operands, result) * self.arithmetic.unit / 3
        declared = self.arithmetic.intermediates
        if step.kind is Kind.PRODUCT and declared and declared.precision == TF32.precision:
            share += 2 * 2.0**-declared.precision  # TF32 units truncate both operands
        self._sums += 1
        if self.number < 4:
            # Any two neighbouring sums drift together in some runs, and apart in others.
            direction = np.asarray(-1.0 if (self.number & self._sums).bit_count() % 2 else 1.0)
        else:
            direction = np.sign(self._pattern(result.shape))
        if self._spoils_infinity:
            # Whether an infinity meets its opposite, or a zero, depends on the order of the terms.
            result = np.where(np.isinf(result), np.nan, result)
        return np.asarray(result * (1 + share * direction))

    def _flushed(self, values: Array, below: float) -> Array:
        flushes = self.number % 2 == 0 or (self.number % 4 == 3 and self._rng.random() < 0.5)
        return np.where(abs(values) < below, 0, values) if flushes else values

    def _rounded(self, values: Array, fmt: Format) -> Array:
        if not self._overflows:
            return values
        size = abs(values)
        return np.where(
            size > fmt.max, values * np.inf, np.where(size < fmt.smallest_subnormal / 2, 0, values)
        )


class Carry(Trial):
    """Makes no NaN that an equal formula could avoid. The NaNs that remain are required of a kernel."""

    _LARGE, _MARK = 1e30, 1e150

    def __init__(self, arithmetic: Arithmetic, sees_every_step: bool) -> None:
        super().__init__(arithmetic)
        self._sees_every_step = sees_every_step

    def input(self, values: Array, fmt: Format) -> Array:
        return values if self._sees_every_step else self._finite(values)

    def _results(self, step: Step, compute: Compute, operands: list[Array]) -> list[Array]:
        if step.kind in EXACT or not all(map(is_wide, operands)):
            return compute(operands)
        if step.kind is not Kind.FUNCTION or step.backward:
            operands = [self._finite(operand) for operand in operands]
        if not any(np.isnan(operand).any() for operand in operands):
            results = compute(operands)
            return [np.nan_to_num(result) for result in results] if step.backward else results
        if step.name in ("add", "sub", "subtract", "div", "divide") and step.kind not in _SUMMING:
            return [self._masked(step, operands, result) for result in compute(operands)]
        multiplies = step.name in ("mul", "multiply") and self.arithmetic.masks_by_multiplying
        if step.kind is not Kind.PRODUCT and not multiplies:
            return compute(operands)
        # A kernel may skip a zero factor. A huge number spreads as a NaN does, except through those.
        results = compute([np.where(np.isnan(operand), self._MARK, operand) for operand in operands])
        return [np.where(abs(x) > self._MARK * 1e-50, np.nan, x) if is_wide(x) else x for x in results]

    def _masked(self, step: Step, operands: list[Array], result: Array) -> Array:
        """A kernel may skip what a mask hides, so a masked score, and its share of zero, meet no NaN."""
        for operand in operands if step.name == "add" else operands[:1]:
            hidden = operand == 0 if step.kind is Kind.SCALE else operand.real <= _MASK
            result = np.where(hidden & np.isnan(result), operand, result)
        return result

    def _finite(self, values: Array) -> Array:
        return np.asarray(np.nan_to_num(values, nan=np.nan, posinf=self._LARGE, neginf=-self._LARGE))
