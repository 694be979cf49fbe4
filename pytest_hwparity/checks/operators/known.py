"""The known-deviations file: which deviations are expected, where, and why."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import tomlkit
from tomlkit.exceptions import TOMLKitError

from pytest_hwparity.checks.operators.cases import Row
from pytest_hwparity.checks.operators.ceilings import excess, raise_passed
from pytest_hwparity.checks.operators.entries import Entry, entry_from, table_for
from pytest_hwparity.checks.operators.setting import setting_of
from pytest_hwparity.device import DeviceInfo
from pytest_hwparity.files.versions import FORMAT_VERSION, require_known_version
from pytest_hwparity.files.writing import write_atomically

__all__ = ["Known", "setting_of"]

_LARGEST_FILE = 4 << 20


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
                self.entries.append(entry_from(table))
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
            found = _kinds_found(row)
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
            left, found = list(row["deviations"]), _kinds_found(row)
            for number in own:
                entry = self.entries[number]
                kept = [kind for kind in entry.kinds if kind in found]
                if complete and (not found or (entry.kinds and not kept)):
                    dropped.add(number)
                elif complete and kept != list(entry.kinds):
                    tables[number]["kinds"] = kept
                for deviation in filter(entry.covers, row["deviations"]):
                    if deviation["kind"] in entry.at_most:
                        raise_passed(tables[number]["at_most"][deviation["kind"]], row, deviation)
                left = [deviation for deviation in left if not entry.covers(deviation)]
            if left:
                added.append(table_for(row, left, info, describe(row | {"deviations": left})))
        self._document["recorded_on"] = setting_of(info)
        updated = tomlkit.aot()
        for table in [table for number, table in enumerate(tables) if number not in dropped] + added:
            updated.append(table.unwrap() if isinstance(table, tomlkit.items.InlineTable) else table)
        self._document["deviation"] = updated
        write_atomically(path, tomlkit.dumps(self._document).encode())


def _kinds_found(row: Row) -> set[str]:
    """The kinds of the row's deviations, and their aspects."""
    return {deviation[key] for deviation in row["deviations"] for key in ("kind", "aspect")}
