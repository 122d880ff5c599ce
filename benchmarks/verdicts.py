"""Are the verdicts right? Our method beside "all of A, then all of B, t-test" and `do_bench`, on equal budgets.

    python benchmarks/verdicts.py cpu      two ONNX Runtime sessions, through the whole of `compare model`
    python benchmarks/verdicts.py busy     the same, beside a process that works in bursts
    python benchmarks/verdicts.py gpu      two chains of GEMMs, as ops, or with --fresh as models
    python benchmarks/verdicts.py sweeps   our GEMM, top-k and MoE sweeps, with one provider on both sides
    python benchmarks/verdicts.py cost     the engine's own time for each case

The work is a chain of equal GEMMs, so a slowdown is planted by adding links, and its true size is known.
"""

import argparse
import contextlib
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean, median

import numpy as np
import onnx
from chain_workload import LINKS, ChainRunner, ChainWorkload
from onnx import helper, numpy_helper
from scipy import stats

from compare.analysis.results import analyse
from compare.measure.run import Options, PlannedRun
from compare.model.problem import ModelOptions
from compare.model.workload import ModelWorkload
from compare.ops.gemm.workload import GemmWorkload
from compare.ops.moe.workload import MoeWorkload
from compare.ops.topk.workload import TopkWorkload
from compare.store.run_reader import read_run

OURS, SEQUENTIAL, DO_BENCH = "compare", "A, then B, t-test", "do_bench, 1% rule"
NEIGHBOUR = """
import os, random, time
parent = os.getppid()
while os.getppid() == parent:
    end = time.monotonic() + random.uniform(0.05, 1)
    while time.monotonic() < end: pass
    time.sleep(random.uniform(0.05, 1))
"""


@dataclass
class Answer:
    verdict: str
    speedup: float
    low: float | None = None
    high: float | None = None
    wall_s: float | None = None


def ours(workload, backends: list[str], budget_s: float | None) -> list[Answer]:
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        run = PlannedRun(workload, Options(backends, out=Path(scratch), budget_s=budget_s))
        with run.open_folder() as folder:
            run.measure(folder, lambda *_: None, lambda _: None)
        found = analyse(read_run(folder.path)).comparisons
    wall_s = (time.perf_counter() - started) / len(found)
    return [Answer(c.verdict, c.speedup.value, c.speedup.low, c.speedup.high, wall_s) for c in found]


def sequential(calls: list[Callable[[], object]], budget_s: float) -> Answer:
    samples = []
    for call in calls:
        call()
        samples.append([])
        deadline = time.perf_counter() + budget_s / 2
        while (started := time.perf_counter()) < deadline or len(samples[-1]) < 2:
            call()
            samples[-1].append(time.perf_counter() - started)
    test, candidate = stats.ttest_ind(*samples, equal_var=False), fmean(samples[1])
    speedup, (low, high) = fmean(samples[0]) / candidate, test.confidence_interval()
    return Answer(verdict_of(speedup, test.pvalue < 0.05), speedup, 1 + low / candidate, 1 + high / candidate)


def verdict_of(speedup: float, significant: bool) -> str:
    """The peers get our tolerance of 1% as well."""
    if significant and abs(math.log(speedup)) > math.log(1.01):
        return "faster" if speedup > 1 else "slower"
    return "none"


def chain_file(folder: Path, links: int) -> str:
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(128, 128)))[0].astype(np.float32)
    nodes = [helper.make_node("MatMul", [f"x{i}", "w"], [f"x{i + 1}"], f"link{i}") for i in range(links)]
    ends = [[helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, [128, 128])] for i in (0, links)]
    graph = helper.make_graph(nodes, "chain", *ends, [numpy_helper.from_array(rotation, "w")])
    path = folder / f"chain{links}.onnx"
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)]), path)
    return str(path)


def on_cpu(links: int, trials: int, budget_s: float) -> dict[str, list[Answer]]:
    from compare.backends.ort.worker.session import runtime

    answers = {OURS: [], SEQUENTIAL: []}
    feed = {"x0": np.random.default_rng(0).normal(size=(128, 128)).astype(np.float32)}
    with tempfile.TemporaryDirectory() as scratch:
        files = [chain_file(Path(scratch), count) for count in (LINKS, links)]
        candidate = "ort" if links == LINKS else f"ort,model={files[1]},check=off"
        for _ in range(trials):
            answers[OURS] += ours(ModelWorkload(files[0], [], ModelOptions()), ["ort", candidate], budget_s)
            sessions = [runtime().InferenceSession(file) for file in files]
            calls = [lambda session=session: session.run(None, feed) for session in sessions]
            answers[SEQUENTIAL].append(sequential(calls, budget_s))
            del sessions, calls  # their threads would spin on into our next trial
    return answers


