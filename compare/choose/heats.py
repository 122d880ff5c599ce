"""One step of a search as a workload: each heat is a case, so it is saved, resumed and spread like any other."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, TypedDict

from compare.accuracy.limits import Limits
from compare.accuracy.study import Study
from compare.choose.space import Space, changed, find_space
from compare.devices.machine import Machine
from compare.errors import InputError, StepFailed
from compare.measure.context import Context
from compare.measure.engine import Engine, Progress
from compare.measure.registry import ChosenBackend, choose_backends, known_backends
from compare.measure.run_files import RunFiles
from compare.measure.spec import Spec
from compare.measure.workload import Workload
from compare.model import keep_float
from compare.model.problem import ModelProblem
from compare.model.workload import ModelRecipe, ModelWorkload
from compare.privacy import safe_argument
from compare.records import Case, CaseResult, Json, Measurement
from compare.spread.run import add_named_files
from compare.store.record_sink import RecordSink

TRIAL, MIXING, PLAYOFF, FINAL = "trial", "mixing", "playoff", "final"
MIXED_FACT = "mixed"  # of a mixing heat: the configuration that it found
OUT_OF_TIME_FACT = "out_of_time"  # of a heat that --time-limit never let start
CUT_SHORT_FACT = "cut_short"  # of one whose steps it gave less than --timeout
_SPLITTING_S = 15.0


@dataclass(frozen=True)
class Heat:
    """Configurations that are measured side by side."""

    stage: str
    configs: Sequence[str]
    budget_s: float
    deadline: float | None = None  # as time.time()
    patience_s: float = 0.0

    @property
    def name(self) -> str:
        return f"{self.stage} of {' and '.join(map(safe_argument, self.configs))}"


class HeatsRecipe(TypedDict):
    model: ModelRecipe
    given: Sequence[str]
    precisions: Sequence[str]
    limits: Json
    space: Json | None
    heats: list[Json]


class Heats(Workload[ModelProblem]):
    """Without `heats`, its one case is the model's own: that run holds the result of the search."""

    kind, backends, fresh_processes = ModelWorkload.kind, ModelWorkload.backends, True
    model_case: Case

    def __init__(
        self, model: ModelWorkload, given: Sequence[str], precisions: Sequence[str], limits: Limits
    ) -> None:
        self.limits = limits
        self.model, self.name = model, f"choose-{model.name}"
        self._given, self._precisions = given, precisions
        self.space: Space | None = None  # found by the machine that plans the run
        self.heats: Sequence[Heat] = ()

    def recipe(self, run_files: RunFiles, backends: Sequence[str]) -> HeatsRecipe:
        add_named_files(self._given, self, run_files)
        return {
            "model": self.model.recipe(run_files, self._given),
            "given": self._given,
            "precisions": self._precisions,
            "limits": asdict(self.limits),
            "space": asdict(self.space) if self.space else None,
            "heats": list(map(asdict, self.heats)),
        }

    @classmethod
    def from_recipe(cls, recipe: HeatsRecipe, machine: Machine) -> "Heats":
        model = ModelWorkload.from_recipe(recipe["model"], machine)
        workload = cls(model, recipe["given"], recipe["precisions"], Limits(**recipe["limits"]))
        workload.space = Space.of(recipe["space"]) if recipe["space"] else None
        workload.heats = [Heat(**heat) for heat in recipe["heats"]]
        return workload

    def pack_for_measuring(self, run_files: RunFiles, context: Context) -> None:
        self.model.pack_for_measuring(run_files, context)

    def found_in_planning(self) -> Mapping[str, Any]:
        assert self.space
        return asdict(self.space)

    def adopt_planning(self, found: Json) -> None:
        self.space = Space.of(found)

    def default_backends(self, machine: Machine) -> list[str]:
        """The run's own sides only stand for its device, interpreters and files."""
        self.space = self.space or find_space(self.model, self._given, self._precisions, machine)
        return [
            self.space.default,
            *(family.starts[0] for family in self.space.families[1 : len(self._given)]),
        ]

    def default_budget_s(self, on_gpu: bool) -> float:
        return self.model.default_budget_s(on_gpu)

    def cases(self, precisions: Sequence[str], specs: Sequence[Spec], on_gpu: bool) -> list[Case]:
        self.model_case, *others = self.model.cases([str(specs[0].precision)], specs, on_gpu)
        if others:
            raise InputError(
                "the best configuration depends on the sizes. Give one batch size, phase and context."
            )
        return [replace(self.model_case, name=heat.name) for heat in self.heats] or [self.model_case]

    def settings(self) -> Json:
        searched = [safe_argument(text) for text in self._given]
        return self.model.settings() | {
            "searched": searched,
            "precisions": list(self._precisions),
            "limits": str(self.limits),
        }

    def sides(self, configs: Sequence[str], machine: Machine) -> list[ChosenBackend]:
        sides = choose_backends(configs, known_backends(self.kind, self.backends), machine)
        floors = (
            self.error_floor(self.model_case, self.side_precision(self.model_case, s.spec)) for s in sides
        )
        return [replace(s, spec=self.limits.allowing(s.spec, f)) for s, f in zip(sides, floors, strict=True)]

    def measure_case(self, engine: Engine, case: Case, folder: RecordSink, progress: Progress) -> CaseResult:
        heat = self._heat = next(heat for heat in self.heats if heat.name == case.name)
        context, timeout_s = engine.context, engine.context.timeout_s
        left_s = heat.deadline - time.time() if heat.deadline else timeout_s
        why, facts = "--time-limit left no time for it", dict[str, Any]({OUT_OF_TIME_FACT: True})
        try:
            if left_s > 0:
                context.close()  # so that every worker has this limit
                context.timeout_s, self._is_cut_short = min(left_s, timeout_s), left_s < timeout_s
                sides = self.sides(heat.configs, context.machine)
                if heat.stage != MIXING:
                    return self._engine_for(heat, sides, engine).measure(case, folder, progress)
                why, facts = "only searched", {MIXED_FACT: self._mixed(sides[0], engine, left_s, progress)}
        except (InputError, StepFailed) as error:
            assert self.space
            if heat.configs == [self.space.default]:
                raise  # the fault is in what the user gave
            why, facts = str(error), {}
        finally:
            context.timeout_s = timeout_s
        skipped = [Measurement(safe_argument(config), "skipped", notes=[why]) for config in heat.configs]
        folder.save(result := replace(engine.new_result(case, skipped), facts=facts))
        return result

    def _engine_for(self, heat: Heat, sides: Sequence[ChosenBackend], engine: Engine) -> Engine:
        self.model.judged_on = "held-out" if heat.stage == FINAL else "searched"
        if heat.stage == FINAL:
            return replace(engine, backends=sides, budget_s=heat.budget_s, patience_s=heat.patience_s)
        return replace(engine, backends=sides, budget_s=heat.budget_s, screens=True, time_wrong=True)

    def _mixed(self, side: ChosenBackend, engine: Engine, left_s: float, progress: Progress) -> str:
        """Its configuration with the cheapest set of nodes in float; empty if that is none or all."""
        brief = replace(engine, backends=[side], budget_s=self._heat.budget_s)
        study = Study(self.model, self.model_case, side, brief, self.limits, partial(progress, 0.0))
        kept = study.cheapest_to_keep(study.groups(min(_SPLITTING_S, left_s / 3))) if study.nodes else []
        if not 0 < len(kept) < len(study.nodes):
            return ""
        return changed(self._heat.configs[0], f",{keep_float.KEY}={keep_float.key_text(kept)}")

    def side_precision(self, case: Case, spec: Spec) -> str:
        return self.model.side_precision(self.model_case, spec)

    def problem(self, case: Case, spec: Spec, context: Context) -> ModelProblem:
        return self.model.problem(self.model_case, spec, context)

    def error_floor(self, case: Case, precision: str) -> float:
        return self.model.error_floor(self.model_case, precision)

    def annotate(self, result: CaseResult, context: Context) -> None:
        result.facts[CUT_SHORT_FACT] = self._is_cut_short
        if self._heat.stage == FINAL:
            self.model.annotate(replace(result, case=self.model_case), context)
