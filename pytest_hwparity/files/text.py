"""A table of numbers as text: CSV, a spreadsheet's export, or what `numpy.savetxt` and `printf` write."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from pytest_hwparity.files.stored import BadFile, RawLayout, Stored
from pytest_hwparity.numerics.rounding import round_to
from pytest_hwparity.tensors.formats import FORMATS, Array, Format, format_of

LARGEST_FILE = 256 << 20

Line = tuple[int, str]
Row = tuple[int, list[str]]

_MISSING = re.compile(r"#N/A|#[A-Z/0]+[!?]|(?i:n/?a|null|none|true|false)$")
# A spreadsheet spells its errors in the user's language, and fills a cell that it cannot show with #.
_ROW_WITH_AN_ERROR = re.compile(r'#(#*|[^\W\d][^\s,;|]*)[,;|\t]"?[-+.]?\d')
# What C on Windows prints.
_WINDOWS_SPECIAL = re.compile(r"([-+]?)(?:1\.#(INF|IND|[QS]NAN)0*(?:e\+0+)?|nan\(\w*\))", re.I)
_WORD = re.compile(r"[^\W\d_eEj]")
_GROUPING = "'\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other}{_GROUPING}]\d{{3}})+(\{mark}\d*)?")
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True)
class Text(Stored):
    """Numbers that were printed, and so have no format of their own."""

    headings: tuple[str, ...] = ()


def read_text(path: Path, layout: RawLayout) -> dict[str, Stored]:
    """The file's one tensor, named "". A single row or column is flat, and may take another shape."""
    table = _Table(path, layout.decimal)
    array = table.values()
    if flat := 1 in array.shape:
        array = array.reshape(-1)
    if layout.shape is not None:
        try:
            array, flat = array.reshape(layout.shape), False
        except ValueError:
            raise BadFile(
                f"{path} has {array.size:,} numbers, which do not fit --shape {layout.shape}"
            ) from None
    return {
        "": Text(
            str(path),
            array.shape,
            lambda: array,
            shapeless=flat,
            formats=(format_of(array.dtype),),
            is_raw=True,
            notes=tuple(f"{path}: {note}" for note in table.notes),
            headings=tuple(table.headings),
        )
    }


def _number(cell: str, mark: str = ".") -> int | float | complex | None:
    """None if `cell` is no number with this decimal mark."""
    if not cell.isascii():
        cell = cell.replace("\N{MINUS SIGN}", "-")
    if mark == "." and "_" not in cell:
        try:
            return int(cell) if cell.lstrip("+-").isdigit() and cell != "-0" else float(cell)
        except ValueError:
            pass
    if _GROUPED[mark].fullmatch(cell):
        return _number(re.sub(rf"[^-+\d{mark}]", "", cell).replace(mark, "."))
    if special := _WINDOWS_SPECIAL.fullmatch(cell):
        return float(special[1] + ("inf" if (special[2] or "").upper() == "INF" else "nan"))
    if mark == ",":
        return None if "." in cell else _number(cell.replace(",", "."))
    try:
        return complex(cell) if cell.endswith("j)") else None
    except ValueError:
        return None


def _is_number(cell: str) -> bool:
    return _number(cell) is not None or _number(cell, ",") is not None


def _is_comment(line: str) -> bool:
    return line.startswith("#") and not (_MISSING.match(line) or _ROW_WITH_AN_ERROR.match(line))


