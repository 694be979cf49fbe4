"""A stored report, checked field by field, so that a damaged one cannot be taken for an unchanged one."""

from __future__ import annotations

import re
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_hwparity.report.digests import DIGITS, DigestEntry, Label, in_steps
from pytest_hwparity.report.folder import PAGE, REPORT, read_report_file
from pytest_hwparity.results import Status, reached
from pytest_hwparity.tensors.formats import FORMATS

_NONE = type(None)
_TYPES = {
    str: "text",
    int: "an integer",
    bool: "true or false",
    list: "a list",
    dict: "an object",
    _NONE: "null",
}


@dataclass(frozen=True)
class Row:
    """A row of `checks`. A report without digests has nothing finer."""

    label: Label
    passed: bool
    count: int
    #: The differing elements, then `max_abs` and `rms`. None if the verdict came without figures.
    figures: tuple[float, float, float] | None = None
    steps: float = 0.0
    size: int = 0
    #: The format of the result, with its shape if the row is of one check.
    form: str = ""


@dataclass(eq=False)
class StoredTest:
    """One test on one device. The defaults are those of a test with no device and no comparison."""

    id: str
    name: str
    outcome: str
    fault: str | None
    reason: str = ""
    uses_hw: bool = False
    device: str = "no hw fixture"
    kind: str = "unknown"
    description: str = ""
    host: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    libraries: dict[str, str] = field(default_factory=dict)
    stages: dict[str, Status] = field(default_factory=dict)
    not_run: str = ""
    rows: list[Row] = field(default_factory=list)
    entries: list[DigestEntry] = field(default_factory=list)
    folded: bool = False
    examples: str | None = None
    #: The shape as the id spells it, if a strategy drew it, and whether the marker also lists it.
    drawn_shape: str | None = None
    also_fixed: bool = False

    @property
    def ran(self) -> bool:
        return self.outcome in ("passed", "failed", "xfailed")

    @property
    def compared(self) -> bool:
        return bool(self.rows or self.entries)

    @property
    def device_known(self) -> bool:
        return self.kind not in ("unknown", "absent")


@dataclass(frozen=True)
class StoredReport:
    path: Path
    started: str
    seed: int
    finished: bool
    exit_status: int | None
    has_digests: bool
    collection_errors: dict[str, str]
    tests: list[StoredTest]
    #: The tests with no device and no comparison: by outcome, and one by one if it `has_digests`.
    other_counts: Counter[str]
    others: list[StoredTest]


def load(path: Path) -> StoredReport:
    """From a report's folder, its report.json or its page. Raises ValueError if it is not whole."""
    file = path / REPORT if path.is_dir() else path
    if file.name == PAGE and file.is_file():
        file = file.with_name(REPORT)
    if not file.is_file():
        raise ValueError(f"there is no report at {file}; name a folder that pytest --hw-report wrote")
    report = _Object(read_report_file(file), f"{file} is damaged: ")
    has_digests = "others" in report.data
    # Before digests, the only versions were those of the process that wrote the report.
    libraries = None if has_digests else report.mapping("versions", str)
    tests = [_test(test, libraries) for test in report.objects("tests")]
    others = [_outcome(other, "id") for other in report.objects("others")] if has_digests else []
    for key, listed in (("outcomes", tests), ("other_tests", others))[: 1 + has_digests]:
        if report.mapping(key, int) != dict(Counter(test.outcome for test in listed)):
            raise report.damaged(key, "does not agree with the tests that are listed")
    return StoredReport(
        path=path,
        started=report.get("started", str),
        seed=report.get("seed", int),
        finished=report.get("finished", bool),
        exit_status=report.get("exit_status", int, _NONE),
        has_digests=has_digests,
        collection_errors=report.mapping("collection_errors", str),
        tests=tests,
        other_counts=Counter(report.mapping("other_tests", int)),
        others=others,
    )


def _outcome(test: _Object, name: str, **details: Any) -> StoredTest:
    names = test.get("id", str), test.get(name, str)
    if "drawn" in test.data and (drawn := test.optional("drawn")):
        details |= {"drawn_shape": drawn.get("shape", str), "also_fixed": drawn.get("also_fixed", bool)}
    return StoredTest(*names, test.get("outcome", str), test.get("fault", str, _NONE), **details)


