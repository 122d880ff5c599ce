"""Ops that run on ONNX Runtime's CPU kernels. Worker side."""

import base64
from functools import cache, partial

import numpy as np
import onnxruntime

from compare.ops.worker.arrays import numpy_arrays
from compare.ops.worker.runner import Call, GraphConfig, OpConfig, Operands, OpRunner, Problem
from compare.plugins import resolve


class OrtRunner(OpRunner[Problem]):
    def __init__(self, config: OpConfig) -> None:
        super().__init__(config)
        self.arrays = numpy_arrays()
        self.description.facts["versions"] = {"onnxruntime": onnxruntime.__version__}

    def session(self, model: str) -> onnxruntime.InferenceSession:
        return _session(model, self.config["threads"])

    def bound(self, model: str, inputs: dict[str, np.ndarray], outputs: dict[str, np.ndarray]) -> Call:
        """A run of the model on these very arrays."""
        session = self.session(model)
        binding = session.io_binding()
        binding.arrays = inputs, outputs  # it holds only their addresses
        for bind, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
            for name, array in arrays.items():
                if not array.flags.c_contiguous:
                    raise ValueError(f"{name} is not contiguous")
                bind(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
        return partial(session.run_with_iobinding, binding)


class GraphRunner(OrtRunner[Problem]):
    config: GraphConfig

    def __init__(self, config: GraphConfig) -> None:
        super().__init__(config)

    def make_operands(self) -> Operands:
        return resolve(self.config["operands"])(self.arrays, self.problem, self.copies)

    def call(self, copy: int) -> Call:
        return self.bound(self.config["model"], self.operands.inputs(copy), self.operands.outputs(copy))


@cache
def _session(model: str, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_mem_pattern = False  # a plan for each shape would stay for the rest of the sweep
    return onnxruntime.InferenceSession(base64.b64decode(model), options, providers=["CPUExecutionProvider"])
