"""The `ort` top-k provider, on ONNX Runtime's CPU kernel. Worker side."""

from functools import partial

import numpy as np
import onnxruntime

from compare.ops.topk.worker.inputs import Inputs
from compare.ops.topk.worker.runner import Call, TopkRunner
from compare.ops.worker.arrays import numpy_arrays
from compare.ops.worker.ort_sessions import cpu_session, place
from compare.records import Json


class OrtTopkRunner(TopkRunner):
    inputs_kind = Inputs
    index_type = np.int64

    def __init__(self, config: Json) -> None:
        super().__init__(config)
        self.arrays = numpy_arrays()
        self.description.facts["versions"] = {"onnxruntime": onnxruntime.__version__}
        self._session = cpu_session(config["model"], config["threads"])
        self._k = np.array([self.problem.k], np.int64)

    def call(self, x: np.ndarray, values: np.ndarray, indices: np.ndarray) -> Call:
        binding = self._session.io_binding()
        binding.bind_input("x", *place(x))
        binding.bind_input("k", *place(self._k))
        binding.bind_output("values", *place(values))
        binding.bind_output("indices", *place(indices))
        return partial(self._session.run_with_iobinding, binding)
