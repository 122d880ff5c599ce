"""The `triton` MoE back end. Worker side."""

import contextlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import torch
import triton

from compare.errors import Unsupported
from compare.ops.moe.worker import triton_solutions
from compare.ops.moe.worker.torch_runners import STAGES, TensorMoeRunner
from compare.ops.moe.worker.triton_moe import FusedMoe, load_experts
from compare.ops.moe.worker.triton_solutions import Solution
from compare.ops.worker.runner import Call, OpConfig
from compare.records import Kernel
from compare.triton_kernels.tuner import device_traits
from compare.worker.runner import Check


class TritonMoeRunner(TensorMoeRunner):
    def __init__(self, config: OpConfig) -> None:
        super().__init__(config)
        self.description.facts["versions"]["triton"] = triton.__version__

    def solutions(self) -> list[str]:
        return triton_solutions.solutions(self.problem, device_traits(self.arrays.device).has_copy_engine)

    def require_known(self, solution: str) -> None:
        """Any id that is well formed may be run, so that a table outlives changes to the list."""
        triton_solutions.require_runnable(self.problem)
        try:
            parsed = Solution.parse(solution)
        except ValueError:
            raise Unsupported(
                f"{solution!r} is no id of ours. They look like {self.solutions()[0]}"
            ) from None
        if not parsed.sorts and self.problem.tokens > parsed.rows:
            raise Unsupported(f"{solution} takes at most {parsed.rows} tokens")

    def _fused(self, solution: str) -> FusedMoe:
        layer, everyone = self.operands.layer, range(self.problem.experts)
        w1, w2 = layer.form(
            "triton",
            lambda: [
                load_experts(self.problem, w.values.holding(everyone), w.scales) for w in (layer.w1, layer.w2)
            ],
        )
        return FusedMoe(self.problem, w1, w2, Solution.parse(solution))

    def select(self, solution: str) -> None:
        self.require_known(solution)
        self._selected = self._fused(solution)
        super().select(solution)

    def check(self) -> Check:
        self._selected.poisons = True
        try:
            return super().check()
        finally:
            self._selected.poisons = False

    def close(self) -> None:
        vars(self).pop("_selected", None)
        super().close()

    def layer_call(self, solution: str, ids: torch.Tensor) -> Call:
        operands = self.operands
        return partial(self._selected, operands.x, ids, operands.route_weights, operands.out)

    def prepare(self) -> None:
        super().prepare()
        self.precompile([str(self.description.columns["sol_id"])])

    def precompile(self, solutions: Sequence[str]) -> None:
        operands = self.operands
        with ThreadPoolExecutor(os.cpu_count()) as pool, triton.AsyncCompileMode(pool, ignore_errors=True):
            for solution in solutions:
                with contextlib.suppress(ValueError):
                    fused = self._fused(solution)
                    fused.compile_only = True
                    fused(operands.x, operands.ids[0], operands.route_weights, operands.out)

    def profile(self, calls: int) -> list[Kernel]:
        return [
            replace(kernel, category=STAGES.get(kernel.name.removeprefix("triton_moe_"), kernel.category))
            for kernel in super().profile(calls)
        ]
