"""Picks the fastest configuration of a Triton kernel for each problem, once for each GPU. Worker side."""

import contextlib
import json
import math
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from statistics import median
from typing import Generic, Protocol, Self, TypeVar

import torch
import triton

from compare import cache as disk
from compare.errors import StepFailed
from compare.triton_kernels.launch import Launch
from compare.worker.gpu_torch import capture

Config = TypeVar("Config")

_CALLS = 8  # in one timed graph
_FINALISTS = 3
_GLUON_VERSIONS = ((3, 6), (3, 7))  # Gluon is experimental, and changes between releases
_SCREENING_REPEATS, _FINAL_REPEATS = 3, 9
_LONG_GRAPH_MS, _REST_SHARE, _LONGEST_REST_MS = 0.5, 3, 30
_CYCLES_PER_MS = 2_000_000


@dataclass(frozen=True)
class DeviceTraits:
    name: str
    multiprocessors: int
    cache_bytes: int
    has_copy_engine: bool = False
    has_hardware_tanh: bool = False
    chains: bool = False  # a kernel can be launched before the one before it ends
    has_teams: bool = False  # it runs `gemm_teams`


@cache
def device_traits(device: torch.device) -> DeviceTraits:
    if device.type != "cuda":  # Triton's interpreter, which runs descriptors too
        return DeviceTraits("interpreter", multiprocessors=2, cache_bytes=0, has_copy_engine=True)
    gpu = torch.cuda.get_device_properties(device)
    capability = (0, 0) if torch.version.hip else (gpu.major, gpu.minor)
    # Later generations have the copy engine too, but the consumer ones lack the shared memory that our tiles need.
    return DeviceTraits(
        gpu.name,
        gpu.multi_processor_count,
        gpu.L2_cache_size,
        has_copy_engine=capability[0] in (9, 10),
        has_hardware_tanh=capability >= (7, 5),
        chains=capability[0] >= 9,
        has_teams=capability[0] == 9
        and tuple(map(int, triton.__version__.split(".")[:2])) in _GLUON_VERSIONS,
    )


class Tunable(Protocol[Config]):
    """One call of a kernel, with its tensors."""

    @property
    def out(self) -> torch.Tensor: ...

    def key(self) -> str:
        """The same for calls that should share a configuration."""

    def candidates(self) -> list[Config]: ...

    def bound(self, config: Config, /) -> Launch: ...

    def on_copies(self) -> Self: ...

    def bytes_moved(self) -> int: ...


class Tuner(Generic[Config]):
    """Winners are appended to a file named by the GPU, Triton's version and the `sources` of the kernel."""

    def __init__(self, name: str, sources: Sequence[Path], configs: Sequence[Config]) -> None:
        self._name = name
        self._sources = sources
        self._by_name = {str(config): config for config in configs}
        self._winners: dict[str, Config] = {}
        self._read_bytes = 0

    def best(self, call: Tunable[Config]) -> Config:
        if not call.out.is_cuda:
            return call.candidates()[0]
        key = call.key()
        if key not in self._winners:
            self._read_new_winners()
        if key not in self._winners:
            winner = fastest(call, call.candidates())
            with self._file.open("a", encoding="utf-8") as file:
                file.write("\n" + json.dumps([key, str(winner)]))  # the newline first ends any torn line
            self._winners[key] = winner
        return self._winners[key]

    @cached_property
    def _file(self) -> Path:
        sources = [disk.file_hash(source) for source in self._sources]
        gpu = torch.cuda.get_device_name()
        return (
            disk.writable_cache_folder("tuning")
            / f"{self._name}-{disk.key_hash([gpu, triton.__version__, sources])}.jsonl"
        )

    def _read_new_winners(self) -> None:
        with contextlib.suppress(FileNotFoundError), self._file.open("rb") as file:
            file.seek(self._read_bytes)
            for line in file:
                with contextlib.suppress(ValueError, KeyError, TypeError):
                    key, name = json.loads(line)
                    self._winners.setdefault(key, self._by_name[name])
            self._read_bytes = file.tell()


