"""Runs with invented times, to draw pages from."""

import pytest

from compare.graphs.table import GRAPHS_FACT, SIDE_FACT, SourceNode
from compare.outputs import write_outputs
from compare.records import Case, CaseResult, Kernel, Measurement, Profile, Round, RunInfo
from compare.store.run_folder import RunFolder

PLACES = [(process, index) for process in range(3) for index in range(2)]


def side(name, ms, kernels=(), **fields):
    measurement = Measurement(name, **{"checked": "checked", "rel_error": 2e-4, **fields})
    for process, index in PLACES if ms else ():
        measurement.rounds.append(
            Round(process, index, [ms * (1 + process / 1e3) * k for k in (0.99, 1, 1.1)])
        )
    measurement.profiles = [Profile(*place, list(kernels)) for place in PLACES if kernels]
    return measurement


@pytest.fixture(name="side")
def side_fixture():
    return side


@pytest.fixture
def layered():
    """Three layers whose products the candidate halves, and a norm that it slows: 10 ms against 7.5."""
    nodes = [SourceNode(f"mm{i}", "MatMul", f"layer.{i}.up", "8x8", "8x8x8", 1024) for i in range(3)]
    nodes.append(SourceNode("final_norm", "LayerNormalization", "norm", "8x8"))

    def measured(name, total_ms, product, product_ms, norm_ms, version):
        kernels = [Kernel(product, "gemm", "p", 1, product_ms, [node.name]) for node in nodes[:3]]
        kernels.append(Kernel("norm_kernel", "norm", "p", 1, norm_ms, ["final_norm"]))
        facts = {SIDE_FACT: "g", "timer": "host", "versions": {"runtime": version, "python": "3.12"}}
        return side(name, total_ms, kernels, facts=facts)

    sides = [measured("old", 10, "slow_gemm", 2, 3, "1.0"), measured("new", 7.5, "fast_gemm", 1, 3.25, "2.0")]
    graphs = {GRAPHS_FACT: {"g": {"format": 1, "nodes": nodes}}}
    return CaseResult(Case("net batch=1 fp32", "model"), sides, device="a CPU", facts=graphs)


@pytest.fixture
def sweep():
    """512 GEMMs. The candidate wins up to k = 256 and loses beyond; it fails on the last."""
    sizes, results = [2**power for power in range(5, 13)], []
    for m, n, k in ((m, n, k) for m in sizes for n in sizes for k in sizes):
        ms = 0.003 + m * n * k / 3e11
        columns = {"b": 1, "m": m, "n": n, "k": k, "precision": "fp16", "layout": "nt", "epilogue": "none"}
        sides = [side("vendor", ms), side("ours", ms * (0.5 if k <= 256 else 1.25))]
        results.append(CaseResult(Case(f"gemm {m}x{n}x{k}", "gemm", columns), sides, design="shared"))
    results[-1].measurements[1] = Measurement("ours", "failed", notes=["out of memory"])
    return results


@pytest.fixture
def render(tmp_path):
    """Saves the cases as a run, writes its outputs and returns its folder."""

    def write(results, command=("compare", "net", "--out", "run", "--resume", "-b", "a b"), planned=0):
        settings = {"tolerance_pct": 1.0, "case_count": planned or len(results), "cases_hash": "x"}
        info = RunInfo(
            "id", "2026-01-02T03:04:05+00:00", list(command), {"cpu": "a CPU"}, {"lib": "9"}, settings
        )
        with RunFolder.create(tmp_path / "run", info, "run") as folder:
            for result in results:
                folder.save(result)
        write_outputs(folder.path)
        return folder.path

    return write