def _test(test: _Object, libraries: dict[str, str] | None) -> StoredTest:
    result = _outcome(
        test,
        "name",
        **{key: test.get(key, str) for key in ("reason", "device", "kind", "not_run")},
        description=test.get("description", str) if "description" in test.data else _from_headline(test),
        versions=test.mapping("versions", str),
        # Earlier releases credited a test with the stages that its failing check never reached.
        stages=reached(test.mapping("stages", str)),
        uses_hw=test.get("family", str, _NONE) is not None,
        rows=[_row(row) for row in test.objects("checks")],
    )
    if libraries is not None:
        result.libraries = libraries
        return result
    result.host, result.libraries = test.get("host", str, _NONE), test.mapping("libraries", str)
    if digests := test.optional("digests"):
        result.folded, result.examples = digests.get("folded", bool), digests.get("examples", str, _NONE)
        forms = {row.label: row.form for row in result.rows if row.count == 1}
        result.entries = [_entry(entry, forms) for entry in digests.objects("entries")]
    return result


def _from_headline(test: _Object) -> str:
    """Release 0.1.0 stored a description only within "ID (KIND): DESCRIPTION, VERSIONS, on HOST"."""
    description = re.sub(r", on \S+$", "", test.get("headline", str)).partition("): ")[2]
    for library, version in test.mapping("versions", str).items():
        description = description.replace(f", {library} {version}", "")
    return description


def _label(check: _Object) -> Label:
    return check.get("stage", str, _NONE), check.get("against", str), check.get("output", str)


def _row(row: _Object) -> Row:
    head = _label(row), row.get("passed", bool), row.count("count")
    if not (metrics := row.optional("metrics")):
        return Row(*head)
    name = metrics.get("actual_format", str)
    figures = metrics.number("mismatches"), metrics.number("max_abs"), metrics.number("rms")
    # A format that only a later ml_dtypes has is measured in units of 1.
    steps = in_steps(figures[1], metrics.number("peak"), name) if name in FORMATS else figures[1]
    form = f"{name} {metrics.get('shape', list)}" if row.count("count") == 1 else name
    return Row(*head, figures, steps, metrics.count("size"), form)


def _entry(entry: _Object, forms_of_rows: dict[Label, str]) -> DigestEntry:
    return DigestEntry(
        *_label(entry),
        inputs=None if entry.get("inputs", str, _NONE) is None else entry.digest("inputs"),
        actual=entry.digest("actual"),
        expected=entry.digest("expected"),
        passed=entry.get("passed", bool),
        deterministic=entry.get("deterministic", bool),
        max_abs=entry.number("max_abs"),
        steps=entry.number("steps"),
        size=entry.count("size"),
        checks=entry.count("checks"),
        form=entry.get("form", str) if "form" in entry.data else forms_of_rows.get(_label(entry), ""),
    )


class _Object:
    """A JSON object that knows where it is in its file."""

    def __init__(self, data: dict[str, Any], where: str) -> None:
        self.data, self._where = data, where

    def damaged(self, key: str, problem: str) -> ValueError:
        return ValueError(f"{self._where}{key} {problem}")

    def _unfit(self, key: str, wanted: str) -> ValueError:
        found = f"is {self.data[key]!r:.40}" if key in self.data else "is missing"
        return self.damaged(key, f"{found}, and should be {wanted}")

    def get(self, key: str, *types: type) -> Any:
        if type(self.data.get(key, ...)) not in types:
            raise self._unfit(key, " or ".join(_TYPES[kind] for kind in types))
        return self.data[key]

    def count(self, key: str) -> int:
        count: int = self.get(key, int)
        if count < 0:
            raise self._unfit(key, "0 or more")
        return count

    def number(self, key: str) -> float:
        """An undefined error is as bad as any."""
        value = self.data.get(key, "")
        if value in (None, "inf"):
            return float("inf")
        if type(value) not in (int, float) or not 0 <= value <= sys.float_info.max:
            raise self._unfit(key, "a number, 0 or more")
        return float(value)

    def digest(self, key: str) -> str:
        text: str = self.get(key, str)
        if not re.fullmatch(f"[0-9a-f]{{{DIGITS}}}", text):
            raise self._unfit(key, f"{DIGITS} hexadecimal digits")
        return text

    def optional(self, key: str) -> _Object | None:
        data = self.get(key, dict, _NONE)
        return None if data is None else _Object(data, f"{self._where}{key}.")

    def mapping(self, key: str, kind: type) -> dict[str, Any]:
        inner = _Object(self.get(key, dict), f"{self._where}{key}.")
        return {name: inner.get(name, kind) for name in inner.data}

    def objects(self, key: str) -> list[_Object]:
        items = _Object({f"{key}[{n}]": item for n, item in enumerate(self.get(key, list))}, self._where)
        return [_Object(items.get(name, dict), f"{self._where}{name}.") for name in items.data]
