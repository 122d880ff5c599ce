"""What happens to a file on its way to us: it is saved another way, or it is damaged.

COMPARE_TEST_EXAMPLES=100 tries a hundred times as many examples.
"""

import csv
import gzip
import io
import os
import re
from dataclasses import dataclass

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


def seeded(examples):
    return settings(
        max_examples=examples * int(os.environ.get("COMPARE_TEST_EXAMPLES", "1")),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )


@dataclass(frozen=True)
class Editor:
    encoding: str
    newline: str
    ending: str  # what follows the last line
    packed: bool

    def saved(self, text):
        content = (text.rstrip("\n") + self.ending).replace("\n", self.newline).encode(self.encoding)
        return gzip.compress(content, mtime=0) if self.packed else content


editors = st.builds(
    Editor,
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["\n", "", "\n\n"]),
    st.booleans(),
)


@dataclass(frozen=True)
class Spreadsheet:
    delimiter: str
    quoting: int
    title: str
    spell: object  # of column names
    shift: int  # of the columns' order
    spare_columns: int
    blank_rows: bool

    def table(self, header, rows):
        text = io.StringIO()
        text.write(self.title)
        writer = csv.writer(text, delimiter=self.delimiter, quoting=self.quoting, lineterminator="\n")
        for row in [list(map(self.spell, header)), *rows]:
            cells = [self._cell(value) for value in row]
            shift = self.shift % len(cells)
            writer.writerow(cells[shift:] + cells[:shift] + [""] * self.spare_columns)
            writer.writerows([[""] * len(cells)] * self.blank_rows)
        return text.getvalue()

    def _cell(self, value):
        return str(value).replace(".", ",") if isinstance(value, float) and self.delimiter == ";" else value


spreadsheets = st.builds(
    Spreadsheet,
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", "Résumé, März\n\n", "# kept by the team\n"]),
    st.sampled_from([str, str.upper, str.title]),
    st.integers(0, 12),
    st.integers(0, 2),
    st.booleans(),
)

_VALUE = re.compile(rb'"[^"\n]*"|-?\d[\d.]*(?:e[-+]?\d+)?|\w+')
_NUMBER = re.compile(rb"\d[\d.]*(?:e[-+]?\d+)?")
_ODD_NUMBERS = [
    "0", "-1", "-0.5", "nan", "NaN", "inf", "-Infinity", "1e308", "1e999", "1e-320", "1e", "1.2.3", "1,5", "", "-",
    "9" * 30, "9" * 400, "9" * 5000, "\u00b2", "\u0663",
]  # fmt: skip
_ODD_VALUES = [
    *_ODD_NUMBERS, "null", "true", '""', '"x"', "[]", "{}", "[1]", '["x"]', "[[]]", '{"x": 1}', "{x = 1}", "2026-01-01",
    '"\\ud800"', '"\\u0000"', "[" * 2000,
]  # fmt: skip
_JUNK = [
    '"',
    "'",
    ",",
    ";",
    "\t",
    "\n",
    "\r",
    "\0",
    "\f",
    "\x1a",
    "\u2028",
    "\ufeff",
    "#",
    "\\",
    "\x1b[0m",
    'sep="\n',
]


def _edited(content, random):
    start = random.randint(0, len(content))
    lines = content.splitlines(keepends=True) or [b""]
    line = random.randrange(len(lines))
    match random.choice(["cut", "gap", "byte", "junk", "line", "copy", "number", "number", "value", "value"]):
        case "cut":
            return content[:start] if random.random() < 0.7 else content[start:]
        case "gap":
            return content[:start] + content[start + random.randint(1, 40) :]
        case "byte":
            return content[:start] + random.randbytes(1) + content[start + 1 :]
        case "junk":
            return content[:start] + random.choice(_JUNK).encode() + content[start:]
        case "line":
            return b"".join(lines[:line] + lines[line + 1 :])
        case "copy":
            return content[:start] + lines[line] + content[start:]
        case kind:
            pattern, others = (_NUMBER, _ODD_NUMBERS) if kind == "number" else (_VALUE, _ODD_VALUES)
            start, end = random.choice([found.span() for found in pattern.finditer(content)] or [(0, 0)])
            return content[:start] + random.choice(others).encode() + content[end:]


def _damage(sample, random):
    if random.random() < 0.02:
        return random.randbytes(random.randint(0, 200))
    content = sample if isinstance(sample, bytes) else sample.encode()
    for _ in range(random.choice([1, 1, 2, 4])):
        content = _edited(content, random)
    return content


def damaged(*samples):
    """One of the samples, cut or with a few edits; now and then, noise."""
    return st.builds(_damage, st.sampled_from(samples), st.randoms(use_true_random=True))


def _flip(sample, random):
    content = bytearray(sample)
    for _ in range(random.choice([1, 2, 8])):
        content[random.randrange(len(content))] = random.choice([0, 1, 255, random.randrange(256)])
    return bytes(content[: random.randrange(len(content))] if random.random() < 0.1 else content)


def corrupted(*samples):
    """For binary formats, which nearly any shift destroys: a few bytes are overwritten."""
    return st.builds(_flip, st.sampled_from(samples), st.randoms(use_true_random=True))
