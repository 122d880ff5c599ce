"""A race as one case. Each function is a side, and the first one's output is the reference."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from compare.devices.machine import Machine
from compare.errors import InputError, StepFailed
from compare.measure.backend import Backend, Job
from compare.measure.context import Context
from compare.measure.run import Options, PlannedRun
from compare.measure.spec import KeyParser, Spec, one_of, thread_count, threads_of
from compare.measure.workload import Workload
from compare.model.workload import ERROR_FLOORS
from compare.plugins import WorkerModule
from compare.race.config import ENTRY_FILE, Entry, Freshness, RaceConfig, Reference
from compare.records import Case, CaseResult, RunInfo

if TYPE_CHECKING:
    from compare.race.worker import runner
else:
    runner = WorkerModule("compare.race.worker.runner")


class Function(Backend[RaceConfig]):
    runtimes = ("torch", "cloudpickle")
    keys: ClassVar[Mapping[str, KeyParser]] = {"threads": thread_count, "timer": one_of("graph", "events")}

    def __init__(self, gpu: int | None) -> None:
        self._gpu = gpu

    def validate(self, spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> None:
        if "timer" in spec.options and self._gpu is None:
            raise InputError("timer= chooses among a GPU's timers, and the inputs are on the CPU. Remove it.")

    def uses_gpu(self, spec: Spec, machine: Machine) -> bool:
        return self._gpu is not None

    def gpu_index(self, spec: Spec) -> int:
        return self._gpu or 0

    def job(self, spec: Spec, problem: RaceConfig, context: Context) -> Job:
        job = Job.of(runner.RaceRunner, problem)
        job.load_bytes = sum(
            Path(problem["folder"], f"{name}.pt").stat().st_size for name in ("inputs", problem["position"])
        )
        return job


class RaceWorkload(Workload[RaceConfig]):
    kind = "race"
    fresh_processes = True

    def __init__(self, folder: Path) -> None:
        self.entry: Entry = json.loads((folder / ENTRY_FILE).read_text())
        self.name, self._folder = self.entry["name"], folder
        self.backends = {"function": lambda: Function(self.entry["gpu"])}  # type: ignore[misc]
        self._precisions = {self.entry["precision"]}
        self._freshness: Freshness = "given" if self.entry["has_fresh"] else "moved"
        self._notes: list[str] = []

    def default_backends(self, machine: Machine) -> list[str]:
        return ["function"] * len(self.entry["labels"])

    def default_budget_s(self, on_gpu: bool) -> float:
        return 6.0

    def cases(self, precisions: Sequence[str], specs: Sequence[Spec], on_gpu: bool) -> list[Case]:
        shapes, precision = ",".join(self.entry["shapes"]), self.entry["precision"]
        columns = {"model": self.name, "inputs": shapes, "precision": precision}
        return [Case(" ".join(filter(None, columns.values())), self.kind, dict(columns))]

    def problem(self, case: Case, spec: Spec, context: Context) -> RaceConfig:
        if spec.check and not self._notes:
            self._take_references(case, spec, context)
        return self._config(spec, context)

    def error_floor(self, case: Case, precision: str) -> float:
        return max(ERROR_FLOORS.get(each, ERROR_FLOORS["fp32"]) for each in self._precisions)

    def annotate(self, result: CaseResult, context: Context) -> None:
        result.notes += self._notes

    def _config(self, spec: Spec, context: Context) -> RaceConfig:
        gpu = self.entry["gpu"]
        return RaceConfig(
            folder=str(self._folder),
            position=self.entry["labels"].index(spec.label),
            gpu=gpu,
            threads=threads_of(spec, context.machine),
            timer="host" if gpu is None else spec.options.get("timer", "graph"),
            freshness=self._freshness,
        )

    def _take_references(self, case: Case, baseline: Spec, context: Context) -> None:
        def take(is_fresh: bool) -> Reference:
            try:
                config = self._config(baseline, context)
                return context.task(runner.save_reference)(config=config, is_fresh=is_fresh)
            except StepFailed as error:
                fix = "Pass fresh=, other inputs that it can take" if is_fresh else "Correct it or the inputs"
                where = " on fresh values" * is_fresh
                raise InputError(f"the baseline, {label}, fails{where}: {error}. {fix}.") from error

        label = baseline.label
        given = take(is_fresh=False)
        self._precisions.add(given["precision"])
        limit = baseline.error_floor or self.error_floor(case, "")
        if not given["outputs"]:
            raise InputError(f"{label} returns no tensor, array or number. Return one, or pass check=False.")
        if given["distance"] > limit:
            raise InputError(
                f"{label} gives another output at each call, so it is no reference. "
                "Call .eval() on a module, or pass check=False."
            )
        self._notes.append(f"the reference is the output of {label}")
        self._notes += [f"the {kind} that {label} returns is not checked" for kind in given["others"]]
        if take(is_fresh=True)["distance"] <= 2 * limit:
            context.close_helpers()  # it may be the baseline that remembers
            self._freshness = "given" if self.entry["has_fresh"] else "scaled"
            if take(is_fresh=True)["distance"] <= 2 * limit:
                self._notes.append(
                    "warning: the output hardly moves on fresh values, so a remembered one could pass; "
                    "pass inputs that move it as fresh="
                )


class RaceRun(PlannedRun):
    """Its sides have the user's names, which the syntax of `-b` could not carry."""

    def __init__(self, folder: Path, keys: Sequence[str], options: Options) -> None:
        workload = RaceWorkload(folder)
        self._script, labels = workload.entry["script"], workload.entry["labels"]
        super().__init__(workload, replace(options, backends=[",".join(["function", *keys])] * len(labels)))
        self.labels = labels
        self.backends = [
            replace(side, spec=replace(side.spec, label=label, text=",".join([label, *keys])))
            for side, label in zip(self.backends, labels, strict=True)
        ]

    def new_info(self) -> RunInfo:
        return replace(super().new_info(), command=self._script or ["python"])
