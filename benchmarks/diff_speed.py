"""How long `compare diff` takes, and how much memory it needs, on ordinary logs and on 100 MB ones.

The logs are generated in the tools' formats with arbitrary figures; only their size and structure matter.
Run: python benchmarks/diff_speed.py
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

LARGE_BYTES = 100_000_000
REPEATS = 3
TARGETS = "ordinary logs in 3 s, plots included; a 100 MB log read in 5 s and 300 MB"
READ = "import sys, pathlib, compare.diff.entries as entries; entries.read_entries(pathlib.Path(sys.argv[1]))"
# The least that any reader written in Python could cost.
LINE_LOOP = "import sys\nfor line in open(sys.argv[1], encoding=sys.argv[2]): pass"

rng = random.Random(0)


def instruction(index: int) -> str:
    operator = "gpu::gemm[alpha=1,beta=0]" if index % 8 == 7 else "load[offset=0,end=589824]"
    shape = "half_type, {1, 768, 768}, {589824, 768, 1}"
    return f"@{index} = {operator}(@{index - 1},@{index - 2}) -> {shape}: 0.0125ms, 1%\n"


def report(instructions: int) -> str:
    gemms = instructions // 8
    rows = [("gpu::gemm", gemms), ("load", instructions - gemms)]
    rows += [(f"gpu::code_object::add_{index}_kernel", 1) for index in range(min(instructions // 8, 20))]
    summary = "".join(f"{name}: {count * 0.0125:g}ms / {count} = 0.0125ms, 5%\n" for name, count in rows)
    return (
        f"Summary:\n{summary}\nBatch size: 1\nRate: 250 inferences/sec\n"
        f"Total time: {rng.gauss(4, 0.05):g}ms (Min: 3.9ms, Max: 4.4ms, Mean: 4ms, Median: 4ms)\n"
        "Percentiles (90%, 95%, 99%): (4.1ms, 4.2ms, 4.3ms)\n"
        f"Total instructions time: {sum(count for _, count in rows) * 0.0125:g}ms\n"
        "Overhead time: 0.1ms, -1ms\nOverhead: 2%, -25%\n"
    )


def perf_run(instructions: int) -> str:
    command = "migraphx-driver perf bert.onnx --fp16"
    return (
        f"Running [ MIGraphX Version: 2.15.0.0 ]: {command}\n[2026-01-01 00:00:00]\nReading: bert.onnx\n"
        "Compiling ... \nAllocating params ... \nRunning performance report ... \n"
        "x = @param:x -> half_type, {1, 768}, {768, 1}: 0.0002ms, 1%\n"
        f"{''.join(map(instruction, range(instructions)))}{report(instructions)}"
        f"[2026-01-01 00:00:09]\n[ MIGraphX Version: 2.15.0.0 ] Complete(9s): {command}\n"
    )


def chatter(index: int) -> str:
    return f"Benchmarking gpu::ck_gemm: 32 configs\nFastest solution: {index}\n0.0{index}ms\n"


def trace_event(index: int) -> str:
    category, name = (
        ("kernel", f"void at::native::kernel_{index % 50}<4>") if index % 3 else ("cpu_op", "aten::mm")
    )
    event = {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 7, "ts": index * 10.5, "dur": 9.25}
    arguments = {"External id": index, "device": 0, "stream": 7, "grid": [64, 1, 1], "block": [256, 1, 1]}
    return (
        json.dumps(event | {"args": arguments | {"registers per thread": 32, "blocks per SM": 0.5}}) + ",\n"
    )


def ort_event(index: int) -> str:
    if index % 200 == 199:
        return (
            json.dumps({"cat": "Session", "name": "model_run", "ph": "X", "ts": index, "dur": 2000}) + ",\n"
        )
    shapes = [{"float": [1, 384, 768]}, {"float": [768, 768]}]
    arguments = {"op_name": "Add" if index % 4 else "MatMul", "provider": "CPUExecutionProvider"}
    arguments |= {
        "input_type_shape": shapes,
        "output_type_shape": shapes[:1],
        "thread_scheduling_stats": "0" * 200,
    }
    event = {
        "cat": "Node",
        "name": f"n{index % 200}_kernel_time",
        "ph": "X",
        "tid": 1,
        "ts": index * 10,
        "dur": 9,
    }
    return json.dumps(event | {"args": arguments}) + ",\n"


# Name -> the start, the piece that is repeated, the end, and the encoding.
LARGE_LOGS: dict[str, tuple[str, Callable[[int], str], str, str]] = {
    "repeats of a BERT-sized run": ("", lambda _: perf_run(600), "", "utf-8"),
    "the same in UTF-16": ("", lambda _: perf_run(600), "", "utf-16"),
    "repeats of a one-GEMM run": ("", lambda _: perf_run(8), "", "utf-8"),
    "one run's listing": ("", instruction, report(600), "utf-8"),
    "tuning chatter, then a run": ("", chatter, perf_run(600), "utf-8"),
    "PyTorch trace": ('{"traceEvents": [', trace_event, "{}]}", "utf-8"),
    "ONNX Runtime profile": ("[", ort_event, "{}]", "utf-8"),
}


def cost(*arguments: object) -> tuple[float, float]:
    """Seconds and peak megabytes of a Python process, start-up included."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {arguments}")
    return time.perf_counter() - started, usage.ru_maxrss / 1000


def main(folder: Path) -> None:
    print(f"Targets: {TARGETS}.")
    first, second, large = folder / "a.log", folder / "b.log", folder / "large.log"
    first.write_text(perf_run(600))
    second.write_text(perf_run(600))
    times = [
        cost("-m", "compare", "diff", first, second, "--out", folder / f"small{n}")[0] for n in range(REPEATS)
    ]
    print(f"Two ordinary logs: {median(times):.2f} s (median of {REPEATS})\n")
    print(
        "| 100 MB of | Bare line loop | Read | Memory | Whole command | Memory |\n|---|---|---|---|---|---|"
    )
    for name, (start, piece, end, encoding) in LARGE_LOGS.items():
        with large.open("w", encoding=encoding) as file:
            file.write(start)
            index = 0
            while os.fstat(file.fileno()).st_size < LARGE_BYTES:
                file.writelines(map(piece, range(index, index + 20)))
                index += 20
            file.write(end)
        floor_s, _ = cost("-c", LINE_LOOP, large, encoding)
        read = cost("-c", READ, large)
        whole = cost("-m", "compare", "diff", large, second, "--out", folder / name)
        print(
            f"| {name} | {floor_s:.1f} s |",
            *(f"{s:.1f} s | {mb:.0f} MB |" for s, mb in (read, whole)),
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
