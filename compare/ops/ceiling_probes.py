"""Measures a device's ceilings. Worker side.

A ceiling is the best that any of our providers shows, since no one library is the fastest on every device.
"""

import os
import time
import traceback
from dataclasses import asdict
from pathlib import Path

import torch

from compare.errors import Unsupported
from compare.measure.runner import Runner
from compare.measure.timers import timer_for
from compare.ops.gemm.problem import GemmProblem
from compare.ops.torch_device import TorchRunner
from compare.plugins import resolve
from compare.store.records import Json

_TORCH = "compare.ops.gemm.torch_runners:TorchGemmRunner"
_GPU_PROBES = [(_TORCH, 4096), (_TORCH, 8192), ("compare.ops.gemm.torch_runners:TritonGemmRunner", 4096)]
_CPU_PROBES = [(_TORCH, 1024), ("compare.ops.gemm.ort_runner:OrtGemmRunner", 1024)]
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


def measure(on_gpu: bool, precision: str, threads: int) -> Json:
    config = {"on_gpu": on_gpu, "threads": threads, "profile": False}
    seconds = 0.01 if on_gpu else 0.2  # a GPU is at its fastest before it reaches its power limit
    bandwidths, rates = [], []
    started_s, others_s = time.perf_counter(), _others_cpu_s()
    for copy in (True, False):
        stream = _Stream(config | {"copy": copy})
        best_ms = _best_ms(stream, seconds)
        bandwidths.append(stream.moved_bytes / best_ms / 1e6)
    for runner, size in _GPU_PROBES if on_gpu else _CPU_PROBES:
        problem = GemmProblem(1, size, size, size, precision)
        try:
            best_ms = _best_ms(resolve(runner)(config | {"problem": asdict(problem)}), seconds)
            rates.append(problem.flops / best_ms / 1e9)
        except Exception:  # the other providers may still run; the log keeps the cause
            traceback.print_exc()
    if not rates:
        raise Unsupported(f"no provider multiplies in {precision} here")
    others_share = (_others_cpu_s() - others_s) / (time.perf_counter() - started_s) / threads
    return {
        "tflops": max(rates),
        "gbps": max(bandwidths),
        "disturbed": not on_gpu and others_share > _IDLE_SHARE,
    }


def _others_cpu_s() -> float:
    """The processor time that other processes have used, where the system tells."""
    try:
        user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    except (OSError, ValueError):
        return 0.0
    return (user + nice + system) / os.sysconf("SC_CLK_TCK") - time.process_time()


def _best_ms(runner: Runner, seconds: float) -> float:
    runner.prepare()
    if runner.check().fault:
        raise Unsupported("its result is wrong")
    timer = timer_for(runner)
    timer.warm_up()
    best = min(min(timer.round(seconds)) for _ in range(4))
    runner.close()
    return best
