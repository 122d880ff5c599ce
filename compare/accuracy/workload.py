"""`compare accuracy` as a run of one case: the mixed model against fp32, with the search among its facts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from compare.accuracy import findings
from compare.accuracy.findings import Findings, NodeRow
from compare.accuracy.first_fault import FaultFinder
from compare.accuracy.limits import Limits
from compare.accuracy.study import Study
from compare.analysis.results import analyse_case
from compare.devices.machine import Machine
from compare.errors import InputError
from compare.files.scratch import ScratchFolder
from compare.measure.context import Context
from compare.measure.engine import Engine, Progress
from compare.measure.registry import ChosenBackend
from compare.measure.spec import Spec
from compare.measure.workload import Workload
from compare.model import keep_float
from compare.model.shipping import try_to_ship
from compare.model.workload import ModelWorkload
from compare.plugins import WorkerModule
from compare.records import VIEW_FACT, Case, CaseResult, Json
from compare.store.record_sink import Discard, RecordSink

if TYPE_CHECKING:
    from compare.accuracy.worker import causes
else:
    causes = WorkerModule("compare.accuracy.worker.causes")

_EXPLAINED_NODES = 12


class AccuracyWorkload(ModelWorkload):
    limits = Limits()
    splitting_s = 0.0  # for lowering nodes and groups alone
    recipe: Any = Workload.recipe  # one case is not spread

    def default_backends(self, machine: Machine) -> list[str]:
        """One that reads ONNX, so that the mixed model is a file."""
        return self.best_sides(machine, has_program=False)[-1:]

    def cases(self, precisions: Sequence[str], specs: Sequence[Spec], on_gpu: bool) -> list[Case]:
        cases = super().cases(precisions, specs, on_gpu)
        if len(specs) > 1 or len(cases) > 1:
            raise InputError("accuracy studies one back end on one case. Give one -b, precision and size.")
        if keep_float.KEY in specs[0].options or not specs[0].check:
            raise InputError(
                "accuracy checks every trial and finds what to keep. Remove check=off and keep-float=."
            )
        return cases

    def settings(self) -> Json:
        return super().settings() | {"limits": str(self.limits)}

    def measure_case(self, engine: Engine, case: Case, folder: RecordSink, progress: Progress) -> CaseResult:
        (chosen,), context = engine.backends, engine.context
        precision = self.side_precision(case, chosen.spec)
        found = Findings(
            backend=chosen.spec.label, precision=precision, limits=str(self.limits), nodes=[], whole_error=None,
            held_out="", tries=0, objection="", is_wrong=False, fault=None, shipped="",
        )  # fmt: skip

        def doing(step: str) -> None:
            progress(0.0, step)

        sides, stored = [chosen], self.problem(case, chosen.spec, context).model.stored_precision
        if precision != stored and keep_float.KEY in chosen.backend.keys:
            study = Study(self, case, chosen, engine, self.limits, doing)
            sides = self._search(study, case, chosen, context, found) if study.nodes else sides
            self.judged_on = "held-out"
        result = replace(engine, backends=sides).measure(case, Discard(), progress)
        last = result.measurements[-1]
        self.limits.require_labels(last)
        found["objection"] = self.limits.objection(last) or self.limits.objection(result.measurements[0])
        if found["nodes"] and all(row["keep_float"] for row in found["nodes"]):
            found["objection"] = found["objection"] or f"none is left in {precision}"
        found["is_wrong"] |= not found["nodes"] and last.status == "wrong"
        result.facts |= {VIEW_FACT: findings.FACT, findings.FACT: found}
        run_folder = context.logs.parent
        if found["nodes"] and not found["objection"]:
            said = findings.sentences(analyse_case(result, engine.tolerance_pct))
            problem = self.problem(case, sides[-1].spec, context)
            found["shipped"] = try_to_ship(sides[-1], problem, context, run_folder, said)
        if found["is_wrong"] and not chosen.backend.loads_programs:
            found["fault"] = FaultFinder(self, case, chosen, context, doing).find(run_folder)
        folder.save(result)
        return result

    def _search(
        self, study: Study, case: Case, chosen: ChosenBackend, context: Context, found: Findings
    ) -> list[ChosenBackend]:
        """Adds to `found`, and returns the sides that confirm it."""
        saved_ms, groups = study.saved_ms, study.groups(self.splitting_s)
        kept = study.cheapest_to_keep(groups)
        problem = self.problem(case, chosen.spec, context)
        reasons: dict[str, str] = {}
        if not chosen.backend.loads_programs:
            with ScratchFolder() as scratch:
                reasons = context.task(causes.find_causes)(
                    source=str(problem.model.onnx(context).path),
                    batch=str(problem.calibration.batches[0]),
                    names=[node for group in groups for node in group.nodes][:_EXPLAINED_NODES],
                    precision=study.precision,
                    target=str(scratch / "model.onnx"),
                )
        found["nodes"] = [
            NodeRow(
                node=node,
                op=study.graph[node].op,
                module=study.graph[node].scope,
                error_alone=group.error if math.isfinite(group.error) else None,
                group_size=len(group.nodes),
                saved_ms=saved_ms[node],
                keep_float=node in kept,
                cause=reasons.get(node, ""),
            )
            for group in groups
            for node in group.nodes
        ]
        found["whole_error"], found["is_wrong"] = study.whole.rel_error, study.whole.status == "wrong"
        found["held_out"], found["tries"] = problem.calibration.held_out(), study.tries
        return [study.in_fp32, study.side(kept, "mixed" if kept else study.precision)]
