"""Expert layers from a named set or a table: ours, the old tuner's, or upstream aiter's."""

from typing import Any

from compare.errors import unknown
from compare.files.table import Row
from compare.ops.moe.problem import ROUTINGS, MoeProblem
from compare.ops.moe.quant import QUANTS
from compare.ops.shape_files import TYPE_SPELLINGS, choice, shape_rows, truth

# The fields of a MoeProblem that a row states. The rest come from the flags or their defaults.
Shape = dict[str, Any]

SIZES = ("hidden_size", "inter_size", "experts", "topk")
ALIASES = {
    "tokens": ["token", "num_tokens"],
    "hidden_size": ["model_dim", "hidden"],
    "inter_size": ["inter_dim", "inter"],
    "experts": ["expert", "num_experts"],
    "precision": ["indtype", "dtype"],
    "activation": ["act_type"],
    "weight_first": ["doweight_stage1"],
}
_TYPES = TYPE_SPELLINGS | {"int4": ("int4", "i4"), "fp4": ("fp4", "float4_e2m1fn_x2")}
# aiter's q_type, weights and activations.
_AITER_QUANTS = {
    ("per_token", "int8", "int8"): "int8_w8a8_channel",
    ("per_token", "fp8", "fp8"): "f8_w8a8_channel",
    ("per_1x128", "int8", "int8"): "int8_w8a8_block",
    ("per_1x128", "fp8", "fp8"): "f8_w8a8_block",
    ("per_1x32", "int4", "bf16"): "int4_w4a16",
    ("per_1x32", "int4", "fp16"): "int4_w4a16",
}


def read_shapes(name: str) -> list[Shape]:
    """A row that no provider can run is kept: its problem's `refusal` says why."""
    return [shape_of(row) for row in shape_rows("moe", name, SIZES, ALIASES)]


def shape_of(row: Row) -> Shape:
    if row.cells[0].lower().rstrip(":") in ("total", "totals", "sum", "grand total"):
        raise row.error("this row adds up the others, and is no layer. Delete it.")
    shape: Shape = {name: row.integer(name, minimum=1) for name in SIZES}
    if mistake := MoeProblem(**shape).mistake:
        raise row.error(mistake)
    if "tokens" in row.table:
        shape["tokens"] = row.integer("tokens", minimum=1)
    shape |= {
        name: row.integer(name, minimum=0) for name in ("q_size_n", "q_size_k", "seed") if row.text(name)
    }
    shape |= {name: truth(row, name) for name in ("gate_only", "weight_first") if row.text(name)}
    if row.text("use_g1u1"):
        shape["gate_only"] = not truth(row, "use_g1u1")
    if activation := _word(row, "activation"):
        shape["activation"] = activation
    if routing := choice(row, "routing", ROUTINGS):
        shape["routing"] = routing
    shape |= _quantization(row)
    if precision := _type(row, "precision"):
        if precision not in _TYPES:
            raise row.error(str(unknown("type", row.text("precision"), ("f16", "bf16", "fp32"))))
        # The old tuner's indtype may name the 8 bits that activations are rounded to. Its outputs are then fp16.
        quant = QUANTS.get(shape.get("quant_type", ""))
        shape["precision"] = "fp16" if quant and precision == quant.activations else precision
    return shape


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
