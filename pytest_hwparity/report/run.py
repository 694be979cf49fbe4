"""A run's results, gathered from the reports of each test's phases into the contents of report.json."""

from __future__ import annotations

import platform
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from datetime import datetime, timezone
from importlib.metadata import version
from typing import Any

from pytest_hwparity.report.folder import ReportFolder
from pytest_hwparity.report.matrix import without_device
from pytest_hwparity.report.record import Record
from pytest_hwparity.stages import STAGES

MOST_HEATMAP_BYTES = 32 << 20
_LONGEST_TEXT = 8_000
_NO_DEVICE: dict[str, Any] = {
    "family": None,
    "device": "no hw fixture",
    "kind": "unknown",
    "headline": "tests without the hw fixture, which do not say what they ran on",
    "versions": {},
    "stages": {},
    "not_run": "",
}


@dataclass(frozen=True)
class Phase:
    """What one of pytest's reports says. `text` is a failure's traceback, or the reason for a skip."""

    when: str
    outcome: str
    text: str
    seconds: float
    record: Record | None
    fault: str | None
    checks: list[dict[str, Any]] | None
    evidence: dict[str, Any] | None
    digests: dict[str, Any] | None = None
    environment: dict[str, Any] | None = None
    drawn: dict[str, Any] | None = None


class Run:
    """`asked_for` has each family's devices as the ids of tests spell them."""

    def __init__(
        self, folder: ReportFolder, seed: int, command: str, asked_for: dict[str, list[str]]
    ) -> None:
        self._folder, self._seed, self._command, self._asked_for = folder, seed, command, asked_for
        self._started = datetime.now(timezone.utc).isoformat(timespec="seconds")
        self._tests: dict[Hashable, dict[str, Any]] = {}
        self._errors: dict[str, str] = {}
        self._heatmap_bytes = 0

    def add_error(self, where: str, text: str) -> None:
        self._errors[where] = _tidy(text)

    def add(self, nodeid: str, worker: Hashable, phase: Phase) -> None:
        # xdist appends a test's group to its id.
        test_id = re.sub(r"(::[^@\[]*(?:\[.*\])?)@[^\]]*$", r"\1", nodeid, count=1)
        blank: dict[str, Any] = {
            "id": test_id,
            "outcome": "unfinished",
            "fault": None,
            "reason": "",
            "seconds": 0.0,
        }
        blank |= {"host": None, "libraries": {}, "checks": [], "digests": None, "failures": []}
        test = self._tests.setdefault((nodeid, worker), blank)
        test["seconds"] = round(test["seconds"] + phase.seconds, 6)
        test.update(phase.record or {})
        test.update(phase.environment or {})
        test["digests"] = phase.digests or test["digests"]
        test["drawn"] = phase.drawn or test.get("drawn")
        test["fault"] = phase.fault or test["fault"]
        test["checks"] = phase.checks or test["checks"]
        if phase.outcome == "failed":
            test["outcome"] = "failed"
            test["failures"].append(self._failure(test_id, phase))
        elif test["outcome"] != "failed" and (phase.when == "call" or phase.outcome != "passed"):
            test["outcome"], test["reason"] = phase.outcome, _tidy(phase.text)

    def _failure(self, test_id: str, phase: Phase) -> dict[str, Any]:
        text = _tidy(phase.text)
        reruns = re.findall(r"\brerun: (pytest .*)", text)
        stages = phase.record["stages"] if phase.record and phase.fault else {}
        failure: dict[str, Any] = {
            "phase": phase.when,
            "message": text,
            "stage": next((stage for stage in stages if stages[stage] == "failed"), None),
            "against": None,
            "rerun": reruns[-1] if reruns else shlex.join(["pytest", test_id, "--hw-seed", str(self._seed)]),
            "outputs": [],
            "notes": [],
            **(phase.evidence or {}),
        }
        failure["message"], failure["notes"] = _tidy(failure["message"]), list(failure["notes"])
        try:
            failure["files"] = self._folder.save_tensors(test_id, failure.pop("files", {}))
        except (ValueError, OSError) as error:
            failure["files"] = {}
            failure["notes"].append(f"The tensors were not saved: {error}.")
        self._heatmap_bytes += sum(
            len(out["heatmap"]["levels"]) for out in failure["outputs"] if "heatmap" in out
        )
        if self._heatmap_bytes > MOST_HEATMAP_BYTES and failure["outputs"]:
            for output in failure["outputs"]:
                output.pop("heatmap", None)
            failure["notes"].append(
                "The page has no room for more heatmaps; rerun this test alone to see its own."
            )
        return failure

    def data(self, exit_status: int | None) -> dict[str, Any]:
        """`exit_status` is pytest's, or None while it runs."""
        ours, others = [], []
        for test in self._tests.values():
            if "device" in test or test["checks"] or test["digests"]:
                ours.append({**_NO_DEVICE, **test})
            else:
                others.append(test)
        self._name(ours)
        described = ("device", "kind", "headline", "versions")
        devices = {(t["device"], t["kind"], t["headline"]): {key: t[key] for key in described} for t in ours}
        for test in ours:
            test["stages"] = {stage: test["stages"].get(stage, "not run") for stage in STAGES}
        return {
            "finished": exit_status in (0, 1, 5),
            "exit_status": exit_status,
            "started": self._started,
            "command": self._command,
            "seed": self._seed,
            "versions": {
                "python": platform.python_version(),
                **{name: version(name) for name in ("pytest-hwparity", "pytest", "numpy")},
            },
            "outcomes": dict(Counter(test["outcome"] for test in ours)),
            "other_tests": dict(Counter(test["outcome"] for test in others)),
            "others": [{key: test[key] for key in ("id", "outcome", "fault", "drawn")} for test in others],
            "collection_errors": self._errors,
            "devices": [devices[key] for key in sorted(devices)],
            "tests": ours,
        }

    def _name(self, tests: list[dict[str, Any]]) -> None:
        """The cases of one test on several devices share a name, which is their id without the device."""
        groups = defaultdict(list)
        for test in tests:
            # Under `--hw-device all`, only the workers may know which devices there are.
            devices = [*self._asked_for.get(test["family"], ()), test["device"]]
            names = (without_device(test["id"], device) for device in devices)
            groups[min(names, key=len, default=test["id"])].append(test)
        for name, group in groups.items():
            in_matrix = len({test["device"] for test in group}) > 1
            for test in group:
                test["name"] = name if in_matrix else test["id"]


def _tidy(text: str) -> str:
    """Without colours, and without the middle of a long text."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", text)
    if len(text) <= _LONGEST_TEXT:
        return text
    return f"{text[: _LONGEST_TEXT // 2]}\n[...]\n{text[-_LONGEST_TEXT // 2 :]}"
