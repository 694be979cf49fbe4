"""The wording of a failure."""

from __future__ import annotations

from collections.abc import Iterable

from pytest_hwparity.numerics.blocks import element_at
from pytest_hwparity.numerics.formats import Array, Format
from pytest_hwparity.numerics.pair import TensorComparison, Verdict
from pytest_hwparity.numerics.values import hex_bits


def subject(name: str) -> str:
    return f'output "{name}"' if name else "the result"


def section(name: str, lines: Iterable[str]) -> str:
    return "\n  ".join([f"{subject(name)} differs from expected", *lines])


def number(value: float, beside: float | None = None) -> str:
    """Six digits, or all of them where that would read the same as `beside`."""
    if float(value).is_integer() and abs(value) <= 2**65 and (abs(value) < 1e10 or value % 10**6):
        return f"{int(value):,}"
    if beside is not None and beside != value and f"{value:.6g}" == f"{beside:.6g}":
        return repr(float(value))
    return f"{value:.6g}"


def failure_lines(pair: TensorComparison, verdict: Verdict) -> list[str]:
    lines = [_count(pair, verdict), *verdict.reasons]
    if (first := pair.errors.unmatched.first) is not None:
        lines.append(
            f"{pair.non_finite:,} with a NaN or infinity that the other side lacks, left out of the error "
            f"sizes; first {_element(pair, pair.index_of(first))}"
        )
    if pair.mismatches:
        lines.append(_figures(pair))
    for rank, cause in enumerate(pair.explanations):
        lines.append(f"{'also fits' if rank else 'likely cause'}: {cause.id} - {cause.evidence}")
    return lines


def _count(pair: TensorComparison, verdict: Verdict) -> str:
    beyond = pair.mismatches if verdict.beyond is None else verdict.beyond
    count = f"{beyond:,} of {pair.size:,} elements differ"
    if beyond != pair.mismatches:
        count += f" beyond the limit ({pair.mismatches:,} in all)"
    index = pair.worst_index
    return count if index is None else f"{count}; worst {_element(pair, index)}"


def _element(pair: TensorComparison, index: tuple[int, ...]) -> str:
    got, want = _value(pair.actual, index, pair.formats[0]), _value(pair.expected, index, pair.formats[1])
    return f"at {index}: got {got}, expected {want}"


def _value(array: Array, index: tuple[int, ...], fmt: Format) -> str:
    element = element_at(array, index)
    shortest = element[0] if fmt.precision == 24 else element[0].item()
    return f"{shortest!s} ({hex_bits(element)})"


def _figures(pair: TensorComparison) -> str:
    actual, expected = pair.formats
    figures = {
        "max_abs": pair.max_abs,
        "max_rel": pair.max_rel,
        "max_ulp": pair.max_ulp,
        "rms": pair.rms,
        "psnr_db": pair.psnr_db,
        "peak": pair.peak,
        "pcc": pair.pcc,
    }
    listed = ", ".join(
        f"{name} {number(value, 1.0) if value == value else 'undefined'}" for name, value in figures.items()
    )
    return f"{actual if actual is expected else f'{actual} against {expected}'} {pair.shape}: {listed}"
