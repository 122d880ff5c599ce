"""A search as a run. Its heats are a run of their own in search/, and the last of them is this run's one case."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, replace

from compare.accuracy.limits import Limits
from compare.analysis.results import analyse_case
from compare.choose.heats import CUT_SHORT_FACT, FINAL, OUT_OF_TIME_FACT, Heat, Heats
from compare.choose.search import Decision, Search
from compare.choose.view import FACT, Choice, sentence
from compare.devices.machine import Machine
from compare.errors import InputError
from compare.measure.context import Context
from compare.measure.registry import backend_for, known_backends
from compare.measure.run import BaseRun, Options, RunProgress, Say
from compare.measure.schedule import PATIENCE_S
from compare.model import keep_float
from compare.model.shipping import try_to_ship
from compare.model.workload import ModelWorkload
from compare.records import VIEW_FACT, CaseResult, RunInfo
from compare.store.run_folder import RunFolder, is_run_folder, read_run

_SEARCH_SHARE = 0.6  # of --time-limit; the rest is for the final
_FINAL_SHARE = 0.1  # of it, for that one's timed rounds


class ChoiceRun(BaseRun):
    def __init__(
        self, model: ModelWorkload, options: Options, limits: Limits, time_limit_s: float | None,
        place: Callable[[Heats, Options], BaseRun],
    ) -> None:  # fmt: skip
        """`place` plans a run on the devices that the user chose."""
        if options.only_cases:
            raise InputError("a search has one case. Remove --case, and narrow it with -b.")
        self.workload = self._heats = Heats(model, options.backends, options.precisions, limits)
        self.options, self._time_limit_s = options, time_limit_s
        self._plan = lambda: place(self._heats, replace(options, backends=(), precisions=()))
        self._whole = whole = self._plan()
        self.cases, self.labels, self.uses_gpu, self.slots = (
            whole.cases,
            whole.labels,
            whole.uses_gpu,
            whole.slots,
        )
        assert self._heats.space
        self.space, self._info = self._heats.space, whole.new_info()
        self._was_short_of_time = False

    def new_info(self) -> RunInfo:
        return self._info

    def measure(self, folder: RunFolder, progress: RunProgress, say: Say) -> None:
        if folder.committed:
            return
        path, heats = folder.path / "search", self._heats
        info = replace(
            self._info, id=f"{self._info.id}-search", settings=self._info.settings | {"case_count": 0}
        )
        with (
            RunFolder.resume(path, info) if is_run_folder(path) else RunFolder.create(path, info, "") as steps
        ):
            steps.committed -= {result.case.name for result in read_run(path).results if _lacked_time(result)}

            def measure(wanted: Sequence[Heat]) -> list[CaseResult]:
                def show(index: int, share: float, doing: str) -> None:
                    progress(0, 0.0, f"{wanted[index].name}: {doing}")

                heats.heats = wanted
                if any(heat.name not in steps.committed for heat in wanted):
                    self._plan().measure(steps, show, say)
                results = {result.case.name: result for result in read_run(path).results}
                self._was_short_of_time |= any(_lacked_time(results[heat.name]) for heat in wanted)
                return [results[heat.name] for heat in wanted]

            search = Search(
                self.space, heats.limits, self._final(), self.options.tolerance_pct, measure, _can_mix
            )
            decision = search.run()
        with closing(Context(Machine(), folder.logs, self.options.timeout_s, say)) as context:
            folder.save(self._result(search, decision, folder, context))

    def _final(self) -> Heat:
        budget_s, limit_s = self._info.settings["budget_s"], self._time_limit_s
        if limit_s:
            return Heat(
                FINAL, (), min(budget_s, _FINAL_SHARE * limit_s), time.time() + _SEARCH_SHARE * limit_s
            )
        return Heat(FINAL, (), budget_s, patience_s=0 if self.options.budget_s else PATIENCE_S / 3)

    def _result(self, search: Search, decision: Decision, folder: RunFolder, context: Context) -> CaseResult:
        trials, heats, case = search.trials, self._heats, self.cases[0]
        choice = Choice(
            trials=[asdict(trial) for trial in trials.values()],
            chosen=decision.chosen and trials[decision.chosen].spec,
            level_with=decision.level_with and trials[decision.level_with].spec,
            limits=str(heats.limits),
            max_error=heats.limits.max_error,
            was_short_of_time=self._was_short_of_time,
            held_out="",
            shipped="",
        )
        result = replace(
            decision.final, case=case, facts=decision.final.facts | {VIEW_FACT: FACT, FACT: choice}
        )
        if decision.chosen:
            try:
                heats.model_case = case
                (side,) = heats.sides([decision.chosen], context.machine)
                heats.model.cases([str(side.spec.precision)], [side.spec], self.uses_gpu)
            except InputError as error:  # the cluster has what this machine lacks
                choice["shipped"] = f"There is no ship/: {error}"
                return result
            problem = heats.problem(case, side.spec, context)
            choice["held_out"] = problem.calibration.held_out()
            said = sentence(analyse_case(result, self.options.tolerance_pct))
            choice["shipped"] = try_to_ship(side, problem, context, folder.path, [said])
        return result


def _lacked_time(result: CaseResult) -> bool:
    timed_out = any(side.status == "timeout" for side in result.measurements)
    return bool(result.facts.get(OUT_OF_TIME_FACT) or (timed_out and result.facts.get(CUT_SHORT_FACT)))


def _can_mix(config: str) -> bool:
    backend = backend_for(config, known_backends(Heats.kind, Heats.backends))
    return keep_float.KEY in backend.keys and f",{keep_float.KEY}=" not in config
