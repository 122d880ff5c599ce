"""The one reader of delimited tables, as spreadsheets, editors and other tools save them.

    table = read_table(path, required=["m", "n", "k"], aliases={"batch": ["b"]})
    for row in table:
        m, batch = row.integer("m", minimum=1), row.integer("batch", default=1, minimum=1)

Column names match whatever their letter case, spacing and punctuation: `Time (ms)` is `time_ms`.
"""

import csv
import difflib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cache
from itertools import chain, islice
from pathlib import Path

from compare.errors import InputError
from compare.files.limits import TABLE
from compare.files.text import read_lines, require_unicode
from compare.files.value_types import MOST_COUNTED

Aliases = Mapping[str, Sequence[str]]

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 100
_SEP_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\s]*$', re.IGNORECASE)
_GROUPING_SPACE = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d++\.?\d*|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_EITHER_READING = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # a fraction, or a thousand times as much
_TO_ASCII = {0x2212: "-"} | {ord(plain) + 0xFEE0: plain for plain in "0123456789+-.,"}  # full-width forms
_SPELLED_WITH = {
    ".": re.compile(r"[+-]?([1-9]\d{0,2}(,\d{3})+(\.\d*)?|\d*\.\d+([eE][+-]?\d+)?)"),
    ",": re.compile(r"[+-]?([1-9]\d{0,2}(\.\d{3})+(,\d*)?|\d*,\d+([eE][+-]?\d+)?)"),
}

csv.field_size_limit(1 << 30)  # templated kernel names pass the default 128 KiB


class MissingColumns(InputError):
    """No line of the file names every required column: it may be a table of another kind."""


@cache
def column_key(name: str) -> str:
    """What is left of a column's name without case, spacing and punctuation."""
    return re.sub(r"[^\w%]|_", "", name.casefold())


def _decimal_mark_shown_by(text: str) -> str | None:
    if _EITHER_READING.fullmatch(text):
        return None
    return next((mark for mark, pattern in _SPELLED_WITH.items() if pattern.fullmatch(text)), None)


class Table:
    """A header and its rows. It can be iterated more than once. Blank lines, `# comments` and repeats of
    the header are left out."""

    def __init__(
        self, lines: Sequence[str], source: str, required: Sequence[str] = (), aliases: Aliases | None = None
    ) -> None:
        self.source = source
        self._lines = lines
        self._aliases = aliases or {}
        self._positions: dict[str, int | None] = {}
        self._decimal_marks: dict[str, str | None] = {}
        self.header_line, self.delimiter, self.header = self._find_header(required)
        self._keys = [column_key(name) for name in self.header]

    def __contains__(self, column: str) -> bool:
        return self.position(column) is not None

    def __iter__(self) -> Iterator["Row"]:
        width = len(self.header)
        for line, cells in split_lines(self._lines, self.delimiter, self.source, skip=self.header_line):
            first = cells[0]
            if first.startswith("#") and (first[1:2] in ("", " ", "#") or len(cells) < width):
                continue
            if first.startswith("```"):  # pasted from Markdown
                continue
            if first.lstrip("\ufeff") == self.header[0] and cells[1:] == self.header[1:]:
                continue
            row = Row(self, line, cells)
            if len(cells) > width and any(cells[width:]):
                raise row.error(
                    f"{len(cells)} cells under a header of {width}. "
                    f"Put quotes around a value that holds {self.delimiter!r}."
                )
            yield row

    def position(self, column: str) -> int | None:
        """Where the column stands, under its own name or else its first alias that the header has."""
        if column not in self._positions:
            key = next((key for key in self._spellings(column) if key in self._keys), None)
            if key is not None and self._keys.count(key) > 1:
                raise InputError(
                    f"{self.source}, line {self.header_line}: two columns are named {column!r}. Rename one."
                )
            self._positions[column] = position = None if key is None else self._keys.index(key)
            if position is not None:
                require_unicode(self.header[position], f"{self.source}, line {self.header_line}")
        return self._positions[column]

    def decimal_mark(self, column: str) -> str | None:
        """The decimal mark, going by the column's first number that can be read only one way."""
        if column not in self._decimal_marks:
            shown = (_decimal_mark_shown_by(_GROUPING_SPACE.sub("", row.text(column))) for row in self)
            self._decimal_marks[column] = next(filter(None, shown), None)
        return self._decimal_marks[column]

    def _spellings(self, column: str) -> list[str]:
        return [column_key(name) for name in (column, *self._aliases.get(column, ()))]

    def _header_candidates(self) -> Iterator[tuple[int, str, list[str]]]:
        delimiters = _DELIMITERS
        filled = ((number, line) for number, line in enumerate(self._lines, 1) if line.strip())
        for number, line in islice(filled, _HEADER_WITHIN_LINES):
            if declared := _SEP_LINE.match(line):
                delimiters = declared[1]
                continue
            for delimiter in sorted(delimiters, key=line.count, reverse=True):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                if any(cell.strip() for cell in cells):
                    yield number, delimiter, [cell.strip() for cell in cells]

    def _find_header(self, required: Sequence[str]) -> tuple[int, str, list[str]]:
        def missing(header: list[str]) -> list[str]:
            keys = set(map(column_key, header))
            return [column for column in required if keys.isdisjoint(self._spellings(column))]

        def filled(header: list[str]) -> int:
            return sum(map(bool, header))

        candidates = list(self._header_candidates())
        if not candidates:
            raise MissingColumns(f"{self.source} is empty. It needs a header row and rows under it.")
        if not required:  # a title has fewer cells than the header under it
            return max(candidates, key=lambda candidate: filled(candidate[2]))
        for candidate in candidates:
            if not missing(candidate[2]):
                return candidate
        line, _, header = min(candidates, key=lambda found: (len(missing(found[2])), -filled(found[2])))
        absent = missing(header)
        near = difflib.get_close_matches(absent[0], [name.lower() for name in header], n=1)
        raise MissingColumns(
            f"{self.source}, line {line}: no column named {' or '.join(map(repr, absent))} in "
            f"{', '.join(header)[:200]!r}.{f' Is {near[0]!r} meant to be {absent[0]!r}?' if near else ''} "
            f"The header must name {', '.join(required)}."
        )