def cache_folders() -> list[Path]:
    """Of the winners, and of the compiled kernels."""
    return [disk.cache_root() / "tuning", Path(triton.knobs.cache.dir)]


def fastest(call: Tunable[Config], configs: Sequence[Config]) -> Config:
    graphs = capture_each(call, configs)
    if not graphs.runnable:
        raise StepFailed(f"no configuration of our Triton kernel runs on this GPU: {graphs.last_error}")
    likeliest, graph = next(iter(graphs.runnable.items()))
    rest_ms = rest_before(time_graphs({likeliest: graph}, 1)[likeliest] * _CALLS)
    times = time_graphs(graphs.runnable, _SCREENING_REPEATS, rest_ms)
    finalists = sorted(times, key=times.__getitem__)[:_FINALISTS]
    times = time_graphs({config: graphs.runnable[config] for config in finalists}, _FINAL_REPEATS, rest_ms)
    return min(times, key=times.__getitem__)


def rest_before(graph_ms: float) -> float:
    """Long graphs, back to back, reach the power limit midway, and the falling clock would then pick the winner."""
    return min(_REST_SHARE * graph_ms, _LONGEST_REST_MS) if graph_ms > _LONG_GRAPH_MS else 0


@dataclass
class Graphs(Generic[Config]):
    runnable: dict[Config, torch.cuda.CUDAGraph]
    copies: Sequence[object]  # the graphs hold only their addresses
    last_error: str = ""


def compile_each(call: Tunable[Config], configs: Sequence[Config]) -> None:
    with ThreadPoolExecutor(os.cpu_count()) as pool, triton.AsyncCompileMode(pool, ignore_errors=True):
        for config in configs:
            call.bound(config).compile()


def capture_each(call: Tunable[Config], configs: Sequence[Config]) -> Graphs[Config]:
    """A graph of several calls for each configuration that compiles and fits, on inputs that are not cached."""
    compile_each(call, configs)
    needed = math.ceil(2 * device_traits(call.out.device).cache_bytes / call.bytes_moved())
    copies = [call, *(call.on_copies() for _ in range(min(needed, _CALLS) - 1))]
    graphs: Graphs[Config] = Graphs({}, copies)

    def launcher(config: Config) -> Callable[[int], None]:
        launches = [copy.bound(config) for copy in copies]
        return lambda copy: launches[copy]()

    for config in configs:
        try:
            graphs.runnable[config] = capture(launcher(config), _CALLS, len(copies))
        except (triton.TritonError, RuntimeError) as error:
            torch.cuda.synchronize()  # raises if it was a fault of the device, which ends all tuning
            graphs.last_error = f"{config}: {(str(error).strip().splitlines() or [''])[-1]}"
            print(f"tuning leaves out {graphs.last_error}", file=sys.stderr)
    return graphs


def time_graphs(
    graphs: dict[Config, torch.cuda.CUDAGraph], repeats: int, rest_ms: float = 0
) -> dict[Config, float]:
    """The median milliseconds per call of each, taken in turns so that a drifting clock favours none."""
    events: dict[Config, list[tuple[torch.cuda.Event, torch.cuda.Event]]] = {config: [] for config in graphs}
    for _ in range(repeats):
        for config, graph in graphs.items():
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            if rest_ms:  # on the device, as a host that has slept is slow to queue the graph
                torch.cuda._sleep(int(rest_ms * _CYCLES_PER_MS))
            _cache_filler().sum()  # empties the cache, and keeps the GPU busy while the graph is queued
            start.record()
            graph.replay()
            end.record()
            events[config].append((start, end))
    torch.cuda.synchronize()
    return {
        config: median(start.elapsed_time(end) for start, end in pairs) / _CALLS
        for config, pairs in events.items()
    }


@cache
def _cache_filler() -> torch.Tensor:
    return torch.ones(max(device_traits(torch.device("cuda")).cache_bytes, 64 << 20) // 2, device="cuda")
