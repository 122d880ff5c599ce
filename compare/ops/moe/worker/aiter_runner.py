"""The `aiter` MoE back end. Worker side.

aiter's `fused_moe` takes no back end: its own tables choose among CK, ASM and others. So a solution is an entry
point: `auto`, `auto-mN` with a row tile of N, or `asm` for the one-stage assembly kernels.
"""

from functools import partial

from torch import Tensor

from compare.errors import Unsupported
from compare.ops.moe.worker.torch_runners import TensorMoeRunner
from compare.ops.worker.runner import Call, OpConfig, from_aiter

_QUANT_TYPES = {
    "no_quant": "No", "int8_w8a8_channel": "per_Token", "f8_w8a8_channel": "per_Token", "f8_w8a8_block": "per_1x128",
}  # fmt: skip
_ROW_TILES = (32, 64, 128)


class AiterMoeRunner(TensorMoeRunner):
    allocates = True

    def __init__(self, config: OpConfig) -> None:
        super().__init__(config)
        self._fused_moe = from_aiter("aiter.fused_moe:fused_moe")

    def solutions(self) -> list[str]:
        problem = self.problem
        if problem.precision == "fp32" or problem.quant_type not in _QUANT_TYPES:
            raise Unsupported(f"aiter is run in fp16 or bf16, with the quant types {', '.join(_QUANT_TYPES)}")
        if problem.quant.scaling == "block" and (problem.q_size_n, problem.q_size_k) != (128, 128):
            raise Unsupported("aiter's blocks are 128 by 128")
        if problem.hidden_size % 32 or problem.inter_size % 32:
            raise Unsupported(
                "aiter shuffles weights in tiles, so the hidden and inter sizes must be multiples of 32"
            )
        # Without scales, asm_moe runs a gate-only GELU kernel whatever it is asked for.
        is_plain = not problem.quant.weights and problem.gate_only and problem.activation == "gelu"
        has_asm = (is_plain or problem.quant.scaling == "channel") and not problem.weight_first
        return ["auto", *(f"auto-m{rows}" for rows in _ROW_TILES), *["asm"] * has_asm]

    def layer_call(self, solution: str, ids: Tensor) -> Call:
        problem, operands, layer = self.problem, self.operands, self.operands.layer
        shuffle = from_aiter("aiter.ops.shuffle:shuffle_weight")
        # Its dispatch reads an attribute that the shuffle sets, so these very tensors must be passed.
        w1, w2 = layer.form(
            "aiter", lambda: [shuffle(self.stored(w), (16, 16)) for w in (layer.w1, layer.w2)]
        )
        tensors = operands.x, w1, w2, operands.route_weights, ids
        activation = getattr(from_aiter("aiter:ActivationType"), problem.activation.capitalize())
        if solution == "asm":
            asm_moe = from_aiter("aiter.fused_moe_bf16_asm:asm_moe")
            return partial(asm_moe, *tensors, layer.w1.scales, layer.w2.scales, activation=activation)
        options = {
            "activation": activation,
            "quant_type": getattr(from_aiter("aiter:QuantType"), _QUANT_TYPES[problem.quant_type]),
            "doweight_stage1": problem.weight_first,
            "w1_scale": layer.w1.scales,
            "w2_scale": layer.w2.scales,
            "block_size_M": None if solution == "auto" else int(solution.removeprefix("auto-m")),
        }
        return partial(self._fused_moe, *tensors, **options)
