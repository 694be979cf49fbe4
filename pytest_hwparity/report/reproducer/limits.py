"""A criterion as the lines of a script, which hold `got` to `want`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from pytest_hwparity.checks.attempt import Slot
from pytest_hwparity.checks.limits.judge import RoundingLimit
from pytest_hwparity.numerics.comparison import MADE_BY_ACCEPT, Comparison, TensorComparison
from pytest_hwparity.numerics.criteria import (
    Bitwise,
    Close,
    CloseToPeak,
    Criterion,
    Pcc,
    PerOutput,
    Psnr,
    Rule,
    Ulp,
)
from pytest_hwparity.report.reproducer.source import ScriptSource
from pytest_hwparity.tensors.formats import FORMATS, Array, Format, format_of
from pytest_hwparity.tensors.trees import map_leaves, named_leaves


def limit_lines(
    source: ScriptSource, criterion: Criterion, expected: Any, actual: Any, inputs: Mapping[str, Array]
) -> list[str]:
    """`actual` is what the kernel gave, if anything. Default tolerances depend on its formats."""
    want, got = named_leaves(expected), {} if actual is None else named_leaves(actual)
    lines = ["want = {", *(f"    {n!r}: {source.expected(x, n)}," for n, x in want.items()), "}"]
    lines.append("require_shapes(got, want)")
    formats = {name: format_of(getattr(got.get(name), "dtype", x.dtype)) for name, x in want.items()}
    if isinstance(criterion, RoundingLimit):
        likely = {format_of(x.dtype) for x in inputs.values()}
        rules = [
            (
                name,
                _from_reference(
                    source, criterion, name, fmt, format_of(want[name].dtype), likely, name in got
                ),
            )
            for name, fmt in formats.items()
        ]
    else:
        rules = [
            (name, _fixed(source, rule, _pair(formats[name], want[name], rule)))
            for name, rule in _rules(criterion, expected, actual)
        ]
    if rules and all(words for _, words in rules):
        return lines + [f"hold(got, want, {name!r}, {words})" for name, words in rules]
    names = iter(want)
    nested = source.of(map_leaves(lambda _: Slot(next(names)), expected), lambda name: f"side[{name!r}]")
    accept = source.object(getattr(criterion, "_function", criterion))
    return [*lines, f"accept = {accept}", f"require_accepted(accept, got, want, lambda side: {nested})"]


def _rules(criterion: Criterion, expected: Any, actual: Any) -> list[tuple[str, Rule]]:
    """Empty unless the package's own rules judge every output, and explain any failure."""
    want = named_leaves(expected)
    if isinstance(criterion, PerOutput | Rule):
        return [(name, criterion.rule_for(name)) for name in want]
    accept = getattr(criterion, "_function", criterion)
    copy = map_leaves(np.array, expected)
    rules = list(_applied(accept, copy, expected))
    if {name for name, _ in rules} != want.keys():
        return []
    got = {} if actual is None else named_leaves(actual)
    if got.keys() == want.keys() and all(rule.evaluate(got[name], want[name]).passed for name, rule in rules):
        return rules if criterion.evaluate(actual, expected).passed else []
    return rules


def _applied(accept: Any, actual: Any, expected: Any) -> Iterator[tuple[str, Rule]]:
    """The rules that a user's function applies to whole outputs. A right result takes it through them all."""
    made: list[Comparison] = []
    token = MADE_BY_ACCEPT.set(made)
    try:
        with suppress(Exception):
            accept(actual, expected)
    finally:
        MADE_BY_ACCEPT.reset(token)
    got, want = named_leaves(actual), named_leaves(expected)
    for pair in (pair for comparison in made for pair in comparison.outputs.values()):
        for name in want:
            if pair.rule and _is_same(pair.actual, got[name]) and _is_same(pair.expected, want[name]):
                yield name, pair.rule


def _is_same(one: Array, other: Array) -> bool:
    ours, theirs = ((x.ctypes.data, x.shape, x.strides, x.dtype) for x in (one, other))
    return ours == theirs


def _pair(fmt: Format, expected: Array, rule: Rule) -> TensorComparison:
    return TensorComparison(np.broadcast_to(np.zeros((), fmt.dtype), expected.shape), expected, rule.peak)


def _fixed(source: ScriptSource, rule: Rule, pair: TensorComparison) -> str:
    """The function of script.py that does as `rule` does, and its arguments. Empty if there is none."""

    def written(function: str, **limits: Any) -> str:
        return ", ".join([function, *(f"{name}={source.of(value)}" for name, value in limits.items())])

    match rule:
        case Bitwise():
            return written("same_bits", any_nan=rule.any_nan)
        case Close():
            rtol, atol = rule.tolerance(pair)
            return written("close", rtol=rtol, atol=atol)
        case CloseToPeak():
            return written("close", rtol=rule.rtol, atol=rule.atol, of_peak=rule.tolerance, peak=pair.peak)
        case Ulp():
            fmt = pair.formats[0]
            return written(
                "within_ulp", most=rule.max_ulp, precision=fmt.precision, min_exponent=fmt.min_exponent
            )
        case Psnr():
            most = math.inf if rule.max_abs is None else rule.max_abs
            return written("psnr", min_db=rule.min_db, max_abs=most, peak=pair.peak)
        case Pcc():
            return written("pcc", min_pcc=rule.min_pcc)
    return ""


def _from_reference(
    source: ScriptSource,
    judge: RoundingLimit,
    name: str,
    given: Format,
    own: Format,
    inputs: set[Format],
    was_given: bool,
) -> str:
    """Limits depend on the result's format. Where the kernel gave none that may be, the coarsest is taken."""
    usual = (
        {given, own, *inputs, FORMATS["float32"], FORMATS["float64"]} if own.kind == "float" else {given, own}
    )
    usual |= set() if own.inexact else {FORMATS["int32"], FORMATS["int64"]}
    formats = [fmt for fmt in usual if judge.takes(name, fmt) and (fmt.kind == own.kind or fmt is given)]
    formats.sort(key=lambda fmt: (fmt.precision, fmt is not own, fmt.name))
    fmt = given if was_given and given in formats else formats[0]
    key = source.key("limits", name)
    for part, array in judge.final_limits(name, fmt).tabulated(fmt).items():
        source.arrays[f"{key}.{part}"] = array
    return f"within_rounding, {key!r}, formats={[fmt.name for fmt in formats]!r}"
