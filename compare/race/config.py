"""What the processes of a race tell each other."""

from typing import Literal, TypedDict

from compare.worker.runner import TimerName

# How inputs get fresh values. "scaled" is for a function to which their order means nothing, such as a sum.
Freshness = Literal["moved", "scaled", "given"]
ENTRY_FILE = "race.json"


class Entry(TypedDict):
    """Beside it lie inputs.pt and, for each label, POSITION.pt."""

    name: str
    labels: list[str]
    shapes: list[str]
    precision: str
    gpu: int | None
    has_fresh: bool
    script: list[str]  # the command that started the session, if it is a script


class RaceConfig(TypedDict):
    folder: str
    position: int
    gpu: int | None
    threads: int
    timer: TimerName
    freshness: Freshness


class Reference(TypedDict):
    outputs: int
    others: list[str]  # the types that it returns and that cannot be judged
    precision: str
    # The limit under which it passes for another output: its own second one, or on fresh values the earlier one.
    distance: float
