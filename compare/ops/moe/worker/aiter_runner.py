"""The `aiter` MoE back end. Worker side.

A solution is `auto`, which leaves the choice to aiter; `auto-mN`, with a row tile of N; `asm`, for the one-stage
assembly kernels; or the kernels of one row of its tuned tables.
"""

from functools import cached_property, partial

from torch import Tensor

from compare.errors import Unsupported
from compare.ops.moe import aiter_rows
from compare.ops.moe.worker.aiter_dispatch import QUANT_TYPES, Dispatch, Plan, own_rows
from compare.ops.moe.worker.torch_runners import TensorMoeRunner
from compare.ops.worker.runner import Call, OpConfig, from_aiter

_ROW_TILES = (32, 64, 128)
_BORROWED_ROWS = 12


class AiterMoeRunner(TensorMoeRunner):
    allocates = True

    def __init__(self, config: OpConfig) -> None:
        super().__init__(config)
        problem = self.problem
        if problem.precision != "fp32" and problem.quant_type in QUANT_TYPES:
            self._dispatch = Dispatch(problem, self.arrays.types)
        self._fused_moe = from_aiter("aiter.fused_moe:fused_moe")

    def _require_supported(self) -> None:
        problem = self.problem
        if problem.precision == "fp32" or problem.quant_type not in QUANT_TYPES:
            raise Unsupported(f"aiter is run in fp16 or bf16, with the quant types {', '.join(QUANT_TYPES)}")
        if problem.quant.scaling == "block" and (problem.q_size_n, problem.q_size_k) != (128, 128):
            raise Unsupported("aiter's blocks are 128 by 128")
        if problem.hidden_size % 32 or problem.inter_size % 32:
            raise Unsupported(
                "aiter shuffles weights in tiles, so the hidden and inter sizes must be multiples of 32"
            )

    @cached_property
    def _own_plan(self) -> Plan | None:
        return self._dispatch.plan()

    def solutions(self) -> list[str]:
        self._require_supported()
        problem, plan = self.problem, self._own_plan
        # A first stage of its own always takes half of w1's rows for the up projection.
        offered = ["auto"] if not problem.gate_only or (plan and plan.is_one_stage) else []
        # Any other kernel has a tile of its own, which the sorting must match.
        if offered and plan and not plan.kernel:
            follows_tile = problem.quant.scaling == "block" if plan.is_one_stage else plan.is_ck
            offered += [f"auto-m{rows}" for rows in _ROW_TILES] * follows_tile
        offered += ["asm"] * self._has_asm()
        if plan:
            rows = [row for row in own_rows() if not problem.gate_only or row.get("run_1stage") == "1"]
            offered += aiter_rows.nearest_solutions(rows, self._dispatch.key, _BORROWED_ROWS)
        if not offered:
            raise Unsupported(
                f"aiter has no gate-only kernel for these types and this many tokens on {self._dispatch.gfx}"
            )
        return offered

    def _has_asm(self) -> bool:
        problem = self.problem
        if problem.weight_first:
            return False
        if not problem.gate_only:
            return problem.quant.scaling == "channel"
        # Without scales, asm_moe runs a gate-only GELU kernel whatever it is asked for.
        is_plain = not problem.quant.weights and problem.activation == "gelu"
        return self._dispatch.gfx == "gfx942" and (is_plain or problem.quant_type == "int8_w8a8_channel")

    def require_known(self, solution: str) -> None:
        """A tuned file's kernels need not be in this aiter's tables."""
        self._require_supported()
        if not (self._own_plan and (row := self._row(solution))):
            super().require_known(solution)
        elif not (plan := self._dispatch.plan(row)) or plan.kernel != row["kernelName1"]:
            raise Unsupported(f"aiter was given a row for {row['kernelName1']}, and chose another kernel")

    def _row(self, solution: str) -> aiter_rows.Cells | None:
        kernels = aiter_rows.kernels_of(solution)
        return self._dispatch.key | kernels if kernels else None

    def select(self, solution: str) -> None:
        super().select(solution)
        row = self._row(solution)
        if solution == "auto" and (plan := self._own_plan) and plan.kernel:
            key = self._dispatch.key
            own = next((row for row in own_rows() if key.items() <= row.items()), {})
            if own.get("kernelName1") == plan.kernel:
                row = self._row(aiter_rows.solution_of(own) or "")
        self.description.facts.pop(aiter_rows.ROW_FACT, None)
        if row or solution == "auto":
            self.description.facts[aiter_rows.ROW_FACT] = row or {}

    def layer_call(self, solution: str, ids: Tensor) -> Call:
        problem, operands, layer, dispatch = self.problem, self.operands, self.operands.layer, self._dispatch
        shuffle = from_aiter("aiter.ops.shuffle:shuffle_weight")
        # Its dispatch reads an attribute that the shuffle sets, so these very tensors must be passed.
        w1, w2 = layer.form(
            "aiter", lambda: [shuffle(self.stored(w), (16, 16)) for w in (layer.w1, layer.w2)]
        )
        tensors = operands.x, w1, w2, operands.route_weights, ids
        if solution == "asm":
            asm_moe = from_aiter("aiter.fused_moe_bf16_asm:asm_moe")
            return partial(
                asm_moe, *tensors, layer.w1.scales, layer.w2.scales, activation=dispatch.activation
            )
        options = {
            "activation": dispatch.activation,
            "quant_type": dispatch.quant_type,
            "doweight_stage1": problem.weight_first,
            "w1_scale": layer.w1.scales,
            "w2_scale": layer.w2.scales,
            "block_size_M": int(solution.removeprefix("auto-m")) if solution.startswith("auto-m") else None,
        }
        row = self._row(solution)

        def call() -> Tensor:
            dispatch.use(row)
            return self._fused_moe(*tensors, **options)

        return call
