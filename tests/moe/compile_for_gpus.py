"""Compiles our MoE for a GPU that need not be there. The interpreter accepts code that the compiler rejects."""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget

from compare.ops.moe.problem import MoeProblem
from compare.ops.moe.worker import triton_moe
from compare.ops.moe.worker.triton_solutions import Solution, solutions

TARGETS = {"hopper": GPUTarget("cuda", 90, 32), "gfx942": GPUTarget("hip", "gfx942", 64)}
TARGETS |= {arch: GPUTarget("hip", arch, 32) for arch in ("gfx1100", "gfx1201")}


class AbsentGpu:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return TARGETS[sys.argv[1]]


class Compiling(triton_moe.FusedMoe):
    def _form(self, *arguments, **options):
        form = super()._form(*arguments, **options)
        return type(form)(**vars(form) | {"ptx": sys.argv[1] == "hopper"})

    def _launch(self, kernel, programs, *arguments, **options):
        print(kernel.warmup(*arguments, grid=(programs,), **options).name)


if __name__ == "__main__":
    triton.runtime.driver.set_active(AbsentGpu())
    for problem in (
        MoeProblem(
            2,
            256,
            128,
            4,
            4 if sys.argv[1] == "gfx1201" else 2,
            quant_type="int4_w4a16",
            activation="gelu",
            weight_first=True,
        ),
        MoeProblem(20, 256, 128, 4, 2, quant_type="int8_w8a8_block", gate_only=True),
    ):
        per_byte, dtype = (2, torch.uint8) if problem.quant.weights == "int4" else (1, torch.int8)
        experts = [
            triton_moe.load_experts(
                problem,
                torch.zeros(4, n, k // per_byte, dtype=dtype),
                torch.ones(4, *problem.scales_of(n, k)),
            )
            for n, k in problem.matrices
        ]
        x, weights = (
            torch.zeros(problem.tokens, 256, dtype=torch.bfloat16),
            torch.ones(problem.tokens, problem.topk),
        )
        solution = Solution.parse(solutions(problem, sys.argv[1] == "hopper")[0])
        Compiling(problem, *experts, solution)(x, weights.int(), weights, x)
