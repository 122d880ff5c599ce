"""What the runners of ops share, whatever their runtime, and what the parent hands them. Worker side."""

import time
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypedDict, TypeVar

from compare.errors import InputError
from compare.ops.problem import OpProblem
from compare.ops.worker.arrays import Array, Arrays
from compare.ops.worker.check import unlike, unwritten
from compare.ops.worker.operands import Operands
from compare.plugins import entry_of, resolve
from compare.records import Cell, Json
from compare.worker.buffers import Buffers, Snapshot, changed_inputs, fresh_values
from compare.worker.runner import Check, Description, Runner, TimerName

Problem = TypeVar("Problem", bound=OpProblem)
Call = Callable[[], object]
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


class CustomConfig(OpConfig):
    operands: str
    file: str
    function: str
    timer: TimerName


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
        self.description.columns["copies"] = self.copies = self.arrays.copies_for(call_bytes)
        self.operands = self.make_operands()
        self.copies, spanned_bytes = self.operands.rotation or (self.copies, self.copies * call_bytes)
        self.cache = "rotated" if spanned_bytes > self.arrays.cache_bytes else "warm"
        self.description.columns["copies"] = self.copies
        self.calls = [self.call(copy) for copy in range(self.copies)]

    def run(self, copy: int) -> None:
        self.calls[copy]()

    def check(self) -> Check:
        return self.judged(self.calls[0], self.operands)

    def recheck(self) -> Check | None:
        with fresh_values(self.buffers()):
            self.operands.provoke()
            before = Snapshot(self.buffers())
            check = self.judged(self.calls[0], self.operands.anew())
            return changed_inputs(before) or check

    def judged(self, call: Call, operands: Operands) -> Check:
        """Poison the first copy's outputs, make the call and judge the result."""
        outputs = wanted = self.outputs()
        for output in outputs:
            self.poison(output)
        started = time.perf_counter()
        returned = call()
        call_s = time.perf_counter() - started
        if self.allocates:
            outputs = list(returned) if isinstance(returned, tuple | list) else [returned]
            if fault := unlike(self.arrays, outputs, wanted):
                return fault
        check = operands.judge(*outputs)
        if check.fault or (check.rel_error or 0) > self.problem.error_floor:
            check = unwritten(self.arrays, outputs[0]) or check
        check.call_s = call_s
        return check

    def buffers(self) -> Buffers:
        """With any form of them that it made for itself."""
        return self.operands.buffers()

    def outputs(self) -> list[Array]:
        return list(self.operands.outputs(0).values())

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
