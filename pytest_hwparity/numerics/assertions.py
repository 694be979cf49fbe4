"""The five assertions, `compare`, and a user's own function as a criterion.

Each takes tensors of any library, or tuples, lists and dicts of them, with `actual` first.
Shapes must be equal. Each returns the `Comparison` or raises `ParityError`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from pytest_hwparity.numerics.comparison import (
    MADE_BY_ACCEPT,
    NEVER_JUDGES,
    Comparison,
    TensorComparison,
    TensorVerdict,
)
from pytest_hwparity.numerics.criteria import (
    Bitwise,
    Close,
    Criterion,
    Pcc,
    PerOutput,
    Psnr,
    Ulp,
    shown,
)
from pytest_hwparity.numerics.errors import ParityError
from pytest_hwparity.numerics.listeners import announce_pass, listening
from pytest_hwparity.tensors.blocks import blocks
from pytest_hwparity.tensors.convert import type_name
from pytest_hwparity.tensors.trees import named_leaves

# Also keeps pytest from printing the arguments, which may be device tensors.
__tracebackhide__ = True

Accept = Callable[[Any, Any], object]

_OWN_LIMIT = "what the `accept` function allows"


def assert_bitwise(actual: Any, expected: Any, *, nan: Literal["bits", "any"] = "bits") -> Comparison:
    """The same format and the same bits. `nan="any"` lets any NaN match any NaN."""
    if not isinstance(nan, str) or nan not in ("bits", "any"):
        raise ValueError(f'nan must be "bits" or "any", not {shown(nan)}')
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
    return _check(actual, expected, Psnr(min_db, max_abs, peak))


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = True,
    check_dtype: bool = False,
    check_device: bool = False,
    check_stride: bool = False,
    check_layout: bool = True,
    allow_subclasses: bool = True,
    msg: str | Callable[[str], str] | None = None,
) -> Comparison:
    """`abs(actual - expected) <= atol + rtol * abs(expected)`, with defaults by format.

    An infinity matches only itself. The keywords are those of `torch.testing.assert_close`, but the first
    three flags have the opposite defaults. `check_layout` changes nothing: only dense tensors are compared.
    """
    rule, wanted = CloseAndAlike(rtol, atol, equal_nan, check_dtype), named_leaves(expected)
    asked = {"device": check_device, "stride": check_stride, "type": not allow_subclasses}
    rules = {
        name: replace(rule, unlike=tuple(_unlike(got, wanted.get(name), asked)))
        for name, got in (named_leaves(actual) if any(asked.values()) else {}).items()
    }
    try:
        return _check(actual, expected, PerOutput(rules) if rules else rule)
    except ParityError as error:
        if msg:
            error.args = (msg(str(error)) if callable(msg) else f"{msg}\n{error}",)
        raise


def assert_ulp(actual: Any, expected: Any, max_ulp: float = 1) -> Comparison:
    """At most `max_ulp` steps of `actual`'s format apart, with fractions where `expected` is more precise.

    NaN matches NaN, and an infinity matches only itself.
    """
    return _check(actual, expected, Ulp(max_ulp))


def assert_pcc(actual: Any, expected: Any, min_pcc: float = 0.9999) -> Comparison:
    """A Pearson correlation of at least `min_pcc`, or equal tensors. Any NaN or infinity fails."""
    return _check(actual, expected, Pcc(min_pcc))


def compare(actual: Any, expected: Any) -> Comparison:
    """The figures, without a verdict. Raises `ParityError` only if the structures or shapes differ."""
    comparison = Comparison(actual, expected)
    if comparison.unpaired:
        raise comparison.error()
    return comparison


def _check(actual: Any, expected: Any, criterion: Criterion) -> Comparison:
    comparison = criterion(actual, expected)
    announce_pass(comparison)
    return comparison


@dataclass(eq=False)
class CloseAndAlike(Close):
    """`Close`, and what the other options of `assert_close` ask of one pair."""

    equal_nan: bool = True
    same_format: bool = False
    #: What is already known to be wrong, whatever the values.
    unlike: tuple[str, ...] = ()

    def judge(self, pair: TensorComparison) -> TensorVerdict:
        verdict, reasons = super().judge(pair), list(self.unlike)
        got, want = pair.formats
        if self.same_format and got is not want:
            reasons.append(f"got format {got}, expected {want}, and check_dtype is set")
        if verdict.passed and not self.equal_nan and (first := _first_nan(pair)) is not None:
            reasons.append("both sides are NaN there, and equal_nan is False")
            verdict = replace(verdict, worst_at=first)
        return replace(verdict, passed=False, reasons=(*verdict.reasons, *reasons)) if reasons else verdict


def _first_nan(pair: TensorComparison) -> int | None:
    bounds = pair.screen.error_bounds(with_largest=False) if pair.size else None
    if bounds and math.isfinite(bounds.squares):  # known without a download
        return None
    for offset, (block,) in blocks(pair.expected):
        if (is_nan := block != block).any():
            return offset + int(is_nan.argmax())
    return None


def _unlike(actual: Any, expected: Any, asked: dict[str, bool]) -> Iterator[str]:
    for part, (read, flag) in _PARTS.items():
        if asked[part] and (got := read(actual)) != (want := read(expected)):
            yield f"got {part} {got}, expected {want}, and {flag}"


def _stride(tensor: Any) -> tuple[int, ...] | None:
    """In elements, as torch counts."""
    if isinstance(tensor, np.ndarray):
        return tuple(step // tensor.itemsize for step in tensor.strides)
    return tuple(tensor.stride()) if hasattr(tensor, "stride") else None


_PARTS: dict[str, tuple[Callable[[Any], object], str]] = {
    "device": (lambda tensor: str(getattr(tensor, "device", "cpu")), "check_device is set"),
    "stride": (_stride, "check_stride is set"),
    "type": (type_name, "allow_subclasses is False"),
}


def as_criterion(accept: Accept) -> Criterion:
    """`accept` itself if it is a criterion. A function fails by raising AssertionError or returning False."""
    if isinstance(accept, Criterion):
        return accept
    if not callable(accept):
        raise TypeError(f"`accept` must be a function, as in accept=lambda a, e: ..., not {shown(accept)}")
    return _Function(accept)


class _Function(Criterion):
    """It is `exact` once it has passed results, and has only ever done so by comparing all their bits."""

    def __init__(self, function: Accept) -> None:
        self._function = function
        self.exact = self._known_exact = getattr(function, "func", function) is assert_bitwise
        self._seen_inexact = False

    def __call__(self, actual: Any, expected: Any) -> Comparison:
        whole = compare(actual, expected)  # the function might broadcast
        made: list[Comparison] = []
        token = MADE_BY_ACCEPT.set(made)
        try:
            with listening(None):
                judged = _read_answer(self._function(actual, expected))
        except ParityError:
            raise
        except AssertionError as error:
            message = str(error) or "an assertion in `accept` failed"
            raise ParityError(message, _blamed(whole, message)) from error
        finally:
            MADE_BY_ACCEPT.reset(token)
        if not self._known_exact:
            self._seen_inexact |= not _all_bits_compared(whole, made)
            self.exact = not self._seen_inexact
        if judged is not None:
            return judged
        for pair in whole.outputs.values():
            pair.verdict = TensorVerdict(True, _OWN_LIMIT)
        return whole


def _read_answer(answer: object) -> Comparison | None:
    """Raises unless `answer` is a pass. A function may assert, or like `np.allclose` answer False."""
    if isinstance(answer, bool | np.bool_):
        if not answer:
            raise AssertionError("`accept` returned False")
        return None
    parts = list(named_leaves(answer).values())
    if not parts or not all(part is None or isinstance(part, Comparison) for part in parts):
        raise TypeError(
            f"`accept` returned a {type(answer).__name__}, which is no verdict; "
            "make it raise AssertionError or return False on a mismatch"
        )
    for part in (part for part in parts if part is not None):
        if part.limit is None:
            raise TypeError(f"`accept` returned the result of compare(): {NEVER_JUDGES}")
        if not part.passed:
            raise part.error()
    return answer if isinstance(answer, Comparison) else None


def _blamed(comparison: Comparison, message: str) -> Comparison:
    """A function does not say which output it refused, so each one that differs is taken to have failed."""
    any_differs = comparison.mismatches > 0
    for pair in comparison.outputs.values():
        passed = any_differs and pair.mismatches == 0
        pair.verdict = TensorVerdict(passed, _OWN_LIMIT, () if passed else (message,))
    return comparison.freeze()


def _all_bits_compared(whole: Comparison, made: list[Comparison]) -> bool:
    """Not if the function rounded the outputs first, or left one of them to another library's check."""
    if not made or not all(comparison.exact for comparison in made):
        return False
    compared = [pair.actual for comparison in made for pair in comparison.outputs.values()]
    return all(
        sum(part.nbytes for part in compared if np.may_share_memory(part, output.actual))
        >= output.actual.nbytes
        for output in whole.outputs.values()
    )
