"""Judging a stage's outputs, and wording its failure."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pytest_hwparity.device import Launches
from pytest_hwparity.numerics.assertions import Accept as Accept
from pytest_hwparity.numerics.assertions import as_criterion
from pytest_hwparity.numerics.comparison import Comparison
from pytest_hwparity.numerics.criteria import Bitwise, Criterion
from pytest_hwparity.numerics.errors import ParityError
from pytest_hwparity.numerics.listeners import listening
from pytest_hwparity.results import Judgement, Observer
from pytest_hwparity.tensors.trees import named_leaves
from pytest_hwparity.words import counted

__tracebackhide__ = True


class _SameBits(Criterion):
    """For the protocol's own conditions, where all zeros or all NaN is not a weakness."""

    exact = True

    def __call__(self, actual: Any, expected: Any) -> Comparison:
        comparison = Bitwise().evaluate(actual, expected)
        if not comparison.passed:
            raise comparison.error()
        return comparison


same_bits = _SameBits()


@dataclass(frozen=True)
class Judge:
    """`where` names the device and shape; `footer` ends every failure."""

    observer: Observer
    where: str
    footer: str = ""
    deterministic: bool = True
    launches: Launches = field(default_factory=Launches)

    def failure(
        self, stage: str, problem: str, *details: str, comparison: Comparison | None = None
    ) -> ParityError:
        body = "\n".join(detail for detail in (*details, *sorted(self.launches.hints), self.footer) if detail)
        where = self.launches.relabel(self.where)
        message = f"{problem} at stage {stage} on {where}\n{textwrap.indent(body, '  ')}"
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
        hint: str | Callable[[], str] = "",
    ) -> None:
        """A `hint` that is a function is called only for a failure."""
        error = None
        try:
            _require_same_outputs(actual, expected, against)
            with listening(None):
                comparison: Comparison | None = as_criterion(accept)(actual, expected)
        except ParityError as cause:
            comparison, problem = cause.comparison, f"the kernel differs from {against}"
            hint = hint() if callable(hint) else hint
            error = self.failure(stage, problem, str(cause), hint, comparison=comparison)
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


def _describe(leaves: dict[str, Any]) -> str:
    if list(leaves) == [""]:
        return "one bare tensor"
    return f"{counted(len(leaves), 'output')} ({', '.join(leaves)})"
