"""Why two tensors differ: each detector tests one explanation on the data."""

from __future__ import annotations

import numpy as np

from pytest_hwparity.numerics.causes import affine, layouts, precision, regions
from pytest_hwparity.numerics.causes.diff import Cause, Diff
from pytest_hwparity.numerics.causes.sample import RealPair
from pytest_hwparity.tensors.formats import Array, format_of

__all__ = ["Cause", "explain"]


def explain(actual: Array, expected: Array) -> list[Cause]:
    """The causes that fit the difference between two tensors of one shape, likeliest first.

    Equal tensors have none, and so has unrelated data.
    """
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.size == 0:
        return []
    with np.errstate(all="ignore"):
        if "complex" not in (format_of(actual.dtype).kind, format_of(expected.dtype).kind):
            return _explain_real(actual, expected)
        real, imaginary = map(_explain_real, _parts(actual), _parts(expected))
    return _merged(real, imaginary)


def _explain_real(actual: Array, expected: Array) -> list[Cause]:
    diff = Diff(RealPair(actual, expected))
    if causes := _of_the_whole(diff):
        return causes
    found = [layouts.permuted(diff)] if diff.scrambled else _of_some_elements(diff)
    causes = [cause for cause in found if cause]
    if not causes:
        return affine.by_line(diff)
    # The largest entries of a missing bias stand out from the rest as if they were the fault.
    if all(cause.id in ("outlier", "block", "tail") for cause in causes):
        return affine.by_line(diff, only_if_widespread=True) or causes
    return causes


def _of_the_whole(diff: Diff) -> list[Cause]:
    """One change to the whole tensor. It accounts for every difference, so nothing else is tried."""
    if cause := layouts.byte_swapped(diff) or layouts.transposed(diff) or layouts.tilized(diff):
        return [cause]
    if causes := affine.scale_and_offset(diff):
        # A ramp in reverse order is also a line.
        reordered = layouts.permuted(diff) if len(causes) > 1 else None
        return [reordered] if reordered else causes
    return [cause] if (cause := layouts.shifted(diff)) else []


def _of_some_elements(diff: Diff) -> list[Cause | None]:
    edges = [precision.flush_to_zero(diff), precision.saturation(diff)]
    bits = [precision.signed_zero(diff), precision.nan_payload(diff)]
    rounding = [precision.truncation(diff), precision.lower_precision(diff)]
    if not any(rounding):
        rounding = [precision.rounding_noise(diff)]
    rest = [*rounding, regions.outlier(diff)]
    if diff.pair.integral:
        rest.reverse()  # an index or a count that is off by one was not rounded
    return [*edges, *_of_places(diff), *bits, *rest]


def _of_places(diff: Diff) -> list[Cause | None]:
    tail = regions.tail(diff)
    block = None if tail else regions.single_block(diff)
    unwritten, non_finite = regions.unwritten(diff), precision.non_finite(diff)
    held = diff.faults.held or [0.0]
    if np.isinf(held).all():
        # Infinity comes from overflow more often than from poison.
        ranked = [tail, block, non_finite, unwritten]
    elif block and np.isnan(held).all() and regions.is_tile(diff):
        # Arithmetic spreads a NaN along a row or a column. A tile of them is poison that was left there.
        ranked = [unwritten, block, non_finite]
    else:
        ranked = [tail, block, unwritten, non_finite]
    return [*ranked, layouts.permuted(diff), None if tail or block else regions.several_blocks(diff)]


def _parts(array: Array) -> tuple[Array, Array]:
    if format_of(array.dtype).kind == "complex":
        return array.real, array.imag
    return array, np.broadcast_to(np.zeros((), array.dtype), array.shape)


def _merged(real: list[Cause], imaginary: list[Cause]) -> list[Cause]:
    """One list for both parts of a complex tensor. Noise in one part ranks below a fault in the other."""
    evidence: dict[str, dict[str, str]] = {}
    axes = {cause.id: cause.axes for cause in (*imaginary, *real)}
    for part, causes in (("real", real), ("imaginary", imaginary)):
        for cause in causes:
            evidence.setdefault(cause.id, {})[part] = cause.evidence
    merged = []
    for name, parts in evidence.items():
        if parts.get("real") == parts.get("imaginary"):
            parts = {"real and imaginary": parts["real"]}
        words = "; ".join(f"in the {part} parts, {text}" for part, text in parts.items())
        merged.append(Cause(name, words, axes[name]))
    return sorted(merged, key=lambda cause: cause.id == "rounding-noise")
