"""Measures one case: plan, check, time in paired rounds, profile, commit."""

import random
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from typing import Any

from compare import privacy
from compare.analysis.statistics import MIN_PROCESSES
from compare.devices.watch import GpuWatch
from compare.errors import StepFailed
from compare.measure import schedule
from compare.measure.contention import Contention
from compare.measure.context import Context
from compare.measure.registry import ChosenBackend
from compare.measure.side import SharedWorkerLost, Side
from compare.measure.worker_pool import WorkerPool
from compare.measure.workload import Workload
from compare.records import (
    CORE_WAIT_FACT,
    GPU_FACT,
    Case,
    CaseResult,
    Kernel,
    Measurement,
    Profile,
    Round,
)
from compare.store.record_sink import CaseWriter, RecordSink
from compare.worker.runner import Check
from compare.worker.serve import Requests

Progress = Callable[[float, str], None]  # the share of the case that is done, and what is happening

_MOST_LIMIT = 0.65  # under which an output that is no better than zeros still fails
_LOADED = 0.2  # the share of a case's progress bar that loading and checking take


class Engine:
    def __init__(
        self,
        workload: Workload[Any],
        backends: Sequence[ChosenBackend],
        context: Context,
        budget_s: float,
        tolerance_pct: float,
    ) -> None:
        self.workload = workload
        self.backends = backends
        self.context = context
        self.budget_s = budget_s
        self.tolerance_pct = tolerance_pct

    def new_result(self, case: Case, measurements: list[Measurement]) -> CaseResult:
        """Named after the baseline's device, until a runner gives its own name for it."""
        result = CaseResult(case, measurements, self.context.machine.host)
        for device in self.context.devices[:1]:
            result.device, result.device_id = device.full_name, device.id
        return result

    def measure(self, case: Case, folder: RecordSink, progress: Progress) -> CaseResult:
        try:
            return _Attempt(self, case, folder, progress, alone=False).run()
        except SharedWorkerLost:
            self.context.close()
            return _Attempt(self, case, folder, progress, alone=True).run()


