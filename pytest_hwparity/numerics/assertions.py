"""The five assertions, and `compare`.

Each takes tensors of any supported library, or tuples, lists and dicts of them, with `actual` first.
Shapes must be equal. Each returns the `Comparison` or raises `ParityError`.
"""

from __future__ import annotations

import math
import numbers
import warnings
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from pytest_hwparity.numerics.comparison import Comparison
from pytest_hwparity.numerics.element_rules import Bitwise, Close, Ulp
from pytest_hwparity.numerics.errors import ParityError, WeakCheckWarning
from pytest_hwparity.numerics.formats import FORMATS
from pytest_hwparity.numerics.listeners import announce_pass
from pytest_hwparity.numerics.messages import failure_lines, section, subject
from pytest_hwparity.numerics.pairing import pair_up
from pytest_hwparity.numerics.tensor_rules import Pcc, Psnr
from pytest_hwparity.numerics.weakness import Rule, weakness_of

# Also keeps pytest from printing the arguments, which may be device tensors.
__tracebackhide__ = True

_LARGEST = FORMATS["float64"].max


def assert_bitwise(actual: Any, expected: Any, *, nan: Literal["bits", "any"] = "bits") -> Comparison:
    """The same format and the same bits. `nan="any"` lets any NaN match any NaN."""
    if not isinstance(nan, str) or nan not in ("bits", "any"):
        raise ValueError(f'nan must be "bits" or "any", not {_shown(nan)}')
    return _check(actual, expected, Bitwise(any_nan=nan == "any"))


def assert_psnr(
    actual: Any,
    expected: Any,
    min_db: float = 60.0,
    *,
    max_abs: float | None = None,
    peak: float | None = None,
) -> Comparison:
    """A PSNR of at least `min_db`, and no error above `max_abs`. Any NaN or infinity fails.

    `peak` defaults to the largest magnitude in `expected`.
    """
    min_db = _limit("min_db", min_db, highest=math.inf)
    max_abs, peak = optional_limit("max_abs", max_abs), optional_limit("peak", peak)
    if peak == 0:
        raise ValueError("peak must be above 0; leave it out to use the largest magnitude in expected")
    return _check(actual, expected, Psnr(min_db, max_abs, peak))


def assert_close(
    actual: Any, expected: Any, *, rtol: float | None = None, atol: float | None = None
) -> Comparison:
    """`abs(actual - expected) <= atol + rtol * abs(expected)`, with defaults by format.

    NaN matches NaN, and an infinity matches only itself.
    """
    return _check(actual, expected, Close(optional_limit("rtol", rtol), optional_limit("atol", atol)))


def assert_ulp(actual: Any, expected: Any, max_ulp: float = 1) -> Comparison:
    """At most `max_ulp` steps of `actual`'s format apart, with fractions where `expected` is more precise.

    NaN matches NaN, and an infinity matches only itself.
    """
    return _check(actual, expected, Ulp(_limit("max_ulp", max_ulp)))


def assert_pcc(actual: Any, expected: Any, min_pcc: float = 0.9999) -> Comparison:
    """A Pearson correlation of at least `min_pcc`, or equal tensors. Any NaN or infinity fails."""
    return _check(actual, expected, Pcc(_limit("min_pcc", min_pcc, highest=1)))


def compare(actual: Any, expected: Any) -> Comparison:
    """The figures, without a verdict. Raises `ParityError` only if the structures or shapes differ."""
    pairs, problems = pair_up(actual, expected)
    if problems:
        raise ParityError("\n".join(section(name, lines) for name, lines in problems))
    return Comparison(pairs)


def _check(actual: Any, expected: Any, rule: Rule) -> Comparison:
    return judge_each(actual, expected, lambda name: rule, rule.peak)


def judge_each(
    actual: Any, expected: Any, rule_of: Callable[[str], Rule], peak: float | None = None
) -> Comparison:
    """An assertion that holds each output to the rule that its name gives."""
    pairs, problems = pair_up(actual, expected, peak)
    comparison = Comparison(pairs)
    sections = [section(name, lines) for name, lines in problems]
    with np.errstate(all="ignore"):
        for name, pair in pairs.items():
            pair.verdict = rule_of(name).judge(pair)
            if not pair.verdict.passed:
                sections.append(section(name, failure_lines(pair, pair.verdict)))
        if sections:
            raise ParityError("\n".join(sections), None if problems else comparison.freeze())
        weaknesses = {name: weakness_of(pair, rule_of(name)) for name, pair in pairs.items()}
    for name, weakness in weaknesses.items():
        if weakness:
            warnings.warn(f"{subject(name)} passed, but {weakness}", WeakCheckWarning, stacklevel=4)
    announce_pass(comparison)
    return comparison


def _limit(name: str, value: Any, highest: float = _LARGEST) -> float:
    is_number = isinstance(value, numbers.Real) or (
        isinstance(value, np.generic) and value.dtype.name in FORMATS
    )
    if is_number and not isinstance(value, bool | np.bool_ | np.complexfloating):
        exact = value.item() if isinstance(value, np.generic) else value
        if 0 <= exact <= min(highest, _LARGEST) or exact == highest:
            return float(exact)
    wanted = {1: "a number from 0 to 1", math.inf: "a number, 0 or more"}.get(
        highest, "a finite number, 0 or more"
    )
    raise ValueError(f"{name} must be {wanted}, not {_shown(value)}")


def optional_limit(name: str, value: Any) -> float | None:
    return None if value is None else _limit(name, value)


def _shown(value: Any) -> str:
    plain = value is None or isinstance(value, str | numbers.Number | np.generic)
    return repr(value) if plain else f"a {type(value).__name__}"
