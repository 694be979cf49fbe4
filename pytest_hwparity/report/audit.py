"""The audit of --hw-adopt, from the records of a run. pytest imports this, so it has no numpy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypedDict

from pytest_hwparity.numerics.audit import (
    GAIN,
    HEADROOM,
    LAST_ROW,
    LOOSE,
    WEAKNESSES,
    ZEROS,
    Strength,
    combined,
)
from pytest_hwparity.results import TestResult

MOST_SHOWN = 20
_WORDS = {
    ZEROS: "zeros would also pass",
    GAIN: "a 1% gain would also pass",
    LAST_ROW: "a dropped last row would also pass",
    LOOSE: "the tolerance is far looser than the error",
}
_EMPTY = "nothing but zeros was compared"


class AuditedCheck(TypedDict):
    """The calls that one line of a test made of an assertion, with results of one format."""

    function: str
    lines: list[str]  # each as FILE:LINE, from the call itself out to the test
    format: str
    calls: int
    unread: str  # what a call compared, if that could not be read
    strength: Strength | None  # None if no call compared anything but zeros


def audit_lines(results: Sequence[TestResult], whole: bool) -> Iterator[str]:
    """The weak checks, worst first, and then the counts. Unless `whole`, only the worst are listed."""
    checks = _merged(results)
    weak = [(test, check) for test, check in checks if _findings(check)]
    weak.sort(key=lambda found: (_rank(found[1]), found[1]["lines"], found[1]["format"]))
    # A result that should be zero is seldom a mistake, so those are counted but not listed.
    listed = weak if whole else [found for found in weak if found[1]["strength"]][:MOST_SHOWN]
    for test, check in listed:
        yield from _check_lines(test, check)

    calls = sum(check["calls"] for _, check in checks)
    if not checks:
        yield "no test called an assertion that --hw-adopt follows; torch.allclose is not one of them"
    else:
        count = sum(bool(check["strength"]) for _, check in weak)
        yield f"{_counted(len(checks), 'check')} in {_counted(calls, 'call')}: {count:,} weak"
    worst = Counter(_findings(check)[0] for _, check in weak)
    for words in (*_WORDS.values(), _EMPTY):
        if worst[words]:
            yield f"  {worst[words]:,} where {words}"
    if unread := Counter(check["unread"] for _, check in checks if check["unread"]):
        yield f"  {unread.total():,} not audited, for comparing the likes of {unread.most_common(1)[0][0]}"
    if len(listed) < len(weak):
        yield f"-v lists {len(weak) - len(listed):,} more"
    if problems := [problem for test in results if (problem := test.record["audit"].get("problem"))]:
        yield (
            f"--hw-adopt itself failed in {_counted(len(problems), 'test')}, so some calls are left out; "
            f"no outcome has changed. The first error: {problems[0]}"
        )


def _merged(results: Sequence[TestResult]) -> list[tuple[str, AuditedCheck]]:
    """Each check over all the tests and processes that reached it, with the first of those tests."""
    merged: dict[object, tuple[str, AuditedCheck]] = {}
    for test in sorted(results, key=lambda test: test.id):
        for check in test.record["audit"].get("checks", ()):
            key = check["function"], *check["lines"], check["format"]
            if key not in merged:
                merged[key] = test.id, check.copy()
                continue
            total = merged[key][1]
            total["calls"] += check["calls"]
            total["unread"] = total["unread"] or check["unread"]
            total["strength"] = combined([total["strength"], check["strength"]])
    return list(merged.values())


def _findings(check: AuditedCheck) -> list[str]:
    """The worst first."""
    if not (strength := check["strength"]):
        return [_EMPTY]
    names = strength["weaknesses"]
    return [_WORDS[name] for name in ([ZEROS] if ZEROS in names else names)]


def _rank(check: AuditedCheck) -> tuple[int, float]:
    """By the worst weakness, then by how much of the values the tolerance lets go."""
    if not (strength := check["strength"]):
        return len(WEAKNESSES), 0
    return WEAKNESSES.index(strength["weaknesses"][0]), -strength["rtol"] - strength["atol"] / strength[
        "peak"
    ]


def _check_lines(test: str, check: AuditedCheck) -> Iterator[str]:
    lines = check["lines"] or ["an unknown line"]
    yield f"{lines[-1]}: {'; '.join(_findings(check))}"
    through = f" at {lines[0]}" if len(lines) > 1 else ""
    calls = _counted(check["calls"], f"{check['format']} call")
    yield f"  {calls} of {check['function']}{through}, as in {test.partition('::')[2] or test}"
    if strength := check["strength"]:
        given = f"rtol={strength['rtol']:g}, atol={strength['atol']:g}"
        enough = f"rtol={strength['enough_rtol']:g}, atol={strength['enough_atol']:g}"
        seen = f"values up to {strength['peak']:.3g}, errors up to {strength['error']:.3g}"
        remedy = "try other inputs" if enough == given else f"{enough} would do"
        if HEADROOM * strength["error"] >= strength["peak"]:
            remedy = "look at the result, whose error is of the size of its values"
        yield f"  {given} for {seen}: {remedy}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
