"""A report's folder: report.json, the page, the tensors and the reproducers, as views of a run's results.

The folder may hold the user's own files, so only what is provably ours is ever replaced.
"""

from __future__ import annotations

import base64
import json
import platform
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_hwparity.files.safetensors import read_facts
from pytest_hwparity.files.versions import FORMAT_VERSION, require_known_version
from pytest_hwparity.files.writing import DIGEST_LENGTH, file_stem, write_atomically
from pytest_hwparity.report.finding import without_heatmaps
from pytest_hwparity.report.page import is_our_page, write_page
from pytest_hwparity.report.reproducer.files import ARRAYS, FIRST_LINE, SCRIPT
from pytest_hwparity.results import STAGES, Failure, TestResult, without_device
from pytest_hwparity.words import counted

FORMAT = "hwparity-report"
REPORT, PAGE, TENSORS, REPRODUCERS = "report.json", "index.html", "tensors", "repro"
MIB = 1 << 20
MOST_HEATMAP_BYTES = 32 * MIB
_ROLES = ("actual", "expected", "inputs")
#: The parts of a record that serve only the run itself.
_NOT_STORED = (
    "running",
    "case",
    "example",
    "restart",
    "failure",
    "figures",
    "marked",
    "remote",
    "audit",
    "ahead",
)
_KEYS_OF_OTHERS = ("id", "outcome", "fault", "drawn", "failures")


def read_report(folder: Path) -> dict[str, Any]:
    """A folder's report.json. Raises ValueError if it is another program's, or a later release's."""
    return read_report_file(folder / REPORT)


def read_report_file(path: Path) -> dict[str, Any]:
    try:
        report = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a pytest-hwparity report: its JSON is damaged ({error})") from None
    if not isinstance(report, dict) or report.get("format") != FORMAT:
        raise ValueError(f"{path} is not a pytest-hwparity report")
    require_known_version(path, report.get("version"))
    return report


