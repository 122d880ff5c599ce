"""Ops that run on ONNX Runtime's CPU or CUDA kernels. Worker side."""

import base64
from functools import cache, partial

import numpy as np
import onnxruntime

from compare.backends.ort.worker.session import Settings, on_stream, open_session, without_waiting
from compare.errors import StepFailed, Unsupported
from compare.ops.worker.arrays import Arrays, numpy_arrays
from compare.ops.worker.operands import Operands
from compare.ops.worker.runner import Call, GraphConfig, OpConfig, OpRunner, Problem
from compare.plugins import resolve
from compare.records import Kernel
from compare.worker.gpu_cuda import NO_GRAPH_NOTE, CudaStream
from compare.worker.gpu_cupti import device_events
from compare.worker.gpu_events import mean_kernels
from compare.worker.runner import Check

NamedArrays = dict[str, np.ndarray]


class OrtRunner(OpRunner[Problem]):
    """Its operands are numpy's. On a GPU each has a twin there, and only the check copies between them."""

    def __init__(self, config: OpConfig) -> None:
        super().__init__(config)
        self.stream = _cuda_stream() if config["on_gpu"] else None
        self.arrays = _cuda_arrays() if self.stream else numpy_arrays()
        self.description.facts["versions"] = {"onnxruntime": onnxruntime.__version__}
        self._twins: dict[tuple[int, tuple[int, ...]], onnxruntime.OrtValue] = {}
        self._checked_arrays: list[np.ndarray] = []  # those of the first copy

    def session(self, model: str) -> onnxruntime.InferenceSession:
        return _session(model, self.config["threads"], self.config["on_gpu"])

    def bound(self, model: str, inputs: NamedArrays, outputs: NamedArrays) -> Call:
        """A run of the model on these very arrays."""
        session = self.session(model)
        binding = session.io_binding()
        binding.arrays = inputs, outputs  # it holds only their addresses
        self._checked_arrays = self._checked_arrays or [*inputs.values(), *outputs.values()]
        for bind, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
            for name, array in arrays.items():
                if not array.flags.c_contiguous:
                    raise ValueError(f"{name} is not contiguous")
                if self.stream:
                    bind(name, "cuda", 0, array.dtype.type, array.shape, self._twin(array).data_ptr())
                else:
                    bind(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
        return partial(session.run_with_iobinding, binding, without_waiting() if self.stream else None)

    def prepare(self) -> None:
        super().prepare()
        if self.stream:
            self.wait()
            self.run(0)
            graph, obstacle = self.stream.try_capture(self.run)
            self.timer = "graph" if graph else "events"
            self.description.notes += [] if graph else [NO_GRAPH_NOTE.format(obstacle)]

    def wait(self) -> None:
        if self.stream:
            self.stream.wait()

    def judged(self, call: Call, operands: Operands) -> Check:
        if not self.stream:
            return super().judged(call, operands)
        step = self.stream.capture(self.run, 1).replay if self.timer == "graph" else call
        return super().judged(partial(self._with_copies, step), operands)

    def profile(self, calls: int) -> list[Kernel]:
        if not self.stream:
            return []
        events = device_events(lambda: [self.calls[call % self.copies]() for call in range(calls)], self.wait)
        return [kernel for _, kernel in mean_kernels(events, calls)]

    def device_name(self) -> str:
        return self.stream.device_name if self.stream else super().device_name()

    def close(self) -> None:
        super().close()
        self._twins, self._checked_arrays = {}, []

    def _twin(self, array: np.ndarray) -> onnxruntime.OrtValue:
        key = array.ctypes.data, array.shape
        if key not in self._twins:
            self._twins[key] = onnxruntime.OrtValue.ortvalue_from_numpy(array, "cuda", 0)
        return self._twins[key]

    def _with_copies(self, step: Call) -> None:
        self.wait()
        for array in self._checked_arrays:
            self._twin(array).update_inplace(array)
        self.wait()
        step()
        self.wait()
        for output in self.outputs():
            output[...] = self._twin(output).numpy()


class GraphRunner(OrtRunner[Problem]):
    config: GraphConfig

    def __init__(self, config: GraphConfig) -> None:
        super().__init__(config)

    def make_operands(self) -> Operands:
        return resolve(self.config["operands"])(self.arrays, self.problem, self.copies)

    def call(self, copy: int) -> Call:
        return self.bound(self.config["model"], self.operands.inputs(copy), self.operands.outputs(copy))


_cuda_stream = cache(CudaStream)


@cache
def _cuda_arrays() -> Arrays:
    arrays = Arrays()
    arrays.cache_bytes, arrays.max_copies = _cuda_stream().cache_bytes, 64  # each one is a launch to capture
    return arrays


@cache
def _session(model: str, threads: int, on_gpu: bool) -> onnxruntime.InferenceSession:
    """Without a memory pattern, since one for each shape would stay for the rest of the sweep."""
    settings = Settings(threads=threads)
    if on_gpu:
        only_there = {"session.disable_cpu_ep_fallback": "1"}
        settings = Settings("cuda", {}, only_there, threads)
        settings = on_stream(settings, _cuda_stream().address)
    try:
        return open_session(base64.b64decode(model), settings)
    except StepFailed as error:
        if "fallback to CPU EP" in str(error):
            raise Unsupported(
                "ONNX Runtime's CUDA provider lacks a kernel that this problem needs"
            ) from error
        raise
