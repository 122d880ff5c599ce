"""The GEMM sweep as a workload of the engine."""

import math
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, ClassVar

from compare.backends.migraphx.driver import driver_path
from compare.devices.machine import Machine
from compare.errors import InputError
from compare.files.limits import refuse_too_many
from compare.measure.context import Context
from compare.measure.run_files import RunFiles
from compare.measure.spec import Spec
from compare.ops.gemm.problem import BEST_LAYOUT, GemmProblem
from compare.ops.gemm.shapes import Shape
from compare.ops.workload import OpWorkload
from compare.records import Case, CaseResult, Json
from compare.triton_kernels.gemm_rule import Rule, tree_from, tree_json


@dataclass(frozen=True)
class GemmOptions:
    """The lists multiply out into cases, and override what a shape file says."""

    batches: Sequence[int] = ()
    layouts: Sequence[str] = ()
    epilogues: Sequence[str] = ()
    profile: bool = True
    rule: Rule | None = None  # an earlier one, to be scored on these shapes


class GemmWorkload(OpWorkload[GemmProblem]):
    kind = name = "gemm"
    backends: ClassVar[Mapping[str, str]] = {
        "torch": "compare.ops.gemm.providers:TorchGemm",
        "triton": "compare.ops.gemm.providers:TritonGemm",
        "ort": "compare.ops.gemm.providers:OrtGemm",
        "migraphx": "compare.ops.gemm.migraphx:MigraphxGemm",
        "aiter": "compare.ops.gemm.providers:AiterGemm",
        "ckprofiler": "compare.ops.gemm.tools:CkProfiler",
        "rocblas-bench": "compare.ops.gemm.tools:RocblasBench",
        "hipblaslt-bench": "compare.ops.gemm.tools:HipblasltBench",
        "tuned": "compare.tuning.provider:TunedGemm",
    }

    def __init__(self, shapes: Sequence[Shape], options: GemmOptions) -> None:
        super().__init__(len(set(shapes)))
        self._shapes = shapes
        self._options = options

    def recipe(self, run_files: RunFiles, backends: Sequence[str]) -> Json:
        rule = self._options.rule
        stored_rule = rule and vars(rule) | {
            "trees": {name: tree_json(tree) for name, tree in rule.trees.items()}
        }
        return {
            "shapes": [vars(shape) for shape in self._shapes],
            "options": vars(self._options) | {"rule": stored_rule},
        }

    @classmethod
    def from_recipe(cls, recipe: Json, machine: Machine) -> "GemmWorkload":
        if rule := recipe["options"]["rule"]:
            rule = Rule(**rule | {"trees": {name: tree_from(tree) for name, tree in rule["trees"].items()}})
        return cls(
            [Shape(**shape) for shape in recipe["shapes"]], GemmOptions(**recipe["options"] | {"rule": rule})
        )

    def default_backends(self, machine: Machine) -> list[str]:
        if machine.has_amd_gpu and driver_path():
            return ["migraphx:rocblas", "migraphx:ck"]
        return super().default_backends(machine)

    def op_cases(self, precisions: Sequence[str], on_gpu: bool) -> list[Case]:
        options = self._options
        runs_in_torch = any(spec.name == "triton" for spec in self.specs)
        shapes = [shape for shape in self._shapes if runs_in_torch or not shape.is_rewritten]
        flags = precisions, options.layouts, options.epilogues, options.batches
        choices: list[list[Any]] = [list(dict.fromkeys(given)) or [None] for given in flags]
        refuse_too_many(len(set(shapes)) * math.prod(map(len, choices)))
        counts: dict[GemmProblem, Counter[str]] = {}
        in_graph: Counter[GemmProblem] = Counter()
        for (precision, layout, epilogue, b), shape in product(product(*choices), shapes):
            problem = GemmProblem(
                b or shape.b or 1, shape.m, shape.n, shape.k,
                precision or shape.precision or ("fp16" if on_gpu else "fp32"),
                layout or shape.layout or BEST_LAYOUT, epilogue or shape.epilogue or "none",
            )  # fmt: skip
            by_source = counts.setdefault(problem, Counter())
            if shape.count:
                by_source[" ".join(filter(None, [shape.source, layout, epilogue, b and f"b={b}"]))] += (
                    shape.count
                )
                in_graph[problem] += 0 if shape.is_rewritten else shape.count
        cases = [self._case(problem, by_source, in_graph[problem]) for problem, by_source in counts.items()]
        self._check_rule({problem.precision for problem in counts})
        return cases

    def _case(self, problem: GemmProblem, by_source: Counter[str], count: int) -> Case:
        case, rule = problem.case(), self._options.rule
        if by_source:
            case.columns["count"], case.params["counts"] = count, dict(by_source)
        if rule:
            case.params["rule"] = rule.prefers_candidate(
                problem.precision, problem.b, problem.m, problem.n, problem.k
            )
        return case

    def _check_rule(self, precisions: set[str]) -> None:
        if (rule := self._options.rule) is None:
            return
        wanted, given = [rule.baseline, rule.candidate], [spec.name for spec in self.specs]
        if rule.baseline == rule.candidate and rule.specs:  # only presets and keys tell its sides apart
            wanted, given = list(rule.specs), [spec.text for spec in self.specs]
        if given != wanted:
            flags = " ".join(f"-b {shlex.quote(text)}" for text in wanted)
            raise InputError(f"--rule chooses between two other providers. Give {flags}.")
        if missing := sorted(precisions - set(rule.precisions)):
            raise InputError(
                f"--rule has no rule for {missing[0]}, only for {', '.join(rule.precisions)}. Run in that."
            )

    def problem(self, case: Case, spec: Spec, context: Context) -> GemmProblem:
        problem = GemmProblem.of(case)
        return replace(problem, precision=spec.precision or problem.precision, profile=self._options.profile)

    def annotate(self, result: CaseResult, context: Context) -> None:
        super().annotate(result, context)
        problem = GemmProblem.of(result.case)
        for spec, measurement in zip(self.specs, result.measurements, strict=True):
            # On a CPU a bare product is one library call, which a profile would only time again.
            if measurement.facts.get("on_gpu") is False and not problem.has_bias:
                shape = f"{problem.b * problem.m}x{problem.n}x{problem.k}"
                measurement.facts["sole_kernel"] = {
                    "name": "gemm",
                    "category": "gemm",
                    "provider": spec.name,
                    "shape": shape,
                }

    def work(self, case: Case, precision: str) -> tuple[int, int]:
        problem = replace(GemmProblem.of(case), precision=precision)
        return problem.flops, problem.bytes

    def error_floor(self, case: Case, precision: str) -> float:
        return replace(GemmProblem.of(case), precision=precision).error_floor
