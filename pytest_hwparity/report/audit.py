"""The audit of --hw-adopt, from the records of a run. pytest imports this, so it has no numpy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypedDict

from pytest_hwparity.numerics.audit import (
    GAIN,
    GAIN_SIZE,
    HEADROOM,
    LAST_ROW,
    LOOSE,
    ZERO_ROW,
    ZEROS,
    Strength,
    combined,
)
from pytest_hwparity.results import TestResult
from pytest_hwparity.words import counted

MOST_SHOWN = 20
_NOTHING = "nothing"
#: The worst first.
_WORDS = {
    ZEROS: "zeros would also pass",
    GAIN: "a 1% gain would also pass",
    LAST_ROW: "a dropped last row would also pass",
    LOOSE: "the tolerance is far looser than the error",
    ZERO_ROW: "a dropped last row would also pass, since it should be zero",
    _NOTHING: "nothing but zeros was compared",
}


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
        yield f"{counted(len(checks), 'check')} in {counted(calls, 'call')}: {count:,} weak"
    worst = Counter(_findings(check)[0] for _, check in weak)
    yield from (f"  {worst[name]:,} where {words}" for name, words in _WORDS.items() if worst[name])
    if unread := Counter(check["unread"] for _, check in checks if check["unread"]):
        yield f"  {unread.total():,} not audited, most often for having {unread.most_common(1)[0][0]}"
    if len(listed) < len(weak):
        yield f"-v lists {len(weak) - len(listed):,} more"
    if problems := [problem for test in results if (problem := test.record["audit"].get("problem"))]:
        yield (
            f"--hw-adopt itself failed in {counted(len(problems), 'test')}, so some calls are left out; "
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
    """The worst first, without those that follow from another."""
    if not (strength := check["strength"]):
        return [_NOTHING]
    names = strength["weaknesses"]
    if ZEROS in names:
        return [ZEROS]
    return [name for name in names if not (name == LAST_ROW and ZERO_ROW in names)]


def _rank(check: AuditedCheck) -> tuple[int, float]:
    """By the worst finding, then by how much of the values the tolerance lets go."""
    strength = check["strength"]
    slack = strength["rtol"] + strength["atol"] / strength["peak"] if strength else 0
    return list(_WORDS).index(_findings(check)[0]), -slack


def _check_lines(test: str, check: AuditedCheck) -> Iterator[str]:
    lines, findings = check["lines"] or ["an unknown line"], _findings(check)
    yield f"{lines[-1]}: {'; '.join(_WORDS[name] for name in findings)}"
    through = f" at {lines[0]}" if len(lines) > 1 else ""
    calls = counted(check["calls"], f"{check['format']} call")
    yield f"  {calls} of {check['function']}{through}, as in {test.partition('::')[2] or test}"
    if strength := check["strength"]:
        given = f"rtol={strength['rtol']:g}, atol={strength['atol']:g}"
        seen = f"values up to {strength['peak']:.3g}, errors up to {strength['error']:.3g}"
        yield f"  {given} for {seen}: {_remedy(findings, strength)}"


def _remedy(findings: list[str], strength: Strength) -> str:
    rtol, atol, peak = strength["enough_rtol"], strength["enough_atol"], strength["peak"]
    if HEADROOM * strength["error"] >= peak:
        return "look at the result, whose error is of the size of its values"
    if findings in ([LAST_ROW], [ZERO_ROW]):
        return "try inputs that give the last row larger values"
    if findings[0] == GAIN and rtol + atol / peak >= GAIN_SIZE:
        if HEADROOM * strength["error"] < GAIN_SIZE * peak:
            return f"rtol={rtol:g}, atol={atol:g} would do, but would not see the gain either"
        return "the errors leave no room for a tolerance that would see the gain"
    return f"rtol={rtol:g}, atol={atol:g} would do"
