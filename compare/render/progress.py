"""Progress on standard error: a bar on a terminal, an occasional line in a log."""

import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Self

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Column

from compare.render.terminal import new_console, say
from compare.render.text import printable

_LOG_EVERY_S = 30.0
_PACE_NEEDS = 0.2  # of a case; until then the pace is that of loading alone


class RunProgress:
    def __init__(self, case_names: Sequence[str], saved: int = 0) -> None:
        self._done = float(saved)
        self._shares: dict[int, float] = {}  # of the cases under way, which on several devices are many
        self._names = case_names
        self._console = new_console(stderr=True)
        self._bar = Progress(
            TextColumn("{task.description}", markup=False, table_column=Column(ratio=3, no_wrap=True)),
            BarColumn(bar_width=None, table_column=Column(ratio=1)),
            TaskProgressColumn(),
            TextColumn("{task.fields[left]}"),
            console=self._console,
            auto_refresh=False,  # a drawing thread would run while a side is being timed
            transient=True,
            expand=True,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", total=len(case_names), left="")
        self._origin: tuple[float, float] | None = None
        self._drawn_at = self._logged_at = time.monotonic()
        self._description = ""

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def update(self, index: int, share: float, doing: str) -> None:
        self._done += share - self._shares.pop(index, 0.0)
        if share < 1:
            self._shares[index] = share
        now, done = time.monotonic(), self._done
        description = printable(f"{self._names[index]}: {doing}")
        left = self._time_left(now, done, started=share > 0)
        is_news = description != self._description and len(self._names) < 20
        if self._console.is_terminal and (is_news or now - self._drawn_at > 0.25):
            self._bar.update(self._task, completed=done, description=description, left=left, refresh=True)
            self._drawn_at, self._description = now, description
        elif not self._console.is_terminal and now - self._logged_at > _LOG_EVERY_S:
            self.say(f"{done / len(self._names):.0%} {description}" + (f"; {left}" if left else ""))
            self._logged_at = now

    def say(self, text: str) -> None:
        say(self._console, text, "dim")

    def _time_left(self, now: float, done: float, started: bool) -> str:
        """The pace is taken from after the first case's downloads and exports, which do not repeat."""
        if self._origin is None:
            self._origin = (now, done) if started else None
            return ""
        then, done_then = self._origin
        if done - done_then < _PACE_NEEDS:
            return ""
        left_s = (now - then) * (len(self._names) - done) / (done - done_then)
        return f"about {timedelta(seconds=round(left_s))} left" if left_s >= 1 else ""
