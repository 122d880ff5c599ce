"""The process that measures on one device for a run that is written elsewhere."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from compare import privacy
from compare.cache import file_hash, key_hash
from compare.devices.machine import Machine
from compare.errors import InputError
from compare.files.shipped import PACKAGE
from compare.measure.run import Options, PlannedRun
from compare.measure.workload import Workload
from compare.plugins import resolve
from compare.records import Case, Json, RunInfo
from compare.spread.placement import why_not_spreadable
from compare.store.record_sink import RecordSink
from compare.worker.messages import News, Service
from compare.worker.runner import scratch_folder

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


@dataclass
class Order:
    """All that an agent needs to plan the run again."""

    workload: str  # "package.module:Class"
    recipe: Mapping[str, Any]
    options: Options


@dataclass
class Plan:
    """The run as an agent's machine sees it, by which the parent checks that all agents agree."""

    info: RunInfo
    uses_gpu: bool
    labels: list[str]
    switches: dict[str, str]
    found: Mapping[str, Any]


@dataclass
class Measured:
    records: list[Json]
    logs: dict[str, str]  # what each has gained, by its name


class Agent(Service):
    role = "agent"

    def __init__(self, tell: Callable[[News], None]) -> None:
        super().__init__(tell)
        self._logs = scratch_folder() / "logs"
        self._told_at = 0.0

    def fingerprint(self) -> str:
        return source_fingerprint()

    def plan(self, order: Order, moved: dict[str, str], cases_at_once: int) -> Plan:
        machine = Machine(moved, cases_at_once)
        workload: Workload[Any] = resolve(order.workload).from_recipe(order.recipe, machine)
        run = self._run = PlannedRun(workload, order.options, machine)
        if obstacle := why_not_spreadable(run):
            raise InputError(f"{obstacle} Remove that key.")
        return Plan(
            run.new_info(), run.uses_gpu, run.labels, privacy.switches({}), workload.found_in_planning()
        )

    def cases(self) -> list[Case]:
        return self._run.cases

    def open(self, log_prefix: str) -> None:
        self._logs.mkdir()
        # It sees one GPU, as number 0. The parent puts the user's number for it in front of what is said.
        self._run.devices = [replace(device, gpu_title="this GPU") for device in self._run.devices]
        self._session = self._run.new_session(self._logs, lambda text: self.tell(News(text)), log_prefix)
        self._sink = _LastAttempt(self._run.positions)

    def take_turn(self) -> None:
        self._session.take_turn()

    def measure(self, index: int) -> Measured:
        self._session.measure(self._run.cases[index], self._sink, self._report)
        return Measured(self._sink.records, self._new_logs())

    def rest(self) -> None:
        self._session.rest()

    def _report(self, share: float, doing: str) -> None:
        if time.monotonic() - self._told_at > _NEWS_EVERY_S:
            self._told_at = time.monotonic()
            self.tell(News(doing, share))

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
