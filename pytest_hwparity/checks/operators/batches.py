"""The calls that one operator gets in one format."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from pytest_hwparity.checks.operators import sweeps
from pytest_hwparity.checks.operators.table import Operator
from pytest_hwparity.numerics.formats import FORMATS, Array, Format
from pytest_hwparity.numerics.rounding import round_to

Depth = Literal["smallest", "default", "exhaustive"]

_ROWS = 32


class Batch(NamedTuple):
    #: What the device is given, and the shape that it must return.
    arguments: tuple[Array, ...]
    shape: tuple[int, ...]
    #: What each result depends on, in row-major order of the results: a value each, or a row each.
    operands: tuple[Array, ...]


def batches(operator: Operator, fmt: Format, depth: Depth) -> Iterator[Batch]:
    if operator.form in ("reduction", "product", "softmax", "matmul"):
        # Past 1/(8u) terms, a forward error bound would allow almost anything.
        longest = 2 ** (fmt.precision - 3) if fmt.kind == "float" else 2 ** (fmt.bits // 2 - 1)
        lengths = [2, 29] if depth == "smallest" else [2, 29, 64 if operator.form == "softmax" else 200]
        for length in sorted({min(length, longest) for length in lengths}):
            yield _of_rows(operator, fmt, length)
        if depth != "smallest" and operator.form != "softmax":
            yield from (_one_term_each(operator, fmt, length) for length in lengths[1:])
        return
    for operands in _elementwise(operator, fmt, depth):
        defined = _defined(operator, fmt, operands)
        yield Batch(defined, defined[0].shape, defined)


def can_be_exhaustive(operator: Operator, dtype: str) -> bool:
    """Every other case gets the default sweep in an exhaustive run."""
    return operator.form in ("unary", "cast") and dtype == "float32"


def _elementwise(operator: Operator, fmt: Format, depth: Depth) -> Iterator[tuple[Array, ...]]:
    quick = depth == "smallest"
    if operator.form not in ("unary", "cast"):
        first, second = sweeps.pairs(fmt, quick)
        yield first, second % fmt.dtype.type(fmt.bits) if operator.form == "shift" else second
    elif depth == "exhaustive" and can_be_exhaustive(operator, fmt.name):
        yield from ((chunk,) for chunk in sweeps.every_float32())
    elif (
        operator.result
        and fmt.bits > (target := FORMATS[operator.result]).precision > 0
        and (fmt.bits > 16 or (quick and fmt.bits == 16))
    ):
        yield (np.concatenate([sweeps.values(fmt, quick), sweeps.ties(fmt, target, quick)]),)
    else:
        yield (sweeps.values(fmt, quick),)


def _defined(operator: Operator, fmt: Format, operands: tuple[Array, ...]) -> tuple[Array, ...]:
    """Without the inputs whose integer result no standard gives. Some of them trap."""
    target = FORMATS[operator.result or fmt.name]
    if target.kind == "float":
        return operands
    if fmt.kind == "float":
        whole = np.trunc(operands[0].astype(np.float64))
        return (operands[0][(whole >= float(target.min)) & (whole < float(target.max + 1))],)
    if operator.form == "division":
        x, y = operands
        keep = (y != 0) & ~((x == fmt.min) & (y.astype(object) == -1))
        return x[keep], y[keep]
    exact = operator.reference(*(operand.astype(object) for operand in operands))
    return tuple(operand[(exact >= fmt.min) & (exact <= fmt.max)] for operand in operands)


def _of_rows(operator: Operator, fmt: Format, length: int) -> Batch:
    rng = sweeps.generator()
    draw = _float_rows if fmt.kind == "float" else _integer_rows
    rows = draw(operator, fmt, length, rng)
    if operator.form == "matmul":
        columns = draw(operator, fmt, length, rng)
        if fmt.kind == "float":  # a zero to meet the infinities
            columns[-1, 0] = 0
        operands = np.repeat(rows, _ROWS, 0), np.tile(columns, (_ROWS, 1))
        return Batch((rows, columns.T.copy()), (_ROWS, _ROWS), operands)
    if operator.form == "softmax":
        own_first = (np.arange(length)[:, None] + np.arange(length)) % length
        return Batch((rows,), rows.shape, (rows[:, own_first].reshape(-1, length),))
    return Batch((rows,), (_ROWS,), (rows,))


def _one_term_each(operator: Operator, fmt: Format, length: int) -> Batch:
    """A row for each position, where only that term matters: no error bound can hide its loss."""
    rows = np.full((length, length), {"prod": 1, "min": 3}.get(operator.name, 0), fmt.dtype)
    np.fill_diagonal(rows, 2)
    if operator.form != "matmul":
        return Batch((rows,), (length,), (rows,))
    columns = (1 + np.arange(2 * length).reshape(2, length) % 7).astype(fmt.dtype)
    operands = np.repeat(rows, 2, 0), np.tile(columns, (length, 1))
    return Batch((rows, columns.T.copy()), (length, 2), operands)


def _integer_rows(operator: Operator, fmt: Format, length: int, rng: np.random.Generator) -> Array:
    """Rows of every size up to the largest at which no partial sum can overflow."""
    bits = int(fmt.max).bit_length()
    if operator.name not in ("max", "min"):
        bits = (bits - (length - 1).bit_length()) // (2 if operator.form == "matmul" else 1)
    tops = [2 ** round(1 + (bits - 1) * row / (_ROWS - 1)) - 1 for row in range(_ROWS)]
    return np.stack(
        [rng.integers(-top if fmt.min else 0, top, length, fmt.dtype, endpoint=True) for top in tops]
    )


def _float_rows(operator: Operator, fmt: Format, length: int, rng: np.random.Generator) -> Array:
    """Rows on which no order of operations overflows. The first few hold the special values."""
    rows = rng.standard_normal((_ROWS, length))
    if operator.form == "product":
        rows = np.sign(rows) * 2 ** (rng.uniform(-8, 8, rows.shape) / length)
    elif operator.form == "softmax":
        rows = rows * np.geomspace(0.1, 30, _ROWS)[:, None] + rng.choice([0, 0, -1000, 1000], (_ROWS, 1))
    else:
        reach = min(30, -fmt.min_exponent // 7)
        rows *= 2.0 ** rng.integers(-reach, reach + 1, (_ROWS, 1))
        rows[8:16], rows[16:20] = np.abs(rows[8:16]), -np.abs(rows[16:20])
        rows[20:24, -1] = -rows[20:24, 0]
        rows[6] = rng.uniform(0.25, 0.75, length) * fmt.smallest_normal
    rows[0, 0] = rows[1, -1] = np.nan
    rows[2, 0] = -np.inf
    if operator.form != "softmax":
        rows[3, 0], rows[4, :2], rows[5], rows[7] = np.inf, (np.inf, -np.inf), -np.inf, np.inf
    return round_to(rows, fmt)
