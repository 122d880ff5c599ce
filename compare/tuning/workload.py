"""Tuning as a workload: each problem is one case, which is searched and then confirmed by the engine."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, TypedDict

from compare.analysis.results import analyse_case
from compare.devices.machine import Machine
from compare.errors import InputError
from compare.measure.context import Context
from compare.measure.engine import Engine, Progress
from compare.measure.registry import Backends, ChosenBackend, backend_for, choose_backends, known_backends
from compare.measure.run_files import RunFiles
from compare.measure.spec import Spec
from compare.measure.workload import Workload
from compare.ops.backends import CustomFunction
from compare.ops.registry import workload_of
from compare.ops.tuned.arch import arch_of, compute_units_of
from compare.ops.tuned.backend import Tuned
from compare.ops.tuned.tuned_file import Entry, TunedFile
from compare.ops.workload import OpRecipe, OpWorkload
from compare.records import Case, CaseResult, Json, Measurement
from compare.store.record_sink import RecordSink
from compare.tuning.trials import Screening, Trial
from compare.tuning.winners import finalists, solution_of, winner_of
from compare.worker.runner import scratch_folder

_LEAST_BUDGET_S = 0.2  # a sweep's share may be too short to part close finalists
_TUNED_FILE = "the tuned file"
_SEARCH_SHARE = 0.7  # of a case's progress bar


class TuningRecipe(TypedDict):
    kind: str
    op: OpRecipe
    file_name: str
    arguments: tuple[float, bool, bool, list[str], bool]  # the constructor's last


class Tuning(Workload[Any]):
    fresh_processes = False

    def __init__(
        self,
        op: OpWorkload[Any],
        file: TunedFile,
        tolerance_pct: float,
        retune: bool = False,
        exhaustive: bool = False,
        resumed: Collection[str] = (),
        waits_for_builds: bool = False,
    ) -> None:
        """`resumed` names the cases that this run finished earlier: they are in the file, and still its own.

        With `waits_for_builds`, the time-out rises to what the back ends need for their first build.
        """
        self.kind, self.backends = op.kind, op.backends  # type: ignore[misc]
        self.name, self.file = f"tune-{op.name}", file
        self._op, self._tolerance_pct = op, tolerance_pct
        self._retune, self._exhaustive, self._resumed = retune, exhaustive, resumed
        self._waits_for_builds = waits_for_builds
        self.arch = ""
        self.cu_num: int | None = None
        self._recorded: dict[str, Entry] = {}
        self._finalists: list[Trial] = []
        self._facts: Json = {}
        self.already_tuned: list[Entry] = []

    def recipe(self, run_files: RunFiles, backends: Sequence[str]) -> TuningRecipe:
        if self.file.path.exists():
            run_files.add_snapshot(_TUNED_FILE, self.file.path)
        return {
            "kind": self.kind,
            "op": self._op.recipe(run_files, backends),
            "file_name": self.file.path.name,
            "arguments": (
                self._tolerance_pct,
                self._retune,
                self._exhaustive,
                list(self._resumed),
                self._waits_for_builds,
            ),
        }

    @classmethod
    def from_recipe(cls, recipe: TuningRecipe, machine: Machine) -> "Tuning":
        """An agent only reads its copy of the file. The winners are written where the command runs."""
        op = workload_of(recipe["kind"]).from_recipe(recipe["op"], machine)
        path = machine.moved.get(_TUNED_FILE, scratch_folder() / recipe["file_name"])
        return cls(op, TunedFile(path, op.tuned_format), *recipe["arguments"])

    def found_in_planning(self) -> Json:
        return {
            "arch": self.arch,
            "cu_num": self.cu_num,
            "already_tuned": [entry.case.name for entry in self.already_tuned],
        }

    def adopt_planning(self, found: Json) -> None:
        self.arch, self.cu_num = found["arch"], found["cu_num"]
        self._recorded = self.file.tuned_for(self.arch, self.cu_num)
        self.already_tuned = [self._recorded[name] for name in found["already_tuned"]]

    def default_backends(self, machine: Machine) -> list[str]:
        """Every back end, with each of its presets, that can run on the best device here."""
        known, usable = known_backends(self.kind, self.backends), []
        for name in dict.fromkeys([*self.backends, *known]):
            for first in _if_usable(name, known, machine):
                texts = [f"{name}:{preset}" for preset in first.backend.presets] or [name]
                usable += [each for text in texts for each in _if_usable(text, known, machine)]
        on_gpu = [each for each in usable if each.backend.uses_gpu(each.spec, machine)]
        return [each.spec.text for each in (on_gpu if machine.has_gpu and on_gpu else usable)] or ["torch"]

    def default_budget_s(self, on_gpu: bool) -> float:
        return max(self._op.default_budget_s(on_gpu), _LEAST_BUDGET_S)

    def cases(self, precisions: Sequence[str], specs: Sequence[Spec], on_gpu: bool) -> list[Case]:
        machine = Machine()
        for spec in specs:
            self._require_recordable(spec, machine, on_gpu)
        cases = [replace(case, kind="tune") for case in self._op.cases(precisions, specs, on_gpu)]
        self.arch = arch_of(machine, on_gpu, specs[0])
        self.cu_num = compute_units_of(self.arch, specs[0])
        self._recorded = self.file.tuned_for(self.arch, self.cu_num)
        done = set() if self._retune else self._recorded.keys() - self._resumed
        self.already_tuned = [self._recorded[case.name] for case in cases if case.name in done]
        return [case for case in cases if case.name not in done]

    def _require_recordable(self, spec: Spec, machine: Machine, on_gpu: bool) -> None:
        backend = backend_for(spec.name, known_backends(self.kind, self.backends))
        if isinstance(backend, Tuned):
            raise InputError(f"-b {spec.text} has nothing to search. Use --retune to challenge a tuned file.")
        if isinstance(backend, CustomFunction):
            raise InputError(f"-b {spec.text} has nothing to search. Time it with `compare {self.kind}`.")
        if spec.precision or not spec.check:
            key = "precision=" if spec.precision else "check=off"
            raise InputError(
                f"-b {spec.text}: with {key}, its row would not hold for the problem. Remove it."
            )
        if backend.uses_gpu(spec, machine) != on_gpu:
            raise InputError(
                f"-b {spec.text} runs on another device than the first -b. Tune one device at a time."
            )

    def settings(self) -> Json:
        return {"tuned_file": self.file.path.name, "retune": self._retune, "exhaustive": self._exhaustive}

    def problem(self, case: Case, spec: Spec, context: Context) -> Any:
        return self._op.problem(case, spec, context)

    def error_floor(self, case: Case, precision: str) -> float:
        return self._op.error_floor(case, precision)

    def measure_case(self, engine: Engine, case: Case, folder: RecordSink, progress: Progress) -> CaseResult:
        context, entry = engine.context, self._recorded.get(case.name)
        if self._waits_for_builds:
            context.timeout_s = max(
                context.timeout_s, *(side.backend.first_build_s for side in engine.backends)
            )
        recorded = entry.solution if entry else None
        screening = Screening(engine, case, lambda share, doing: progress(_SEARCH_SHARE * share, doing))
        screening.run(self._exhaustive, recorded)
        self._finalists = finalists(screening.trials, recorded)
        self._facts = {
            "arch": self.arch,
            **({"cu_num": self.cu_num} if self.cu_num else {}),
            "recorded": list(recorded or ()),
            "solutions": screening.offered,
            "trials": [vars(trial) for trial in screening.trials],
        }
        if not self._finalists:
            result = engine.new_result(case, _failures(screening.trials))
            result.facts |= self._facts
            folder.save(result)
            return result
        chosen = [screening.tried[trial.backend] for trial in self._finalists]
        confirming = Engine(self, chosen, context, engine.budget_s, engine.tolerance_pct, engine.regime)
        return confirming.measure(
            case, folder, lambda share, _: progress(_SEARCH_SHARE + (1 - _SEARCH_SHARE) * share, "confirming")
        )

    def annotate(self, result: CaseResult, context: Context) -> None:
        result.facts |= self._facts
        for measurement, trial in zip(result.measurements, self._finalists, strict=True):
            measurement.columns |= {"sol_type": trial.sol_type, "sol_id": trial.sol_id}

    def case_saved(self, result: CaseResult) -> None:
        winner = winner_of(analyse_case(result, self._tolerance_pct))
        if winner and winner.time:
            arch, cu_num, time_us = result.facts["arch"], result.facts.get("cu_num"), 1e3 * winner.time.value
            self.file.record(Entry(arch, result.case, *solution_of(winner), time_us, cu_num))


def _if_usable(text: str, known: Backends, machine: Machine) -> list[ChosenBackend]:
    try:
        return choose_backends([text], known, machine)
    except InputError:
        return []


def _failures(trials: Sequence[Trial]) -> list[Measurement]:
    """One for each back end: its first failure, or else its first refusal."""
    telling: dict[str, Trial] = {}
    for trial in sorted(trials, key=lambda trial: trial.status == "skipped"):
        telling.setdefault(trial.sol_type, trial)
    return [
        Measurement(trial.backend, trial.status, rel_error=trial.rel_error, notes=[trial.note])
        for trial in telling.values()
    ]
