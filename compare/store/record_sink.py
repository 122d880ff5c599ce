"""Turns a case into the lines of results.jsonl while it is measured."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

from compare.records import CaseResult, Json, Profile, Round


class RecordSink(ABC):
    def __init__(self) -> None:
        self.committed: set[str] = set()
        self.positions: dict[str, int] = {}  # of each case in its run's plan
        self._attempts: dict[str, int] = {}

    @abstractmethod
    def append(self, records: list[Json], durable: bool = False) -> None: ...

    def next_attempt(self, case: str) -> int:
        self._attempts[case] = self._attempts.get(case, 0) + 1
        return self._attempts[case]

    def begin(self, result: CaseResult) -> "CaseWriter":
        """Start a new attempt at a case. It counts once it is committed."""
        return CaseWriter(self, result, self.next_attempt(result.case.name))

    def save(self, result: CaseResult) -> None:
        """Write a case that is already complete."""
        writer = self.begin(result)
        for measurement in result.measurements:
            items: list[Round | Profile] = [*measurement.rounds, *measurement.profiles]
            for item in items:
                writer.add(measurement.backend, item)
        writer.commit()


class Discard(RecordSink):
    """For a measurement that only guides a search."""

    def append(self, records: list[Json], durable: bool = False) -> None:
        """Keeps nothing."""


class CaseWriter:
    """Appends one attempt's records as they are taken."""

    def __init__(self, sink: RecordSink, result: CaseResult, attempt: int) -> None:
        self._sink = sink
        self._result = result
        self._attempt = attempt

    def add(self, backend: str, item: Round | Profile) -> None:
        body: Json = {"backend": backend, "process": item.process, "round": item.index}
        if isinstance(item, Round):
            self._sink.append([self._record("round", body | {"samples_ms": item.samples_ms})])
        else:
            kernels = [vars(kernel) for kernel in item.kernels]
            self._sink.append([self._record("profile", body | {"kernels": kernels})])

    def commit(self, set_aside: Collection[tuple[int, int]] = ()) -> None:
        """`set_aside` holds the process and index of rounds that stay on record, but in no result."""
        result = self._result
        for measurement in result.measurements:
            measurement.rounds = measurement.rounds_without(set_aside)
        backends = [self._record("backend", _without(m, "rounds", "profiles")) for m in result.measurements]
        closing = _without(result, "case", "measurements") | {"problem": vars(result.case)}
        if set_aside:
            closing["set_aside"] = sorted(set_aside)
        if result.case.name in self._sink.positions:
            closing["position"] = self._sink.positions[result.case.name]
        self._sink.append([*backends, self._record("commit", closing)], durable=True)
        self._sink.committed.add(result.case.name)

    def _record(self, kind: str, body: Json) -> Json:
        result = self._result
        where = {
            "case": result.case.name,
            "attempt": self._attempt,
            "host": result.host,
            "device": result.device,
            "device_id": result.device_id,
        }
        return {"type": kind, **where, **body}


def _without(record: Any, *names: str) -> Json:
    return {name: value for name, value in vars(record).items() if name not in names}
