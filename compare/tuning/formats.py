"""The columns in which a tuned file states each op's problem."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from compare.files.table import Aliases, Row
from compare.ops.gemm import shapes as gemm_shapes
from compare.ops.gemm.problem import BEST_LAYOUT, GemmProblem
from compare.ops.moe import shapes as moe_shapes
from compare.ops.moe.problem import MoeProblem
from compare.records import Case

RESULT_COLUMNS = ("sol_type", "sol_id", "time_us")
_TORCH_TYPES = {"fp32": "torch.float32", "fp16": "torch.float16", "bf16": "torch.bfloat16"}


@dataclass(frozen=True)
class Format:
    op: str
    problem_columns: Sequence[str]
    required: Sequence[str]  # a table without these is of another kind
    case_of: Callable[[Row], Case]
    cells_of: Callable[[Case], Mapping[str, object]]  # may hold further columns, for what is unusual
    aliases: Aliases = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return ["arch", *self.problem_columns, *RESULT_COLUMNS]


def _moe_case(row: Row) -> Case:
    return MoeProblem(**{"precision": "fp16", **moe_shapes.shape_of(row)}).case()


def _moe_cells(case: Case) -> dict[str, object]:
    stated, usual = case.columns, MoeProblem().case().columns
    options = ("activation", "gate_only", "weight_first", "routing", "seed")
    return {
        "quant_type": stated["quant_type"],
        "indtype": _TORCH_TYPES[str(stated["precision"])],
        "token": stated["tokens"],
        "inter_dim": stated["inter_size"],
        "model_dim": stated["hidden_size"],
        "expert": stated["experts"],
        **{name: stated[name] for name in ("topk", "q_size_n", "q_size_k")},
        **{name: stated[name] for name in options if stated[name] != usual[name]},
    }


def _gemm_case(row: Row) -> Case:
    shape = gemm_shapes.shape_of(row, read_precision=True)
    if shape.precision is None:
        raise row.error("precision is empty.")
    options = shape.layout or BEST_LAYOUT, shape.epilogue or "none"
    return GemmProblem(shape.b or 1, shape.m, shape.n, shape.k, shape.precision, *options).case()


def _gemm_cells(case: Case) -> dict[str, object]:
    return {name: case.columns[name] for name in _GEMM_COLUMNS}


_MOE_COLUMNS = (
    "quant_type", "indtype", "token", "inter_dim", "model_dim", "expert", "topk", "q_size_n", "q_size_k",
)  # fmt: skip
_GEMM_COLUMNS = ("b", "m", "n", "k", "precision", "layout", "epilogue")
FORMATS = {
    "moe": Format("moe", _MOE_COLUMNS, _MOE_COLUMNS[:7], _moe_case, _moe_cells, moe_shapes.ALIASES),
    "gemm": Format("gemm", _GEMM_COLUMNS, _GEMM_COLUMNS[:5], _gemm_case, _gemm_cells),
}
