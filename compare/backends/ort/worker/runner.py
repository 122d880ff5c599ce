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
from compare.backends.ort.worker.session import Settings, open_session, runtime, version
from compare.errors import StepFailed
from compare.logs.ort_errors import cause_of
from compare.logs.ort_profile import GPU_PROVIDERS, ProfiledRun
from compare.records import Kernel
from compare.worker.model_runner import Arrays, ModelRunner
from compare.worker.runner import Description

_CUDA_PROVIDERS = ("cuda", "tensorrt", "nvtensorrtrtx")
# Against a call this long the profiler's few milliseconds vanish, while warming up a second session does not.
ALWAYS_PROFILED_S = 5.0


class OrtRunner(ModelRunner):
    """The timed session has no profiler, unless calls are very long. A second one replaces it after timing."""

    config: OrtConfig

    def __init__(self, config: OrtConfig) -> None:
        super().__init__(config)
        self._settings = Settings(**config["settings"])
        self._on_cuda = self._settings.provider in _CUDA_PROVIDERS
        self._device_id = int(self._settings.provider_options.get("device_id", 0))
        self._sources: dict[str, list[str]] = json.loads(Path(config["node_map"]).read_text(encoding="utf-8"))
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
            raise _cannot_run(error) from error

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
            if not self._on_cuda:
                return self._session.run(None, inputs)
            # Through the timed buffers: a captured CUDA graph reads no others.
            self._copy_to_device(inputs)
            self._call()
            outputs = self._binding.copy_outputs_to_cpu()
            self._copy_to_device(self.inputs)
            return outputs
        except Exception as error:
            raise _cannot_run(error) from error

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
        found = evidence.describe(self._profiled, self.config)
        found.facts["versions"] = {"onnxruntime": version()}
        if self._settings.provider in GPU_PROVIDERS and not self._on_cuda:
            found.notes.append("its time includes copying inputs and outputs between host and device")
        return found

    def device_name(self) -> str:
        if self._settings.provider not in GPU_PROVIDERS:
            return super().device_name()
        model = self.config["nvidia_model"] if self._on_cuda else ""
        return model or f"{self._settings.provider} device {self._device_id}"

    def _open(self, **attributes: object) -> None:
        # The old session goes first, so that the two never need memory at once.
        self._session, self._call, self._binding = None, list, None
        self._session_runs = 0
        self._session = open_session(self.config["model"], self._settings, **attributes)
        if self._on_cuda:
            self._bind()
        else:
            names = [output.name for output in self._session.get_outputs()]
            self._call = partial(self._session.run, names, self.inputs)

    def _plan_memory(self) -> None:
        """The run that records a memory pattern does not warm up the runs that use it."""
        if self._settings.memory_pattern:
            self.time_first_call()

    def _bind(self) -> None:
        """Inputs and outputs stay on the device. The call returns when the device is done."""
        self._binding = self._session.io_binding()
        self._on_device = {
            name: runtime().OrtValue.ortvalue_from_numpy(array, "cuda", self._device_id)
            for name, array in self.inputs.items()
        }
        for name, value in self._on_device.items():
            self._binding.bind_ortvalue_input(name, value)
        for output in self._session.get_outputs():
            self._binding.bind_output(output.name, "cuda", self._device_id)
        self._call = partial(self._session.run_with_iobinding, self._binding)

    def _copy_to_device(self, inputs: Arrays) -> None:
        for name, array in inputs.items():
            self._on_device[name].update_inplace(array)


def _size(arrays: Arrays) -> int:
    return sum(array.size for array in arrays.values()) or 1


def _cannot_run(error: Exception) -> StepFailed:
    return StepFailed(f"ONNX Runtime cannot run the model: {cause_of(error)}")
