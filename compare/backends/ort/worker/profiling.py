"""Turns a profiled session into kernels that name their source nodes. Worker side."""

import contextlib
import json
import re
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from compare.backends.ort.worker.node_map import unnamed_key
from compare.backends.ort.worker.session import Settings, example_model, open_session
from compare.logs.ort_profile import NODE_SUFFIX, ProfiledRun, profiled_runs
from compare.records import Json, Kernel
from compare.worker.runner import scratch_folder

_BEFORE_NAME, _AFTER_NAME = '"name" :"', '","args" : '
_CALIBRATION_CALLS = 100


class Recording:
    """One session's profile, which can be read only once: warm-up runs, then rounds of calls."""

    def __init__(self) -> None:
        self.rounds: list[int] = []  # the calls of each
        self.warm_ups = 0  # the runs before them

    def begin(self, warm_ups: int = 1) -> dict[str, object]:
        """The options of the session to record."""
        self.rounds, self.warm_ups = [], warm_ups
        self._folder = tempfile.TemporaryDirectory(prefix="compare-ort-", dir=scratch_folder())
        return {"enable_profiling": True, "profile_file_prefix": str(Path(self._folder.name) / "profile")}

    def events(self, session: Any, names: Container[str]) -> Iterator[Json]:
        """Ends the profile. The session goes on without one."""
        with (
            self._folder,
            Path(session.end_profiling()).open(encoding="utf-8", errors="replace", newline="\n") as file,
        ):
            yield from read_events(file, names)

    def end(self, session: Any, names: Container[str]) -> list[list[ProfiledRun]]:
        """The runs of each round. Those past the profiler's cap are missing."""
        runs = islice(profiled_runs(self.events(session, names)), self.warm_ups, None)
        return [list(islice(runs, calls)) for calls in self.rounds]


def profiler_cost_us(threads: int | None) -> float:
    """What the profiler adds to each node's time, which is what it reports for one that does next to nothing.

    Left in, it would make any graph with fewer nodes look faster.
    """
    recording = Recording()
    session = open_session(example_model(), Settings(threads=threads), **recording.begin())
    inputs = {"x": np.zeros((3, 4, 5), np.float32)}
    for _ in range(1 + _CALIBRATION_CALLS):
        session.run(None, inputs)
    recording.rounds.append(_CALIBRATION_CALLS)
    (runs,) = recording.end(session, ())
    return statistics.median(run.nodes[0].host_us for run in runs)


def read_events(lines: Iterable[str], names: Container[str]) -> Iterator[Json]:
    """An event at a time. Up to 1.30 the runtime does not escape names, so the whole may not be JSON."""
    text = ""
    for line in lines:
        if text or line.startswith("{"):
            text += line
        head, _, rest = text.partition(_BEFORE_NAME)
        name, is_whole, tail = rest.rpartition(_AFTER_NAME)
        if not is_whole:
            continue
        text = ""
        if "\\" in name and name.removesuffix(NODE_SUFFIX) not in names:
            with contextlib.suppress(ValueError):
                name = json.loads(f'"{name}"')
        yield json.loads(f'{head}"args":{tail.rstrip().removesuffix(",")}', strict=False) | {"name": name}


def mean_kernels(runs: Sequence[ProfiledRun], sources: Mapping[str, list[str]]) -> list[Kernel]:
    """One kernel for each place in the graph, with its calls and time in one inference."""
    if any(run.times_launches_only for run in runs):
        return []
    places: dict[tuple[str, str], Kernel] = {}
    for run in runs:
        for node, kernel, origins in zip(run.nodes, run.kernels(), source_nodes(run, sources), strict=True):
            total = places.setdefault((node.name, node.operator), kernel)
            if total is kernel:
                kernel.nodes = origins
            else:
                total.calls, total.time_ms = (total.calls or 0) + node.calls, total.time_ms + kernel.time_ms
    for kernel in places.values():
        kernel.calls, kernel.time_ms = (kernel.calls or 0) / len(runs), round(kernel.time_ms / len(runs), 6)
    return list(places.values())


def source_nodes(run: ProfiledRun, sources: Mapping[str, list[str]]) -> list[list[str]]:
    ordinals: defaultdict[str, Iterator[int]] = defaultdict(count)
    found: dict[str, list[str]] = {}
    for node in run.nodes:
        if node.name in sources:
            found[node.name] = sources[node.name]
        elif not node.within and re.fullmatch(rf"{re.escape(node.operator)}_\d+", node.name):
            found[node.name] = sources.get(unnamed_key(node.operator, next(ordinals[node.operator])), [])
    # In the source graph an If or a Loop is one node, so its body counts as that. It ends after its body.
    for node in reversed(run.nodes):
        if node.name not in found:
            found[node.name] = found.get(node.within, [])
    return [found[node.name] for node in run.nodes]
