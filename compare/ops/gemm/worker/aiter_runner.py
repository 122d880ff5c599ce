"""The `aiter` GEMM back end: its 16-bit GEMM, and Composable Kernel's 8-bit one. Worker side."""

from functools import partial

import torch

from compare.errors import Unsupported
from compare.ops.gemm.worker.torch_runners import TensorGemmRunner
from compare.ops.worker.runner import Call, OpConfig, from_aiter

_FALLBACK = "torch"  # among aiter's libtypes
_IS_TORCH = "aiter has no kernel of its own for this shape, and calls PyTorch's F.linear"


class AiterGemmRunner(TensorGemmRunner):
    """aiter takes B as [N, K], and allocates its own output."""

    allocates = True

    def __init__(self, config: OpConfig) -> None:
        super().__init__(config)
        problem, device = self.problem, self.arrays.device
        self._is_8_bit = problem.precision in ("int8", "fp8")
        self._gemm = from_aiter("aiter:gemm_a8w8_CK" if self._is_8_bit else "aiter.tuned_gemm:gemm_a16w16")
        self._output_type = self.arrays.types[
            "bf16" if problem.output_type == "int32" else problem.output_type
        ]
        self._row_scale, self._column_scale = (
            torch.ones(size, 1, device=device) for size in (problem.m, problem.n)
        )

    def refusal(self, layout: str) -> str:
        problem = self.problem
        if layout != "nt" or problem.b > 1 or problem.has_gelu or problem.precision == "fp32":
            return "aiter is run in the layout nt and in 16 or 8 bits, with no batch and no GELU"
        return ""

    def solutions(self) -> list[str]:
        """A tuned file must not credit aiter with PyTorch's product."""
        if reason := self.refusal(self.problem.layout_or(self.best_layout())):
            raise Unsupported(reason)
        if not self._is_8_bit and self._library() == _FALLBACK:
            raise Unsupported(_IS_TORCH)
        return ["default"]

    def _library(self) -> str:
        """The one that aiter's tables give this 16-bit product to."""
        problem, dtype = self.problem, str(self._output_type)
        choose = from_aiter("aiter.tuned_gemm:get_GEMM_A16W16_config")
        return str(choose(problem.m, problem.n, problem.k, problem.has_bias, dtype, dtype)["libtype"])

    def multiply(self, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> Call:
        bias, scale = self.operands.bias, self.operands.scale
        if not self._is_8_bit:
            self.description.columns["libtype"] = library = self._library()
            self.description.notes = [_IS_TORCH] * (library == _FALLBACK)
            return partial(self._gemm, a, b.T, bias)
        column_scale = self._column_scale if scale is None else scale[:, None]
        return partial(self._gemm, a, b.T, self._row_scale, column_scale, bias, self._output_type)

    def outputs(self) -> list[torch.Tensor]:
        return [torch.empty_like(self.operands.out[0], dtype=self._output_type)]
