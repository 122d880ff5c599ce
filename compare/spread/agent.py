"""The process that measures on one device for a run that is written elsewhere."""

import re
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from typing import Any

from compare import privacy
from compare.cache import file_hash, key_hash
from compare.devices.machine import Machine
from compare.errors import InputError
from compare.files.shipped import PACKAGE
from compare.measure.run import Options, PlannedRun
from compare.plugins import resolve
from compare.records import Json
from compare.spread.placement import why_not_spreadable
from compare.store.record_sink import RecordSink
from compare.worker.runner import scratch_folder
from compare.worker.serve import Service

_NEWS_EVERY_S = 1.0  # each message wakes processes that share cores with the one being timed


class _LastAttempt(RecordSink):
    """Nothing leaves the agent before the commit, so a lost case leaves no trace."""

    def __init__(self, positions: dict[str, int]) -> None:
        super().__init__()
        self.positions = positions
        self.records: list[Json] = []

    def next_attempt(self, case: str) -> int:
        self.records = []
        return super().next_attempt(case)

    def append(self, records: list[Json], durable: bool = False) -> None:
        self.records += records


class Agent(Service):
    def __init__(self, tell: Callable[[Json], None]) -> None:
        super().__init__(tell)
        self._logs = scratch_folder() / "logs"
        self._told_at = 0.0

    def fingerprint(self) -> str:
        return source_fingerprint()

    def plan(self, order: Json, moved: dict[str, str], lanes: int) -> Json:
        """Build the run as this machine sees it. The answer lets the parent check that all agents agree."""
        machine = Machine(moved, lanes)
        workload: Any = resolve(order["workload"]).from_recipe(order["recipe"], machine)
        run = self._run = PlannedRun(workload, Options(**order["options"]), machine)
        if obstacle := why_not_spreadable(run):
            raise InputError(f"{obstacle} Remove that key.")
        return {
            "info": asdict(run.new_info()),
            "on_gpu": run.uses_gpu,
            "labels": run.labels,
            "switches": privacy.switches({}),
            "found": workload.found_in_planning(),
        }

    def cases(self) -> list[Json]:
        return [vars(case) for case in self._run.cases]

    def open(self, log_prefix: str) -> None:
        self._logs.mkdir()
        self._station = self._run.station(self._logs, self._say, log_prefix)
        self._sink = _LastAttempt(self._run.positions)

    def take_turn(self) -> None:
        self._station.take_turn()

    def measure(self, index: int) -> Json:
        self._station.measure(self._run.cases[index], self._sink, self._report)
        return {"records": self._sink.records, "logs": self._new_logs()}

    def rest(self) -> None:
        self._station.rest()

    def _say(self, text: str) -> None:
        """An agent sees one GPU, as number 0. The parent puts the user's number for it in front."""
        self.tell({"say": re.sub(r"\bGPU 0\b", "this GPU", text)})

    def _report(self, share: float, doing: str) -> None:
        if time.monotonic() - self._told_at > _NEWS_EVERY_S:
            self._told_at = time.monotonic()
            self.tell({"share": share, "doing": doing})

    def _new_logs(self) -> dict[str, str]:
        """Their writers append, so what has been sent can be cut off."""
        found = {}
        for path in self._logs.iterdir():
            with path.open("r+b") as file:
                if text := file.read().decode(errors="replace"):
                    found[path.name] = text
                    file.truncate(0)
        return found


@cache
def source_fingerprint() -> str:
    """Two checkouts of one version number can hold different kernels."""
    return key_hash({str(file.relative_to(PACKAGE)): file_hash(file) for file in PACKAGE.rglob("*.py")})