class Row:
    """One row, which knows where it came from. A column that the row or the table lacks reads as empty."""

    __slots__ = ("cells", "line", "table")

    def __init__(self, table: Table, line: int, cells: list[str]) -> None:
        self.table, self.line, self.cells = table, line, cells

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.table.source}, line {self.line}: {cause}")

    def text(self, column: str, default: str = "") -> str:
        position = self.table.position(column)
        return default if position is None or position >= len(self.cells) else self.cell(position) or default

    def cell(self, position: int) -> str:
        text = self.cells[position]
        return text if text.isascii() else require_unicode(text, f"{self.table.source}, line {self.line}")

    def number(self, column: str, *, default: float | None = None, unit: str = "") -> float:
        """A finite number. An empty cell is an error without a default. `unit` may follow it, as in 0.3%."""
        text = self.text(column)
        if not text and default is not None:
            return default
        value = float(self._plain(column, text.removesuffix(unit).rstrip(), whole=False))
        if not math.isfinite(value):
            raise self.error(f"{column} is {text!r}, which is too large.")
        return value

    def integer(self, column: str, *, default: int | None = None, minimum: int | None = None) -> int:
        text = self.text(column)
        if not text and default is not None:
            return default
        exact = Decimal(self._plain(column, text, whole=True))
        if exact != exact.to_integral_value():
            raise self.error(f"{column} is {text!r}, but it must be a whole number.")
        if minimum is not None and exact < minimum:
            raise self.error(f"{column} is {text!r}, but it must be at least {minimum}.")
        if abs(exact) >= MOST_COUNTED:
            raise self.error(f"{column} is {text[:40]!r}, over the limit of 18 digits. Correct it.")
        return int(exact)

    def _plain(self, column: str, text: str, whole: bool) -> str:
        """The number in Python's spelling."""
        if _PLAIN_NUMBER.fullmatch(text) and (
            text[-4:-3] != "." or not (whole or self.table.decimal_mark(column) == ",")
        ):
            return text
        if not text:
            raise self.error(f"{column} is empty. Fill it in or delete the row.")
        plain = _GROUPING_SPACE.sub("", text).translate(_TO_ASCII)
        if _EITHER_READING.fullmatch(plain):
            mark: str | None = self.table.decimal_mark(column) or self._likely_mark(column, plain, whole)
        else:
            mark = _decimal_mark_shown_by(plain)
        if mark:
            plain = plain.replace("," if mark == "." else ".", "").replace(",", ".")
        if not _PLAIN_NUMBER.fullmatch(plain):
            raise self.error(f"{column} is {text!r}, which is not a number.")
        return plain

    def _likely_mark(self, column: str, text: str, whole: bool) -> str:
        delimiter = self.table.delimiter
        if "." in text and (delimiter == "," or not whole):
            return "."
        if delimiter == ";":  # spreadsheets use semicolons where the comma is the decimal mark
            return ","
        if whole and "," in text:
            return "."
        fraction, thousands = f"{float(text.replace(',', '.')):g}", re.sub("[.,]", "", text)
        raise self.error(
            f"{column} is {text!r}, which may mean {fraction} or {thousands}. Write one of those."
        )


def split_lines(
    lines: Sequence[str], delimiter: str, source: str, skip: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """The line number and trimmed cells of each row that is not blank; for files that have no one header."""
    # A quote that is still open at the end swallows the added line, and so shows itself.
    reader = csv.reader(chain(islice(lines, skip, None), "\n"), delimiter=delimiter, skipinitialspace=True)
    line = skip + 1
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        last = skip + reader.line_num
        if last > line and (last > len(lines) or sum(text.count('"') for text in lines[line - 1 : last]) % 2):
            raise InputError(
                f"{source}, line {line}: a quote opens here and never closes. Close or delete it."
            )
        if any(cells):
            yield line, cells
        line = last + 1


def read_table(path: str | Path, required: Sequence[str] = (), aliases: Aliases | None = None) -> Table:
    """The table whose header is the first line that names every `required` column or one of its aliases."""
    return Table(read_lines(path, TABLE), str(path), required, aliases)
