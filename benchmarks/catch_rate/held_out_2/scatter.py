"""The backward pass of an embedding: rows of gradient summed into a table of half as many."""

from __future__ import annotations

import numpy as np

from benchmarks.catch_rate.corpus import Operation, right, wrong
from benchmarks.catch_rate.held_out.common import Array, ceil_div

BLOCK = 32


def _targets(index: Array) -> Array:
    return index.astype(np.int64) % ceil_div(len(index), 2)


def _scatter(rows: Array, targets: Array, order: Array) -> Array:
    """Adds the rows that `order` names, in that order."""
    width = rows.shape[1]
    table = np.zeros(ceil_div(len(rows), 2) * width, rows.dtype)
    np.add.at(table, (targets[order, None] * width + np.arange(width)).ravel(), rows[order].ravel())
    return table.reshape(-1, width)


def _embedding_grad(rows: Array, index: Array) -> Array:
    return _scatter(rows, _targets(index), np.arange(len(rows)))


EMBEDDING_GRAD = Operation(
    "embedding_grad",
    lambda tokens, width: [((tokens, width), "float32"), ((tokens,), "int32")],
    _embedding_grad,
    exact=False,
    deterministic=False,
)


@right(EMBEDDING_GRAD)
class embedding_grad_atomic:
    """Adds atomically in float32, in an order that changes from call to call."""

    def __init__(self) -> None:
        self.schedule = np.random.default_rng(23)

    def __call__(self, rows: Array, index: Array) -> Array:
        return _scatter(rows, _targets(index), self.schedule.permutation(len(rows)))


@wrong(EMBEDDING_GRAD, "race")
class embedding_grad_lost_update:
    """Adds with a plain load and store, so one of two concurrent blocks loses its update to a row."""

    def __init__(self) -> None:
        self.schedule = np.random.default_rng(29)

    def __call__(self, rows: Array, index: Array) -> Array:
        targets, block = _targets(index), np.arange(len(rows)) // BLOCK
        lost = np.zeros(len(rows), bool)
        if len(rows) > BLOCK and self.schedule.random() < 0.5:
            loser, winner = self.schedule.choice(ceil_div(len(rows), BLOCK), 2, replace=False)
            lost = (block == loser) & np.isin(targets, targets[block == winner])
        return _scatter(rows, targets, np.flatnonzero(~lost))


@wrong(EMBEDDING_GRAD, "cache")
class embedding_grad_untouched_rows_stay:
    """Clears only the rows of its workspace that this call names, so the others keep an earlier gradient."""

    def __init__(self) -> None:
        self.workspace: Array = np.zeros((0, 0), np.float32)

    def __call__(self, rows: Array, index: Array) -> Array:
        table, targets = _embedding_grad(rows, index), _targets(index)
        if self.workspace.shape != table.shape:
            self.workspace = np.zeros_like(table)
        self.workspace[targets] = table[targets]
        return self.workspace.copy()
