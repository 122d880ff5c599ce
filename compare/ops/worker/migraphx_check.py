"""Runs an op's compiled MIGraphX program on our operands, for the op's own judge. Worker side."""

from dataclasses import asdict

import numpy as np

from compare.backends.migraphx.worker import elements
from compare.backends.migraphx.worker.c_api import Program, ProgramFile, ready_to_run
from compare.ops.worker.arrays import Array, Arrays
from compare.ops.worker.operands import Operands
from compare.ops.worker.runner import Call, GraphConfig, OpRunner, Problem
from compare.plugins import resolve
from compare.records import Json


class OneCopy(Arrays):
    """The driver times one copy of the operands. bf16 values are held in fp32, as numpy has no such type."""

    def __init__(self) -> None:
        super().__init__()
        self.cache_bytes = 0

    def copies_for(self, call_bytes: int) -> int:
        return 1

    def random(self, count: int, dtype: str, seed: int) -> Array:
        if dtype == "bf16":
            return self.from_numpy(super().random(count, "fp32", seed), dtype)
        return super().random(count, dtype, seed)

    def from_numpy(self, values: np.ndarray, dtype: str | None = None) -> Array:
        if dtype == "bf16":
            return elements.values_of(elements.stored(values, dtype), dtype)
        return super().from_numpy(values, dtype)


def check_op(file: ProgramFile, config: GraphConfig) -> Json:
    with ready_to_run(file) as program:
        runner: OpRunner = _LoadedGraph(config, program)
        runner.prepare()
        return asdict(runner.check())


class _LoadedGraph(OpRunner[Problem]):
    config: GraphConfig
    allocates = True

    def __init__(self, config: GraphConfig, program: Program) -> None:
        super().__init__(config)
        self.arrays, self._program = OneCopy(), program

    def make_operands(self) -> Operands:
        return resolve(self.config["operands"])(self.arrays, self.problem, self.copies)

    def call(self, copy: int) -> Call:
        return lambda: tuple(self._program.run(self.operands.inputs(copy)))
