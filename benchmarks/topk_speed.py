"""Times our top-k beside torch.topk on each kind of data, and on other shapes. Needs a GPU.

Quicker than `compare topk` with the same flags, as it takes no intervals. It uses the same runners, check and timer.

    python benchmarks/topk_speed.py OUT.csv
"""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean, median

from compare.ops.topk import shapes
from compare.ops.topk.problem import TopkProblem
from compare.ops.topk.worker.torch_runners import TorchTopkRunner, TritonTopkRunner
from compare.ops.topk.workload import GPU_ROWS
from compare.render.csv_files import print_csv
from compare.worker.timers import timer_for

ROUND_S = 0.002


def suites() -> Iterator[tuple[str, list[TopkProblem]]]:
    some = shapes.grid([GPU_ROWS], [3072, 8192, 32768, 131072], [1, 64, 512, 2048])
    for data in ("ties", "ascending", "descending", "equal", "normal"):
        yield data, [TopkProblem(**shape, data=data) for shape in some]
    for name in ("long-rows", "routing", "sampling"):
        yield name, [TopkProblem(**shape) for shape in shapes.read_shapes(name)]
    yield "sorted results", [TopkProblem(**shape, sorted=True) for shape in some]
    corners = shapes.grid([GPU_ROWS], [3072, 32768], [64, 2048])
    yield "smallest", [TopkProblem(**shape, largest=False, data="normal") for shape in corners]
    for precision in ("fp16", "bf16"):
        yield precision, [TopkProblem(**shape, precision=precision, data="normal") for shape in corners]


def microseconds(kind: type[TorchTopkRunner], problem: TopkProblem) -> float:
    runner = kind({"problem": asdict(problem), "on_gpu": True})
    runner.prepare()
    if fault := runner.check().fault:
        raise SystemExit(f"{kind.__name__} is wrong on {problem}: {fault}")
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
            theirs, ours = (microseconds(kind, problem) for kind in (TorchTopkRunner, TritonTopkRunner))
            speedups.append(theirs / ours)
            rows.append({"suite": name, **problem.case().columns, "torch_us": theirs, "triton_us": ours})
        print(
            f"{name}: geometric mean {geometric_mean(speedups):.2f}x, worst {min(speedups):.2f}x", flush=True
        )
        with path.open("w", newline="", encoding="utf-8") as file:
            print_csv(file, [], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
