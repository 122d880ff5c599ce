"""What every reader of another tool's log returns. Standard library only: workers use it too."""

import re
from dataclasses import dataclass, field
from typing import Protocol

from compare.records import Cell, Checked, Json, Kernel, Status

MOST_PROFILES = 200  # every repeat's total is kept, but more kernel lists than this add only bulk
# A number as C++ streams print it. It never gives digits back, which keeps searches linear.
NUMBER = r"[-+]?(?:\d++\.?\d*+(?:[eE][-+]?\d+)?|nan|inf)"
# An AMD arch, but not a generic ISA such as gfx11-generic.
GFX_ARCH = re.compile(r"gfx\d{1,2}[0-9a-f]{2}\b")
# Terminal escapes, and the colour codes that are left when a paste loses the escape character.
_ESCAPES = re.compile(r"(?:\x1b|\^\[|␛)(?:\[[0-9;?]*[A-Za-z]|\][^\x07\n]*\x07|\(B)")
_LOOK_ALIKES = {"\uff0c": ", ", "\uff1a": ": ", "\u00a0": " ", "\u3000": " ", "\ufeff": "", "\u200b": ""}


@dataclass(slots=True)
class LoggedRun:
    """One run of another tool, as far as its log tells."""

    tool: str
    total_ms: float | None = None  # the latency that the tool measured, never a sum of kernel times
    kernels: list[Kernel] = field(default_factory=list)
    problem: dict[str, Cell] = field(default_factory=dict)  # what was solved: model, batch, m, n, k, ...
    variant: str = ""  # how it was solved: switches, layout, ...
    # Whatever else must agree for two runs to be repeats. Empty where the log gives no way to tell.
    identity: str = ""
    status: Status = "ok"
    checked: Checked = "unchecked"
    notes: list[str] = field(default_factory=list)  # for a status other than ok, the reason comes first
    facts: Json = field(default_factory=dict)  # as in a Measurement, plus `inputs` (name -> sizes)


class LineParser(Protocol):
    """Reads one tool's part of a text log, a block of lines at a time."""

    runs: list[LoggedRun]  # all but the last are final, and the caller may take them out to save memory

    def feed(self, lines: list[str]) -> None: ...

    def finish(self) -> None: ...


def plain(text: str) -> str:
    """The text without colour codes, and with the punctuation that editors substitute put back."""
    if not text.isascii():
        for look_alike, original in _LOOK_ALIKES.items():
            text = text.replace(look_alike, original)
    return _ESCAPES.sub("", text) if "\x1b" in text or "^[" in text or "␛" in text else text


def sizes_in(text: str) -> list[int]:
    """Of a list such as `64, 256`. Raises ValueError."""
    words = text.replace(",", " ").split()
    if words and max(map(len, words)) > 18:
        raise ValueError("a size of more than 18 digits")
    return list(map(int, words))


def parse_text(parser: LineParser, text: str) -> list[LoggedRun]:
    """The runs in a program's whole output."""
    parser.feed(plain(text).splitlines())
    parser.finish()
    return parser.runs
