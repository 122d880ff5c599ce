"""Measures a device's ceilings. Worker side.

A ceiling is the best that any of our providers shows, since no one library is the fastest on every device.
"""

import os
import time
import traceback
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import torch

from compare.errors import Unsupported
from compare.ops.gemm.problem import GemmProblem
from compare.ops.worker.torch_device import TorchRunner
from compare.plugins import resolve
from compare.records import Json
from compare.worker.runner import Runner
from compare.worker.timers import timer_for

_TORCH = "compare.ops.gemm.worker.torch_runners:TorchGemmRunner"
_GPU_PROBES = {_TORCH: (4096, 8192), "compare.ops.gemm.worker.torch_runners:TritonGemmRunner": (4096,)}
_CPU_PROBES = {_TORCH: (256, 768, 1536), "compare.ops.gemm.worker.ort_runner:OrtGemmRunner": (256, 768, 1536)}
_LONGEST_CALL_S = 0.2  # a library with no kernel for a type is slow enough at a small size
_IDLE_SHARE = 0.15  # of our cores


class _Stream(TorchRunner):
    """Copies, or only reads, buffers far larger than the cache."""

    def prepare(self) -> None:
        source = torch.ones(2 * max(self.arrays.cache_bytes, 1 << 25), device=self.arrays.device)
        self.moved_bytes = source.nbytes
        if self.config["copy"]:
            half, other = source.chunk(2)
            self.calls = [lambda: torch.neg(half, out=other)]
        else:
            self.calls = [source.sum]
        self.timer = "events" if self.arrays.on_gpu else "host"


def measure(on_gpu: bool, precision: str | None, threads: int) -> Json:
    config = {"on_gpu": on_gpu, "threads": threads}
    started_s, others_s = time.perf_counter(), _others_cpu_s()
    gbps = max(_bandwidth(config | {"copy": copy}) for copy in (True, False))
    tflops = None
    if precision:
        probes = _GPU_PROBES if on_gpu else _CPU_PROBES
        tflops = max(_compute_rate(runner, sizes, precision, config) for runner, sizes in probes.items())
        if not tflops:
            raise Unsupported(f"no provider multiplies in {precision} here")
    others_share = (_others_cpu_s() - others_s) / (time.perf_counter() - started_s) / threads
    return {"tflops": tflops, "gbps": gbps, "disturbed": not on_gpu and others_share > _IDLE_SHARE}


def _bandwidth(config: Json) -> float:
    stream = _Stream(config)
    best_ms = _best_ms(stream)
    return stream.moved_bytes / best_ms / 1e6


def _compute_rate(runner: str, sizes: Sequence[int], precision: str, config: Json) -> float:
    best = 0.0
    for size in sizes:
        problem = GemmProblem(1, size, size, size, precision)
        if best and problem.flops / (best * 1e12) > _LONGEST_CALL_S:
            break
        try:
            best = max(
                best, problem.flops / _best_ms(resolve(runner)(config | {"problem": asdict(problem)})) / 1e9
            )
        except Exception:  # the other provider may still run; the log keeps the cause
            traceback.print_exc()
    return best


def _others_cpu_s() -> float:
    """The processor time that other processes have used, where the system tells."""
    try:
        user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    except (OSError, ValueError):
        return 0.0
    return (user + nice + system) / os.sysconf("SC_CLK_TCK") - time.process_time()


def _best_ms(runner: Runner) -> float:
    runner.prepare()
    if runner.check().fault:
        raise Unsupported("its result is wrong")
    timer = timer_for(runner)
    timer.warm_up()
    seconds = 0.08 if runner.timer == "host" else 0.01  # a GPU is at its fastest before its power limit acts
    best = min(min(timer.round(seconds)) for _ in range(4))
    runner.close()
    return best
