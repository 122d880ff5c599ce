"""Runs a model in ONNX Runtime. Worker side."""

import json
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from compare.backends.ort.worker import evidence
from compare.backends.ort.worker.config import OrtConfig
from compare.backends.ort.worker.profiling import Recording, mean_kernels, profiler_cost_us
from compare.backends.ort.worker.session import CACHE_OPTIONS, Settings, open_session, version
from compare.errors import StepFailed
from compare.logs.ort_errors import cause_of
from compare.logs.ort_profile import GPU_PROVIDERS, ProfiledRun
from compare.records import Kernel
from compare.worker.model_runner import Arrays, ModelRunner
from compare.worker.runner import Description

# Against a call this long the profiler's few milliseconds vanish, while warming up a second session does not.
ALWAYS_PROFILED_S = 5.0


class OrtRunner(ModelRunner):
    """The timed session has no profiler, unless calls are very long. A second one replaces it after timing."""

    config: OrtConfig

    def __init__(self, config: OrtConfig) -> None:
        super().__init__(config)
        self._settings = Settings(**config["settings"])
        self._device_id = int(self._settings.provider_options.get("device_id", 0))
        nodes = config["node_map"]
        self._sources: dict[str, list[str]] = json.loads(Path(nodes).read_bytes()) if nodes else {}
        self._session: Any = None
        self._binding: Any = None
        self._call: Callable[[], object] = list
        self._recording = Recording()
        self._profiled: list[ProfiledRun] = []
        self._timed_session_records = False
        self._session_runs = 0
        if self._settings.provider == "cpu":  # any other may tune its kernels, which is for `prepare`
            self._open()

    def prepare(self) -> None:
        if self._session is None:
            self._open()
        self._plan_memory()
        firsts = [value.shape[0] for value in self._session.get_inputs() if value.shape]
        # Other providers compile or capture for each shape, so fewer rows would check other kernels.
        self.takes_any_batch = self._settings.provider == "cpu" and not any(
            isinstance(n, int) for n in firsts
        )

    def run(self, copy: int) -> None:
        self._session_runs += 1
        try:
            self._call()
        except Exception as error:
            raise cannot_run(error) from error

    def infer(self, inputs: Arrays) -> Sequence[np.ndarray]:
        self._session_runs += 1
        started = time.perf_counter()
        outputs = self._outputs(inputs)
        share = _size(inputs) / _size(self.inputs)
        # A check on a few rows foretells the whole batch, before that has warmed anything.
        if share < 1 and (time.perf_counter() - started) / share > ALWAYS_PROFILED_S:
            self._open(**self._recording.begin())
            self._timed_session_records = True
        return outputs

    def _outputs(self, inputs: Arrays) -> Sequence[np.ndarray]:
        try:
            return self._session.run(None, inputs)
        except Exception as error:
            raise cannot_run(error) from error

    def start_profiling(self) -> None:
        if self._timed_session_records and self._session_runs:
            self._recording.warm_ups, self._timed_session_records = self._session_runs, False
            return
        self._open(**self._recording.begin(warm_ups=1 + self._settings.memory_pattern))
        self._plan_memory()
        self.run(0)

    def profile(self, calls: int) -> list[Kernel]:
        for _ in range(calls):
            self.run(0)
        self._recording.rounds.append(calls)
        return []

    def deferred_profiles(self) -> list[list[Kernel]]:
        rounds = self._recording.end(self._session, self._sources)
        for index, runs in enumerate(rounds):
            # The profiler drops events past its cap. A fresh session has room for what the first had.
            if not runs and rounds[0]:
                self.start_profiling()
                self.profile(1)
                rounds[index] = self._recording.end(self._session, self._sources)[0]
        self._profiled = [run for runs in rounds for run in runs]
        cost_us = profiler_cost_us(self._settings.threads)
        for node in (node for run in self._profiled for node in run.nodes):
            node.host_us = max(node.host_us - node.calls * cost_us, 0.0)
        return [mean_kernels(runs, self._sources) for runs in rounds]

    def describe(self) -> Description:
        found = self._evidence()
        found.notes += evidence.without_kernel_times(self._profiled) if self._recording.rounds else []
        if self._settings.provider in GPU_PROVIDERS:
            found.notes.append("its time includes copying inputs and outputs between host and device")
        return found

    def build_caches(self) -> list[Path]:
        options = self._settings.provider_options
        return [
            Path(options[name]) for name in CACHE_OPTIONS.get(self._settings.provider, ()) if name in options
        ]

    def device_name(self) -> str:
        on_gpu = self._settings.provider in GPU_PROVIDERS
        return f"{self._settings.provider} device {self._device_id}" if on_gpu else super().device_name()

    def _evidence(self) -> Description:
        found = evidence.describe(self._profiled, self.config)
        found.facts["versions"] = {"onnxruntime": version()}
        return found

    def _open(self, **attributes: object) -> None:
        # The old session goes first, so that the two never need memory at once.
        self._session, self._call, self._binding = None, list, None
        self._session_runs = 0
        self._session = open_session(self.config["model"], self._settings, **attributes)
        self._bind()

    def _plan_memory(self) -> None:
        """The run that records a memory pattern does not warm up the runs that use it."""
        if self._settings.memory_pattern:
            self.time_first_call()

    def _bind(self) -> None:
        names = [output.name for output in self._session.get_outputs()]
        self._call = partial(self._session.run, names, self.inputs)


def _size(arrays: Arrays) -> int:
    return sum(array.size for array in arrays.values()) or 1


def cannot_run(error: Exception) -> StepFailed:
    return StepFailed(f"ONNX Runtime cannot run the model: {cause_of(error)}")
