"""The known-deviations file: which deviations are expected, where, and why."""

from __future__ import annotations

import os
import platform
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import tomlkit
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version
from tomlkit.exceptions import TOMLKitError

from pytest_hwparity.checks.operators.cases import Row, formats_named
from pytest_hwparity.checks.operators.ceilings import Ceilings, ceiling_for, excess, require_valid
from pytest_hwparity.checks.operators.judging import ASPECTS, KINDS
from pytest_hwparity.checks.operators.table import OPERATORS
from pytest_hwparity.device import DeviceInfo
from pytest_hwparity.files.versions import FORMAT_VERSION, require_known_version
from pytest_hwparity.files.writing import write_atomically

_LARGEST_FILE = 4 << 20
_REQUIRED = ("operator", "format", "device", "reason")
_OPTIONAL = {"kinds": list, "versions": dict, "link": str, "at_most": dict}


@dataclass(frozen=True)
class Entry:
    operator: str
    format: str
    device: str
    reason: str
    #: Kinds or aspects. With none, any deviation is expected.
    kinds: Sequence[str] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    link: str = ""
    at_most: Ceilings = field(default_factory=dict)

    def is_about(self, row: Row, info: DeviceInfo) -> bool:
        pattern = self.device.lower() if ":" in self.device else f"{self.device.lower()}:*"
        return (self.operator, self.format) == (row["op"], row["dtype"]) and fnmatchcase(
            info.id.lower(), pattern
        )

    def fits_versions(self, info: DeviceInfo) -> bool:
        return all(_fits(info.versions.get(library), wanted) for library, wanted in self.versions.items())

    def covers(self, deviation: Mapping[str, Any]) -> bool:
        return not self.kinds or deviation["kind"] in self.kinds or deviation["aspect"] in self.kinds


def _is_range(wanted: str) -> bool:
    return wanted.strip().startswith(("<", ">", "=", "!", "~"))


def _fits(version: str | None, wanted: str) -> bool:
    if version is None or not _is_range(wanted):
        return version == wanted.strip()
    try:
        return SpecifierSet(wanted).contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False


def _entry(table: Any) -> Entry:
    if not isinstance(table, dict):
        raise ValueError("write it as a [[deviation]] table")
    types = dict.fromkeys(_REQUIRED, str) | _OPTIONAL
    for key, value in table.items():
        if key not in types:
            raise ValueError(f"unknown key {key!r}; choose from {', '.join(types)}")
        if not isinstance(value, types[key]):
            raise ValueError(f"{key} must be a {'string' if types[key] is str else types[key].__name__}")
    if missing := [key for key in _REQUIRED if not table.get(key, "").strip()]:
        raise ValueError(f"it has no {missing[0]}")
    entry = replace(
        Entry(**table), operator=table["operator"].strip().lower(), format=formats_named(table["format"])[0]
    )
    if entry.operator not in OPERATORS or entry.format not in OPERATORS[entry.operator].formats:
        raise ValueError(f"the suite has no {entry.operator} in {entry.format}; see hwparity ops --list")
    if unknown := [kind for kind in entry.kinds if kind not in (*KINDS, *ASPECTS)]:
        raise ValueError(f"unknown kind {unknown[0]!r}; choose from {', '.join([*ASPECTS, *KINDS])}")
    require_valid(entry.at_most)
    for library, wanted in entry.versions.items():
        if not isinstance(wanted, str):
            raise ValueError(f'put the version of {library} in quotes, as in "2.1" or ">=2.1,<3"')
        if _is_range(wanted):
            SpecifierSet(wanted)
    return entry