class ReportFolder:
    """`room` is how many bytes of tensors and reproducers the whole run may save.

    `asked_for` has each family's devices as the ids of tests spell them.
    """

    def __init__(
        self, path: Path, room: int, command: str, seed: int, asked_for: Mapping[str, list[str]]
    ) -> None:
        self.path, self._room, self._asked_for = path, room, asked_for
        self.collection_errors: dict[str, str] = {}
        self._saved = self._heatmap_bytes = 0
        #: The bytes that are saved, those that failures have brought, and the failures that lost some.
        self._used = self._offered = self._cut_short = 0
        self._functions: set[str] = set()
        self._about = {
            "started": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            "command": command,
            "seed": seed,
            "versions": {
                "python": platform.python_version(),
                **{name: version(name) for name in ("pytest-hwparity", "pytest", "numpy")},
            },
        }

    def clear(self) -> None:
        """Remove an earlier run's results, or raise ValueError if the user's files are in the way."""
        report, page, tensors = (self.path / name for name in (REPORT, PAGE, TENSORS))
        for folder in (self.path, tensors, scripts := self.path / REPRODUCERS):
            if folder.exists() and not folder.is_dir():
                raise ValueError(f"{folder} is a file, not a folder")
        if report.exists():
            read_report(self.path)
        if page.exists() and not is_our_page(page):
            raise ValueError(f"{page} is not a pytest-hwparity report")
        report.unlink(missing_ok=True)
        page.unlink(missing_ok=True)
        # Found by their contents, since a run that was killed never listed them.
        for role in _ROLES:
            for file in tensors.glob(f"*-{'[0-9a-f]' * DIGEST_LENGTH}.{role}.safetensors"):
                with suppress(ValueError):
                    if read_facts(file).get("kind") == "evidence":
                        file.unlink()
        for script in scripts.glob(f"*-{'[0-9a-f]' * DIGEST_LENGTH}/{SCRIPT}"):
            if script.read_bytes().startswith(FIRST_LINE.encode()):
                script.with_name(ARRAYS).unlink(missing_ok=True)
                script.unlink()
                with suppress(OSError):
                    script.parent.rmdir()
        for folder in (tensors, scripts):
            with suppress(OSError):
                folder.rmdir()

    def store(self, test: str, failure: Failure) -> None:
        """Put the paths of a failure's files in place of their contents, and keep to the run's limits."""
        files, failure["files"] = failure["files"], {}
        # Half of each limit is kept for the first failure of each test function.
        share = 0.5 if (function := test.partition("[")[0]) in self._functions else 1.0
        self._functions.add(function)
        try:
            self._save(test, files, failure, self._room * share)
        except OSError as error:
            failure["notes"].append(f"The tensors were not saved: {error}.")
        drawn = [output for output in failure["outputs"] if "heatmap" in output]
        size = sum(len(output["heatmap"]["levels"]) for output in drawn)
        if self._heatmap_bytes + size <= MOST_HEATMAP_BYTES * share:
            self._heatmap_bytes += size
        elif drawn:
            for output in drawn:
                del output["heatmap"]
            failure["notes"].append(
                "The page has no room for more heatmaps; rerun this test alone to see its own."
            )

    def _save(self, test: str, files: Mapping[str, str], failure: Failure, room: float) -> None:
        """The reproducer comes before the tensors."""
        self._saved += 1
        stem = file_stem(str(self._saved), test.rpartition(".py::")[2][:60])
        script = {name: f"{REPRODUCERS}/{stem}/{name}" for name in (SCRIPT, ARRAYS) if name in files}
        tensors = {role: f"{TENSORS}/{stem}.{role}.safetensors" for role in _ROLES if role in files}
        left_out = []
        for what, paths in (("the reproducer", script), ("the tensors", tensors)):
            size = sum(len(files[name]) for name in paths) * 3 // 4
            self._offered += size
            if size and self._used + size > room:
                left_out.append(what)
            elif size:
                self._used += size
                for name, path in paths.items():
                    write_atomically(self.path / path, base64.b64decode(files[name]))
                failure.update({"reproducer": paths[SCRIPT]} if paths is script else {"files": paths})
        if left_out:
            self._cut_short += 1
            failure["notes"].append(
                f"Not saved, because this run has reached its limit: {' and '.join(left_out)}. "
                "Rerun this test alone, or raise --hw-report-total."
            )

    def notes(self) -> list[str]:
        """What the run's limit has left out."""
        if not self._cut_short:
            return []
        return [
            f"To keep the saved files under {self._room / MIB:g} MiB, files of "
            f"{counted(self._cut_short, 'failure')} were left out "
            f"({(self._offered - self._used) / MIB:,.1f} MiB). "
            f"--hw-report-total {-(-2 * self._offered // MIB)} saves them all."
        ]

    def contents(
        self, results: Sequence[TestResult], exit_status: int | None, finished: bool
    ) -> dict[str, Any]:
        """What report.json and the page show. `exit_status` is pytest's, or None while it runs."""
        tests, others = [], []
        for result in results:
            record, test = result.record, _stored(result)
            has_checks = record["compared"] or record["checks"]
            if record["family"] or has_checks or (record["marked"] and result.failures):
                tests.append(test)
            else:
                others.append({key: test[key] for key in _KEYS_OF_OTHERS})
        self._name(tests)
        described = ("device", "kind", "headline", "versions")
        devices = {(t["device"], t["kind"], t["headline"]): {key: t[key] for key in described} for t in tests}
        return {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "finished": finished,
            "exit_status": exit_status,
            **self._about,
            "outcomes": dict(Counter(test["outcome"] for test in tests)),
            "other_tests": dict(Counter(test["outcome"] for test in others)),
            "others": others,
            "notes": self.notes(),
            "collection_errors": self.collection_errors,
            "devices": [devices[key] for key in sorted(devices)],
            "tests": tests,
        }

    def write_json(self, contents: dict[str, Any]) -> None:
        text = json.dumps(without_heatmaps(contents), indent=1, allow_nan=False)
        write_atomically(self.path / REPORT, f"{text}\n".encode())

    def write_page(self, contents: dict[str, Any]) -> None:
        write_page(self.path / PAGE, "run.html", run=contents)

    def _name(self, tests: list[dict[str, Any]]) -> None:
        """The cases of one test on several devices share a name, which is their id without the device."""
        groups = defaultdict(list)
        for test in tests:
            # Under `--hw-device all`, only the workers may know which devices there are.
            devices = [*self._asked_for.get(test["family"], ()), test["device"]]
            groups[min((without_device(test["id"], device) for device in devices), key=len)].append(test)
        for name, group in groups.items():
            in_matrix = len({test["device"] for test in group}) > 1
            for test in group:
                test["name"] = name if in_matrix else test["id"]


def _stored(result: TestResult) -> dict[str, Any]:
    return {
        "id": result.id,
        "outcome": result.outcome,
        "reason": result.reason,
        "seconds": round(result.seconds, 6),
        **{key: value for key, value in result.record.items() if key not in _NOT_STORED},
        "stages": {stage: result.record["stages"].get(stage, "not run") for stage in STAGES},
        "failures": list(map(_stored_failure, result.failures)),
    }


def _stored_failure(failure: Failure) -> dict[str, Any]:
    """The data of a section is under its template's bare name, as `rasters` is for knp/rasters.html."""
    keys = {template: PurePosixPath(template).stem for template in failure["sections"]}
    return {**{keys[name]: data for name, data in failure["sections"].items()}, **failure, "sections": keys}
