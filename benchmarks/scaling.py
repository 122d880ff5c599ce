"""Wall time and peak memory of each kind of input, at a size and at ten times it.

    python benchmarks/scaling.py [--only WORD] [--repeats N]

The inputs are generated; only their size and structure matter. Start-up hides how the rest grows, so each command also
runs on the least input, and `growth` is what ten times the size adds to that over what the size itself adds.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

from diff_speed import ort_event, perf_run, trace_event

from compare.ops.gemm.problem import GemmProblem
from compare.records import CaseResult, Kernel, Measurement, Profile, Round, RunInfo
from compare.store.run_folder import RunFolder

Arguments = list[object]
COMPARE = ["-m", "compare"]
RECORD_WINNERS = """
from compare.ops.gemm.problem import GemmProblem
from compare.ops.registry import workload_of
from compare.ops.tuned.tuned_file import Entry, TunedFile
file = TunedFile("input", workload_of("gemm").tuned_format)
file.tuned_for("here")
for m in range(1, 21):
    file.record(Entry("here", GemmProblem(1, m, 3, 3, "fp16").case(), "triton", "a", 1.5))
"""
# A change smaller than this is lost in the noise of starting Python, so no growth is worked out from it.
NOISE_S, NOISE_MB = 0.1, 3


def sizes(count: int) -> list[tuple[int, int, int]]:
    """Distinct, and with few values on each axis, as in a sweep."""
    side = round(count ** (1 / 3)) + 1
    return [
        (64 * (1 + at // side**2), 64 * (1 + at // side % side), 64 * (1 + at % side)) for at in range(count)
    ]


def diff_of(text: Callable[[int], str]) -> Callable[[Path, int], Arguments]:
    def prepare(path: Path, count: int) -> Arguments:
        path.write_text(text(count))
        return [*COMPARE, "diff", path, path]

    return prepare


def blas_log(count: int) -> str:
    header = "transA,transB,M,N,K,a_type,rocblas-Gflops,us"
    return "".join(
        f"{header}\nN,T,{m},{n},{k},f16_r,{2 * m * n * k / 5e4:g},50\n" * 4 for m, n, k in sizes(count)
    )


def kernel_statistics(count: int) -> str:
    return "Name,Calls,TotalDurationNs\n" + "".join(
        f'"kernel<{at}, 4>",10,{5000 + at}\n' for at in range(count)
    )


def dry_run_of(op: str, header: str, row: str) -> Callable[[Path, int], Arguments]:
    def prepare(path: Path, count: int) -> Arguments:
        path.write_text(header + "\n" + "".join(row.format(*shape) + "\n" for shape in sizes(count)))
        return [*COMPARE, op, "--shapes", path, "--dry-run", "-b", "torch"]

    return prepare


def sweep(path: Path, count: int) -> Path:
    rng = random.Random(0)

    def side(name: str, problem: GemmProblem, ms: float) -> Measurement:
        rounds = [Round(0, at, [rng.gauss(ms, ms / 100) for _ in range(20)]) for at in range(8)]
        facts = {"precision": "fp16", "flops": problem.flops, "bytes": problem.bytes}
        profiles = [Profile(0, at, [Kernel(f"{name}_gemm", "gemm", name, 1, ms)]) for at in range(2)]
        return Measurement(name, checked="checked", facts=facts, rounds=rounds, profiles=profiles)

    info = RunInfo("id", "2026-01-01T00:00:00+00:00", ["compare", "gemm"], {}, {}, {"case_count": count})
    with RunFolder.create(path, info, "gemm") as folder:
        for m, n, k in sizes(count):
            problem = GemmProblem(1, m, n, k, "fp16")
            ms = 0.003 + problem.flops / 6e11
            sides = [side("torch", problem, ms), side("triton", problem, ms * (0.8 if k <= 256 else 1.1))]
            folder.save(CaseResult(problem.case(), sides, design="shared"))
    return path


def history_csv(path: Path, count: int) -> Path:
    days = (date(2020, 1, 1) + timedelta(at // 200) for at in range(count))
    rows = (f"{day},series {at % 200},{1 + at % 97 / 100}\n" for at, day in enumerate(days))
    path.write_text("date,series,time_ms\n" + "".join(rows))
    return path


def tuned_file(path: Path, count: int) -> Arguments:
    rows = (f"here,1,{m},{n},{k},fp16,best,none,triton,a+b,12.5\n" for m, n, k in sizes(count))
    path.write_text("arch,b,m,n,k,precision,layout,epilogue,sol_type,sol_id,time_us\n" + "".join(rows))
    return ["-c", RECORD_WINNERS]


class Kind(NamedTuple):
    command: str
    unit: str
    least: int
    size: int
    prepare: Callable[[Path, int], Arguments]  # writes the input, and returns Python's arguments


KINDS = [
    Kind("diff", "repeats in a MIGraphX log", 4, 200, diff_of(lambda count: perf_run(600) * count)),
    Kind("diff", "commands in a rocblas-bench log", 12, 1000, diff_of(blas_log)),
    Kind(
        "diff",
        "events in a PyTorch trace",
        200,
        50_000,
        diff_of(lambda count: '{"traceEvents": [' + "".join(map(trace_event, range(count))) + "{}]}"),
    ),
    Kind(
        "diff",
        "events in an ONNX Runtime profile",
        400,
        20_000,
        diff_of(lambda count: "[" + "".join(map(ort_event, range(count))) + "{}]"),
    ),
    Kind("diff", "kernels in rocprofv3's statistics", 50, 2000, diff_of(kernel_statistics)),
    Kind(
        "diff",
        "cases in a run folder",
        12,
        512,
        lambda path, count: [*COMPARE, "diff", sweep(path, count), path],
    ),
    Kind("gemm --dry-run", "shapes", 1, 10_000, dry_run_of("gemm", "m,n,k", "{},{},{}")),
    Kind(
        "moe --dry-run",
        "shapes",
        1,
        10_000,
        dry_run_of("moe", "tokens,hidden_size,inter_size,experts,topk", "{},{},{},8,2"),
    ),
    Kind("topk --dry-run", "shapes", 1, 10_000, dry_run_of("topk", "rows,cols,k", "{},{}000,{}")),
    Kind(
        "report",
        "cases in a GEMM sweep",
        12,
        512,
        lambda path, count: [*COMPARE, "report", sweep(path, count)],
    ),
    Kind(
        "history import",
        "rows of CSV",
        1,
        100_000,
        lambda path, count: [*COMPARE, "history", "import", history_csv(path, count)],
    ),
    Kind(
        "history import",
        "cases in a run folder",
        1,
        512,
        lambda path, count: [*COMPARE, "history", "import", sweep(path, count)],
    ),
    Kind("recording 20 winners", "rows in a tuned file", 1, 2000, tuned_file),
]


def cost(kind: Kind, count: int, repeats: int) -> tuple[float, float]:
    """The least seconds and the least peak megabytes of a new process."""
    found = []
    with tempfile.TemporaryDirectory() as folder:
        arguments = kind.prepare(Path(folder, "input"), count)
        for _ in range(repeats):
            Path(folder, "compare-history.db").unlink(missing_ok=True)
            found.append(run(arguments, folder))
    return min(seconds for seconds, _ in found), min(megabytes for _, megabytes in found)


def run(arguments: Arguments, folder: str) -> tuple[float, float]:
    """Through a small launcher, because a child's peak memory starts at that of the process that made it."""
    launcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-S", "-c", launcher, sys.executable, *map(str, arguments)]
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{arguments} failed:\n{done.stderr}")
    return time.perf_counter() - started, int(done.stdout) * 1024 / 1e6


def growth(least: float, usual: float, tenfold: float, noise: float) -> str:
    return f"{(tenfold - least) / (usual - least):.1f}" if usual - least > noise else "-"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", default="", help="rows whose command or input holds this")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| Command | Input | Seconds | Growth | Peak MB | Growth |\n|---|---|---|---|---|---|")
    for kind in (kind for kind in KINDS if options.only in f"{kind.command} {kind.unit}"):
        costs = [cost(kind, count, options.repeats) for count in (kind.least, kind.size, 10 * kind.size)]
        seconds, megabytes = zip(*costs, strict=True)
        cells = [
            kind.command,
            f"{kind.size:,} {kind.unit}",
            " / ".join(f"{figure:.1f}" for figure in seconds),
            growth(*seconds, NOISE_S),
            " / ".join(f"{figure:.0f}" for figure in megabytes),
            growth(*megabytes, NOISE_MB),
        ]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
