"""Hypothesis draws that are the same in every process. All use of its private API is in this file."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from random import Random
from typing import Any, TypeVar

import hypothesis
import numpy as np
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument, Unsatisfiable

T = TypeVar("T")

# Hypothesis opens with near-minimal examples and then varies its own, so its first few are much alike.
# Values are picked from a run of at least this many.
_POOL = 100


@contextmanager
def stable_draws() -> Iterator[None]:
    """Inside this, a seeded Hypothesis run gives the same examples whatever modules are imported.

    Hypothesis otherwise mixes in the constants it finds in the source of local modules, so a test that
    is rerun alone draws other examples than it did in the full run.
    """
    try:
        from hypothesis.internal.conjecture import providers

        no_constants = type(providers._local_constants)()
        replacements: dict[str, object] = {
            "_get_local_constants": lambda: no_constants,
            # It holds the constants that suit each kind of draw, the local ones among them.
            "CONSTANTS_CACHE": type(providers.CONSTANTS_CACHE)(1024),
        }
        originals = {name: getattr(providers, name) for name in replacements}
    except (ImportError, AttributeError, TypeError) as error:
        warnings.warn(
            f"draws may differ between runs with Hypothesis {hypothesis.__version__} ({error}); "
            "upgrade pytest-hwparity or install an older Hypothesis",
            RuntimeWarning,
            stacklevel=3,
        )
        originals = replacements = {}
    for name, value in replacements.items():
        setattr(providers, name, value)
    try:
        yield
    finally:
        for name, value in originals.items():
            setattr(providers, name, value)


def draw_ahead(strategy: st.SearchStrategy[T], count: int, seed: int) -> list[T]:
    """`count` distinct values, or all there are if the strategy has fewer. The first is its simplest.

    The result depends on the arguments and the version of Hypothesis, and on nothing else.
    """
    if not isinstance(strategy, st.SearchStrategy):
        raise InvalidArgument(f"{strategy!r} is not a Hypothesis strategy; pass one such as shapes()")
    if isinstance(count, bool) or not isinstance(count, int) or count < 0:
        raise InvalidArgument(f"the number of values to draw must be 0 or more, not {count!r}")
    pool: dict[Hashable, T] = {}
    examples = max(_POOL, 2 * count)
    # Many draws can give one value, so try ever longer runs until one finds nothing new.
    while len(pool) < count:
        known = len(pool)
        for value in _generate(strategy, examples, seed):
            pool.setdefault(_key(value), value)
        if len(pool) == known:
            break
        examples *= 4
    values = list(pool.values())
    if len(values) <= count:
        return values
    return [values[0], *Random(seed).sample(values[1:], count - 1)]


def _generate(strategy: st.SearchStrategy[T], examples: int, seed: int) -> list[T]:
    values: list[T] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(  # every setting that bears on the draws, so that no profile does
        max_examples=examples,
        phases=[hypothesis.Phase.generate],
        database=None,
        derandomize=False,
        deadline=None,
        backend="hypothesis",
        verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
        report_multiple_bugs=False,
        print_blob=False,
    )
    @hypothesis.given(strategy)
    def collect(value: T) -> None:
        values.append(value)

    with stable_draws(), suppress(Unsatisfiable):
        collect()
    return values


def _key(value: Any) -> Hashable:
    """Equal for equal values, even arrays, lists and NaN."""
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, value.tobytes()
    if isinstance(value, list | tuple):
        return type(value), *map(_key, value)
    if isinstance(value, dict):
        return frozenset((name, _key(item)) for name, item in value.items())
    if isinstance(value, set):
        return frozenset(value)
    if isinstance(value, float) or not isinstance(value, Hashable):
        return type(value).__name__, repr(value)
    return value
