"""Compiles our kernels for a GPU that need not be there. The interpreter accepts code that the compiler rejects."""

import sys
from dataclasses import replace

import torch
import triton
from triton.backends.compiler import GPUTarget

from compare.triton_kernels import tuner

TARGETS = {"hopper": GPUTarget("cuda", 90, 32), "gfx942": GPUTarget("hip", "gfx942", 64)}
TARGETS |= {arch: GPUTarget("hip", arch, 32) for arch in ("gfx1100", "gfx1201")}
IS_HOPPER = sys.argv[1] == "hopper"


class AbsentGpu:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return TARGETS[sys.argv[1]]


def compile_instead(kernel, *arguments, run=triton.JITFunction.run, **options):
    print(run(kernel, *arguments, **options | {"warmup": True}).name)


def moe():
    from compare.ops.moe.problem import MoeProblem
    from compare.ops.moe.worker import triton_moe
    from compare.ops.moe.worker.triton_solutions import Solution, solutions

    class Layer(triton_moe.FusedMoe):
        def _form(self, *arguments, **options):
            return replace(super()._form(*arguments, **options), ptx=IS_HOPPER)

    topk = 4 if sys.argv[1] == "gfx1201" else 2
    for problem in (
        MoeProblem(2, 256, 128, 4, topk, quant_type="int4_w4a16", activation="gelu", weight_first=True),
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
        x, weights = torch.zeros(problem.tokens, 256).bfloat16(), torch.ones(problem.tokens, problem.topk)
        Layer(problem, *experts, Solution.parse(solutions(problem, IS_HOPPER)[0]))(
            x, weights.int(), weights, x
        )


def layers():
    from compare.triton_kernels import attention, gemm, gemm_tiles, row_kernels

    x, heads = torch.zeros(64, 64).half(), torch.zeros(1, 2, 70, 16).half()
    for tiles in (gemm_tiles.PORTABLE[-1], *(gemm_tiles.TEAMS[index] for index in (5, -1) if IS_HOPPER)):
        gemm.GemmCall(x, x.T, x, x[0], "gelu_tanh").launch(tiles)
    if IS_HOPPER:
        int8, scale = x.char(), x[0].float()
        gemm.GemmCall(int8, int8.T, int8, x[0], "gelu_tanh", scale, scale, scale).launch(
            gemm_tiles.QUANTIZING
        )
    row_kernels.add_layer_norm(x, x, x[0], x[0], 1e-5, quantized=True)
    attention.attention(heads, heads, heads, attention.mask_spans(torch.zeros(1, 70).half(), 70), 1.0)


def topk():
    from compare.ops.topk.worker import triton_topk
    from compare.ops.topk.worker.triton_plan import Plan

    x, results = torch.zeros(2, 1024), (torch.zeros(2, 8), torch.zeros(2, 8).long())
    triton_topk.select(x, *results, True, Plan("grouped", 1, 8, 256))
    triton_topk.select(
        x, *results, True, Plan("filtered", 1, block=256, sample=64, size=64, stretch=1024, last_warps=1)
    )
    triton_topk.sort(*results, True)


if __name__ == "__main__":
    triton.runtime.driver.set_active(AbsentGpu())
    triton.JITFunction.run = compile_instead
    tuner.device_traits = lambda _: tuner.DeviceTraits(sys.argv[1], 132, 0, *[IS_HOPPER] * 4)
    moe(), layers(), topk()
