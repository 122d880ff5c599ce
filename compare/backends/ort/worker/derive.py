"""Makes the file that ONNX Runtime runs from the source file. Runs in a helper process."""

import json
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common as passes

from compare.backends.ort.worker.attention import fuse_attention
from compare.backends.ort.worker.config import Recipe
from compare.backends.ort.worker.fusion_sites import fusion_sites
from compare.backends.ort.worker.masks import lean_masks
from compare.model.worker.rewrite.editing import CONTRIB
from compare.model.worker.rewrite.loading import (
    infer_shapes,
    name_new_nodes,
    open_for_editing,
    require_opset,
    save_model,
)
from compare.model.worker.rewrite.lower import lower, opset_for

_ATTENTION_OPSET = 11


def derive(source: str, target: str, report: str, recipe: Recipe) -> None:
    """Write the model to `target`, and to `report` its notes and the blocks that should now be fused."""
    model, notes = open_for_editing(source, recipe["fed"])
    sites = fusion_sites(model) if recipe["fuse"] else {}
    require_opset(model, max(opset_for(recipe), _ATTENTION_OPSET if "attention" in sites else 0))
    if sites:
        infer_shapes(model)
        _fuse(model, sites)
        notes += lean_masks(model, recipe["mask_batches"])
    lowered = lower(model, recipe, source)
    save_model(model, target)
    Path(report).write_text(
        json.dumps({"notes": notes, "sites": sites, "lowered": lowered}), encoding="utf-8"
    )


def _fuse(model: ir.Model, sites: dict[str, list[str]]) -> None:
    """The runtime itself fuses layer norms, and the older forms of GELU."""
    if "attention" in sites:
        fuse_attention(model)
    if "GELU" in sites:
        from onnxscript.rewriter.ort_fusions import erfgelu, gelu

        if erfgelu.fuse_erfgelu(model) + gelu.fuse_gelu(model):
            model.opset_imports.setdefault(CONTRIB, 1)
            name_new_nodes(model)
    passes.RemoveUnusedNodesPass()(model)
