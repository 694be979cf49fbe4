"""A report's folder. It may hold the user's own files, so only what is provably ours is ever replaced."""

from __future__ import annotations

import base64
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_hwparity.files.safetensors import read_facts
from pytest_hwparity.files.versions import FORMAT_VERSION, require_known_version
from pytest_hwparity.files.writing import DIGEST_LENGTH, file_stem, write_atomically
from pytest_hwparity.report.finding import without_heatmaps
from pytest_hwparity.report.matrix import matrix
from pytest_hwparity.report.page import is_our_page, write_page

FORMAT = "hwparity-report"
REPORT, PAGE, TENSORS = "report.json", "index.html", "tensors"
_ROLES = ("actual", "expected", "inputs")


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
    """`room` is how many bytes of tensors the whole run may save."""

    def __init__(self, path: Path, room: int) -> None:
        self.path, self._room = path, room
        self._saved = 0

    def clear(self) -> None:
        """Remove an earlier run's results, or raise ValueError if the user's files are in the way."""
        report, page, tensors = (self.path / name for name in (REPORT, PAGE, TENSORS))
        for folder in (self.path, tensors):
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
        with suppress(OSError):
            tensors.rmdir()

    def save_tensors(self, test: str, files: dict[str, str]) -> dict[str, str]:
        """Write one failure's files, which are in base64, and give their paths from the folder."""
        size = sum(map(len, files.values())) * 3 // 4
        if size > self._room:
            raise ValueError("this run has reached its limit; raise --hw-report-limit, or rerun this test")
        self._room -= size
        self._saved += 1
        stem = file_stem(str(self._saved), test.rpartition(".py::")[2][:60])
        paths = {role: f"{TENSORS}/{stem}.{role}.safetensors" for role in _ROLES if role in files}
        for role, path in paths.items():
            write_atomically(self.path / path, base64.b64decode(files[role]))
        return paths

    def write(self, run: dict[str, Any]) -> None:
        report = {"format": FORMAT, "version": FORMAT_VERSION, **run}
        text = json.dumps(without_heatmaps(report), indent=1, allow_nan=False)
        write_atomically(self.path / REPORT, f"{text}\n".encode())
        write_page(self.path / PAGE, "run.html", run=report, matrix=matrix(run["tests"]))
