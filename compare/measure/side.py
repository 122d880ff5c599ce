"""One back end on one case, from the parent's point of view."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Concatenate

from compare.errors import StepFailed, StepTimeout, Unsupported
from compare.measure.backend import Job
from compare.measure.spec import Spec
from compare.measure.worker_process import Worker
from compare.records import CHECK_FACT, UNCHECKED_FACT, CheckFacts, Measurement, Status
from compare.worker.messages import Arguments, Reply, request_for
from compare.worker.runner import Check
from compare.worker.serve import Requests

SideMethod = Callable[Concatenate[Requests, str, Arguments], Reply]


class SharedWorkerLost(Exception):
    """A worker that held several sides died, so it is unknown which of them is to blame."""


class Side:
    job: Job
    worker: Worker  # the one whose turn it is to be timed

    def __init__(self, spec: Spec, precision: str) -> None:
        self.spec = spec
        self.precision = precision
        self.measurement = Measurement(spec.label, facts={"precision": precision})
        self.shares_worker = False
        self.fault = ""  # why it is wrong, while it is still being timed
        self.call_s = 0.0
        self.is_profiling = False  # a failure then costs its kernel times, and leaves its timing valid
        self.profiler_failed = self.is_described = False
        self.host_bytes = 0
        self.device_memory: tuple[int, int] | None = None  # held and free, once warm

    @property
    def ok(self) -> bool:
        return self.measurement.status == "ok"

    @property
    def is_active(self) -> bool:
        """Whether the step that the engine is at still concerns it."""
        return self.ok and not (self.is_profiling and self.profiler_failed)

    @property
    def is_external(self) -> bool:
        return self.measurement.facts.get("timer") == "external"

    def error_limit(self, workload_floor: float) -> float:
        """The user's own, or else the job's, or else the workload's."""
        return self.spec.error_floor or self.job.error_floor or workload_floor

    def record_check(self, check: Check, limit: float) -> str:
        """Returns why its output is wrong, if it is."""
        measurement = self.measurement
        measurement.checked, measurement.rel_error = check.checked, check.rel_error
        measurement.agreement_pct, measurement.cosine = check.agreement_pct, check.cosine
        self.note(*filter(None, [check.note]))
        if check.checked == "unchecked" and (why := check.note if self.spec.check else "it has check=off"):
            measurement.facts[UNCHECKED_FACT] = why
            if self.spec.check and self.spec.model:
                measurement.variations = ["it runs another file, whose outputs nothing compared"]
        if not check.fault and check.rel_error is not None:
            measurement.facts[CHECK_FACT] = CheckFacts(limit=limit, worst=check.worst, rows=check.rows)
        return fault_of(check, limit)

    def send(
        self, method: SideMethod[Arguments, Any], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> None:
        self.worker.send(request_for(method, (self.spec.label, *args), kwargs))

    def ask(
        self, method: SideMethod[Arguments, Reply], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Reply:
        """Run a method of `Requests` on this side's runner."""
        return self.worker.ask(method, self.spec.label, *args, **kwargs)

    def mark(self, status: Status, reason: str) -> None:
        if self.ok:
            self.measurement.status = status
            self.measurement.notes.insert(0, reason)

    def note(self, *notes: str) -> None:
        self.measurement.notes += [
            note for note in dict.fromkeys(notes) if note not in self.measurement.notes
        ]

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Turns a failure into this side's status, so that the others go on."""
        try:
            yield
        except Unsupported as error:
            self._fail("skipped", error)
        except StepFailed as error:
            if self.shares_worker and not self.worker.alive:
                raise SharedWorkerLost from error
            self._fail("timeout" if isinstance(error, StepTimeout) else "failed", error)

    def _fail(self, status: Status, error: Exception) -> None:
        if not self.is_profiling:
            self.mark(status, str(error))
        elif not self.profiler_failed:
            self.profiler_failed = True
            lost = "kernel times from fewer rounds" if self.measurement.profiles else "no kernel times"
            self.note(f"{lost}, since its profiler failed: {error}")


def fault_of(check: Check, limit: float) -> str:
    """Why the output is wrong; empty if it is not."""
    if check.fault or check.rel_error is None:
        return check.fault
    if not check.rel_error <= limit:
        where = f"; the worst is {check.worst}" if check.worst else ""
        return (
            f"its relative error is {check.rel_error:.3g}, over the limit of {limit:.3g} "
            f"(check=NUMBER sets another){where}"
        )
    if not check.needs <= limit:
        return f"{check.finding}: too much for the limit of {limit:.3g} (check={check.needs * 1.01:.3g} accepts it)"
    return ""
