"""What every reader of another tool's log returns. Standard library only: workers use it too."""

import re
import reprlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import PureWindowsPath
from typing import Protocol

from compare.records import Cell, Checked, Json, Kernel, Status

MOST_PROFILES = 200  # every repeat's total is kept, but more kernel lists than this add only bulk
# A number as C++ streams print it. It never gives digits back, which keeps searches linear.
NUMBER = r"[-+]?(?:\d++\.?\d*+(?:[eE][-+]?\d+)?|nan|inf)"
MS_PER = {"ns": 1e-6, "us": 1e-3, "\u00b5s": 1e-3, "\u03bcs": 1e-3, "ms": 1.0, "s": 1e3}
# An AMD arch, but not a generic ISA such as gfx11-generic.
GFX_ARCH = re.compile(r"gfx\d{1,2}[0-9a-f]{2}\b")
# Terminal escapes, and the colour codes that are left when a paste loses the escape character.
_ESCAPES = re.compile(r"(?:\x1b|\^\[|␛)(?:\[[0-9;?]*[A-Za-z]|\][^\x07\n]*\x07|\(B)")
_EVENT_FIELDS = (("ph", str), ("cat", str), ("name", str))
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
    # As in a Measurement, and what diff/unlike.py compares: `target` (cpu or gpu), `product` (a GPU's name),
    # `concurrency`, `inputs` (name -> sizes) and `fell_back` (what ran on the CPU instead -> its share of the time).
    facts: Json = field(default_factory=dict)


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


@lru_cache(maxsize=256)
def model_name(path: str) -> str:
    return PureWindowsPath(path).stem  # reads either kind of slash


def typed_events(events: Iterable[Json]) -> Iterator[Json]:
    """Raises TypeError for a field of a Chrome trace by which its event would be passed over or misread."""
    for event in events:
        for field_name, kind in _EVENT_FIELDS:
            if type(event.get(field_name, kind())) is not kind:
                raise TypeError(f"{field_name} cannot be {reprlib.repr(event[field_name])}")
        if type(event.get("dur")) is bool or type(event.get("ts")) is bool:
            raise TypeError("a time cannot be true or false")
        yield event


def parse_text(parser: LineParser, text: str) -> list[LoggedRun]:
    """The runs in a program's whole output."""
    parser.feed(plain(text).splitlines())
    parser.finish()
    return parser.runs