class _Table:
    """Finds a file's delimiter, headings and decimal mark, and says what it passed over."""

    def __init__(self, path: Path, decimal: str) -> None:
        self._path, self._decimal = path, decimal
        self.notes: list[str] = []
        self.headings: list[str] = []
        self._first_blank = 0
        self._lines = self._read_lines()
        self._delimiter = self._find_delimiter()
        self._heading_cells: list[str] = []
        self._skip_headings()
        if self._delimiter == "," and len(self.headings) < 2 and self._commas_could_be_decimal():
            number, line = next(line for line in self._lines if "," in line[1])
            if self._told(number, line, "two numbers, or one with a decimal comma") == ",":
                self._delimiter = ";"

    def _error(self, number: int, problem: str) -> BadFile:
        return BadFile(f"{self._path}, line {number}: {problem}")

    def _told(self, number: int, text: str, readings: str) -> str:
        if not self._decimal:
            raise self._error(number, f"{text!r:.60} could be {readings}; give --decimal point or comma")
        return self._decimal

    def _read_lines(self) -> list[Line]:
        """Those that are neither blank nor comments, with their numbers."""
        if (size := self._path.stat().st_size) > LARGEST_FILE:
            raise BadFile(f"{self._path} has {size:,} bytes, and the limit for text is {LARGEST_FILE:,}")
        not_utf8 = (
            f"{self._path} is not UTF-8 text. Windows may have saved it as UTF-16 or in a code page: save it "
            'as "CSV UTF-8", or with Out-File -Encoding utf8. If it holds raw elements, name it .bin'
        )
        try:
            text = self._path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise BadFile(not_utf8) from None
        if "\0" in text:
            raise BadFile(not_utf8)
        lines = list(enumerate(text.rstrip("\x1a\n").split("\n"), 1))
        self._first_blank = next((number for number, line in lines if not line.strip()), 0)
        comments = {number for number, line in lines if _is_comment(line.lstrip())}
        lines = [(number, line) for number, line in lines if line.strip() and number not in comments]
        if among_rows := [number for number in comments if lines and number > lines[0][0]]:
            self.notes.append(f"lines that start with # were passed over, first at line {min(among_rows)}")
        return lines

    def _find_delimiter(self) -> str:
        """From the lines of numbers alone, since a title may hold anything. "" stands for spaces."""
        if self._lines and (declared := re.fullmatch(r'"?sep=(.)"?', self._lines[0][1])):
            del self._lines[0]
            return declared[1].strip(" ")
        bare = (re.sub(r'(?i)"[^"]*"|nan|inf', "0", line).strip(" ") for _, line in self._lines)
        sample = "\n".join(islice((line for line in bare if not _WORD.search(line)), 100))
        sample = sample or "".join(line for _, line in self._lines[-1:])
        for delimiter, sign in ((";", ";"), ("|", r"\|"), (",", r",[ \t]"), ("\t", r"\S\t+\S")):
            if re.search(sign, sample):
                return delimiter
        return "," if "," in sample and not re.search(r"\d +[-+\d]", sample) else ""

    def _cells(self, number: int, line: str) -> list[str]:
        if self._delimiter and '"' not in line:
            return [cell.strip() for cell in line.split(self._delimiter)]
        line = line if self._delimiter else line.strip().replace("\t", " ")
        try:
            (cells,) = csv.reader(
                [line], delimiter=self._delimiter or " ", skipinitialspace=True, strict=True
            )
        except csv.Error as error:
            raise self._error(number, f"its quotes do not pair up, or a cell is too long ({error})") from None
        return [cell.strip() for cell in cells]

    def _rows(self) -> Iterator[Row]:
        return ((number, self._cells(number, line)) for number, line in self._lines)

    def _skip_headings(self) -> None:
        """A line is passed over only if it has no number in it, or is the line that pandas writes."""
        start = 0
        for number, cells in self._rows():
            filled = list(filter(None, cells))
            from_pandas = len(cells) > 1 and cells == ["", *map(str, range(len(cells) - 1))]
            has_word = any(
                re.match(r"[^-+.\d]*[^\W\d]", cell) and not _MISSING.match(cell) for cell in filled
            )
            if filled and not from_pandas and (any(map(_is_number, filled)) or not has_word):
                break
            start += 1
            if filled:
                self.headings, self._heading_cells = filled, cells
                if len(self.notes) < 8:
                    self.notes.append(f"line {number} was read as a heading: {', '.join(filled):.60}")
            if from_pandas:
                break
        del self._lines[:start]

    def _commas_could_be_decimal(self) -> bool:
        whole = rf"(\d+|[1-9]\d{{0,2}}([.{_GROUPING}]\d{{3}})+)"
        pattern = re.compile(rf"\s*[-+\N{{MINUS SIGN}}]?({whole}(,\d+)?(e[-+]?\d+)?|nan|inf)\s*", re.I)
        return all(pattern.fullmatch(line) for _, line in self._lines) and any(
            "," in line for _, line in self._lines
        )

    def _find_mark(self) -> str:
        """The first cell that can be read in one way only decides."""
        doubtful = None
        for number, cells in self._rows():
            for cell in (cell for cell in cells if "," in cell or "." in cell):
                marks = [mark for mark in ".," if _number(cell, mark) is not None]
                if len(marks) == 1 and "#" not in cell:
                    return marks[0]
                # A point groups thousands only where a comma is the decimal mark, and so not the delimiter.
                if len(marks) == 2 and "#" not in cell and ("," in cell or self._delimiter == ";"):
                    doubtful = doubtful or (number, cell)
        return self._told(*doubtful, "a fraction, or a whole number in thousands") if doubtful else "."

    def values(self) -> Array:
        mark = self._find_mark()
        values: list[int | float | complex | None] = []
        first: Row | None = None
        empty = []
        for number, cells in self._rows():
            if not any(cells):
                empty.append(number)
                continue
            if first is None:
                first = number, cells
                left, right = self._columns(cells)
            row = [_number(cell, mark) for cell in cells[left:right]]
            if None in row:
                column = left + row.index(None)
                raise self._error(number, _no_number(cells[column], column + 1))
            if len(row) != right - left or any(cells[:left]) or any(cells[right:]):
                raise self._error(
                    number,
                    f"it has {sum(map(bool, cells))} filled cells, and line {first[0]} has {right - left} in "
                    f"columns {left + 1} to {right}; a cell is empty or missing, so write nan there",
                )
            values += row
        if first is None:
            raise BadFile(f"{self._path} has no line of numbers")
        if right - left < len(first[1]):
            self.notes.append("empty columns at the edge were passed over")
        if right - left == 1 and self._first_blank:  # in a lone column, that is how an empty cell looks
            empty.append(self._first_blank)
        if empty:
            self.notes.append(f"rows of empty cells were passed over, first at line {min(empty)}")
        return self._without_labels(_array(values).reshape(-1, right - left), first)

    def _columns(self, cells: list[str]) -> tuple[int, int]:
        """Without a spreadsheet's padding or printf's last delimiter. A column with a heading stays."""
        headed = self._heading_cells if len(self._heading_cells) == len(cells) and self.headings[1:] else []
        filled = [column for row in (cells, headed) for column, cell in enumerate(row) if cell]
        return min(filled), max(filled) + 1

    def _without_labels(self, array: Array, first: Row) -> Array:
        number, cells = first
        counted = np.arange(len(array))
        if self._heading_cells[:1] == [""] and array.shape[1] == len(self.headings) + 1:
            if not any(np.array_equal(array[:, 0], counted + start) for start in (0, 1)):
                raise self._error(number, "the first column has no heading, and does not count the rows")
            self.notes.append("the first column was read as row numbers")
            return array[:, 1:]
        numbered = len(cells) > 1 and cells == list(map(str, range(len(cells))))
        if numbered and not self.headings and array.dtype.kind == "f":
            raise self._error(
                number,
                "0, 1, ... could be values, or the column numbers that pandas writes; "
                "delete the line if it is a heading, or else write its first value as 0.0",
            )
        return array


