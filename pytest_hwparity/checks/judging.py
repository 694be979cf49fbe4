"""Judging a stage's outputs, and wording its failure."""

from __future__ import annotations

import textwrap
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_hwparity.checks.observer import Judgement, Observer
from pytest_hwparity.numerics.assertions import assert_bitwise, compare
from pytest_hwparity.numerics.comparison import Comparison
from pytest_hwparity.numerics.errors import ParityError, WeakCheckWarning
from pytest_hwparity.numerics.listeners import listening
from pytest_hwparity.numerics.trees import named_leaves

Accept = Callable[[Any, Any], object]


def same_bits(actual: Any, expected: Any) -> Comparison:
    """`assert_bitwise` for the protocol's own conditions, where all zeros or all NaN is not a weakness."""
    __tracebackhide__ = True
    with warnings.catch_warnings(), listening(None):
        warnings.simplefilter("ignore", WeakCheckWarning)
        return assert_bitwise(actual, expected)


@dataclass(frozen=True)
class Judge:
    """`where` names the device and shape; `footer` ends every failure."""

    observer: Observer
    where: str
    footer: str = ""
    deterministic: bool = True

    def failure(
        self, stage: str, problem: str, *details: str, comparison: Comparison | None = None
    ) -> ParityError:
        body = "\n".join(detail for detail in (*details, self.footer) if detail)
        message = f"{problem} at stage {stage} on {self.where}\n{textwrap.indent(body, '  ')}"
        return ParityError(message.rstrip(), comparison, stage)

    def outputs(
        self,
        stage: str,
        accept: Accept,
        actual: Any,
        expected: Any,
        *,
        against: str,
        inputs: Any,
        hint: str = "",
    ) -> None:
        __tracebackhide__ = True
        comparison, error = None, None
        try:
            _require_same_outputs(actual, expected, against)
            comparison = _verdict(accept, actual, expected)
        except AssertionError as cause:
            comparison = getattr(cause, "comparison", None)
            if not isinstance(cause, ParityError):
                with suppress(ParityError):
                    comparison = compare(actual, expected)
            error = self.failure(
                stage, f"the kernel differs from {against}", str(cause), hint, comparison=comparison
            )
        self.observer.judged(
            Judgement(stage, against, inputs, actual, expected, comparison, error, self.deterministic)
        )
        if error:
            raise error


def _require_same_outputs(actual: Any, expected: Any, against: str) -> None:
    got, wanted = named_leaves(actual), named_leaves(expected)
    if got.keys() != wanted.keys():
        raise ParityError(
            f"the kernel returns {_describe(got)}, but {against} returns {_describe(wanted)}; "
            "make both return the same outputs"
        )
    # A user's own `accept` may broadcast.
    for name, tensor in got.items():
        if tensor.shape != wanted[name].shape:
            output = f'output "{name}"' if name else "the result"
            raise ParityError(
                f"{output} has shape {tensor.shape} from the kernel, "
                f"but {wanted[name].shape} from {against}; "
                "make both return the same shape, since nothing is broadcast"
            )


def _describe(leaves: dict[str, Any]) -> str:
    if list(leaves) == [""]:
        return "one bare tensor"
    return f"{len(leaves)} output{'s' * (len(leaves) != 1)} ({', '.join(leaves)})"


def _verdict(accept: Accept, actual: Any, expected: Any) -> Comparison | None:
    """Call `accept`, which may raise or, like `np.allclose`, answer False."""
    __tracebackhide__ = True
    with listening(None):
        answer = accept(actual, expected)
    if isinstance(answer, Comparison):
        if answer.limit is None:
            raise TypeError("`accept` returned the result of compare(), which never judges; use an assertion")
        return answer
    if isinstance(answer, bool | np.bool_) and not answer:
        raise AssertionError("`accept` returned False")
    if answer is None or isinstance(answer, bool | np.bool_):
        return None
    parts = list(named_leaves(answer).values())
    if parts and all(part is None or (isinstance(part, Comparison) and part.limit) for part in parts):
        return None
    raise TypeError(
        f"`accept` returned a {type(answer).__name__}, which is no verdict; "
        "make it raise AssertionError or return False on a mismatch"
    )
