"""The GEMM sweep as a workload of the engine."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Self

from compare.backends.migraphx.sides import default_sides
from compare.devices.machine import Machine
from compare.errors import InputError
from compare.files.table import Row
from compare.measure.context import Context
from compare.measure.registry import Backends, backend_for, known_backends
from compare.measure.run_files import RunFiles
from compare.measure.spec import Spec
from compare.ops.gemm import backends, shapes, tools
from compare.ops.gemm.host_clocks import note_host_clocks
from compare.ops.gemm.migraphx import MigraphxGemm
from compare.ops.gemm.problem import GemmProblem
from compare.ops.gemm.worker.operands import plain_operands
from compare.ops.shape_files import Shape
from compare.ops.tuned.backend import Tuned
from compare.ops.workload import Choices, OpRecipe, OpWorkload
from compare.records import Case, CaseResult, Json
from compare.triton_kernels.gemm_rule import Rule, tree_from, tree_json

if TYPE_CHECKING:
    from compare.render.views import View

_MANY_SHAPES = 100


class GemmRecipe(OpRecipe):
    profile: bool
    rule: Json | None


class GemmWorkload(OpWorkload[GemmProblem]):
    """Sweep GEMM shapes, and derive the rule for when the candidate should replace the baseline."""

    problem_type = GemmProblem
    operands = plain_operands
    tuned_format = shapes.TUNED
    model_reader = "compare.ops.gemm.model_gemms:model_shapes"
    loops = ("precision", "layout", "epilogue", "b", "shapes")
    backends: ClassVar[Backends] = {
        "torch": backends.TorchGemm,
        "triton": backends.TritonGemm,
        "ort": backends.OrtGemm,
        "migraphx": MigraphxGemm,
        "aiter": backends.AiterGemm,
        "ckprofiler": tools.CkProfiler,
        "rocblas-bench": tools.RocblasBench,
        "hipblaslt-bench": tools.HipblasltBench,
        "tuned": partial(Tuned, "gemm"),
    }

    def __init__(
        self,
        shapes: Sequence[Shape],
        choices: Choices | None = None,
        profile: bool = True,
        rule: Rule | None = None,
    ) -> None:
        """`rule` is an earlier one, to be scored on these shapes."""
        super().__init__(shapes, choices)
        self._profile, self._rule = profile, rule

    @classmethod
    def shapes_in(cls, lines: Sequence[str], source: str, read_precision: bool) -> list[Shape]:
        return shapes.read(lines, source, read_precision, lambda row: cls.shape_of(row, read_precision))

    @classmethod
    def shape_of(cls, row: Row, read_precision: bool) -> Shape:
        return super().shape_of(row, read_precision) | shapes.extras(row)

    @classmethod
    def defaults(cls, on_gpu: bool) -> Shape:
        return super().defaults(on_gpu) | {"b": 1}

    @classmethod
    def view(cls) -> "View":
        from compare.ops.gemm.view import GemmView

        return GemmView(("m", "n", "k"), ("b", "layout", "epilogue"))

    def recipe(self, run_files: RunFiles, backends: Sequence[str]) -> GemmRecipe:
        rule = None
        if self._rule:
            rule = vars(self._rule) | {
                "trees": {name: tree_json(tree) for name, tree in self._rule.trees.items()}
            }
        return GemmRecipe(shapes=self.shapes, choices=self.choices, profile=self._profile, rule=rule)

    @classmethod
    def from_recipe(cls, recipe: GemmRecipe, machine: Machine) -> Self:
        rule = None
        if stored := recipe["rule"]:
            trees: Json = {"trees": {name: tree_from(tree) for name, tree in stored["trees"].items()}}
            rule = Rule(**stored | trees)
        return cls(recipe["shapes"], recipe["choices"], recipe["profile"], rule)

    def default_backends(self, machine: Machine) -> list[str]:
        return default_sides(machine, with_ck=("rocblas", "ck")) or super().default_backends(machine)

    def op_cases(self, precisions: Sequence[str]) -> list[Case]:
        known = known_backends(self.kind, self.backends)
        runs_in_torch = any(
            isinstance(backend_for(spec.name, known), backends.TritonGemm) for spec in self.specs
        )
        counts: dict[GemmProblem, Counter[str]] = {}
        in_graph: Counter[GemmProblem] = Counter()
        for problem, shape, chosen in self.combinations(precisions, self.on_gpu):
            # As the torch back end rewrites a model, which matters only where its two GEMMs are compared.
            is_rewritten = shape.get("is_rewritten", False)
            if is_rewritten and not runs_in_torch:
                continue
            by_source = counts.setdefault(problem, Counter())
            if count := shape.get("count"):
                batch = f"b={chosen['b']}" if "b" in chosen else None
                words = [shape["source"], chosen.get("layout"), chosen.get("epilogue"), batch]
                by_source[" ".join(filter(None, words))] += count
                in_graph[problem] += 0 if is_rewritten else count
        cases = [self._case(problem, by_source, in_graph[problem]) for problem, by_source in counts.items()]
        self._check_rule({problem.precision for problem in counts})
        return cases

    def _case(self, problem: GemmProblem, by_source: Counter[str], count: int) -> Case:
        case, rule = problem.case(), self._rule
        if by_source:
            case.columns["count"], case.params["counts"] = count, dict(by_source)
        if rule:
            case.params["rule"] = rule.prefers_candidate(
                problem.precision, problem.b, problem.m, problem.n, problem.k
            )
        return case

    def _check_rule(self, precisions: set[str]) -> None:
        if (rule := self._rule) is None:
            return
        wanted, given = [rule.baseline, rule.candidate], [spec.name for spec in self.specs]
        if rule.baseline == rule.candidate and rule.specs:  # only presets and keys tell its sides apart
            wanted, given = list(rule.specs), [spec.text for spec in self.specs]
        if given != wanted:
            flags = " ".join(f"-b {shlex.quote(text)}" for text in wanted)
            raise InputError(f"--rule chooses between two other back ends. Give {flags}.")
        if missing := sorted(precisions - set(rule.precisions)):
            raise InputError(
                f"--rule has no rule for {missing[0]}, only for {', '.join(rule.precisions)}. Run in that."
            )

    def problem(self, case: Case, spec: Spec, context: Context) -> GemmProblem:
        return replace(
            super().problem(case, spec, context),
            profile=self._profile,
            is_one_of_many=len(self.shapes) >= _MANY_SHAPES,
        )

    def annotate(self, result: CaseResult, context: Context) -> None:
        super().annotate(result, context)
        note_host_clocks(result)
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
