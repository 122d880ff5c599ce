"""The `ort` GEMM provider, on ONNX Runtime's CPU kernels. Worker side."""

import base64
from functools import cache, partial

import numpy as np
import onnxruntime

from compare.measure.runner import Check
from compare.ops.arrays import numpy_arrays
from compare.ops.gemm.operands import shared_operands
from compare.ops.gemm.problem import GemmProblem
from compare.ops.runner import OpRunner
from compare.plugins import resolve
from compare.store.records import Json


class OrtGemmRunner(OpRunner):
    """Both operands are inputs, as they are for the other providers, so B is packed in every call."""

    def __init__(self, config: Json) -> None:
        super().__init__(config)
        self.arrays = numpy_arrays()
        self.problem = GemmProblem(**config["problem"])
        self.description.facts["versions"] = {"onnxruntime": onnxruntime.__version__}

    def prepare(self) -> None:
        problem, layout = self.problem, self.problem.layout_or("nn")
        model = self.config.get("model") or resolve("compare.ops.gemm.onnx_graph:encoded_model")(problem)
        session = _session(model, self.config["threads"])
        self.rotate(problem.bytes)
        self.operands = operands = shared_operands(self.arrays, problem, layout, self.copies)
        types = {each.name: each.type for each in session.get_inputs()}
        a, b = (
            operands.stored(name, "uint8" if types[name] == "tensor(uint8)" else problem.precision)
            for name in "ab"
        )
        shared = {"bias": operands.bias, "scale": operands.scale}
        for copy, out in enumerate(operands.out):
            binding = session.io_binding()
            for name, array in {"a": a[copy], "b": b[copy], **shared}.items():
                if array is not None:
                    binding.bind_input(name, *_place(array))
            binding.bind_output("out", *_place(out))
            self.calls.append(partial(session.run_with_iobinding, binding))
        self.description.columns["layout_used"] = layout

    def check(self) -> Check:
        return self.check_into(self.operands.out[0], self.operands.judge)


def _place(array: np.ndarray) -> tuple[object, ...]:
    return "cpu", 0, array.dtype.type, array.shape, array.ctypes.data


@cache
def _session(model: str, threads: int) -> onnxruntime.InferenceSession:
    """The model's sizes are symbolic, so one session serves a whole sweep."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_mem_pattern = False  # a plan for each shape would stay for the rest of the sweep
    return onnxruntime.InferenceSession(base64.b64decode(model), options, providers=["CPUExecutionProvider"])
