"""Makes the file that ONNX Runtime runs from the source file. Runs in a helper process."""

import json
from collections import Counter
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common as passes

from compare.backends.ort.worker.attention import fuse_attention
from compare.backends.ort.worker.config import Recipe
from compare.backends.ort.worker.editing import CONTRIB
from compare.backends.ort.worker.fusion_sites import fusion_sites
from compare.backends.ort.worker.half_precision import convert_to_half
from compare.backends.ort.worker.loading import load_model
from compare.backends.ort.worker.quantize import quantize_gemms
from compare.errors import Unsupported
from compare.graphs.source_graph import read_graph

# The oldest opset that ONNX Runtime has kernels for, and the oldest with what each of our edits needs.
_OPSETS = {"": 7, "attention": 11, "int8": 11, "bf16": 22}
# Before the first, initializers must be inputs. The last is one that every supported runtime reads.
_IR_VERSIONS = (4, 10)
_INLINE_BYTES = 1024  # shapes and axes must stay in the graph's own file
_infer_shapes = passes.ShapeInferencePass(check_type=False, strict_mode=False)


def derive(source: str, target: str, report: str, recipe: Recipe) -> None:
    """Write the model to `target`, and to `report` its notes and the blocks that should now be fused."""
    model, convert = load_model(source), recipe["convert"]
    _name_nodes(model, source)
    notes = _normalise(model, recipe["fed"])
    sites = fusion_sites(model) if recipe["fuse"] else {}
    _require_opset(model, _OPSETS.get(convert, _OPSETS["attention" if "attention" in sites else ""]))
    if sites:
        _infer_shapes(model)
        _fuse(model, sites)
    if convert == "int8" and not quantize_gemms(model, recipe["weight_bits"]):
        raise Unsupported(
            "int8 means int8 GEMMs, and the model has no MatMul or Gemm with constant fp32 weights"
        )
    if convert in ("fp16", "bf16"):
        _infer_shapes(model)
        convert_to_half(model, convert)
    passes.RemoveUnusedNodesPass()(model)
    # A file of their own has no limit of 2 GB, and is mapped, not parsed.
    ir.save(model, target, external_data=Path(target).name + ".data", size_threshold_bytes=_INLINE_BYTES)
    Path(report).write_text(json.dumps({"notes": notes, "sites": sites}), encoding="utf-8")


def _name_nodes(model: ir.Model, source: str) -> None:
    """The profile knows nodes by name alone, so each needs its own: the one that the source graph gives it."""
    for node, named in zip(model.graph, read_graph(source).nodes, strict=True):
        node.name = named.name
    _name_new_nodes(model)


def _name_new_nodes(model: ir.Model) -> None:
    uses: Counter[str | None] = Counter()
    for node in (*model.graph, *(inner for graph in model.graph.subgraphs() for inner in graph)):
        node.name = node.name or node.op_type
        while uses[node.name]:
            uses[node.name] += 1
            node.name = f"{node.name}~{uses[node.name]}"
        uses[node.name] = 1


def _normalise(model: ir.Model, fed: list[str]) -> list[str]:
    graph, notes = model.graph, []
    defaults = [value for value in graph.inputs if value.is_initializer() and value.name not in fed]
    for value in defaults:
        graph.inputs.remove(value)
    if defaults and model.ir_version >= _IR_VERSIONS[0]:
        notes.append(f"{len(defaults)} initializers that the file also lists as inputs were run as constants")
    model.ir_version = min(max(model.ir_version, _IR_VERSIONS[0]), _IR_VERSIONS[1])
    graph.sort()
    if model.functions:
        passes.InlinePass()(model)
        _name_new_nodes(model)
    passes.LiftConstantsToInitializersPass(size_limit=_INLINE_BYTES)(model)
    _inline_small_tensors(model)
    return notes


def _inline_small_tensors(model: ir.Model) -> None:
    """Shape inference cannot read external data, and saving moves none but that of initializers."""
    for graph in model.graphs():
        for value in graph.initializers.values():
            if isinstance(value.const_value, ir.ExternalTensor) and value.const_value.nbytes <= _INLINE_BYTES:
                (value.const_value,) = ir.external_data.convert_tensors_from_external([value.const_value])
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if isinstance(attribute.value, ir.ExternalTensor):
                    (tensor,) = ir.external_data.convert_tensors_from_external([attribute.value])
                    node.attributes[name] = ir.AttrTensor(name, tensor)


def _require_opset(model: ir.Model, oldest: int) -> None:
    if (opset := model.opset_imports.get("", oldest)) >= oldest:
        return
    from onnxscript import version_converter  # slow to import, and few models need it

    version_converter.convert_version(model, oldest, fallback=True)
    if model.opset_imports[""] < oldest:
        raise Unsupported(
            f"this needs opset {oldest}, and the file could not be converted from opset {opset}"
        )
    _name_new_nodes(model)


def _fuse(model: ir.Model, sites: dict[str, list[str]]) -> None:
    """The runtime itself fuses layer norms, and the older forms of GELU."""
    if "attention" in sites:
        fuse_attention(model)
    if "GELU" in sites:
        from onnxscript.rewriter.ort_fusions import erfgelu, gelu

        if erfgelu.fuse_erfgelu(model) + gelu.fuse_gelu(model):
            model.opset_imports.setdefault(CONTRIB, 1)
            _name_new_nodes(model)
    passes.RemoveUnusedNodesPass()(model)
