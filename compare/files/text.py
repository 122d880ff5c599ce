"""Opens a user's text file: UTF-8, UTF-16 or UTF-32, gzipped or not.

No other code page is guessed at, since a few short names do not show which it is. Bytes that are not UTF-8
do no harm in a comment or a column that nobody reads, and `require_unicode` refuses them in what is read.
"""

import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from compare.errors import InputError
from compare.files.limits import LOG, SETTINGS, FileLimit

SAMPLE_BYTES = 1 << 16
GZIP_MAGIC = b"\x1f\x8b"
_BINARY_FORMATS = {
    b"PK\x03\x04": "a spreadsheet or a zip archive. Save the sheet as CSV, or unpack the archive",
    b"\xd0\xcf\x11\xe0": "an Office document. Save it as CSV",
    b"SQLite format 3\x00": "an SQLite database. Export the table as CSV",
    b"%PDF-": "a PDF. Give the text file that it was made from",
}
# Control characters that a terminal log has no use for; bell, backspace and escape are not among them.
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x19\x1c-\x1f]")
_UNDECODED = re.compile("[\udc80-\udcff]")  # what "surrogateescape" makes of a byte that is not UTF-8


def text_codec(sample: bytes, path: Path) -> tuple[str, str]:
    """The encoding and error handler for a file that starts with `sample`."""
    for magic, advice in _BINARY_FORMATS.items():
        if sample.startswith(magic):
            raise InputError(f"{path} is not a text file: it is {advice}.")
    encoding = json.detect_encoding(sample)  # by its byte order mark or its zeros; any text will do
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    text = sample.decode(encoding, errors)
    if len(_CONTROL.findall(text)) > max(1, len(text) / 50):
        raise InputError(f"{path} is a binary file. Give a text file.")
    return encoding, errors


def require_unicode(text: str, place: str | Path) -> str:
    if not text.isascii() and (found := _UNDECODED.search(text)):
        around = text[max(found.start() - 20, 0) : found.end() + 20]
        raise InputError(
            f"{place}: {_UNDECODED.sub('?', around)!r} has letters that are not UTF-8. "
            "Save the file as UTF-8 (in Excel, as CSV UTF-8)."
        )
    return text


class _Limited(io.RawIOBase):
    """Stops what has no size to look up beforehand: a pipe, or the content of a gzip file."""

    def __init__(self, source: io.BufferedIOBase, path: Path, limit: FileLimit) -> None:
        self._source, self._path, self._limit = source, path, limit
        self._count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._source.readinto(buffer)
        self._count += count
        if self._count > self._limit.most_bytes:
            raise self._limit.too_large(self._path)
        return count


@contextmanager
def open_bytes(path: str | Path, limit: FileLimit) -> "Iterator[io.BufferedReader[Any]]":
    """Stream the content of a file, a gzipped one or a pipe. `peek` gives its first 64 KiB."""
    path = Path(path)
    try:
        file = path.open("rb")
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        cause = "is a folder. Give a file" if path.is_dir() else f"cannot be read: {error.strerror}"
        raise InputError(f"{path} {cause}.") from None
    with file:
        limit.check_size(path, os.fstat(file.fileno()).st_size)
        try:
            source = gzip.GzipFile(fileobj=file) if file.peek().startswith(GZIP_MAGIC) else file
            yield io.BufferedReader(_Limited(source, path, limit), SAMPLE_BYTES)
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise InputError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None


@contextmanager
def open_text(path: str | Path, limit: FileLimit = LOG) -> Iterator[TextIO]:
    """Every line ends in "\\n", whatever it ended in on disk."""
    with open_bytes(path, limit) as stream:
        yield io.TextIOWrapper(stream, *text_codec(stream.peek(), Path(path)))


def read_text(path: str | Path, limit: FileLimit = SETTINGS) -> str:
    with open_text(path, limit) as file:
        return require_unicode(file.read(), path)


def read_lines(path: str | Path, limit: FileLimit) -> list[str]:
    with open_text(path, limit) as file:
        lines = list(islice(file, limit.most_lines and limit.most_lines + 1))
    limit.check_lines(path, len(lines))
    return lines