def on_gpu(links: int, trials: int, budget_s: float, fresh: bool) -> dict[str, list[Answer]]:
    import torch
    from triton.testing import do_bench

    answers = {OURS: ours(ChainWorkload(trials, fresh), ["chain", f"chain,links={links}"], budget_s)}
    answers |= {SEQUENTIAL: [], DO_BENCH: []}
    for _ in range(trials):
        runners = [ChainRunner({"links": count}) for count in (LINKS, links)]
        waited_for = [lambda runner=runner: (runner.run(0), torch.cuda.synchronize()) for runner in runners]
        answers[SEQUENTIAL].append(sequential(waited_for, budget_s))
        share_ms = 1e3 * budget_s / 2
        times = [do_bench(lambda r=r: r.run(0), warmup=0.2 * share_ms, rep=0.8 * share_ms) for r in runners]
        answers[DO_BENCH].append(Answer(verdict_of(times[0] / times[1], True), times[0] / times[1]))
    return answers


def same_against_same() -> None:
    """At the default budgets. Kernels of microseconds, and calls that allocate, are harder than the chain."""
    layers = MoeWorkload.read_shapes("qwen3-30b-a3b")
    for title, workload, provider in (
        ("gemm", GemmWorkload(GemmWorkload.grid({}), profile=False), "torch"),
        ("topk", TopkWorkload(TopkWorkload.grid({})), "torch"),
        ("moe", MoeWorkload(layers, {}), "torch"),
        ("moe", MoeWorkload(layers, {}), "triton"),
    ):
        show(f"compare {title} -b {provider} -b {provider}", {OURS: ours(workload, [provider] * 2, None)}, 1)


def show(title: str, answers: dict[str, list[Answer]], truth: float) -> None:
    print(title)
    for method, found in answers.items():
        verdicts = [answer.verdict for answer in found]
        line = f"found in {verdicts.count('slower')}"
        if truth == 1:
            line = f"false verdicts {verdicts.count('faster') + verdicts.count('slower')}"
            line += f", shown the same in {verdicts.count('same')}" * (method == OURS)
        if found[0].low is not None:
            line += f", interval covers the truth in {sum(a.low <= truth <= a.high for a in found)}"
        line += f", median error {median(abs(a.speedup / truth - 1) for a in found):.2%}"
        if found[0].wall_s:
            line += f", {median(a.wall_s for a in found):.1f} s each in all"
        print(f"  {method:18} of {len(found)}: {line}", flush=True)


@contextlib.contextmanager
def neighbour() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", NEIGHBOUR]) as process:
        try:
            yield
        finally:
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("where", choices=["cpu", "busy", "gpu", "sweeps", "cost"])
    parser.add_argument("--trials", type=int, default=100, help="A/A comparisons")
    parser.add_argument("--planted", type=int, default=10, help="comparisons with a slowdown")
    parser.add_argument(
        "--fresh", action="store_true", help="on the GPU, three processes a side in each trial"
    )
    options = parser.parse_args()
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)  # workers load chain_workload
    if options.where == "sweeps":
        same_against_same()
        return
    if options.where == "cost":
        cost_s = ours(ChainWorkload(1000), ["chain,links=0"] * 2, budget_s=1e-6)[0].wall_s
        print(
            f"1000 cases whose two sides do nothing: {1e3 * cost_s:.1f} ms each, start-up and analysis included"
        )
        return
    on_gpu_now = options.where == "gpu"
    measure, slowdown = (partial(on_gpu, fresh=options.fresh), 0.02) if on_gpu_now else (on_cpu, 0.1)
    same_budget_s, planted_budget_s = (0.08, 2.5) if on_gpu_now else (0.5, 6.0)
    with neighbour() if options.where == "busy" else contextlib.nullcontext():
        if options.trials:
            show(
                f"No change, {same_budget_s} s of timing each",
                measure(LINKS, options.trials, same_budget_s),
                1,
            )
        if options.planted:
            answers = measure(round(LINKS * (1 + slowdown)), options.planted, planted_budget_s)
            show(f"{slowdown:.0%} slower, {planted_budget_s} s of timing each", answers, 1 / (1 + slowdown))


if __name__ == "__main__":
    main()
