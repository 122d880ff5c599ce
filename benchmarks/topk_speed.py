"""Times our top-k beside torch.topk on each kind of data, and on other shapes. Needs a GPU.

Quicker than `compare topk` with the same flags, as it takes no intervals. It uses the same runners, check and timer.

    python benchmarks/topk_speed.py OUT.csv
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean, median

from compare.ops.topk.problem import GPU_ROWS, TopkProblem
from compare.ops.topk.workload import TopkWorkload
from compare.ops.worker.runner import op_config
from compare.plugins import resolve
from compare.render.csv_files import print_csv
from compare.worker.timers import timer_for

ROUND_S = 0.002


def suites() -> Iterator[tuple[str, list[TopkProblem]]]:
    some = TopkWorkload.grid(
        {"rows": [GPU_ROWS], "cols": [3072, 8192, 32768, 131072], "k": [1, 64, 512, 2048]}
    )
    for data in ("ties", "ascending", "descending", "equal", "normal"):
        yield data, [TopkProblem(**shape, data=data) for shape in some]
    for name in ("long-rows", "routing", "sampling"):
        yield name, [TopkProblem(**shape) for shape in TopkWorkload.read_shapes(name)]
    yield "sorted results", [TopkProblem(**shape, sorted=True) for shape in some]
    corners = TopkWorkload.grid({"rows": [GPU_ROWS], "cols": [3072, 32768], "k": [64, 2048]})
    yield "smallest", [TopkProblem(**shape, largest=False, data="normal") for shape in corners]
    for precision in ("fp16", "bf16"):
        yield precision, [TopkProblem(**shape, precision=precision, data="normal") for shape in corners]


def microseconds(backend: str, problem: TopkProblem) -> float:
    job = TopkWorkload.backends[backend]().runner_job(problem, op_config(problem, on_gpu=True, threads=1))
    runner = resolve(job.runner)(job.config)
    runner.prepare()
    if fault := runner.check().fault:
        raise SystemExit(f"{backend} is wrong on {problem}: {fault}")
    timer = timer_for(runner)
    timer.warm_up()
    time_ms = median(timer.round(ROUND_S))
    runner.close()
    return 1e3 * time_ms


def main(path: Path) -> None:
    rows = []
    for name, problems in suites():
        speedups = []
        for problem in problems:
            theirs, ours = (microseconds(name, problem) for name in ("torch", "triton"))
            speedups.append(theirs / ours)
            rows.append({"suite": name, **problem.case().columns, "torch_us": theirs, "triton_us": ours})
        print(
            f"{name}: geometric mean {geometric_mean(speedups):.2f}x, worst {min(speedups):.2f}x", flush=True
        )
        with path.open("w", newline="", encoding="utf-8") as file:
            print_csv(file, [], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
