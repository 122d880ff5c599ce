"""The `ort` GEMM provider, on ONNX Runtime's CPU kernels. Worker side."""

from functools import partial

import onnxruntime

from compare.ops.gemm.problem import GemmProblem
from compare.ops.gemm.worker.operands import shared_operands
from compare.ops.worker.arrays import numpy_arrays
from compare.ops.worker.ort_sessions import cpu_session, place
from compare.ops.worker.runner import OpRunner
from compare.plugins import resolve
from compare.records import Json
from compare.worker.runner import Check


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
        session = cpu_session(model, self.config["threads"])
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
                    binding.bind_input(name, *place(array))
            binding.bind_output("out", *place(out))
            self.calls.append(partial(session.run_with_iobinding, binding))
        self.description.columns["layout_used"] = layout

    def check(self) -> Check:
        return self.check_into(self.operands.out[0], self.operands.judge)
