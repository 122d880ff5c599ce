"""Composable Kernel's `tile_example_fused_moe` as a provider. Each round is one launch of it."""

from collections.abc import Mapping
from typing import ClassVar

from compare.measure.backend import Job
from compare.measure.context import Context
from compare.measure.spec import KeyParser, Spec
from compare.ops.moe.problem import MoeProblem
from compare.ops.moe.providers import SOLUTION_KEY, runner_config
from compare.ops.program_provider import ProgramProvider


class CkMoe(ProgramProvider[MoeProblem]):
    keys: ClassVar[Mapping[str, KeyParser]] = {**ProgramProvider.keys, **SOLUTION_KEY}
    program_name = "tile_example_fused_moe"
    how_to_get = "Build it from Composable Kernel, and"

    def job(self, spec: Spec, problem: MoeProblem, context: Context) -> Job:
        runner = "compare.ops.moe.worker.ck_runner:CkMoeRunner"
        config = runner_config(spec, problem) | {"program": self.path}
        notes = ["it draws uniform routes and weights of its own"]
        return self.program_job(runner, spec, context, config, problem.flops, notes)
