"""Every op. Its command, its view and its plug-ins' entry point group follow from its line here."""

from typing import TYPE_CHECKING, Any, NamedTuple

from compare.plugins import resolve

if TYPE_CHECKING:
    from compare.ops.workload import OpWorkload


class Op(NamedTuple):
    workload: str  # as text, so that `compare --help` imports no op
    summary: str


OPS = {
    "gemm": Op("compare.ops.gemm.workload:GemmWorkload", "Sweep GEMM shapes and derive a dispatch rule."),
    "moe": Op("compare.ops.moe.workload:MoeWorkload", "Compare fused mixture-of-experts layers."),
    "topk": Op("compare.ops.topk.workload:TopkWorkload", "Sweep row-wise top-k."),
    "attention": Op("compare.ops.attention.workload:AttentionWorkload", "Compare attention kernels."),
    "conv": Op("compare.ops.conv.workload:ConvWorkload", "Compare convolution kernels."),
}


def workload_of(kind: str) -> "type[OpWorkload[Any]]":
    return resolve(OPS[kind].workload)
