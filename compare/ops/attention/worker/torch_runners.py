"""The attention back ends that run on PyTorch's tensors. Worker side."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.backends import cuda
from torch.nn.functional import scaled_dot_product_attention

from compare.errors import Unsupported
from compare.ops.attention.problem import AttentionProblem
from compare.ops.attention.worker.operands import Heads
from compare.ops.worker.aten_runner import AtenRunner
from compare.ops.worker.runner import Call, from_aiter
from compare.ops.worker.torch_device import TorchRunner

# They hold on a CPU too. `sdpa_kernel` sets the same, but takes as long as a small call does there.
_SWITCHES = {
    "flash": cuda.enable_flash_sdp,
    "efficient": cuda.enable_mem_efficient_sdp,
    "cudnn": cuda.enable_cudnn_sdp,
    "math": cuda.enable_math_sdp,
}
_REFUSALS = (
    "No available kernel",
    "No viable backend",
    "No execution plans",
    "No valid execution plans",
    "Invalid backend",
)
_NO_REASONS = ("not used because", "runtime disabled")


class SdpaRunner(AtenRunner[AttentionProblem]):
    """A solution is the only kernel that PyTorch may use."""

    operators = r"aten::_scaled_dot_product_\w+"
    operands: Heads

    def make_operands(self) -> Heads:
        return Heads(self.arrays, self.problem, self.copies)

    def call(self, copy: int) -> Call:
        problem, only = self.problem, self.config["sol"]
        q, k, v = self.operands.inputs(copy).values()
        mask, is_grouped = self._mask(), problem.kv_heads < problem.heads

        def attend() -> torch.Tensor:
            for name, switch in _SWITCHES.items():  # in every call, as sides share a process
                switch(only in (None, name))
            return scaled_dot_product_attention(
                q, k, v, mask, is_causal=problem.is_triangle, enable_gqa=is_grouped
            )

        return attend

    def _mask(self) -> Any:
        problem = self.problem
        if problem.is_triangle or not (problem.hides_later_keys or problem.padded):
            return None
        if self.arrays.on_gpu and not problem.padded and self.config["sol"] in (None, "flash", "efficient"):
            from torch.nn.attention.bias import causal_lower_right  # slow to import

            return causal_lower_right(problem.seq, problem.kv_seq)  # these kernels then need no tensor
        return self.operands.mask

    def first_call(self) -> None:
        """It also shows whether the kernel takes the problem. PyTorch gives its reasons as warnings."""
        if not (self.arrays.on_gpu or self.config["sol"]):
            return
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                self.run(0)
            except RuntimeError as error:
                if not any(sign in str(error) for sign in _REFUSALS):
                    raise
                told = [str(each.message).partition(" (Triggered")[0] for each in caught or ()]
                reasons = [text for text in told if not any(sign in text for sign in _NO_REASONS)]
                reason = [*reasons, str(error)][0].splitlines()[0][:200]
                raise Unsupported(f"PyTorch's {self.config['sol']} kernel refused it: {reason}") from error


class AiterAttentionRunner(TorchRunner[AttentionProblem]):
    """aiter takes and returns [batch, sequence, heads, size], with any strides."""

    allocates = True
    operands: Heads

    def make_operands(self) -> Heads:
        return Heads(self.arrays, self.problem, self.copies)

    def call(self, copy: int) -> Call:
        problem, ends = self.problem, {}
        if problem.padded:
            lengths = {"q": np.full(problem.batch, problem.seq), "kv": self.operands.lengths}
            for name, each in lengths.items():
                ends[f"cu_seqlens_{name}"] = self.arrays.from_numpy(np.cumsum([0, *each]), "int32")
        views = (each.transpose(1, 2) for each in self.operands.inputs(copy).values())
        attend = partial(from_aiter("aiter:flash_attn_func"), *views, causal=problem.hides_later_keys, **ends)
        return lambda: attend().transpose(1, 2)