class _Attempt:
    def __init__(
        self, engine: Engine, case: Case, folder: RecordSink, progress: Progress, alone: bool
    ) -> None:
        self._engine = engine
        self._workload = engine.workload
        self._context = engine.context
        self._progress = progress
        self._sides = [Side(c.spec, engine.workload.side_precision(case, c.spec)) for c in engine.backends]
        self._result = engine.new_result(case, [side.measurement for side in self._sides])
        self._writer: CaseWriter = folder.begin(self._result)
        self._pool = WorkerPool(self._context, self._sides, self._workload.fresh_processes, alone)
        self._orders_rng = random.Random()
        self._contention = Contention()

    def run(self) -> CaseResult:
        self._plan_jobs()
        self._pool.start(schedule.planned_processes(self._engine.budget_s), self._check_and_warm_up)
        if self._pool.sides:
            self._result.device = self._pool.sides[0].measurement.facts["device"]
            self._time_and_profile()
        self._pool.close()
        self._writer.commit(set_aside=self._contention.to_set_aside())
        return self._result

    def _plan_jobs(self) -> None:
        self._progress(0.0, "preparing")
        for side, chosen in zip(self._sides, self._engine.backends, strict=True):
            with side.guarded():
                problem = self._workload.problem(self._result.case, side.spec, self._context)
                side.job = chosen.backend.job(side.spec, problem, self._context)
                side.note(*side.job.notes)
                side.measurement.facts |= {"switches": privacy.switches(side.spec.env), **side.job.facts}
        try:
            self._workload.annotate(self._result, self._context)
        except StepFailed as error:
            if self._pool.sides:
                self._result.notes.append(f"some facts about this case are missing: {error}")
        self._context.close_helpers()
        self._progress(_LOADED / 4, "loading")

    def _check_and_warm_up(self, side: Side) -> None:
        self._progress(
            _LOADED * (1 + self._sides.index(side) / len(self._sides)) / 2, f"checking {side.spec.label}"
        )
        check = side.ask(Requests.check) if side.spec.check else Check(checked="unchecked")
        if fault := side.record_check(check, self._error_limit(side)):
            side.mark("wrong", fault)
            return
        was_warm_up = (
            side.measurement.facts["timer"] == "host" and (check.call_s or 0) > schedule.SLOW_CALL_S / 10
        )
        warm = side.ask(Requests.warm_up, call_s=check.call_s if was_warm_up else None)
        side.call_s, side.device_memory = warm.call_s, warm.device_memory

    def _error_limit(self, side: Side) -> float:
        limit = side.error_limit(self._workload.error_floor(self._result.case, side.precision))
        baseline = self._sides[0]
        comparable = side is not baseline and baseline.ok and baseline.precision == side.precision
        if not (comparable and self._workload.judge_against_baseline and side.spec.error_floor is None):
            return limit
        # A baseline that was let through by a limit of its own must not carry others along.
        return max(limit, min(2 * (baseline.measurement.rel_error or 0.0), 2 * limit, _MOST_LIMIT))

    def _time_and_profile(self) -> None:
        pool, sides = self._pool, self._pool.sides
        # Each launch of an external program is a new process already.
        self._each_round_is_a_process = all(side.is_external for side in sides)
        fresh = self._workload.fresh_processes and not (self._each_round_is_a_process or pool.taking_turns)
        self._each_round_is_a_process |= pool.taking_turns
        if pool.in_one_process and not any(side.is_external for side in sides):
            self._result.design = "shared"
        if pool.taking_turns:
            self._result.notes.append(
                "the back ends do not fit in memory together, so each was loaded for its turn"
            )
        plan = schedule.plan(self._engine.budget_s, [side.call_s for side in sides], fresh)
        rounds = None
        gpus = {device_id: GpuWatch(sensors) for device_id, sensors in self._context.sensors.items()}
        for process in range(plan.processes):
            if process:
                pool.replace_processes()
            with ExitStack() as watches:
                for gpu in gpus.values():
                    watches.enter_context(gpu.watching(lambda: self._context.pids))
                rounds = self._time(plan, process, rounds)
            self._profile(plan, process)
            if not pool.sides or (process + 1 >= MIN_PROCESSES and self._is_precise(self._result.design)):
                break
        self._record_disturbances(gpus)

    def _record_disturbances(self, gpus: dict[str, GpuWatch]) -> None:
        if shares := self._contention.shares():
            self._result.facts[CORE_WAIT_FACT] = shares
        self._result.notes += filter(None, [self._contention.note()])
        for device_id, gpu in gpus.items():
            self._result.facts.setdefault(GPU_FACT, {})[device_id] = gpu.facts()
            self._result.notes += gpu.warnings()

    def _time(self, plan: schedule.Schedule, process: int, rounds: int | None) -> int | None:
        """The first undisturbed process finds how many rounds are needed. The others repeat it, to weigh alike."""
        sides = self._pool.sides
        orders = schedule.balanced_orders(len(sides), self._orders_rng)
        started, done = time.perf_counter(), 0
        while self._pool.sides:
            for position in next(orders):
                self._time_round(sides[position], plan, process, done)
            done += 1
            spent_s = time.perf_counter() - started
            share = (
                done / rounds if rounds else min(spent_s / plan.budget_per_process_s, done / plan.min_rounds)
            )
            self._report(plan, process, 0.7 * min(share, 1), "timing")
            if done % 2 or done < (rounds or plan.min_rounds):
                continue
            # Stop where the budget is nearest: two more rounds would overshoot it by more than one.
            out_of_time = spent_s * (done + 1) / done > plan.budget_per_process_s
            clean = done - self._contention.crowded_in(process)
            if out_of_time or (clean >= rounds if rounds else self._is_precise("shared")):
                break
        self._result.timing_s += time.perf_counter() - started
        return rounds or (None if self._contention.crowded_in(process) else done)

    def _time_round(self, side: Side, plan: schedule.Schedule, process: int, index: int) -> None:
        if not side.ok:
            return
        turn = (index if self._each_round_is_a_process else process), index
        is_watched = side.measurement.facts["timer"] == "host" and not self._pool.taking_turns
        with side.guarded(), self._pool.turn(side):
            with (
                self._contention.watching(side.spec.label, side.worker.pid, turn)
                if is_watched
                else nullcontext()
            ):
                round_ = Round(*turn, side.ask(Requests.round, seconds=plan.round_s))
            side.measurement.rounds.append(round_)
            self._writer.add(side.spec.label, round_)

    def _profile(self, plan: schedule.Schedule, process: int) -> None:
        pool, sides = self._pool, self._pool.sides
        self._report(plan, process, 0.7, "profiling")
        if not pool.taking_turns:
            pool.ask_all(Requests.start_profiling)
        rounds = plan.profile_rounds_in(process)
        if sides and all(side.is_external for side in sides):
            rounds = len(sides[0].measurement.rounds)  # they hand out the profiles of the launches they made
        orders = schedule.balanced_orders(len(sides), self._orders_rng)
        for index in range(rounds):
            for position in next(orders):
                self._profile_round(sides[position], plan, process, index, is_last=index == rounds - 1)

    def _profile_round(
        self, side: Side, plan: schedule.Schedule, process: int, index: int, is_last: bool
    ) -> None:
        if not side.ok:
            return
        with side.guarded(), self._pool.turn(side, profiling=True):
            calls = schedule.profiled_calls(plan.round_s, side.call_s)
            self._keep_profile(side, process, index, side.ask(Requests.profile, calls))
            deferred = side.ask(Requests.deferred_profiles) if is_last or self._pool.taking_turns else []
            for earlier, kernels in enumerate(deferred, index + 1 - len(deferred)):
                self._keep_profile(side, process, earlier, kernels)
            if is_last and process == 0:
                self._describe(side)

    def _keep_profile(self, side: Side, process: int, index: int, kernels: list[Kernel]) -> None:
        if kernels:
            profile = Profile(index if self._each_round_is_a_process else process, index, kernels)
            side.measurement.profiles.append(profile)
            self._writer.add(side.spec.label, profile)

    def _describe(self, side: Side) -> None:
        description = side.ask(Requests.describe)
        side.note(*description.notes)
        side.measurement.facts |= description.facts
        side.measurement.columns |= description.columns

    def _is_precise(self, design: str) -> bool:
        aside = self._contention.to_set_aside()
        rounds = [side.measurement.rounds_without(aside) for side in self._pool.sides]
        return not rounds or schedule.is_precise(rounds, self._engine.tolerance_pct, design)

    def _report(self, plan: schedule.Schedule, process: int, share: float, doing: str) -> None:
        self._progress(_LOADED + (1 - _LOADED) * (process + share) / plan.processes, doing)
