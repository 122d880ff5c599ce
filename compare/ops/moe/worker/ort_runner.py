"""The `ort` MoE back end, on ONNX Runtime's CPU kernels. Worker side."""

from functools import cache, partial

import numpy as np
from onnxruntime.capi import _pybind_state

from compare.errors import Unsupported
from compare.ops.moe.problem import MoeProblem
from compare.ops.moe.worker.runner import MoeRunner, OrtMoeConfig
from compare.ops.moe.worker.weights import PerExpert, Projection, as_fp32
from compare.ops.worker.ort_runner import OrtRunner
from compare.ops.worker.runner import Call
from compare.worker.buffers import Buffers

_NEVER_CHOSEN = -1e4  # a logit


class OrtMoeRunner(MoeRunner, OrtRunner[MoeProblem]):
    config: OrtMoeConfig

    def __init__(self, config: OrtMoeConfig) -> None:
        super().__init__(config)

    def solutions(self) -> list[str]:
        problem = self.problem
        if problem.precision == "bf16" or problem.quant.weights == "fp8":
            raise Unsupported("ONNX Runtime's CPU kernels take neither bf16 nor fp8 here")
        # The operator's GELU is the tanh approximation, and it has no form with the weight first.
        fits = problem.activation == "silu" and not problem.weight_first
        return ["operator"] * (fits and _has_operator()) + ["graph"]

    def select(self, solution: str) -> None:
        self._x = as_fp32(self.operands.x)
        self._out = np.empty(self.operands.out.shape, np.float32)
        if (self.problem.precision, self.problem.quant_type) != ("fp32", "no_quant"):
            self.description.notes = ["it runs in fp32, on operands that were expanded beforehand"]
        super().select(solution)

    def layer_call(self, solution: str, ids: np.ndarray) -> Call:
        operands, layer = self.operands, self.operands.layer
        inputs = {"x": self._x}
        w2 = self._matrices("w2", layer.w2)
        if solution == "operator":
            # It takes no finished routes, so these logits make it find the same ones.
            logits = np.full((self.problem.tokens, self.problem.experts), _NEVER_CHOSEN, np.float32)
            np.put_along_axis(logits, ids, np.log(operands.route_weights), axis=1)
            w1 = self._matrices("w1", layer.w1, interleaved=not self.problem.gate_only)
            inputs |= {"logits": logits, "w1": w1, "w2": w2}
        else:
            inputs |= {"ids": ids, "route_weights": operands.route_weights}
            for name, matrices in {"w1": self._matrices("w1", layer.w1), "w2": w2}.items():
                inputs |= {f"{name}.{expert}": matrix for expert, matrix in enumerate(matrices)}
        return self.bound(self.config["models"][solution], inputs, {"out": self._out})

    def _matrices(self, name: str, projection: Projection, interleaved: bool = False) -> np.ndarray:
        """In fp32. Interleaved, each row of the gate is followed by its row of the up projection."""
        if (self.problem.precision, self.problem.quant_type, interleaved) == ("fp32", "no_quant", False):
            return projection.values.holding(self.operands.experts)

        def make(expert: int) -> np.ndarray:
            matrix = projection.dense(expert)
            return np.stack(np.split(matrix, 2), axis=1).reshape(matrix.shape) if interleaved else matrix

        form = self.operands.layer.form(
            f"ort {name} {interleaved}", partial(PerExpert, self.problem.experts, make)
        )
        return form.holding(self.operands.experts)

    def buffers(self) -> Buffers:
        return [*super().buffers(), ("x", self._x)]

    def outputs(self) -> list[np.ndarray]:
        return [self._out]


@cache
def _has_operator() -> bool:
    kernels = _pybind_state.get_all_opkernel_def()
    return any((kernel.op_name, kernel.provider) == ("MoE", "CPUExecutionProvider") for kernel in kernels)
