"""Runs a suite's commands, each in a process of its own, as many at once as there are devices for."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from compare.cache import cache_root
from compare.files.shipped import PACKAGE
from compare.spread.placement import Demand, Placement

# Entries run in the suite's folder, where `python -m compare` might find another `compare` or none.
_START = f"""
import sys
sys.path.insert(0, {str(PACKAGE.parent)!r})
from compare.worker.serve import die_with_parent
die_with_parent(int(sys.argv.pop(1)))
from compare.cli.main import main
main()
"""
_POLL_S = 0.05
_TIDYING_S = 30.0


@dataclass(frozen=True)
class Ending:
    status: int
    output: str

    @property
    def reason(self) -> str:
        if self.status < 0:
            return f"it was killed by signal {-self.status}"
        lines = self.output.strip().splitlines() or [f"it ended with status {self.status}"]
        last = next((line for line in reversed(lines) if line.startswith("compare: ")), lines[-1])
        return last.removeprefix("compare: ")


@dataclass
class _Process:
    child: subprocess.Popen[bytes]
    output: IO[bytes]
    demand: Demand = field(default_factory=Demand)
    slots: Sequence[int] = (0,)

    def ending(self) -> Ending:
        status = self.child.wait()
        with self.output:
            self.output.seek(0)
            return Ending(status, self.output.read().decode(errors="replace"))


class Commands:
    def __init__(self, folder: Path, placement: Placement) -> None:
        self._folder, self._placement = folder, placement

    def dry_run(self, arguments: Sequence[str], *more: str) -> Ending:
        return self._start([*arguments, *self._placement.flags, "--dry-run", *more]).ending()

    def run(self, commands: Iterable[Sequence[str]]) -> Generator[tuple[int, Ending | None], None, None]:
        """Each command's index, once with None as it starts, and once with its ending.

        They start in order. Each waits until it can have a device for each of its cases, or else all of them.
        """
        waiting = deque((index, words, self._demand(words)) for index, words in enumerate(commands))
        running: dict[int, _Process] = {}
        try:
            while waiting or running:
                while waiting and (slots := _slots_for(waiting[0][2], running.values())):
                    index, words, demand = waiting.popleft()
                    placement = (
                        self._placement.narrowed_to(slots) if len(demand.slots) > 1 else self._placement
                    )
                    running[index] = self._start([*words, *placement.flags])
                    running[index].demand, running[index].slots = demand, slots
                    yield index, None
                time.sleep(_POLL_S)
                for index in [
                    index for index, process in running.items() if process.child.poll() is not None
                ]:
                    yield index, running.pop(index).ending()
        finally:
            _stop([process.child for process in running.values()])

    def _demand(self, arguments: Sequence[str]) -> Demand:
        """A command that cannot be planned gets a turn alone, in which it says why."""
        if self._placement.flags:
            for line in self.dry_run(arguments, "--print-demand").output.splitlines():
                if line.startswith('{"cases"'):
                    return Demand(**json.loads(line))
        return Demand()

    def _start(self, arguments: Sequence[str]) -> _Process:
        output = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `ending`)
        child = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, str(os.getpid()), *arguments],
            cwd=self._folder,
            env={**os.environ, "COMPARE_CACHE": str(cache_root())},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            process_group=0,  # Ctrl-C reaches it once, through us
        )
        return _Process(child, output)


def _slots_for(demand: Demand, running: Iterable[_Process]) -> Sequence[int]:
    """Empty until it can start. The host's work for a GPU entry would disturb the timing of a CPU entry."""
    others = list(running)
    if any((other.demand.on_gpu, other.demand.slots) != (demand.on_gpu, demand.slots) for other in others):
        return ()
    free = [slot for slot in demand.slots if not any(slot in other.slots for other in others)]
    wanted = max(1, min(demand.cases, len(demand.slots)))
    return free[:wanted] if len(free) >= wanted else ()


def _stop(children: list[subprocess.Popen[bytes]]) -> None:
    for child in children:
        child.terminate()
    for child in children:
        try:
            child.wait(_TIDYING_S)
        except subprocess.TimeoutExpired:
            child.kill()
