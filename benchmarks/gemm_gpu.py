"""The GEMM sweep on a GPU beside its peers: wall time against a `do_bench` loop, and its times against CUPTI's.

    python benchmarks/gemm_gpu.py --precision fp16 --out sweep-fp16

Run `compare gemm` once before, so that the Triton kernel is tuned and neither side pays for that here.
"""

import argparse
import csv
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch
from triton.testing import do_bench

from compare.ops.gemm.problem import GemmProblem
from compare.ops.gemm.worker.runner import GemmRunner
from compare.ops.gemm.worker.torch_runners import TorchGemmRunner, TritonGemmRunner
from compare.ops.worker.runner import op_config
from compare.worker.gpu_profile import device_events
from compare.worker.gpu_torch import capture

RUNNERS = {"torch": TorchGemmRunner, "triton": TritonGemmRunner}
Times = dict[GemmProblem, dict[str, float]]


def sweep(precision: str, out: Path) -> float:
    command = ["compare", "gemm", f"--{precision}", "-b", "torch", "-b", "triton", "--out", str(out)]
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", *command], check=False)
    return time.perf_counter() - started


def reported_us(out: Path) -> Times:
    times: Times = {}
    with (out / "summary.csv").open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["time_ms"]:
                b, m, n, k = (int(row[name]) for name in "bmnk")
                problem = GemmProblem(b, m, n, k, row["precision"], row["layout"], row["epilogue"])
                times.setdefault(problem, {})[row["backend"]] = 1e3 * float(row["time_ms"])
    return times


def prepared(provider: str, problem: GemmProblem) -> GemmRunner:
    runner = RUNNERS[provider](op_config(problem, on_gpu=True, threads=1))
    runner.prepare()
    return runner


def do_bench_seconds(problems: list[GemmProblem], times: Times) -> float:
    """The time inside `do_bench` alone: start-up and making the operands are left out, in the peer's favour."""
    total_s = 0.0
    for problem in problems:
        for provider in times[problem]:
            call = prepared(provider, problem).calls[0]
            started = time.perf_counter()
            do_bench(call)
            total_s += time.perf_counter() - started
    return total_s


def cupti_us(runner: GemmRunner, call_us: float) -> float:
    """The median over replays of the kernel time of one call, on the same rotated operands."""
    graph = capture(runner.run, runner.copies, runner.copies)
    replays = max(5, min(20, int(3000 / (call_us * runner.copies))))
    events = device_events(lambda: [graph.replay() for _ in range(replays)])
    each = len(events) // replays
    sums = [sum(event.time_ms for event in events[i * each : (i + 1) * each]) for i in range(replays)]
    return 1e3 * statistics.median(sums) / runner.copies


def compare_with_cupti(problems: list[GemmProblem], times: Times) -> None:
    print(f"\n{'m x n x k':>16} {'provider':>8} {'ours, us':>9} {'CUPTI, us':>10} {'difference':>18}")
    within = []
    for problem in sorted(problems, key=lambda problem: problem.flops):
        for provider, ours in times[problem].items():
            kernel = cupti_us(prepared(provider, problem), ours)
            within.append(abs(ours - kernel) <= max(0.05 * kernel, 0.7))
            shape, share = (
                f"{problem.m}x{problem.n}x{problem.k}",
                f"{ours / kernel - 1:+.1%}" if kernel else "",
            )
            mark = "" if within[-1] else "  outside"
            print(
                f"{shape:>16} {provider:>8} {ours:9.2f} {kernel:10.2f} {ours - kernel:+9.2f} {share:>8}{mark}"
            )
    print(f"{sum(within)} of {len(within)} times are within 5% or 0.7 us of CUPTI's kernel time.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--precision", default="fp16", choices=["fp32", "fp16", "bf16", "int8", "fp8"])
    parser.add_argument(
        "--out", type=Path, required=True, help="the sweep's run folder; a finished one is reused"
    )
    parser.add_argument(
        "--do-bench-shapes", type=int, default=128, help="512 runs the whole loop, 0 none of it"
    )
    parser.add_argument("--cupti-shapes", type=int, default=24)
    options = parser.parse_args()

    sweep_s = None if (options.out / "summary.csv").exists() else sweep(options.precision, options.out)
    times = reported_us(options.out)
    shuffled = random.Random(0).sample(list(times), len(times))
    print(f"\n{torch.cuda.get_device_name()}, {len(times)} shapes")
    if sweep_s:
        print(f"compare gemm, whole, with start-up, checks, intervals and plots: {sweep_s:.1f} s")
    if sample := shuffled[: options.do_bench_shapes]:
        sample_s = do_bench_seconds(sample, times)
        loop_s = sample_s * len(times) / len(sample)
        print(f"do_bench loop: {sample_s:.1f} s for {len(sample)} shapes, so {loop_s:.1f} s for all")
        if sweep_s:
            print(f"The sweep takes {sweep_s / loop_s:.2f} of the loop's time.")
    # Last, because a profiler that has been started slows every later launch.
    extremes = [choose(times, key=lambda problem: problem.flops) for choose in (min, max)]
    compare_with_cupti(list(dict.fromkeys([*extremes, *shuffled]))[: options.cupti_shapes], times)


if __name__ == "__main__":
    main()
