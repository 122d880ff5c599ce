"""Measures one case: plan, check, time in paired rounds, profile, commit."""

import random
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from compare import privacy
from compare.analysis.metrics import Readings, add_samples
from compare.analysis.statistics import MIN_PROCESSES
from compare.devices.device import Device
from compare.devices.sensors import Sensors
from compare.devices.watch import GpuWatch
from compare.errors import StepFailed
from compare.measure import schedule
from compare.measure.contention import Contention
from compare.measure.context import Context
from compare.measure.regimes import REGIMES, Pacing, Rested, sample_sustained
from compare.measure.registry import ChosenBackend
from compare.measure.side import SharedWorkerLost, Side, fault_of
from compare.measure.worker_pool import WorkerPool
from compare.measure.workload import Workload
from compare.records import (
    CORE_WAIT_FACT,
    GPU_FACT,
    METHOD,
    METHOD_FACT,
    REGIME_FACT,
    TIME_WRONG_FACT,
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


@dataclass
class Engine:
    workload: Workload[Any]
    backends: Sequence[ChosenBackend]
    context: Context
    budget_s: float
    tolerance_pct: float
    regime: str = Rested.regime
    patience_s: float = (
        0.0  # how long timing may go on past the budget, while an interval is too wide to be of use
    )
    time_wrong: bool = False
    screens: bool = False  # one process a side and no profile: enough for a search to drop a clear loser

    def new_result(self, case: Case, measurements: list[Measurement]) -> CaseResult:
        """Named after the baseline's device, until a runner gives its own name for it."""
        result = CaseResult(case, measurements, self.context.machine.host, facts={METHOD_FACT: METHOD})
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
        self._pacing = REGIMES[engine.regime]() if self._context.uses_gpu else Pacing()

    def run(self) -> CaseResult:
        self._plan_jobs()
        processes = 1 if self._engine.screens else schedule.planned_processes(self._engine.budget_s)
        self._pool.start(processes, self._check_and_warm_up)
        if self._pool.sides:
            self._result.device = self._pool.sides[0].measurement.facts["device"]
            self._time_and_profile()
        self._pool.close()
        for side in self._sides:
            if side.fault:
                side.mark("wrong", side.fault)
            if self._engine.time_wrong and side.measurement.status == "wrong":
                side.measurement.facts[TIME_WRONG_FACT] = True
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
        side.fault = side.record_check(check, self._error_limit(side))
        if side.fault and not self._engine.time_wrong:
            side.mark("wrong", side.fault)
            return
        was_warm_up = (
            side.measurement.facts["timer"] == "host" and (check.call_s or 0) > schedule.SLOW_CALL_S / 10
        )
        fresh = self._workload.fresh_processes
        warm = side.ask(
            Requests.warm_up,
            call_s=check.call_s if was_warm_up else None,
            is_unused=fresh and not side.spec.check,
            keeps_calls=fresh,
        )
        side.call_s, side.device_memory = warm.call_s, warm.device_memory

    def _error_limit(self, side: Side) -> float:
        limit = side.error_limit(self._workload.error_floor(self._result.case, side.precision))
        baseline = self._sides[0]
        comparable = side is not baseline and baseline.ok and baseline.precision == side.precision
        if (
            not (comparable and self._workload.judge_against_baseline and side.spec.error_floor is None)
            or baseline.fault
        ):
            return limit
        # A baseline that was let through by a limit of its own must not carry others along.
        return max(limit, min(2 * (baseline.measurement.rel_error or 0.0), 2 * limit, _MOST_LIMIT))

    def _time_and_profile(self) -> None:
        pool, sides = self._pool, self._pool.sides
        # Each launch of an external program is a new process already.
        self._each_round_is_a_process = all(side.is_external for side in sides)
        fresh = self._workload.fresh_processes and not (self._each_round_is_a_process or pool.taking_turns)
        fresh &= not self._engine.screens
        self._each_round_is_a_process |= pool.taking_turns
        if pool.in_one_process and not any(side.is_external for side in sides):
            self._result.design = "shared"
        if pool.taking_turns:
            self._result.notes.append(
                "the back ends do not fit in memory together, so each was loaded for its turn"
            )
        plan = schedule.plan(self._engine.budget_s, [side.call_s for side in sides], fresh)
        for side in sides:
            # Another program runs its own loop, at whatever clock that comes to.
            if self._pacing.regime and not side.is_external and self._device_of(side).kind != "cpu":
                side.measurement.facts[REGIME_FACT] = self._pacing.regime
        rounds, started = None, time.perf_counter()
        gpus = {device_id: GpuWatch(sensors) for device_id, sensors in self._context.sensors.items()}
        for process in count():
            if process:
                pool.replace_processes()
            self._heat()
            with ExitStack() as watches:
                for gpu in gpus.values():
                    watches.enter_context(gpu.watching(lambda: self._context.pids))
                rounds = self._time(plan, process, rounds)
            if self._workload.fresh_processes and not pool.taking_turns:
                self._read_costs(process)
                if process == 0 and not self._engine.screens:
                    self._sample_sustained()
            if not self._engine.screens:
                self._profile(plan, process)
            if not self._needs_another_process(plan, process + 1, fresh, time.perf_counter() - started):
                break
        self._record_disturbances(gpus)

    def _needs_another_process(self, plan: schedule.Schedule, done: int, fresh: bool, spent_s: float) -> bool:
        design, patience_s = self._result.design, self._engine.patience_s
        if not self._pool.sides:
            return False
        if done < plan.processes:
            return done < MIN_PROCESSES or not self._is_precise(design)
        has_time = fresh and spent_s * (done + 0.5) / done < patience_s
        return has_time and not self._is_precise(design, 2 * schedule.USEFUL_WIDTH_PCT)

    def _heat(self) -> None:
        for side in [] if self._pool.taking_turns else self._pool.sides[:1]:
            with side.guarded(), self._pool.turn(side):
                self._pacing.begin(side)

    def _read_costs(self, process: int) -> None:
        """Before any profiler adds its own. Another program's costs are not those of our worker."""
        for side in self._pool.sides:
            if side.is_external:
                add_samples(
                    side.measurement, (process, 0), Readings(None if process else side.job.cold_build_s)
                )
                continue
            with side.guarded(), self._pool.turn(side):
                readings = Readings(**vars(side.ask(Requests.costs, process == 0)))
                if self._device_of(side).kind != "cpu":
                    readings = replace(readings, peak_bytes=self._device_bytes(side))
                add_samples(side.measurement, (process, 0), readings)

    def _device_bytes(self, side: Side) -> int | None:
        """Runtimes keep their pools, so it is also the peak. A container may hide our ids from the driver."""
        sensors = self._sensors_of(side)
        by_driver = sensors.held_bytes(side.worker.pid) if sensors else None
        return by_driver or (side.device_memory[0] if side.device_memory else None)

    def _sample_sustained(self) -> None:
        """Before any profiler is started, which would slow later launches."""
        if isinstance(self._pacing, Rested) and self._engine.budget_s >= schedule.SUSTAINED_FROM_BUDGET_S:
            sensors = {
                side: self._sensors_of(side)
                for side in self._pool.sides
                if REGIME_FACT in side.measurement.facts
            }
            self._progress(_LOADED, "timing under sustained load")
            sample_sustained(sensors, self._pool, self._orders_rng)
            self._pacing.rest_after(busy_s=0.3)

    def _device_of(self, side: Side) -> Device:
        """A tuner's finalists outnumber the run's sides, and share its device."""
        devices = self._context.devices
        return devices[self._sides.index(side) if len(devices) == len(self._sides) else 0]

    def _sensors_of(self, side: Side) -> Sensors | None:
        return self._context.sensors.get(self._device_of(side).id) if self._context.uses_gpu else None

    def _record_disturbances(self, gpus: dict[str, GpuWatch]) -> None:
        if shares := self._contention.shares():
            self._result.facts[CORE_WAIT_FACT] = shares
        self._result.notes += filter(None, [self._contention.note()])
        # What the limit did to a rested run is in its times only if those rounds had to be kept.
        is_harmless = self._pacing.held_back <= self._contention.to_set_aside() and all(
            REGIME_FACT in side.measurement.facts for side in self._pool.sides
        )
        for device_id, gpu in gpus.items():
            self._result.facts.setdefault(GPU_FACT, {})[device_id] = gpu.facts()
            self._result.notes += gpu.warnings(expects_power_limit=is_harmless)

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
        seconds = self._pacing.round_s(plan.round_s)
        with side.guarded(), self._pool.turn(side), self._pacing.turn(side, seconds):
            with (
                self._contention.watching(side.spec.label, side.worker.pid, turn)
                if is_watched
                else nullcontext()
            ):
                round_ = Round(*turn, self._pacing.time_round(side, seconds, self._sensors_of(side), turn))
            if REGIME_FACT in side.measurement.facts:
                self._contention.count(
                    turn, turn in self._pacing.held_back, "the GPU reached its power limit"
                )
            side.measurement.rounds.append(round_)
            self._writer.add(side.spec.label, round_)

    def _profile(self, plan: schedule.Schedule, process: int) -> None:
        pool, sides = self._pool, self._pool.sides
        self._report(plan, process, 0.7, "profiling")
        for side in sides:
            side.is_profiling = True
        if not pool.taking_turns:
            pool.ask_all(Requests.start_profiling)
        rounds = plan.profile_rounds_in(process)
        if sides and all(side.is_external for side in sides):
            rounds = len(sides[0].measurement.rounds)  # they hand out the profiles of the launches they made
        orders = schedule.balanced_orders(len(sides), self._orders_rng)
        for index in range(rounds):
            for position in next(orders):
                self._profile_round(sides[position], plan, process, index, is_last=index == rounds - 1)
        for side in sides:
            side.is_profiling = False
            if side.ok and side.worker.alive and not side.is_described and not pool.taking_turns:
                with side.guarded(), pool.turn(side):
                    self._describe(side)

    def _profile_round(
        self, side: Side, plan: schedule.Schedule, process: int, index: int, is_last: bool
    ) -> None:
        if not side.is_active:
            return
        with side.guarded(), self._pool.turn(side, profiling=True):
            calls = self._pacing.profiled_calls(plan.round_s, side.call_s)
            with self._pacing.turn(side, 2 * calls * side.call_s):
                self._keep_profile(side, process, index, side.ask(Requests.profile, calls))
            deferred = side.ask(Requests.deferred_profiles) if is_last or self._pool.taking_turns else []
            for earlier, kernels in enumerate(deferred, index + 1 - len(deferred)):
                self._keep_profile(side, process, earlier, kernels)
            if is_last and not side.is_described:
                side.is_profiling = False  # what the profile proves can fail it
                self._describe(side)
                self._check_again(side)

    def _check_again(self, side: Side) -> None:
        check = side.ask(Requests.recheck) if side.spec.check else None
        if check and (fault := fault_of(check, self._error_limit(side))):
            side.measurement.rel_error = check.rel_error
            side.mark("wrong", f"after timing, on fresh values: {fault}")

    def _keep_profile(self, side: Side, process: int, index: int, kernels: list[Kernel]) -> None:
        if kernels:
            profile = Profile(index if self._each_round_is_a_process else process, index, kernels)
            side.measurement.profiles.append(profile)
            self._writer.add(side.spec.label, profile)

    def _describe(self, side: Side) -> None:
        side.is_described = True
        description = side.ask(Requests.describe)
        side.note(*description.notes)
        side.measurement.facts |= description.facts
        side.measurement.columns |= description.columns

    def _is_precise(self, design: str, tolerance_pct: float | None = None) -> bool:
        aside = self._contention.to_set_aside()
        rounds = [side.measurement.rounds_without(aside) for side in self._pool.sides]
        return not rounds or schedule.is_precise(rounds, tolerance_pct or self._engine.tolerance_pct, design)

    def _report(self, plan: schedule.Schedule, process: int, share: float, doing: str) -> None:
        self._progress(_LOADED + (1 - _LOADED) * min((process + share) / plan.processes, 0.99), doing)
