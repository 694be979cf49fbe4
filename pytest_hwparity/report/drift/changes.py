"""Two reports, compared, as the plain data that --json prints."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from pytest_hwparity.files.versions import FORMAT_VERSION
from pytest_hwparity.report.drift.checks import MISSING, Movement, check_changes, stages_lost
from pytest_hwparity.report.drift.pairing import drawn_in_place_of, pair_tests
from pytest_hwparity.report.drift.reading import StoredReport, StoredTest

#: Each list of findings, with its title. Any but a fix is drift.
SECTIONS = {
    "new_failures": "new failures",
    "no_longer_ran": "no longer ran",
    "moved": "moved",
    "inputs_changed": "inputs changed",
    "fixes": "fixes",
}
#: What the checks that are in no finding are counted as.
COUNTS = {"same": "with the same bits", "no_worse": "judged by error alone", "not_compared": "not compared"}
_RANK = {"stand-in": 1, "simulator": 2, "hardware": 3}

#: A section, and what happened.
Finding = tuple[str, str]


def diff(old: StoredReport, new: StoredReport) -> dict[str, Any]:
    """Raises ValueError if the two cannot be compared at all."""
    digests, same_seed = old.has_digests and new.has_digests, old.seed == new.seed
    before, after = (report.tests + (report.others if digests else []) for report in (old, new))
    paired = pair_tests(before, after)
    instead = {} if same_seed else drawn_in_place_of(before, after)
    gone = [was for was in paired.gone if was.ran]
    redrawn = {was for was in gone if any(not _lost_its_device(was, now) for now in instead.get(was, ()))}
    _require_common_ground(old, new, redrawn | {was for was, _ in paired.pairs})
    found: dict[str, list[dict[str, Any]]] = {section: [] for section in SECTIONS}
    counts = dict.fromkeys(COUNTS, 0)
    changed: dict[object, dict[str, str | None]] = {}

    def add(section: str, detail: str, test: StoredTest | None, *versions: dict[str, str | None]) -> None:
        where = {key: getattr(test, key, None) for key in ("id", "device", "kind", "host")}
        found[section].append({**where, "detail": detail, "changed": list(versions)})

    for finding in _run_changes(old, new):
        add(*finding, None)
    for was, now in paired.pairs:
        versions = _version_changes(was, now, digests)
        changed |= {tuple(change.values()): change for change in versions}
        findings, checks = _test_changes(was, now, same_seed, digests)
        for finding in findings:
            add(*finding, now, *versions)
        for change in checks:
            if change.section in counts:
                counts[change.section] += change.checks
    copies = Counter(was.id for was in before)
    kept = Counter(was.id for was in {was for was, _ in paired.pairs})
    for was in gone:
        if was not in redrawn:
            add("no_longer_ran", _absence(was, copies[was.id], kept[was.id]), was)
    for now in paired.added:
        if now.outcome == "failed":
            add("new_failures", f"not in the old report, and {_state(now)}", now)

    both = [(was, now) for was, now in paired.pairs if was.ran and now.ran]
    drifted = any(found[section] for section in SECTIONS if section != "fixes")
    # Without digests, a report has no trace of some checks, such as those of operators.
    compared = not digests or any(was.compared and now.compared for was, now in both)
    compared = compared or any(was.compared for was in redrawn)
    return {
        "format": "hwparity-diff",
        "version": FORMAT_VERSION,
        "status": "drift" if drifted else "match" if old.finished and compared else "incomplete",
        "old": _about(old),
        "new": _about(new),
        "same_seed": same_seed,
        "changed": list(changed.values()),
        **found,
        "tests": {
            "ran_in_both": len(both),
            "still_failing": sum(was.outcome == now.outcome == "failed" for was, now in both),
            "newly_ran": sum(now.ran for now in (*paired.added, *(now for _, now in paired.pairs)))
            - len(both),
        },
        "checks": counts,
        "notes": list(_notes(old, new, [was for was, _ in both], len(redrawn))),
    }


def _require_common_ground(old: StoredReport, new: StoredReport, in_both: set[StoredTest]) -> None:
    ran = {test for test in old.tests if test.ran}
    # A suite that can no longer be collected is a finding, though it leaves no test.
    if ran & in_both or (ran and new.collection_errors):
        return
    if ran and new.tests:
        raise ValueError(f"no test that ran in {old.path} is in {new.path}; name two reports of one suite")
    empty = new if ran else old
    why = "" if empty.finished else f": its run {_ending(empty)}"
    raise ValueError(f"{empty.path} has no test that ran on a device or compared anything{why}")


def _absence(was: StoredTest, copies: int, kept: int) -> str:
    if not kept:
        return "not in the new report"
    host = f" on {was.host}" if was.host else ""
    return (
        f"a worker's copy{host} is missing: the old run had {copies:,}, as with --dist each, "
        f"and the new has {kept:,}"
    )


def _about(report: StoredReport) -> dict[str, Any]:
    facts = ("started", "seed", "finished", "has_digests")
    return {"path": str(report.path), **{fact: getattr(report, fact) for fact in facts}}


def _ending(report: StoredReport) -> str:
    if report.exit_status is None:
        return "was killed, or is still going"
    return f"stopped early, with exit status {report.exit_status}"


def _run_changes(old: StoredReport, new: StoredReport) -> Iterator[Finding]:
    for file, message in new.collection_errors.items():
        if file not in old.collection_errors:
            yield "new_failures", f"{file} could not be collected: {_line(message, -1)}"
    if not new.finished:
        yield "no_longer_ran", f"the new run {_ending(new)}"
    if not (old.has_digests and new.has_digests):
        others = "of the tests with no device and no comparison"
        before, after = old.other_counts, new.other_counts
        if after["failed"] > before["failed"]:
            yield "new_failures", f"{others}, {before['failed']:,} failed, and now {after['failed']:,}"
        elif after["passed"] < before["passed"]:
            yield "no_longer_ran", f"{others}, {before['passed']:,} passed, and now {after['passed']:,}"
    if new.exit_status == 1 and not _has_failure(new) and (old.exit_status != 1 or _has_failure(old)):
        yield "new_failures", "the new run failed outside its tests, as with --hw-require; see its output"


def _has_failure(report: StoredReport) -> bool:
    failed = any(test.outcome == "failed" for test in report.tests)
    return bool(failed or report.other_counts["failed"] or report.collection_errors)


def _line(text: str, number: int) -> str:
    return (text.strip().splitlines() or [""])[number]


def _state(test: StoredTest) -> str:
    stage = next((f" at stage {stage}" for stage, status in test.stages.items() if status == "failed"), "")
    reason = _line(test.reason, 0)
    if test.fault:
        reason = reason.removeprefix(f"{test.fault}: ")
    return f"{test.fault or test.outcome}{stage}" + (f": {reason}" if reason else "")


def _test_changes(
    was: StoredTest, now: StoredTest, same_seed: bool, digests: bool
) -> tuple[list[Finding], list[Movement]]:
    findings = list(_outcome_changes(was, now))
    if not (was.ran and now.ran):
        return findings, []
    if not _has_new_failure(findings):
        findings += _stage_changes(was, now)
    if _has_new_failure(findings):  # it ends a test early, and says enough
        return findings, []
    checks = check_changes(was, now, same_seed=same_seed, digests=digests)
    if now.outcome == "passed" != was.outcome:
        # Hypothesis no longer shrinks, so the checks are not the same ones.
        checks = [change for change in checks if change.section in ("moved", *COUNTS)]
    return [*findings, *_summed_up(checks)], checks


def _has_new_failure(findings: list[Finding]) -> bool:
    return any(section == "new_failures" for section, _ in findings)


def _outcome_changes(was: StoredTest, now: StoredTest) -> Iterator[Finding]:
    story = f"{was.fault or was.outcome} -> {_state(now)}"
    if now.outcome == "failed":
        if was.outcome != "failed" or now.fault not in (None, was.fault):
            yield "new_failures", story
    elif not now.ran:
        if was.ran:
            yield "no_longer_ran", story
    elif (was.outcome, now.outcome) == ("passed", "xfailed"):
        yield "new_failures", story
    if not (was.ran and now.ran):
        return
    if _lost_its_device(was, now):
        yield "no_longer_ran", f"ran on {was.device} ({was.kind}), and now on {now.device} ({now.kind})"
    elif now.outcome == "passed" != was.outcome:
        yield "fixes", story


def _lost_its_device(was: StoredTest, now: StoredTest) -> bool:
    """Another card of the same sort is no loss. A default that fell back from a GPU to the host is."""
    if was.kind == now.kind:
        return was.device != now.device and was.description != now.description
    return _RANK.get(now.kind, 0) < _RANK.get(was.kind, 0)


def _stage_changes(was: StoredTest, now: StoredTest) -> Iterator[Finding]:
    lost = stages_lost(was, now)
    if failed := [stage for stage in lost if now.stages.get(stage) == "failed"]:
        yield "new_failures", f"stage {failed[0]} passed, and now fails"
    elif lost:
        yield "no_longer_ran", f"{', '.join(lost)} not run" + (f": {now.not_run}" if now.not_run else "")


def _summed_up(changes: list[Movement]) -> Iterator[Finding]:
    """A line for each sort of change, with its worst case."""
    alike = defaultdict(list)
    for change in changes:
        if change.section in SECTIONS:
            alike[change.section, change.what].append(change)
    for (section, what), group in alike.items():
        count, worst = sum(change.checks for change in group), max(group, key=lambda change: change.weight)
        among = "" if count == 1 else f" in {count:,} checks"
        if worst.folded:
            among = f" in {len(group):,} of the groups of its checks"
        elif what == MISSING and count > 1:
            what, among = f"{count:,} checks are missing", ""
        yield section, f"{what}{among}{': ' if len(group) == 1 else ', such as '}{worst.example}"


def _version_changes(was: StoredTest, now: StoredTest, digests: bool) -> list[dict[str, str | None]]:
    """Only what both sides know can have changed."""
    libraries = was.libraries.keys() & now.libraries.keys()
    if digests and libraries:
        libraries = was.libraries.keys() | now.libraries.keys()

    def facts(test: StoredTest) -> dict[str, str | None]:
        known = {"host": test.host} if was.host and now.host else {}
        known |= {name: test.libraries.get(name) for name in sorted(libraries)}
        if was.device_known and now.device_known:
            known |= {"device": f"{test.device} ({test.kind}): {test.description}", **test.versions}
        return known

    before, after = facts(was), facts(now)
    changed = [name for name in before | after if before.get(name) != after.get(name)]
    return [{"name": name, "old": before.get(name), "new": after.get(name)} for name in changed]


def _notes(
    old: StoredReport, new: StoredReport, ran_in_both: list[StoredTest], redrawn: int
) -> Iterator[str]:
    if old.seed != new.seed:
        yield (
            f"the seeds differ ({old.seed} and {new.seed}), so checks with drawn inputs are compared by "
            f"outcome alone; to compare their bits, run again with --hw-seed {old.seed}"
        )
    if redrawn:
        yield f"the new seed drew other shapes in place of {redrawn:,} of the old cases"
    for path in dict.fromkeys(report.path for report in (old, new) if not report.has_digests):
        yield (
            f"{path} has no digests, since an earlier release wrote it: bits and inputs cannot be compared, "
            "only outcomes, stages, counts and, with equal seeds, the worst errors"
        )
    if old.has_digests and (count := sum(test.uses_hw and not test.entries for test in ran_in_both)):
        yield f"no tensors are on record for {count:,} of the `hw` tests, so no bits are compared there"
    if count := sum(test.examples == "random" for test in ran_in_both):
        yield f"Hypothesis draws anew for {count:,} of the tests; give both runs one --hypothesis-seed"
    if not old.finished:
        yield f"the old run {_ending(old)}, so it may lack some tests"
    for file in sorted(old.collection_errors.keys() & new.collection_errors.keys()):
        yield f"{file} could be collected in neither run"
    if old.path.samefile(new.path):
        yield "both sides are the same report"
