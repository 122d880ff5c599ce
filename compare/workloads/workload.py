"""Whole models as a workload of the engine."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from compare.backends.spec import Spec
from compare.errors import InputError
from compare.measure.context import Context
from compare.measure.machine import Machine
from compare.measure.workload import Workload
from compare.store.records import Case, CaseResult
from compare.workloads.catalogue import load_entry
from compare.workloads.model import Model, ModelOptions, ModelProblem
from compare.workloads.transformers_model import TransformersModel

ERROR_FLOORS = {"fp32": 1e-3, "fp16": 3e-2, "bf16": 1e-1, "int8": 0.5}


class ModelWorkload(Workload[ModelProblem]):
    kind = "model"
    backends: ClassVar[Mapping[str, str]] = {
        "ort": "compare.backends.ort.backend:OrtBackend",
        "torch": "compare.backends.torch.backend:TorchBackend",
        "migraphx": "compare.backends.migraphx.backend:MigraphxBackend",
    }
    fresh_processes = True
    judge_against_baseline = True

    def __init__(self, name: str, batches: Sequence[int], options: ModelOptions) -> None:
        self.model = open_model(name, options)
        self.name = self.model.name
        self._batches = batches
        self._options = options
        self._other_models: dict[str, Model] = {}

    def default_backends(self, machine: Machine) -> list[str]:
        if machine.has_amd_gpu and _has_migraphx():
            return ["migraphx:rocblas", "migraphx:ck", "migraphx:default"]
        if machine.torch_has_gpu:
            return ["torch:vendor", "torch:triton", "torch:triton,max-k=2048"]
        return ["ort:unfused", "ort:fused"]

    def default_budget_s(self, on_gpu: bool) -> float:
        return 6.0

    def cases(self, precisions: Sequence[str], specs: Sequence[Spec], on_gpu: bool) -> list[Case]:
        for spec in specs:
            if spec.precision not in (None, *ERROR_FLOORS):
                raise InputError(
                    f"models do not run in {spec.precision}. Choose from: {', '.join(ERROR_FLOORS)}."
                )
            if spec.model is not None:
                self._other_models[spec.model] = open_model(spec.model, self._options)
        cases = []
        batches: Sequence[int | None] = self._batches or [None]
        for batch in batches:
            columns, words = self.model.case_traits(batch)
            for precision in precisions or ["fp16" if on_gpu else "fp32"]:
                sizes = [f"{key}={value}" for key, value in columns.items() if value is not None]
                name = " ".join([self.model.name, *sizes, precision, *words])
                cases.append(
                    Case(name, self.kind, {"model": self.model.name, **columns, "precision": precision})
                )
        return cases

    def problem(self, case: Case, spec: Spec, context: Context) -> ModelProblem:
        return ModelProblem(
            model=self.model if spec.model is None else self._other_models[spec.model],
            case=case,
            precision=spec.precision or str(case.columns["precision"]),
            inputs=self.model.inputs(case, context),
            checks=self.model.checks(case, context) if spec.check else [],
        )

    def error_floor(self, case: Case, precision: str) -> float:
        return ERROR_FLOORS[precision]

    def annotate(self, result: CaseResult, context: Context) -> None:
        result.notes += self.model.notes(context)
        result.facts |= self.model.facts(context)


def open_model(name: str, options: ModelOptions) -> Model:
    return TransformersModel(load_entry(name), options)


def _has_migraphx() -> bool:
    prefix = Path(os.environ.get("ROCM_PATH", "/opt/rocm"))
    return bool(
        os.environ.get("MIGRAPHX_DRIVER")
        or shutil.which("migraphx-driver")
        or shutil.which(prefix / "bin/migraphx-driver")
    )