def setting_of(info: DeviceInfo) -> str:
    """What results may depend on. Libraries pick code by instruction set, and split work by core."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    features = zlib.crc32((facts.get("flags") or facts.get("Features", "")).encode())
    host = f"{os.cpu_count()} x {facts.get('model name', platform.machine())}, features {features:08x}"
    return f"{info}; on {host}, {' '.join(platform.libc_ver())}"


class Known:
    """The entries of a file. Without a path there are none."""

    def __init__(self, path: Path | None = None) -> None:
        self._document = tomlkit.document()
        self._document["version"] = FORMAT_VERSION
        self.entries: list[Entry] = []
        if path is not None:
            self._read(path)
        self.recorded_on = str(self._document.get("recorded_on", ""))

    def _read(self, path: Path) -> None:
        if not path.is_file():
            raise ValueError(
                f"there is no known-deviations file at {path}; hwparity ops --write-known makes one"
            )
        if path.stat().st_size > _LARGEST_FILE:
            raise ValueError(
                f"{path} is over {_LARGEST_FILE >> 20} MiB, too large for a known-deviations file"
            )
        try:
            self._document = tomlkit.parse(path.read_text(encoding="utf-8-sig"))
        except (TOMLKitError, UnicodeDecodeError) as error:
            raise ValueError(f"{path} is not TOML in UTF-8: {error}") from None
        content = self._document.unwrap()
        tables = content.get("deviation", [])
        if (
            "version" not in content
            or content.keys() - {"version", "recorded_on", "deviation"}
            or not isinstance(tables, list)
        ):
            raise ValueError(f"{path} must hold `version = {FORMAT_VERSION}`, then [[deviation]] tables")
        require_known_version(path, content["version"])
        for number, table in enumerate(tables, 1):
            try:
                self.entries.append(_entry(table))
            except ValueError as error:
                raise ValueError(f"{path}, deviation {number}: {error}") from None

    def apply(self, row: Row, info: DeviceInfo, *, complete: bool) -> None:
        """Mark the row's deviations as known or not. Only a `complete` sweep can show that one has gone."""
        about = [entry for entry in self.entries if entry.is_about(row, info)]
        entries, deviations = [entry for entry in about if entry.fits_versions(info)], row["deviations"]
        for deviation in deviations:
            covering = [entry for entry in entries if entry.covers(deviation)]
            # Every ceiling must hold, or a broad entry would undo a narrow one's.
            deviation["worse"] = "; ".join(
                filter(None, (excess(e.at_most, row, deviation) for e in covering))
            )
            entry = covering[0] if covering and not deviation["worse"] else None
            deviation["known"] = entry and {"reason": entry.reason, "link": entry.link}
        all_known = bool(deviations) and all(deviation["known"] for deviation in deviations)
        row["expected"] = all_known and "fault" not in row
        row["stale"] = []
        if complete and "fault" not in row:
            found = {deviation[key] for deviation in deviations for key in ("kind", "aspect")}
            for entry in entries:
                gone = [kind for kind in entry.kinds if kind not in found]
                if gone or not found:
                    now = (
                        f"no deviation of kind {', '.join(gone)} is left"
                        if found
                        else f"the verdict is {row['verdict']!r}"
                    )
                    row["stale"].append(f"its entry no longer applies: {now} ({entry.reason})")
        if about and not entries:
            listed = ", ".join(f"{library} {wanted}" for library, wanted in about[0].versions.items())
            row["note"] = f"its entry does not apply, being for {listed}"

    def write(
        self,
        path: Path,
        rows: Sequence[Row],
        info: DeviceInfo,
        describe: Callable[[Row], str],
        *,
        complete: bool,
    ) -> None:
        """Bring the entries for these rows up to date. The others stay, as do reasons, links and comments."""
        tables = list(self._document.get("deviation", []))
        dropped, added = set(), []
        for row in (row for row in rows if "fault" not in row):
            own = [n for n, e in enumerate(self.entries) if e.is_about(row, info) and e.fits_versions(info)]
            left = list(row["deviations"])
            for number in own:
                entry = self.entries[number]
                found = {deviation[key] for deviation in row["deviations"] for key in ("kind", "aspect")}
                kept = [kind for kind in entry.kinds if kind in found]
                if complete and (not found or (entry.kinds and not kept)):
                    dropped.add(number)
                elif complete and kept != list(entry.kinds):
                    tables[number]["kinds"] = kept
                for deviation in row["deviations"]:
                    if entry.covers(deviation) and excess(entry.at_most, row, deviation):
                        tables[number]["at_most"][deviation["kind"]] = _inline(ceiling_for(row, deviation))
                left = [deviation for deviation in left if not entry.covers(deviation)]
            if left:
                added.append(_table(row, left, info, describe(row | {"deviations": left})))
        self._document["recorded_on"] = setting_of(info)
        updated = tomlkit.aot()
        for table in [table for number, table in enumerate(tables) if number not in dropped] + added:
            updated.append(table.unwrap() if isinstance(table, tomlkit.items.InlineTable) else table)
        self._document["deviation"] = updated
        write_atomically(path, tomlkit.dumps(self._document).encode())


def _inline(values: Mapping[str, Any]) -> Any:
    table = tomlkit.inline_table()
    table.update(values)
    return table


def _table(row: Row, deviations: Sequence[Mapping[str, Any]], info: DeviceInfo, reason: str) -> Any:
    table = tomlkit.table()
    table.update(operator=row["op"], format=row["dtype"], device=info.id, versions=_inline(info.versions))
    table.update(kinds=[deviation["kind"] for deviation in deviations], reason=reason)
    table["at_most"] = _inline({found["kind"]: _inline(ceiling_for(row, found)) for found in deviations})
    return table
