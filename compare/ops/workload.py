"""An op as a workload of the engine. All of it follows from the problem's fields; a subclass names its back ends."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypedDict

from compare.devices.machine import Machine
from compare.errors import InputError, Unsupported
from compare.files.limits import TABLE, refuse_too_many
from compare.files.table import Row
from compare.files.text import read_lines
from compare.measure.context import Context
from compare.measure.run_files import RunFiles
from compare.measure.spec import Spec
from compare.measure.workload import Workload
from compare.ops import shape_files
from compare.ops.backends import CustomFunction
from compare.ops.ceilings import Ceilings
from compare.ops.shape_files import Shape
from compare.ops.tuned.tuned_file import Format
from compare.ops.worker.operands import Operands
from compare.ops.worker.runner import Problem
from compare.records import Case, CaseResult

if TYPE_CHECKING:
    from compare.render.views import View

# Fields, and the values that flags gave each. They multiply out, and override a shape's own.
Choices = Mapping[str, Sequence[Any]]

# Timing time for a whole sweep, and the least and most for one of its cases. A GPU's times scatter far less.
_SWEEP_S = {True: 20.0, False: 80.0}
_CASE_S = {True: (0.04, 0.5), False: (0.16, 2.0)}


class OpRecipe(TypedDict):
    shapes: Sequence[Shape]
    choices: Choices


class OpWorkload(Workload[Problem], Generic[Problem]):
    """A subclass's docstring is its command's help."""

    problem_type: ClassVar[type[Any]]
    operands: ClassVar[Callable[..., Operands]]  # makes them of PyTorch's tensors, for `-b custom`
    tuned_format: ClassVar[Format]  # of an op that `compare tune` searches
    # For --from-model: "module:function", which makes shapes of a ModelQuery. As text, since it is slow to import.
    model_reader: ClassVar[str] = ""
    has_phases: ClassVar[bool] = False  # its shapes differ between a language model's prefill and decode
    # Fields, from the outermost loop to the innermost. Those that are not named come before.
    loops: ClassVar[Sequence[str]] = ("shapes",)
    fresh_processes = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.kind = cls.name = cls.problem_type.kind
        cls.backends = {**cls.backends, "custom": partial(CustomFunction, cls.operands)}

    def __init__(self, shapes: Sequence[Shape], choices: Choices | None = None) -> None:
        self.shapes, self.choices = shapes, choices or {}
        self.specs: Sequence[Spec] = ()
        self.on_gpu = False
        self._ceilings = Ceilings()

    @classmethod
    def grid(cls, given: Choices) -> list[Shape]:
        """Every combination of the sizes that have a grid: those given, or else the default ones."""
        spans = {name: given.get(name) or grid for name, grid in cls.problem_type.grid_sizes().items()}
        loops = _loops_of(spans)
        refuse_too_many(math.prod(map(len, loops.values())))
        return [_merged(parts) for parts in product(*loops.values())]

    @classmethod
    def read_shapes(cls, name: str, read_precision: bool = True) -> list[Shape]:
        """A file's shapes, or a named set's. Without `read_precision`, a type that we lack is no error."""
        path = shape_files.shape_file(cls.kind, name)
        return cls.shapes_in(read_lines(path, TABLE), path, read_precision)

    @classmethod
    def shapes_in(cls, lines: Sequence[str], source: str, read_precision: bool) -> list[Shape]:
        rows = shape_files.shape_rows(cls.problem_type, lines, source)
        return shape_files.runnable(rows, lambda row: cls.shape_of(row, read_precision))

    @classmethod
    def shape_of(cls, row: Row, read_precision: bool) -> Shape:
        shape = shape_files.stated(cls.problem_type, row, skip=() if read_precision else ("precision",))
        if mistake := cls.problem_type(**cls.defaults(on_gpu=False) | shape).mistake:
            raise row.error(mistake)
        return shape

    @classmethod
    def defaults(cls, on_gpu: bool) -> Shape:
        """Over those of the problem's own fields."""
        return {"precision": cls.problem_type.precisions().on_gpu if on_gpu else "fp32"}

    @classmethod
    def view(cls) -> "View":
        from compare.render.sweep_view import SweepView  # here and in subclasses: slow, and --help needs none

        axes = [*(cls.problem_type.grid_sizes() or cls.problem_type.sizes())][:3]
        return SweepView(axes, [name for name in cls.problem_type.axes() if name not in (*axes, "precision")])

    def recipe(self, run_files: RunFiles, backends: Sequence[str]) -> OpRecipe:
        return OpRecipe(shapes=self.shapes, choices=self.choices)

    @classmethod
    def from_recipe(cls, recipe: Any, machine: Machine) -> Self:
        """A recipe holds the constructor's arguments."""
        return cls(**recipe)

    def default_backends(self, machine: Machine) -> list[str]:
        rivals = ["triton"] if machine.torch_has_gpu else ["ort"]
        return [name for name in ("torch", *rivals) if name in self.backends]

    def default_budget_s(self, on_gpu: bool) -> float:
        least, most = _CASE_S[on_gpu]
        return round(min(max(_SWEEP_S[on_gpu] / self.shape_count(), least), most), 2)

    def shape_count(self) -> int:
        """Among how many the time of a sweep is shared."""
        return len({tuple(map(shape.get, self.problem_type.axes())) for shape in self.shapes})

    def cases(self, precisions: Sequence[str], specs: Sequence[Spec], on_gpu: bool) -> list[Case]:
        for spec in specs:
            if spec.model is not None:
                raise InputError(f"-b {spec.text}: model= is for whole models. Remove it.")
            if spec.precision not in (None, *self.problem_type.precisions().among):
                raise InputError(f"-b {spec.text}: {self.precision_advice()}")
        self.specs, self.on_gpu = specs, on_gpu
        return self.op_cases(precisions)

    def precision_advice(self) -> str:
        return f"{self.kind} runs in {', '.join(self.problem_type.precisions().among)}. Choose one of them."

    def op_cases(self, precisions: Sequence[str]) -> list[Case]:
        cases: dict[Problem, Case] = {}
        for problem, shape, _ in self.combinations(precisions, self.on_gpu):
            if problem not in cases:
                cases[problem] = problem.case()
                cases[problem].columns.update({"count": shape["count"]} if "count" in shape else {})
        return list(cases.values())

    def problems(self, precisions: Sequence[str], on_gpu: bool) -> list[Problem]:
        return list(dict.fromkeys(problem for problem, _, _ in self.combinations(precisions, on_gpu)))

    def combinations(self, precisions: Sequence[str], on_gpu: bool) -> Iterator[tuple[Problem, Shape, Shape]]:
        """Each problem, with the shape and the flags' values that it is made of. It may come more than once."""
        loops = _loops_of({"precision": precisions, **self.choices})
        refuse_too_many(OpWorkload.shape_count(self) * math.prod(map(len, loops.values())))
        loops["shapes"] = list(self.shapes)
        order = sorted(loops, key=lambda name: self.loops.index(name) if name in self.loops else -1)
        axes, defaults = self.problem_type.axes(), self.defaults(on_gpu)
        for values in product(*(loops[name] for name in order)):
            parts = dict(zip(order, values, strict=True))
            shape, chosen = parts.pop("shapes"), _merged(list(parts.values()))
            problem = self.problem_type(
                **defaults | {name: shape[name] for name in shape if name in axes} | chosen
            )
            if problem.mistake:
                raise InputError(problem.mistake)
            yield problem, shape, chosen

    def refusal(self, problem: Problem) -> str:
        """Why no back end is given it; empty if they are."""
        return ""

    def problem(self, case: Case, spec: Spec, context: Context) -> Problem:
        problem = self.problem_type.of(case).in_precision(self.side_precision(case, spec))
        if refusal := self.refusal(problem):
            raise Unsupported(refusal)
        return problem

    def error_floor(self, case: Case, precision: str) -> float:
        return self.problem_type.of(case).in_precision(precision).error_floor

    def annotate(self, result: CaseResult, context: Context) -> None:
        """Gives each measurement the facts `flops`, `bytes` and `ceilings`, from which its rates follow."""
        for spec, measurement in zip(self.specs, result.measurements, strict=True):
            facts = measurement.facts
            problem = self.problem_type.of(result.case).in_precision(facts["precision"])
            facts["flops"], facts["bytes"] = problem.flops, problem.least_bytes
            if measurement.status == "ok":
                on_gpu = facts.get("on_gpu", context.machine.has_gpu)
                precision = problem.precision if problem.flops else None
                facts["ceilings"] = self._ceilings.of(spec, on_gpu, precision, context)


def _loops_of(choices: Choices) -> dict[str, list[Shape]]:
    return {
        name: [{name: value} for value in dict.fromkeys(given)] for name, given in choices.items() if given
    }


def _merged(parts: Sequence[Shape]) -> Shape:
    return {name: value for part in parts for name, value in part.items()}
