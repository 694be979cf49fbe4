"""A diff in words."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from pytest_hwparity.report.drift.changes import COUNTS, SECTIONS
from pytest_hwparity.words import counted

MOST_SHOWN = 50


def diff_lines(diff: dict[str, Any]) -> list[str]:
    """The last line is the verdict. Nothing from a report can act on the terminal, or start a line."""
    lines = ["{}: {path}, {started}, seed {seed}".format(side, **diff[side]) for side in ("old", "new")]
    changed = [f"  {c['name']}: {c['old'] or 'none'} -> {c['new'] or 'none'}" for c in diff["changed"]]
    lines += ["", "changed:", *changed] if changed else ["no recorded version or device changed"]
    for section, title in SECTIONS.items():
        if diff[section]:
            lines += ["", f"{title}:", *_findings(diff[section])]
    lines += ["", *(f"note: {note}" for note in diff["notes"])]
    if tests := [f"{count:,} {name.replace('_', ' ')}" for name, count in diff["tests"].items() if count]:
        lines.append(f"tests: {', '.join(tests)}")
    if checks := [f"{count:,} {COUNTS[name]}" for name, count in diff["checks"].items() if count]:
        lines.append(f"{'other ' * (diff['status'] == 'drift')}checks: {', '.join(checks)}")
    return [_printable(line) for line in (*lines, _verdict(diff))]


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _by_test(findings: list[dict[str, Any]]) -> dict[tuple[Any, ...], list[str]]:
    details = defaultdict(list)
    for found in findings:
        details[found["id"], found["device"], found["kind"], found["host"]].append(found["detail"])
    return details


def _findings(findings: list[dict[str, Any]]) -> list[str]:
    tests, lines = _by_test(findings), []
    several_hosts = len({host for *_, host in tests if host}) > 1
    for (name, device, kind, host), details in list(tests.items())[:MOST_SHOWN]:
        where = f" on {device} ({kind})" if kind not in (None, "unknown") else ""
        where += f" of {host}" if host and several_hosts else ""
        lines += [f"  {name or 'the run'}{where}", *(f"    {detail}" for detail in details)]
    if len(tests) > MOST_SHOWN:
        lines.append(f"  and {len(tests) - MOST_SHOWN:,} more, which --json lists")
    return lines


def _verdict(diff: dict[str, Any]) -> str:
    if diff["status"] == "incomplete":
        if not diff["old"]["finished"]:
            return "incomplete: nothing is worse so far, but the old run did not finish"
        return "incomplete: no outcome is worse, but no test compared anything in both runs"
    if diff["status"] == "drift":
        counts = {title: len(_by_test(diff[section])) for section, title in SECTIONS.items()}
        return "drift: " + ", ".join(f"{title} {count:,}" for title, count in counts.items() if count)
    if not diff["checks"]["same"]:
        return "nothing is worse, but no bits were compared"
    if varying := diff["checks"]["no_worse"]:
        return f"nothing is worse, and no bits moved outside {counted(varying, 'check')} whose bits may vary"
    if diff["checks"]["not_compared"] or diff["notes"]:
        return "nothing is worse, and what could be compared has not moved"
    return "nothing is worse, and nothing moved"
