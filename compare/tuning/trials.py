"""Screens one problem's solutions: each is checked and briefly timed, in the workers that the engine uses."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from statistics import median
from typing import TypeVar

from compare.errors import StepFailed, Unsupported
from compare.measure.engine import Engine, Progress
from compare.measure.registry import ChosenBackend
from compare.measure.side import Side
from compare.measure.worker_pool import WorkerPool, worker_key
from compare.measure.worker_process import Worker
from compare.ops.tuned.tuned_file import ONLY_SOLUTION
from compare.plugins import entry_of
from compare.records import Case, Status
from compare.tuning.search import search
from compare.tuning.worker import tasks
from compare.worker.serve import Requests

Result = TypeVar("Result")

_BUDGET_SHARE = 0.02  # for each solution
_LEAST_TIMING_S = 0.004


@dataclass
class Trial:
    """A row of search.csv. Without a `sol_id`, it says why the back end has no solution at all."""

    backend: str
    sol_type: str
    sol_id: str
    status: Status
    time_ms: float | None = None
    rel_error: float | None = None
    note: str = ""


def sol_type(searched: ChosenBackend) -> str:
    return ":".join(filter(None, [searched.spec.name, searched.spec.preset]))


def pinned(searched: ChosenBackend, solution: str) -> ChosenBackend:
    """The back end as `-b BACKEND,sol=ID` gives it."""
    spec = searched.spec
    if "sol" in spec.options or "sol" not in searched.backend.keys:
        return searched
    label, text = (f"{words},sol={solution}" for words in (spec.label, spec.text))
    return replace(
        searched, spec=replace(spec, label=label, text=text, options={**spec.options, "sol": solution})
    )


class Screening:
    def __init__(self, engine: Engine, case: Case, progress: Progress) -> None:
        self._engine, self._context, self._case, self._progress = engine, engine.context, case, progress
        self._seconds = max(engine.budget_s * _BUDGET_SHARE, _LEAST_TIMING_S)
        self.trials: list[Trial] = []
        self.tried: dict[str, ChosenBackend] = {}  # by a trial's `backend`
        self.offered = 0

    def run(self, exhaustive: bool, recorded: tuple[str, str] | None) -> None:
        """`recorded` is the tuned file's sol_type and sol_id, which is tried whether or not it is offered."""
        for position, searched in enumerate(self._engine.backends):
            report = partial(self._report, position)
            report(0.0, f"listing the solutions of {searched.spec.label}")
            solutions = self._solutions(searched)
            if not solutions:
                continue
            self.offered += len(solutions)
            report(0.0, f"compiling {searched.spec.label}")
            self._compile(pinned(searched, solutions[0]), solutions)
            search(solutions, partial(self._time_of, searched, solutions, report), exhaustive)
            if recorded and recorded[0] == sol_type(searched):
                self._trial(searched, recorded[1])

    def _report(self, position: int, share: float, doing: str) -> None:
        self._progress((position + share) / len(self._engine.backends), doing)

    def _time_of(
        self,
        searched: ChosenBackend,
        solutions: list[str],
        report: Callable[[float, str], None],
        solution: str,
    ) -> float | None:
        report(solutions.index(solution) / len(solutions), f"trying {searched.spec.label}")
        return self._trial(searched, solution).time_ms

    def _solutions(self, searched: ChosenBackend) -> list[str]:
        side, solutions = self._side(searched), [searched.spec.options.get("sol", ONLY_SOLUTION)]
        if side.ok and pinned(searched, "") is not searched:
            with side.guarded():
                solutions = self._call(side, partial(tasks.list_solutions))
        if side.ok:
            return solutions
        self.trials.append(_trial_of(side, searched, ""))
        return []

    def _compile(self, first: ChosenBackend, solutions: list[str]) -> None:
        """All at once, on every core. If that fails, each one compiles in its own trial, and fails alone."""
        if len(solutions) > 1 and (side := self._side(first)).ok:
            with contextlib.suppress(StepFailed, Unsupported):
                self._call(side, partial(tasks.compile_solutions, solutions=solutions))

    def _trial(self, searched: ChosenBackend, solution: str) -> Trial:
        chosen = pinned(searched, solution)
        label = chosen.spec.label
        if label not in self.tried:
            side, times = self._side(chosen), list[float]()
            if side.ok:
                with self._resting_after(side) as worker:
                    pool = WorkerPool(self._context, [side], fresh=False, alone=False)
                    pool.start(1, lambda loaded: times.extend(self._check_and_time(loaded)))
                    pool.close()
                    # It may have written over the shared operands, or left a graph half captured.
                    if not side.ok and side.measurement.checked != "unchecked":
                        worker.close()
            trial = _trial_of(side, searched, solution)
            trial.time_ms = median(times) if side.ok else None
            self.trials.append(trial)
            self.tried[label] = chosen
        return next(trial for trial in self.trials if trial.backend == label)

    def _check_and_time(self, side: Side) -> list[float]:
        check = side.ask(Requests.check)
        limit = side.error_limit(self._engine.workload.error_floor(self._case, side.precision))
        if fault := side.record_check(check, limit):
            side.mark("wrong", fault)
        elif check.checked == "unchecked":
            side.mark("skipped", "; ".join(["an output that is not checked cannot win", *side.job.notes]))
        if not side.ok:
            return []
        side.ask(Requests.warm_up)
        return side.ask(Requests.round, seconds=self._seconds)

    def _side(self, chosen: ChosenBackend) -> Side:
        workload, spec = self._engine.workload, chosen.spec
        side = Side(spec, workload.side_precision(self._case, spec))
        with side.guarded():
            side.job = chosen.backend.job(
                spec, workload.problem(self._case, spec, self._context), self._context
            )
        return side

    def _call(self, side: Side, task: partial[Result]) -> Result:
        """In the side's own worker, on its runner and config."""
        arguments = {"runner": side.job.runner, "config": side.job.config, **task.keywords}
        with self._resting_after(side) as worker:
            return worker.ask(Requests.call, entry=entry_of(task.func), arguments=arguments)

    @contextlib.contextmanager
    def _resting_after(self, side: Side) -> Iterator[Worker]:
        """On a CPU, a worker's idle threads would spin while the next one is timed."""
        worker = self._context.worker(worker_key(side), "providers", side.spec)
        try:
            yield worker
        finally:
            if not side.job.facts.get("on_gpu"):
                worker.pause()


def _trial_of(side: Side, searched: ChosenBackend, solution: str) -> Trial:
    measured = side.measurement
    note = "" if side.ok else measured.notes[0]
    return Trial(
        side.spec.label, sol_type(searched), solution, measured.status, None, measured.rel_error, note
    )
