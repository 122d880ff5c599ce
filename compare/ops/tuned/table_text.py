"""Changes rows of a table that someone else may have saved, and keeps every other byte of it."""

import csv
import gzip
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from compare.errors import InputError
from compare.files.limits import TABLE
from compare.files.table import Aliases, Row, Table
from compare.files.text import GZIP_MAGIC, SAMPLE_BYTES, open_bytes, text_codec

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


class TableText:
    """A file that is empty or does not exist is a table with the header `columns`."""

    def __init__(self, path: Path, columns: Sequence[str], required: Sequence[str], aliases: Aliases) -> None:
        self._arguments = str(path), required, aliases
        content, self._is_gzip = b"", False
        if path.exists():
            with path.open("rb") as file:
                self._is_gzip = file.read(len(GZIP_MAGIC)) == GZIP_MAGIC
            with open_bytes(path, TABLE) as stream:
                content = stream.read()
        self._encoding = text_codec(content[:SAMPLE_BYTES], path)[0]
        try:
            text = content.decode(self._encoding, "surrogateescape")
        except UnicodeError as error:
            raise InputError(f"{path} is damaged ({error}). Restore it, or name another file.") from None
        TABLE.check_lines(path, max(text.count("\n"), text.count("\r")))
        self._lines: list[str] = _LINE.findall(text)
        self._newline = _ending(self._lines[0]) or "\n" if self._lines else "\n"
        if self._lines and not _ending(self._lines[-1]):
            self._lines[-1] += self._newline
        if not text.strip():
            self._lines.append(",".join(columns) + self._newline)
        self._parse()

    def content(self) -> bytes:
        content = "".join(self._lines).encode(self._encoding, "surrogateescape")
        return gzip.compress(content) if self._is_gzip else content

    def add_columns(self, columns: Sequence[str]) -> None:
        """Those that it lacks go last, so that the others keep their places. Old rows get empty cells."""
        if not (missing := [column for column in columns if column not in self.table]):
            return
        delimiter, width = self.table.delimiter, len(self.table.header) + len(missing)
        ends = {self._span(row)[1] - 1: delimiter * (width - len(row.cells)) for row in self.table}
        header = self._lines[self.table.header_line - 1].strip()
        for index, line in enumerate(self._lines):
            if line.strip().lstrip("\ufeff") == header:
                ends[index] = delimiter + delimiter.join(missing)
        for index, added in ends.items():
            line = self._lines[index]
            self._lines[index] = line.rstrip("\r\n") + added + _ending(line)
        self._parse()
        if missing[-1] not in self.table:
            raise InputError(
                f"{self.table.source}: a quote opens in its header and does not close there. Close it."
            )

    def put(self, cells: Mapping[str, str], rows: Sequence[Row]) -> None:
        """Sets those cells in `rows`; with no rows, in a new one."""
        for row in reversed(rows):
            start, end = self._span(row)
            self._lines[start:end] = _LINE.findall(self._line(row.cells, cells))
        if not rows:
            self._lines.append(self._line([], cells))
        self._parse()

    def _line(self, old: list[str], cells: Mapping[str, str]) -> str:
        placed = {self.table.position(column): text for column, text in cells.items()}
        padded = old + [""] * (len(self.table.header) - len(old))
        line = io.StringIO()
        writer = csv.writer(line, delimiter=self.table.delimiter, lineterminator="\r\n")
        writer.writerow(placed.get(position, text) for position, text in enumerate(padded))
        return line.getvalue().removesuffix("\r\n") + self._newline

    def _span(self, row: Row) -> tuple[int, int]:
        """A quoted cell may hold line breaks."""
        rest = (self._lines[index] for index in range(row.line - 1, len(self._lines)))
        reader = csv.reader(rest, delimiter=self.table.delimiter, skipinitialspace=True)
        next(reader)
        return row.line - 1, row.line - 1 + reader.line_num

    def _parse(self) -> None:
        self.table = Table(self._lines, *self._arguments)


def _ending(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]
