"""Runs a model on one of ONNX Runtime's providers for NVIDIA GPUs, on a stream of ours. Worker side."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from compare.backends.ort.worker.config import OrtConfig
from compare.backends.ort.worker.launches import node_kernels, tie_to_nodes
from compare.backends.ort.worker.runner import OrtRunner, cannot_run
from compare.backends.ort.worker.session import COMPILING_PROVIDERS, on_stream, runtime, without_waiting
from compare.errors import StepFailed
from compare.logs.ort_profile import profiled_runs
from compare.records import Kernel
from compare.worker.gpu_cuda import NO_GRAPH_NOTE, CudaStream
from compare.worker.gpu_cupti import device_events
from compare.worker.gpu_events import DeviceEvent, tied_by_order
from compare.worker.gpu_timers import Graph
from compare.worker.model_runner import Arrays
from compare.worker.runner import Description

_OWN_GRAPH_OPTIONS = ("enable_cuda_graph", "trt_cuda_graph_enable")
_WELL_TIED = 0.95


class OrtCudaRunner(OrtRunner):
    """Inputs and outputs stay on the device, and a call returns once its work is queued."""

    stream: CudaStream

    def __init__(self, config: OrtConfig) -> None:
        super().__init__(config)
        self.stream = CudaStream(self._device_id)
        self._settings = on_stream(self._settings, self.stream.address)
        self._replays_itself = any(map(self._settings.is_on, _OWN_GRAPH_OPTIONS))
        self._graph: Graph | None = None
        self._notes: list[str] = []
        self._launches: list[DeviceEvent] = []
        self._kernels: list[Kernel] = []

    def prepare(self) -> None:
        self._open()
        self.time_first_call()
        self.run(0)  # takes the block that the first call's memory pattern asks for
        if self.config["graph"] and not self._replays_itself and (obstacle := self._capture()):
            self._notes.append(NO_GRAPH_NOTE.format(obstacle))
        self.wait()
        self.timer = "graph" if self._graph else "events"

    def wait(self) -> None:
        self.stream.wait()

    def infer(self, inputs: Arrays) -> Sequence[np.ndarray]:
        """Through the timed buffers and a replay, so that the check would show what a graph left out."""
        try:
            self._feed(inputs)
            self._step()
            self.wait()
            outputs = self._binding.copy_outputs_to_cpu()
            self._feed(self.inputs)
        except Exception as error:
            raise cannot_run(error) from error
        return outputs

    def start_profiling(self) -> None:
        """A profiled session shows which node launches which kernel. It then goes on without its profiler."""
        options = self._settings.provider_options
        plain = {name: value for name, value in options.items() if name not in _OWN_GRAPH_OPTIONS}
        self._settings, self._graph = replace(self._settings, provider_options=plain), None
        self._open(**self._recording.begin())
        began_ns = self._session.get_profiling_start_time_ns()
        for _ in range(3):
            self.run(0)
        try:
            launches = device_events(partial(self.run, 0), self.wait, launches=True)
        finally:  # it tells where the nodes ran, even without a tracer
            events = list(self._recording.events(self._session, self._sources))
            self._profiled = list(profiled_runs(events))[2:3]  # warm, and not slowed by the tracer
        self._launches = tie_to_nodes(launches, events, began_ns)
        if not (self._profiled and launches):
            raise StepFailed("it recorded no whole inference on the GPU")
        if self.timer == "graph":
            self._graph = self.stream.capture(self.run, 1)

    def profile(self, calls: int) -> list[Kernel]:
        events = self._traced(self._step, calls) or self._traced(partial(self.run, 0), calls)
        if not events:
            raise StepFailed("the model launches other kernels from one call to the next")
        self._kernels = node_kernels(events, calls, self._profiled[0], self._sources)
        return self._kernels

    def describe(self) -> Description:
        total_ms = sum(kernel.time_ms for kernel in self._kernels)
        for run in self._profiled:
            run.total_ms = max(run.total_ms, total_ms)  # the call did not wait for the device
            if self.timer == "graph":  # what the CPU did was arithmetic on shapes, and no replay repeats it
                run.nodes = [node for node in run.nodes if node.is_queued] or run.nodes
        found = self._evidence()
        found.notes += self._notes
        if total_ms and self._settings.provider not in COMPILING_PROVIDERS:
            tied = sum(kernel.time_ms for kernel in self._kernels if kernel.nodes) / total_ms
            found.facts["tied_to_nodes_pct"] = round(100 * tied, 2)
            if tied < _WELL_TIED:
                found.notes.append(f"only {tied:.0%} of its kernel time is tied to the model's nodes")
        return found

    def device_name(self) -> str:
        return self.stream.device_name

    def _traced(self, step: Callable[[], object], calls: int) -> list[DeviceEvent]:
        events = device_events(lambda: [step() for _ in range(2 * calls)], self.wait)
        # The first half brings the clocks to where they are under load.
        return tied_by_order(self._launches, events, 2 * calls)[calls * len(self._launches) :]

    def _step(self) -> None:
        if self._graph:
            self._graph.replay()
        else:
            self.run(0)

    def _capture(self) -> str:
        """Returns what stands in the way, if anything does."""
        if any(name.startswith("Memcpy") for name in self._sources):
            return "it passes data between the CPU and the GPU"
        self._graph, obstacle = self.stream.try_capture(self.run)
        return obstacle

    def _bind(self) -> None:
        self._binding = self._session.io_binding()
        self._on_device = {
            name: runtime().OrtValue.ortvalue_from_numpy(array, "cuda", self._device_id)
            for name, array in self.inputs.items()
        }
        for name, value in self._on_device.items():
            self._binding.bind_ortvalue_input(name, value)
        self._bind_outputs()
        self._call = partial(self._session.run_with_iobinding, self._binding, without_waiting())
        self.wait()

    def _bind_outputs(self) -> None:
        """The next call allocates them, and the later ones must have its shapes."""
        for output in self._session.get_outputs():
            self._binding.bind_output(output.name, "cuda", self._device_id)

    def _feed(self, inputs: Arrays) -> None:
        for name, array in inputs.items():
            self._on_device[name].update_inplace(array)
        if not (self._graph or self._replays_itself):  # a graph has one set of shapes and addresses
            self._bind_outputs()
        self.wait()
