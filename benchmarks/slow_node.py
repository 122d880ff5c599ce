"""Is a node that was slowed by a tenth of the total the top row? Is any row flagged when nothing changed?

python benchmarks/slow_node.py OUT RUNS FILE.onnx [FLAG]...    runs that are already in OUT are read, not repeated

The flags go to `compare`. Each slowed run takes another MatMul, and puts it, under its own name, in a Loop that
computes it several times.
"""

import random
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import onnx
from onnx import TensorProto, helper

from compare.analysis.groups import GroupDiff
from compare.analysis.results import analyse
from compare.store.run_folder import is_run_folder, read_run

SHARE = 0.1


def slowed(source: Path, name: str, repeats: int, target: Path) -> None:
    model = onnx.load(source)
    node = next(node for node in model.graph.node if node.name == name)
    value = helper.make_tensor_value_info
    body = helper.make_graph(
        [
            helper.make_node("Identity", ["going"], ["still"]),
            helper.make_node("MatMul", node.input, ["product"]),
        ],
        "again",
        [
            value("turn", TensorProto.INT64, []),
            value("going", TensorProto.BOOL, []),
            value("last", TensorProto.FLOAT, None),
        ],
        [value("still", TensorProto.BOOL, []), value("product", TensorProto.FLOAT, None)],
    )
    constants = (
        ("turns", TensorProto.INT64, repeats),
        ("always", TensorProto.BOOL, 1),
        ("nothing", TensorProto.FLOAT, 0),
    )
    model.graph.initializer.extend(
        helper.make_tensor(key, kind, [], [number]) for key, kind, number in constants
    )
    node.CopyFrom(helper.make_node("Loop", ["turns", "always", "nothing"], node.output, name, body=body))
    onnx.save(model, target)


def measure(folder: Path, source: Path, candidate: str, flags: list[str]) -> list[GroupDiff]:
    if not is_run_folder(folder):
        arguments = ["model", source, *flags, "-b", "ort", "-b", candidate, "--out", folder]
        subprocess.run([sys.executable, "-m", "compare", *arguments], capture_output=True, check=True)
    return analyse(read_run(folder)).comparisons[0].groups


def repeats_by_node(unchanged: Path, source: Path) -> dict[str, int]:
    """How often each MatMul must run to add the share. Those that cannot come close to it are left out."""
    baseline = analyse(read_run(unchanged)).comparisons[0].baseline
    total_ms = sum(kernel.time_ms for kernel in baseline.kernels)
    products = {node.name for node in onnx.load(source).graph.node if node.op_type == "MatMul"}
    turns = {
        kernel.nodes[0]: SHARE * total_ms / kernel.time_ms
        for kernel in baseline.places.kernels
        if kernel.name == "MatMul" and len(kernel.nodes) == 1 and kernel.nodes[0] in products
    }
    return {name: 1 + round(extra) for name, extra in turns.items() if abs(round(extra) / extra - 1) < 0.15}


def main(out: Path, runs: int, source: Path, flags: list[str]) -> None:
    alarms, tops, named, shares = 0, 0, 0, []
    for run in range(runs):
        rows = measure(out / f"unchanged-{run}", source, "ort", flags)
        alarms += any(row.verdict in ("faster", "slower") for row in rows)
        folder, choice = out / f"slowed-{run}", out / f"slowed-{run}.txt"
        with tempfile.TemporaryDirectory() as scratch:
            if not is_run_folder(folder):
                name, repeats = random.Random(run).choice(
                    sorted(repeats_by_node(out / "unchanged-0", source).items())
                )
                slowed(source, name, repeats, Path(scratch) / "slowed.onnx")
                choice.write_text(name, encoding="utf-8")
            rows = measure(folder, source, f"ort,model={scratch}/slowed.onnx,label=slowed", flags)
        own = next(row for row in rows if choice.read_text(encoding="utf-8") in row.nodes)
        tops += own is rows[0]
        named += own.verdict == "slower"
        shares.append(own.diff_ms / sum(row.baseline_ms for row in rows))
    print(f"slowed by {median(shares):.1%} of the total ({min(shares):.1%} to {max(shares):.1%})")
    print(f"top row in {tops} of {runs} runs; judged slower in {named}")
    print(f"with nothing changed, some row was flagged in {alarms} of {runs} runs")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:])
