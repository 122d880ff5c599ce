"""Times each step of aligning a graph of 20,000 nodes, between a fused and an unfused form of it.

python benchmarks/alignment_speed.py [NODES]
"""

import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from compare.analysis.results import analyse_case
from compare.graphs.node_tracing import trace_nodes
from compare.graphs.onnx_table import onnx_table
from compare.graphs.operator_categories import category_of
from compare.graphs.source_graph import read_graph
from compare.graphs.table import FORMAT_VERSION, GRAPHS_FACT, SIDE_FACT
from compare.records import Case, CaseResult, Kernel, Measurement, Profile

PROCESSES, ROUNDS, WIDTH = 3, 4, 8


def write_chain(path: Path, layers: int, fused: bool) -> None:
    """Four nodes a layer. Fused, the first three are one, whose name does not give them away."""
    nodes, weights = [], [numpy_helper.from_array(np.ones(WIDTH, np.float32), "bias")]
    for n in range(layers):
        weights.append(numpy_helper.from_array(np.eye(WIDTH, dtype=np.float32), f"w{n}"))
        steps = [
            ("MatMul", [f"x{n}", f"w{n}"], f"p{n}"),
            ("Add", [f"p{n}", "bias"], f"s{n}"),
            ("Relu", [f"s{n}"], f"r{n}"),
        ]
        if fused:
            steps = [("FusedGemm", [f"x{n}", f"w{n}", "bias"], f"r{n}")]
        steps.append(("Sub", [f"r{n}", f"x{n}"], f"x{n + 1}"))
        nodes += [helper.make_node(op, inputs, [made], f"/layer.{n}/{op}") for op, inputs, made in steps]
    ends = ([helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, [1, WIDTH])] for n in (0, layers))
    onnx.save(helper.make_model(helper.make_graph(nodes, "chain", *ends, weights)), path)


def profiled(label: str, source: Path, derived: Path) -> Measurement:
    """The kernels' times are random numbers: only the time to align them is measured here."""
    graph = read_graph(derived)
    traced = timed(f"read and trace {label}", lambda: trace_nodes(read_graph(source), read_graph(derived)))
    profiles = [
        Profile(
            process,
            index,
            [
                Kernel(n.op, category_of(n.op), "", 1, random.uniform(1, 2), traced[n.name])
                for n in graph.nodes
            ],
        )
        for process in range(PROCESSES)
        for index in range(ROUNDS)
    ]
    return Measurement(label, facts={SIDE_FACT: "chain"}, profiles=profiles)


def timed(step: str, work: Callable[[], Any]) -> Any:
    started = time.perf_counter()
    result = work()
    SECONDS[step] = time.perf_counter() - started
    return result


SECONDS: dict[str, float] = {}


def main(nodes: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source, fused = Path(folder) / "source.onnx", Path(folder) / "fused.onnx"
        write_chain(source, nodes // 4, fused=False)
        write_chain(fused, nodes // 4, fused=True)
        table = timed("shapes and FLOPs", lambda: onnx_table(str(source), {}))
        sides = [profiled("unfused", source, source), profiled("fused", source, fused)]
    facts = {GRAPHS_FACT: {"chain": {"format": FORMAT_VERSION, "nodes": table}}}
    result = CaseResult(Case("chain", "model"), sides, facts=facts)
    rows = timed("group, fold and judge", lambda: analyse_case(result, 1.0).comparisons[0].groups)
    for step, seconds in {**SECONDS, "total": sum(SECONDS.values())}.items():
        print(f"{step}: {seconds:.2f} s")
    print(f"{len(table)} nodes, {PROCESSES * ROUNDS} profiled rounds a side:", [row.group for row in rows])


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20_000)
