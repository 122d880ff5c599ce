"""Measures a device's ceilings. Worker side."""

import os
import time
import traceback
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import torch

from compare.errors import Unsupported
from compare.ops.worker.runner import OpRunner
from compare.ops.worker.torch_device import torch_arrays
from compare.plugins import resolve
from compare.records import Json
from compare.worker.runner import Runner
from compare.worker.timers import timer_for

_LONGEST_CALL_S = 0.2  # a library with no kernel for a type is slow enough at a small size
_IDLE_SHARE = 0.15  # of our cores


class Probe(TypedDict):
    """A matrix product. Those of one runner come from small to large."""

    runner: str
    config: Mapping[str, Any]
    flops: int


class _Stream(Runner):
    """Copies, or only reads, buffers far larger than the cache."""

    long_call_s = OpRunner.long_call_s

    def __init__(self, on_gpu: bool, copies: bool) -> None:
        arrays = torch_arrays(on_gpu)
        source = torch.ones(2 * max(arrays.cache_bytes, 1 << 25), device=arrays.device)
        half, other = source.chunk(2)
        self._call = partial(torch.neg, half, out=other) if copies else partial(source.sum)
        self.moved_bytes = source.nbytes
        self.timer = "events" if on_gpu else "host"

    def run(self, copy: int) -> None:
        self._call()


def measure(on_gpu: bool, threads: int, precision: str | None, probes: Sequence[Probe]) -> Json:
    if not on_gpu:
        torch.set_num_threads(threads)
    started_s, others_s = time.perf_counter(), _others_cpu_s()
    gbps = max(_bandwidth(_Stream(on_gpu, copies)) for copies in (True, False))
    tflops = _compute_rate(probes) if precision else None
    if precision and not tflops:
        raise Unsupported(f"no back end multiplies in {precision} here")
    others_share = (_others_cpu_s() - others_s) / (time.perf_counter() - started_s) / threads
    return {"tflops": tflops, "gbps": gbps, "disturbed": not on_gpu and others_share > _IDLE_SHARE}


def _bandwidth(stream: _Stream) -> float:
    return stream.moved_bytes / _best_ms(stream) / 1e6


def _compute_rate(probes: Sequence[Probe]) -> float:
    best: dict[str, float] = {}
    for probe in probes:
        runner, flops = probe["runner"], probe["flops"]
        if runner in best and flops / (best[runner] * 1e12) > _LONGEST_CALL_S:
            continue
        try:
            best[runner] = max(
                best.get(runner, 0.0), flops / _best_ms(resolve(runner)(probe["config"])) / 1e9
            )
        except Exception:  # the other back end may still run; the log keeps the cause
            traceback.print_exc()
    return max(best.values(), default=0.0)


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
