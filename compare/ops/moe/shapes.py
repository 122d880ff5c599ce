"""Expert layers from a model, a named set or a table: ours, the old tuner's, or upstream aiter's."""

from collections.abc import Sequence

from compare.errors import InputError, unknown
from compare.files.table import Row
from compare.model.dimensions import read_dimensions
from compare.ops.moe.problem import ACTIVATIONS, MoeProblem
from compare.ops.moe.quant import QUANTS
from compare.ops.shape_files import TYPE_SPELLINGS, Shape, Unrunnable, aliases_of, stated, truth
from compare.ops.tuned.tuned_file import Format
from compare.records import Case

_TYPES = TYPE_SPELLINGS | {"int4": ("int4", "i4"), "fp4": ("fp4", "float4_e2m1fn_x2")}
_TORCH_TYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_TUNED_COLUMNS = (
    "quant_type", "indtype", "token", "inter_dim", "model_dim", "expert", "topk", "q_size_n", "q_size_k",
)  # fmt: skip
_OLD_NAMES = {alias: name for name, aliases in aliases_of(MoeProblem).items() for alias in aliases}
# aiter's q_type, weights and activations.
_AITER_QUANTS = {
    ("per_token", "int8", "int8"): "int8_w8a8_channel",
    ("per_token", "fp8", "fp8"): "f8_w8a8_channel",
    ("per_1x128", "int8", "int8"): "int8_w8a8_block",
    ("per_1x128", "fp8", "fp8"): "f8_w8a8_block",
    ("per_1x32", "int4", "bf16"): "int4_w4a16",
    ("per_1x32", "int4", "fp16"): "int4_w4a16",
}


def shape_of(row: Row) -> Shape:
    """A row that no back end can run is kept: its problem's `refusal` says why."""
    if row.cells[0].lower().rstrip(":") in ("total", "totals", "sum", "grand total"):
        raise row.error("this row adds up the others, and is no layer. Delete it.")
    if row.text("topk") and row.integer("topk") == -1:
        raise Unrunnable(
            f"{row.table.source}, line {row.line}: topk is -1, which stands for any, and is no layer."
        )
    shape = stated(MoeProblem, row, skip=("precision", "quant_type", "activation"))
    if mistake := MoeProblem(**shape).mistake:
        raise row.error(mistake)
    if row.text("use_g1u1"):
        shape["gate_only"] = not truth(row, "use_g1u1")
    if activation := _word(row, "activation"):
        shape["activation"] = activation
    shape |= _quantization(row)
    if precision := _type(row, "precision"):
        if precision not in _TYPES:
            raise row.error(str(unknown("type", row.text("precision"), ("f16", "bf16", "fp32"))))
        # The old tuner's indtype may name the 8 bits that activations are rounded to. Its outputs are then fp16.
        quant = QUANTS.get(shape.get("quant_type", ""))
        shape["precision"] = "fp16" if quant and precision == quant.activations else precision
    return shape


def model_shapes(
    name: str, batches: Sequence[int], phases: Sequence[str], contexts: Sequence[int]
) -> list[Shape]:
    """A whole layer on one GPU, with the tokens of each step."""
    sizes = read_dimensions(name)
    if (experts := sizes.experts) is None:
        raise InputError(
            f"{sizes.name} has no experts. For its dense layers, use `compare gemm --from-model`."
        )
    layer: Shape = {
        "hidden_size": sizes.hidden_size,
        "inter_size": experts.inter_size,
        "experts": experts.count,
        "topk": experts.topk,
        "activation": next((known for known in ACTIVATIONS if known in sizes.activation), sizes.activation),
    }
    steps = sizes.steps(phases, contexts)
    return [layer | {"tokens": batch * step.queries} for batch in batches or [1] for step in steps]


def _quantization(row: Row) -> Shape:
    if quant_type := row.text("quant_type").lower():
        return {"quant_type": quant_type}
    scaling = _word(row, "q_type").replace("per_128x128", "per_1x128")
    if not scaling:
        return {}
    if scaling == "no":
        return {"quant_type": "no_quant"}
    weights, activations = _type(row, "q_dtype_w"), _type(row, "q_dtype_a")
    quant_type = _AITER_QUANTS.get((scaling, weights, activations), f"{scaling}_w_{weights}_a_{activations}")
    return {"quant_type": quant_type} | ({"q_size_k": 32} if quant_type == "int4_w4a16" else {})


def _word(row: Row, column: str) -> str:
    """Without the `torch.` or `QuantType.` in front."""
    return row.text(column).rpartition(".")[2].lower()


def _type(row: Row, column: str) -> str:
    word = _word(row, column)
    return next((name for name, spellings in _TYPES.items() if word in spellings), word)


def _tuned_case(row: Row) -> Case:
    return MoeProblem(**{"precision": "fp16", **shape_of(row)}).case()


def _tuned_cells(case: Case) -> dict[str, object]:
    given, usual = case.columns, MoeProblem().case().columns
    cells: dict[str, object] = {column: given[_OLD_NAMES.get(column, column)] for column in _TUNED_COLUMNS}
    cells["indtype"] = f"torch.{_TORCH_TYPES[str(given['precision'])]}"
    options = ("activation", "gate_only", "weight_first", "routing", "seed")
    return cells | {name: given[name] for name in options if given[name] != usual[name]}


TUNED = Format("moe", _TUNED_COLUMNS, _TUNED_COLUMNS[:7], _tuned_case, _tuned_cells, aliases_of(MoeProblem))
