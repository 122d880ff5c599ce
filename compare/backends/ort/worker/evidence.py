"""What a profile proves about how a model ran. Worker side."""

from collections import Counter
from collections.abc import Sequence

from compare.backends.ort.worker.config import OrtConfig
from compare.backends.ort.worker.session import COMPILING_PROVIDERS
from compare.errors import StepFailed
from compare.graphs.operator_categories import category_of
from compare.logs.ort_profile import NodeTime, ProfiledRun
from compare.worker.runner import Description

_INT8_GEMMS = {
    "MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "QLinearMatMul", "QGemm", "QAttention",
    "QOrderedMatMul",
}  # fmt: skip
_INT8_CONVOLUTIONS = ("QLinearConv", "ConvInteger")
_COPIES = ("MemcpyFromHost", "MemcpyToHost")
_NAMED = 3


def without_kernel_times(runs: Sequence[ProfiledRun]) -> list[str]:
    """Why the runtime's own profile gives none, if so."""
    if not runs:
        return ["no kernel times: a warm-up and one inference make more events than the profiler keeps"]
    if runs[0].times_launches_only:
        return ["no kernel times: this build of ONNX Runtime profiles GPU launches, not kernels"]
    return []


def describe(runs: Sequence[ProfiledRun], config: OrtConfig) -> Description:
    found = Description()
    if not runs:
        return found
    nodes, provider = runs[0].nodes, config["settings"]["provider"]
    _add_fallback(found, runs, provider)
    if any(node.provider in COMPILING_PROVIDERS for node in nodes):
        if config["precision"] == "int8":
            found.notes.append(
                f"{provider} chooses which layers run on integers, and its profile does not tell"
            )
        return found
    if config["fuse"]:
        _add_fusions(found, nodes, config["sites"])
    if config["precision"] == "int8":
        _add_int8(found, nodes, config["quantized"])
    if config["precision"] == "fp16":
        _add_emulation(found, nodes)
    return found


def _add_fallback(found: Description, runs: Sequence[ProfiledRun], provider: str) -> None:
    nodes = runs[0].nodes
    if nodes and provider != "cpu" and all(node.provider == "cpu" for node in nodes):
        raise StepFailed(f"the {provider} provider took no node of the model, so all of it ran on the CPU")
    found.facts["nodes_by_provider"] = dict(Counter(node.provider for node in nodes))
    if provider != "cpu" and (on_cpu := [node for node in nodes if node.provider == "cpu"]):
        slowest = [node.operator for node in sorted(on_cpu, key=lambda node: -node.host_us)]
        cpu_ms = sum(node.host_us for run in runs for node in run.nodes if node.provider == "cpu") / 1e3
        # Of the whole inference, since a GPU's nodes may have no times of their own to add up.
        share = min(cpu_ms / (sum(run.total_ms for run in runs) or 1.0), 1.0)
        found.notes.append(
            f"{len(on_cpu)} of {len(nodes)} nodes fell back to the CPU and took "
            f"{share:.1%} of the time ({_some(slowest)})"
        )
    others = [n.provider for n in nodes if n.provider not in (provider, "cpu") and n.operator not in _COPIES]
    if others:
        found.notes.append(f"{len(others)} of {len(nodes)} nodes fell back to {_some(others)}")


def _add_fusions(found: Description, nodes: Sequence[NodeTime], sites: dict[str, list[str]]) -> None:
    counts = Counter(kind for node in nodes if (kind := _fused_kind(node.operator)))
    found.facts["fused_kernels"] = {kind: counts[kind] for kind in ("attention", "GELU", "layer norm")}
    if counts:
        shown = ", ".join(f"{count} {kind}" for kind, count in found.facts["fused_kernels"].items() if count)
        found.notes.append(f"fused kernels in the profile: {shown}")
    elif not sites:
        found.notes.append("the model has no attention, GELU or layer norm to fuse")
    ran = {node.name for node in nodes if not _fused_kind(node.operator)}
    for kind, names in sites.items():
        # A block of which the runtime renamed the marker, without fusing it, still shows in the count.
        left = [name for name in names if name in ran]
        if missed := max(len(left), len(names) - counts[kind]):
            where = f" (at {_some(left)})" if left else ""
            found.notes.append(f"fusion missed {missed} of {len(names)} {kind} blocks{where}")


def _fused_kind(operator: str) -> str | None:
    if category_of(operator) == "attention":
        return "attention"
    if operator.endswith("Gelu") and operator != "QuickGelu":
        return "GELU"
    return "layer norm" if operator.endswith(("LayerNormalization", "RMSNormalization")) else None


def _add_int8(found: Description, nodes: Sequence[NodeTime], quantized: int) -> None:
    operators = [node.operator for node in nodes]
    gemms = found.facts["int8_gemms"] = sum(operator in _INT8_GEMMS for operator in operators)
    on_integers = gemms + sum(operator in _INT8_CONVOLUTIONS for operator in operators)
    if "DequantizeLinear" in operators:
        found.add_simulated_int8(on_integers, quantized)
    if any(operator in ("Conv", "FusedConv", "ConvTranspose") for operator in operators):
        some = any(operator in _INT8_CONVOLUTIONS for operator in operators)
        found.notes.append(f"{'some of ' * some}its convolutions run in floating point")


def _add_emulation(found: Description, nodes: Sequence[NodeTime]) -> None:
    products = [node for node in nodes if category_of(node.operator) in ("gemm", "convolution", "attention")]
    judged = products or [node for node in nodes if node.operator != "Cast"]
    if emulated := sum(node.result_type == "float" for node in judged):
        what = "GEMM, convolution and attention kernels" if products else "kernels"
        found.notes.append(f"fp16 is emulated: {emulated} of {len(judged)} {what} compute in fp32")


def _some(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:_NAMED]) + (", ..." if len(distinct) > _NAMED else "")
