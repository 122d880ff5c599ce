"""How much of each side's kernel time is tied to source nodes, and how coarse the coarsest group is.

python benchmarks/alignment_coverage.py OUT [MODEL]...    a run that is already in OUT is read, not repeated
"""

import re
import subprocess
import sys
from pathlib import Path

from compare.analysis.results import Comparison, analyse
from compare.graphs.table import stored_graph
from compare.store.run_folder import is_run_folder, read_run

# An encoder layer, or a residual block: the outermost numbered item of a list of layers.
LAYER = re.compile(r".*?\blayers?\.\d+")


def describe(comparison: Comparison) -> str:
    groups = [member for row in comparison.groups[:-1] for member in row.members or [row]]
    tied = [group for group in groups if group.nodes]
    shared = [group for group in tied if group.baseline_kernels and group.candidate_kernels]

    def shares(chosen: list) -> str:
        return " / ".join(
            f"{sum(getattr(g, side) for g in chosen) / sum(getattr(g, side) for g in groups):.2%}"
            for side in ("baseline_ms", "candidate_ms")
        )

    graph = stored_graph(comparison.result, comparison.baseline.measurement)
    layer_of = {node.name: found[0] for node in graph if node.flops and (found := LAYER.match(node.scope))}
    widest = max(len({layer_of[name] for name in group.nodes if name in layer_of}) for group in groups)
    largest = max(groups, key=lambda group: group.baseline_ms + group.candidate_ms)
    return (
        f"{len(groups)} groups in {len(comparison.groups) - 1} rows; tied to nodes {shares(tied)}, and with kernels "
        f"on both sides {shares(shared)}; largest group {shares([largest])}; a group has the products of at most "
        f"{widest} of {len(set(layer_of.values()))} layers"
    )


def main(out: str, *models: str) -> None:
    for model in models or ("bert", "resnet50", "vit"):
        folder = Path(out) / model
        if not is_run_folder(folder):
            flags = ["-b", "ort", "-b", "openvino", "-b", "torch", "--fp32", "--budget", "1", "--out", folder]
            subprocess.run(
                [sys.executable, "-m", "compare", "model", model, *flags], stdout=sys.stderr, check=True
            )
        for comparison in analyse(read_run(folder)).comparisons:
            print(f"{model}, ort / {comparison.candidate.backend}: {describe(comparison)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
