"""Asks aiter which kernels it would run for a layer, and gives it a tuned row of ours. Worker side."""

import os
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from compare.ops.moe import aiter_rows
from compare.ops.moe.aiter_rows import Cells
from compare.ops.moe.problem import MoeProblem
from compare.ops.worker.runner import from_aiter
from compare.worker.runner import scratch_folder

QUANT_TYPES = {
    "no_quant": "No", "int8_w8a8_channel": "per_Token", "f8_w8a8_channel": "per_Token", "f8_w8a8_block": "per_1x128",
}  # fmt: skip


@dataclass(frozen=True)
class Plan:
    kernel: str  # of the first stage; empty where no tuned row names one
    is_one_stage: bool
    is_ck: bool


class Dispatch:
    """aiter has one table for a whole process, in which several solutions take turns."""

    _row_in_force: Cells | None = None

    def __init__(self, problem: MoeProblem, types: dict[str, Any]) -> None:
        self._problem = problem
        self.activation = getattr(from_aiter("aiter:ActivationType"), problem.activation.capitalize())
        self.quant_type = getattr(from_aiter("aiter:QuantType"), QUANT_TYPES[problem.quant_type])
        self._module = import_module("aiter.fused_moe")
        self._output, self._operands = (
            types[problem.precision],
            types[problem.quant.weights or problem.precision],
        )

    @cached_property
    def gfx(self) -> str:
        return from_aiter("aiter.jit.utils.chip_info:get_gfx")()

    @cached_property
    def key(self) -> Cells:
        """Of the row that aiter looks up for this layer."""
        problem = self._problem
        cells = (
            self.gfx, from_aiter("aiter.jit.utils.chip_info:get_cu_num")(), *self._sizes,
            f"ActivationType.{problem.activation.capitalize()}", self._output, self._operands, self._operands,
            f"QuantType.{QUANT_TYPES[problem.quant_type]}", int(not problem.gate_only), int(problem.weight_first),
        )  # fmt: skip
        return dict(zip(aiter_rows.KEY, map(str, cells), strict=True))

    @property
    def _sizes(self) -> tuple[int, ...]:
        problem = self._problem
        tokens = self._module.get_padded_M(problem.tokens)
        return tokens, problem.hidden_size, problem.inter_size, problem.experts, problem.topk

    def plan(self, row: Cells | None = None) -> Plan | None:
        """Under that row, or else under aiter's own tables. None for a release that cannot be asked."""
        problem = self._problem
        self.use(row)
        try:
            chosen = self._module.get_2stage_cfgs(
                *self._sizes, self._output, self._operands, self._operands, self.quant_type,
                not problem.gate_only, self.activation, problem.weight_first, 0, 0,
            )  # fmt: skip
            first = chosen.stage1
            kernel = first.keywords.get("kernelName") or ""
            return Plan(str(kernel), bool(chosen.run_1stage), first.func.__name__.startswith("ck_moe_stage1"))
        except (AttributeError, TypeError):
            return None

    def use(self, row: Cells | None) -> None:
        """A row is loaded as a user's would be, from the file that AITER_CONFIG_FMOE names."""
        if row == Dispatch._row_in_force:
            return
        table = own_table()
        if row:
            table = scratch_folder() / f"tuned_fmoe_{os.getpid()}.csv"
            table.write_text(f"{','.join(row)}\n{','.join(row.values())}\n")
        os.environ["AITER_CONFIG_FMOE"] = str(table)
        from_aiter("aiter.jit.core:AITER_CONFIGS").get_config_file.cache_clear()
        vars(self._module)["cfg_2stages"] = None
        self._module.get_2stage_cfgs.cache_clear()
        Dispatch._row_in_force = row


@cache
def own_table() -> Path:
    """aiter's tables, merged; or those that the user named."""
    return Path(from_aiter("aiter.jit.core:AITER_CONFIGS").AITER_CONFIG_FMOE_FILE)


@cache
def own_rows() -> list[Cells]:
    return aiter_rows.read_rows(own_table())
