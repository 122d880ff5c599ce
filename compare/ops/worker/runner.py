"""What the runners of ops share, whatever their runtime, and what the parent hands them. Worker side."""

import time
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypedDict, TypeVar

from compare.errors import InputError
from compare.ops.problem import OpProblem
from compare.ops.worker.arrays import Array, Arrays
from compare.ops.worker.check import unlike, unwritten
from compare.plugins import entry_of, resolve
from compare.records import Cell, Json
from compare.worker.runner import Check, Description, Runner

Problem = TypeVar("Problem", bound=OpProblem)
Call = Callable[[], object]


class Operands(Protocol):
    """One problem's arrays by name, in several copies, and the judge of the first copy's outputs."""

    def inputs(self, copy: int) -> dict[str, Array]: ...

    def outputs(self, copy: int) -> dict[str, Array]: ...

    @property
    def judge(self) -> Callable[..., Check]:
        """Takes the outputs in their order."""


OperandsMaker = Callable[[Arrays, Problem, int], Operands]  # the last is the number of copies


class OpConfig(TypedDict):
    problem_type: str
    problem: Json
    on_gpu: bool
    threads: int
    sol: str | None
    columns: dict[str, Cell]


class FunctionConfig(OpConfig):
    operands: str
    function: str
    allocates: bool


class GraphConfig(OpConfig):
    operands: str
    model: str


def op_config(problem: OpProblem, on_gpu: bool, threads: int, sol: str | None = None) -> OpConfig:
    return OpConfig(
        problem_type=entry_of(type(problem)),
        problem=dict(vars(problem)),
        on_gpu=on_gpu,
        threads=threads,
        sol=sol,
        columns={},
    )


class OpRunner(Runner, Generic[Problem]):
    """Runs one `call` for each copy of its operands."""

    config: OpConfig
    arrays: Arrays
    operands: Any
    long_call_s = 0.004  # with rotated operands, there is little to warm
    graph_per_round = True
    allocates = False  # its calls return their outputs, which need not be those of the operands

    def __init__(self, config: OpConfig) -> None:
        super().__init__(config)
        self.problem: Problem = resolve(config["problem_type"])(**config["problem"])
        self.calls: list[Call] = []
        self.description = Description(columns=dict(config["columns"]))

    @abstractmethod
    def make_operands(self) -> Any:
        """With `self.copies` copies."""

    @abstractmethod
    def call(self, copy: int) -> Call: ...

    def prepare(self) -> None:
        call_bytes = self.problem.least_bytes
        self.copies = self.arrays.copies_for(call_bytes)
        self.cache = "rotated" if self.copies * call_bytes > self.arrays.cache_bytes else "warm"
        self.description.columns["copies"] = self.copies
        self.operands = self.make_operands()
        self.calls = [self.call(copy) for copy in range(self.copies)]

    def run(self, copy: int) -> None:
        self.calls[copy]()

    def check(self) -> Check:
        """Poison the first copy's outputs, run it and judge the result."""
        outputs = wanted = self.outputs()
        for output in outputs:
            self.poison(output)
        started = time.perf_counter()
        returned = self.calls[0]()
        call_s = time.perf_counter() - started
        if self.allocates:
            outputs = list(returned) if isinstance(returned, tuple) else [returned]
            if fault := unlike(self.arrays, outputs, wanted):
                return fault
        check = self.judge(*outputs)
        if check.fault or (check.rel_error or 0) > self.problem.error_floor:
            check = unwritten(self.arrays, outputs[0]) or check
        check.call_s = call_s
        return check

    def outputs(self) -> list[Array]:
        return list(self.operands.outputs(0).values())

    def judge(self, *outputs: Array) -> Check:
        return self.operands.judge(*outputs)

    def poison(self, output: Array) -> None:
        self.arrays.poison(output)

    def describe(self) -> Description:
        return self.description

    def close(self) -> None:
        self.calls = []


def from_aiter(entry: str) -> Any:
    try:
        return resolve(entry)
    except ModuleNotFoundError as error:
        raise InputError(
            f"-b aiter: {error}. Install ROCm/aiter, or name its interpreter with python=."
        ) from error