def _no_number(cell: str, column: int) -> str:
    if not cell:
        return f"column {column} is empty; write nan if that is what it means"
    if _is_number(cell):
        return f"{cell!r:.60} in column {column} has another decimal mark than the numbers before it"
    if cell.startswith("#"):
        return f"{cell!r:.60} in column {column} is a spreadsheet's error; write nan if that is what it means"
    return f"{cell!r:.60} in column {column} is not a number; a line that is no data can start with #"


def _array(values: list[int | float | complex | None]) -> Array:
    """Whole numbers stay integers, since float64 would round the large ones."""
    kinds = set(map(type, values))
    if kinds == {int}:
        whole = np.array(values, object)
        for fmt in (FORMATS["int64"], FORMATS["uint64"]):
            if fmt.min <= whole.min() and whole.max() <= fmt.max:
                return whole.astype(fmt.dtype)
    return np.array(values, np.complex128 if complex in kinds else np.float64)


def settle_text(actual: Stored, expected: Stored, told: Format | None) -> tuple[Stored, Stored]:
    """The pair with its text in the format that it was printed from: the other side's, or else `told`."""
    if isinstance(actual, Text) and isinstance(expected, Text):
        actual = _in_column_order(actual, expected)
    return _in_format(actual, expected, told), _in_format(expected, actual, told)


def _in_column_order(text: Text, other: Text) -> Text:
    ours, theirs = text.headings, other.headings
    if ours == theirs or sorted(ours) != sorted(theirs) or text.shape[1:] != (len({*ours}),):
        return text
    note = f"{text.where}: its columns were put in the order of {other.where}, by their headings"
    columns = list(map(ours.index, theirs))
    return replace(text, load=lambda: text.load()[:, columns], notes=(*text.notes, note))


def _in_format(text: Stored, other: Stored, told: Format | None) -> Stored:
    if not isinstance(text, Text) or not other.formats:
        return text
    theirs, held = other.formats[0], text.formats[0]
    if isinstance(other, Text) or theirs.name == "float64":
        # Between two texts, integers widen to meet fractions, and never the other way.
        theirs = told or (theirs if held.kind == "int" else held)
    if theirs is held:
        return text
    array = _printed_from(text.load(), theirs)
    if array is None:
        note = f"{text.where}: {theirs} cannot hold its numbers, so they were read as {held}"
        return replace(text, notes=(*text.notes, note))
    return replace(text, load=lambda: array, formats=(theirs,))


def _printed_from(values: Array, fmt: Format) -> Array | None:
    """`values` in `fmt`, if that changes none of them by as much as its last digit."""
    if values.dtype.kind == "c" and fmt.kind != "complex":
        return None
    if fmt.kind == "float" and not fmt.has_nan and np.isnan(values).any():
        return None
    with np.errstate(all="ignore"):
        rounded = round_to(values, fmt) if fmt.kind == "float" else values.astype(fmt.dtype)
        near = rounded.astype(np.complex128) if fmt.inexact else rounded
        if values.dtype.kind in "iu" or not fmt.inexact:
            # Python compares an integer with a float exactly.
            fits = np.array_equal(values.astype(object), near.astype(object))
        else:
            fits = _prints_as(near.real, values.real) and _prints_as(near.imag, values.imag)
    return rounded if fits else None


def _prints_as(values: Array, text: Array) -> bool:
    differ = (values != text) & ~np.isnan(text)
    values, text = values[differ], text[differ]
    # The text must end before the first digit that rounding changed, and so be a multiple of the one above.
    units = text / 10 ** (np.floor(np.log10(np.abs(values - text)) + 1e-9) + 1)
    return bool(np.all(np.abs(units - np.rint(units)) < 1e-15 * np.abs(units)))
