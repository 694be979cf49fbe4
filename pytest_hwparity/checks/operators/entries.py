"""One entry of a known-deviations file: what it applies to, and its TOML table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

import tomlkit
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from pytest_hwparity.checks.operators.cases import Row, formats_named
from pytest_hwparity.checks.operators.ceilings import Ceilings, ceiling_for, require_valid
from pytest_hwparity.checks.operators.judging import ASPECTS, KINDS
from pytest_hwparity.checks.operators.table import OPERATORS
from pytest_hwparity.device import DeviceInfo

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


def entry_from(table: Any) -> Entry:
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


def table_for(row: Row, deviations: Sequence[Mapping[str, Any]], info: DeviceInfo, reason: str) -> Any:
    table = tomlkit.table()
    table.update(operator=row["op"], format=row["dtype"], device=info.id, versions=_inline(info.versions))
    table.update(kinds=[deviation["kind"] for deviation in deviations], reason=reason)
    table["at_most"] = _inline({found["kind"]: _inline(ceiling_for(row, found)) for found in deviations})
    return table


def _inline(values: Mapping[str, Any]) -> Any:
    table = tomlkit.inline_table()
    table.update(values)
    return table
