"""Each pair is a test in a pytest run of its own, which brings supervision, locks and xdist with it."""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import pytest

from pytest_hwparity.families.torch.generated.pairs import Job, Verdict
from pytest_hwparity.plugin.recording import record_of
from pytest_hwparity.results import record_on

_TESTS = f"""\
from pathlib import Path

import pytest

from {__name__} import Folder


@pytest.mark.torch
@pytest.mark.parametrize("number", range({{count}}))
def test_pair(hw, request, number):
    Folder(Path(__file__).parent).judge(number, hw, request.node)
"""
_PLUGINS = ("pytest_hwparity.plugin", "xdist.plugin", "pytest_timeout")


@dataclass(frozen=True)
class Folder:
    """Where a child keeps its verdict so far, which then outlives it."""

    path: Path

    def save(self, name: object, value: object) -> None:
        (self.path / f"{name}.new").write_bytes(pickle.dumps(value))
        (self.path / f"{name}.new").replace(self.path / f"{name}.pickle")

    def load(self, name: object) -> Any:
        return pickle.loads((self.path / f"{name}.pickle").read_bytes())

    def judge(self, number: int, hw: Any, item: pytest.Item) -> None:
        from pytest_hwparity.families.torch.generated.verdict import Judging

        # Candidates often give their extensions one name, and would load each other's.
        os.environ["TORCH_EXTENSIONS_DIR"] = str(self.path / f"extensions-{number}")
        verdict = self.load(number)
        try:
            Judging(
                verdict, self.load("job"), hw.device, hw.observer, lambda: self.save(number, verdict)
            ).run()
        finally:  # the next candidate must not inherit what this one patched or corrupted
            record_of(item)["restart"] = True
        self.save(number, verdict)


class _Collector:
    def __init__(self, folder: Folder, done: Callable[[int, Verdict], None]) -> None:
        self._folder, self._done = folder, done
        self._troubles: dict[int, tuple[str | None, str]] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        number = int(report.nodeid.rpartition("[")[2].partition("]")[0])
        record = record_on(report)
        if not report.passed and number not in self._troubles:
            crash = getattr(report.longrepr, "reprcrash", None)
            text = crash.message if crash else str(report.longrepr)
            text = report.longrepr[2] if isinstance(report.longrepr, tuple) else text
            lines = (line for line in text.splitlines() if not line.lstrip().startswith("rerun: pytest"))
            fault, unavailable = (record["fault"], record["unavailable"]) if record else (None, "")
            self._troubles[number] = fault, unavailable or "\n".join(lines)
        if report.when != "teardown":
            return
        verdict = self._folder.load(number)
        if number in self._troubles:
            fault, text = self._troubles[number]
            if fault in ("HANG", "CRASH"):
                verdict.fault, verdict.reason = fault, f"{text}\n  it happened {verdict.reason or 'on exit'}"
                verdict.verdict = (
                    "wrong" if verdict.verdict in ("passed", "proves nothing") else verdict.verdict
                )
            else:
                verdict.verdict, verdict.reason = "no verdict", text
        self._done(number, verdict)


def judge_all(
    verdicts: Sequence[Verdict],
    job: Job,
    workers: int,
    options: Sequence[str],
    done: Callable[[Verdict], None],
) -> list[Verdict]:
    """`verdicts` name the pairs. One whose test never reports comes back as it was, with no verdict."""
    results = list(verdicts)

    def finished(number: int, verdict: Verdict) -> None:
        results[number] = verdict
        done(verdict)

    with TemporaryDirectory(prefix="hwparity-verify-") as name:
        folder, log = Folder(Path(name)), io.StringIO()
        folder.save("job", job)
        for number, verdict in enumerate(verdicts):
            folder.save(number, verdict)
        tests, ini = folder.path / "test_pairs.py", folder.path / "pytest.ini"
        tests.write_text(_TESTS.format(count=len(verdicts)))
        ini.write_text("[pytest]\n")
        arguments = [
            str(tests),
            "-c",
            str(ini),
            "--confcutdir",
            name,
            "-p",
            "no:cacheprovider",
            "--hw-emulate",
        ]
        arguments += [word for plugin in _PLUGINS for word in ("-p", plugin)]
        arguments += ["-n", str(workers)] * (workers > 1)
        environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": ""}
        environment |= {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1")} if workers > 1 else {}
        with patch.dict(os.environ, environment), redirect_stdout(log), redirect_stderr(log):
            status = pytest.main([*arguments, *options], [_Collector(folder, finished)])
    if status == pytest.ExitCode.INTERRUPTED and results == list(verdicts):
        raise KeyboardInterrupt
    if status in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERNAL_ERROR):
        raise ValueError(log.getvalue().strip().removeprefix("ERROR: ").replace("--hw-", "--")[-2000:])
    return results
