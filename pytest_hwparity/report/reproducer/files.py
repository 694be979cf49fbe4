"""A draft becomes repro.py and tensors.npz, in the test's process or, if that has died, in its supervisor."""

from __future__ import annotations

import ast
import base64
import io
import pickle
import struct
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from pytest_hwparity.results import Failure
from pytest_hwparity.tensors.formats import Array

SCRIPT, ARRAYS = "repro.py", "tensors.npz"
#: By this a later run knows that it may remove the script.
FIRST_LINE = '"""Repeats a failure that pytest-hwparity found (reproducer format 1).\n'
_ABOUT = """
Keep tensors.npz beside this file, and run it with Python. It exits with 1 while the fault is there, with 0
once the kernel is mended, and with 2 if it cannot tell.
\"\"\"

from __future__ import annotations
"""
_MOST_LINES, _LONGEST_LINE = 12, 400
_MIB = 1 << 20
_OFFSET = struct.Struct("<Q")


class Draft(NamedTuple):
    """`text` calls functions from `files`, of which the later win. `runner` runs its `main`."""

    text: str
    runner: str
    files: Sequence[str]
    arrays: Mapping[str, Array]
    #: The bytes of the arrays, where they were too many to keep.
    too_large: int = 0

    def within(self, limit: int) -> Draft:
        size = sum(array.nbytes for array in self.arrays.values())
        return self if size <= limit else self._replace(arrays={}, too_large=size)

    def attach_to(self, failure: Failure, ran_on: str, message: str) -> None:
        if self.too_large:
            needed = -(-self.too_large // _MIB)
            failure["notes"].append(f"There is no reproducer: its tensors need --hw-report-limit {needed}.")
            return
        np.savez(arrays := io.BytesIO(), **self.arrays)  # type: ignore[arg-type]
        lines = [line[:_LONGEST_LINE] for line in message.splitlines() if "rerun: " not in line[:9]]
        facts = [f"RERUN = {failure['rerun']!r}", f"RAN_ON = {ran_on!r}", "FAILURE = ["]
        facts += [*(f"    {line!r}," for line in lines[:_MOST_LINES]), "]"]
        ending = f'if __name__ == "__main__":\n    sys.exit({self.runner}(main))\n'
        imports, helpers = _used_by(f"{self.text}\n{ending}", self.files)
        divider = "# The rest is the same in every such script."
        head = "\n".join([FIRST_LINE + _ABOUT, *imports, "", *facts])
        text = "\n\n\n".join([head, self.text, divider, *helpers, ending])
        for name, data in ((SCRIPT, text.encode()), (ARRAYS, arrays.getvalue())):
            failure["files"][name] = base64.b64encode(data).decode()


class _Definition(NamedTuple):
    text: str
    needs: set[str]
    is_import: bool = False


def _names_in(node: ast.AST) -> set[str]:
    """Those that it reads, and no function of it binds."""
    names = [part for part in ast.walk(node) if isinstance(part, ast.Name)]
    own = {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)}
    return {name.id for name in names} - own - {name.id for name in names if isinstance(name.ctx, ast.Store)}


@cache
def _definitions(file: str) -> dict[str, _Definition]:
    text, found = Path(file).read_text("utf-8"), {}
    for node in ast.parse(text).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None)
            for alias in node.names if not str(module).startswith("pytest_hwparity") else ():
                line = f"from {module} " * bool(module) + f"import {ast.unparse(alias)}"
                found[alias.asname or alias.name.partition(".")[0]] = _Definition(line, set(), True)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef | ast.AnnAssign):
            name = ast.unparse(node.target) if isinstance(node, ast.AnnAssign) else node.name
            start = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            lines = text.splitlines()[start - 1 : node.end_lineno]
            found[name] = _Definition(
                "\n".join(line.partition("  # type:")[0] for line in lines), _names_in(node)
            )
    return found


def _used_by(text: str, files: Sequence[str]) -> tuple[list[str], list[str]]:
    """The imports and the definitions that `text` needs."""
    known = {name: definition for file in files for name, definition in _definitions(file).items()}
    needed = [name for node in ast.parse(text).body for name in _names_in(node)]
    for name in needed:
        needed += known[name].needs.difference(needed) if name in known else ()
    used = [definition for name, definition in known.items() if name in needed]
    lines = sorted((one.text for one in used if one.is_import), key=lambda line: (line[0] == "f", line))
    imports = [
        f"{start} import {', '.join(line.partition(' import ')[2] for line in group)}"
        if start[0] == "f"
        else start
        for start, group in groupby(lines, lambda line: line.partition(" import ")[0])
    ]
    return imports, [one.text for one in used if not one.is_import]


class WrittenAhead:
    """A file that holds the call in progress. It is never synced or truncated, so writing it is a copy.

    It starts with the offset of the draft, or 0 between calls. The arrays come before the draft, and each is
    written once for all the calls of a check.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.forget()

    def forget(self) -> None:
        self._end = _OFFSET.size
        self._offsets: dict[str, tuple[Array, int]] = {}

    def repeat(self) -> None:
        """The last draft covers this call too."""
        self._point_at(self._end)

    def write(self, draft: Draft) -> None:
        self.clear()
        file = self._file
        file.seek(self._end)
        for key, array in draft.arrays.items():
            if key not in self._offsets or not np.may_share_memory(self._offsets[key][0], array):
                self._offsets[key] = array, file.tell()
                pickle.dump(array, file, 5)
        self._end = file.tell()
        pickle.dump((draft._replace(arrays={}), {key: self._offsets[key][1] for key in draft.arrays}), file)
        self._point_at(self._end)

    def clear(self) -> None:
        self._point_at(0)

    def _point_at(self, offset: int) -> None:
        self._file.seek(0)  # this writes out the rest first
        self._file.write(_OFFSET.pack(offset))
        self._file.flush()


def read_ahead(path: Path) -> Draft | None:
    """The call that a dead process was making, if it was making one."""
    with path.open("rb") as file:
        if not (start := int.from_bytes(file.read(_OFFSET.size), "little")):
            return None
        file.seek(start)
        draft, offsets = pickle.load(file)
        arrays = {}
        for key, offset in offsets.items():
            file.seek(offset)
            arrays[key] = pickle.load(file)
    return Draft(*draft)._replace(arrays=arrays)
