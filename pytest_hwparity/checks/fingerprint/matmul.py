"""Probes of the bits that a matrix product keeps: of its inputs, its products and its sums."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import permutations

from pytest_hwparity.checks.fingerprint.bench import Bench

_WIDEST_ACCUMULATOR = 80


def _leading(right: Sequence[bool]) -> int:
    return [*right, False].index(False)


def _input_bits(bench: Bench) -> int:
    values = [1 + 2.0**-bit for bit in range(1, bench.format.precision)]
    rows, ones = [[value, 0] for value in values], [[1, 0]] * len(values)
    got = bench.dots(rows + ones, ones + rows)
    return 1 + _leading([got[n] == value == got[n + len(values)] for n, value in enumerate(values)])


def inputs(bench: Bench) -> str:
    return f"{_input_bits(bench)} bits"


def products(bench: Bench) -> str:
    """(1 + 2^-i)(1 + 2^-j), less its leading terms, leaves 2^-(i+j) if the product has i + j + 1 bits."""
    last = _input_bits(bench) - 1
    splits = [(total // 2, total - total // 2) for total in range(2, 2 * last + 1)]
    if not splits:
        return "other: the inputs keep too few bits to tell"
    scale = 2.0 ** min(last, bench.top_exponent - 1)
    rows = [[-(1 + 2.0**-i + 2.0**-j) * scale, (1 + 2.0**-i) * scale] for i, j in splits]
    columns = [[1, 1 + 2.0**-j] for _, j in splits]
    # A chain of fused multiply-adds rounds its first product, so both orders are tried.
    got = bench.dots(rows + [row[::-1] for row in rows], columns + [column[::-1] for column in columns])
    kept = _leading([scale * 2.0 ** -(i + j) in got[n :: len(splits)] for n, (i, j) in enumerate(splits)])
    return "exact" if kept == len(splits) else f"{kept + 2} bits"


def accumulator(bench: Bench) -> str:
    """big + small - big. Whatever the order of summing, some arrangement adds small to big first."""
    low = max(bench.format.min_exponent, -40)
    gaps = range(1, min(_WIDEST_ACCUMULATOR, 2 * bench.top_exponent - low + 1))
    rows, columns = [], []
    for gap in gaps:
        half = (low + gap) // 2
        big = 2.0**half, 2.0 ** (low + gap - half)
        for order in permutations([big, (2.0**low, 1.0), (-big[0], big[1])]):
            rows.append([a for a, _ in order])
            columns.append([b for _, b in order])
    got = bench.dots(rows, columns)
    kept = _leading([got[6 * n : 6 * n + 6] == [2.0**low] * 6 for n in range(len(gaps))])
    return f"{'at least ' * (kept == len(gaps))}{kept + 1} bits"
