"""Sessions and bindings for ops that run on ONNX Runtime's CPU kernels. Worker side."""

import base64
from functools import cache

import numpy as np
import onnxruntime


def place(array: np.ndarray) -> tuple[object, ...]:
    return "cpu", 0, array.dtype.type, array.shape, array.ctypes.data


@cache
def cpu_session(model: str, threads: int) -> onnxruntime.InferenceSession:
    """The model's sizes are symbolic, so one session serves a whole sweep."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_mem_pattern = False  # a plan for each shape would stay for the rest of the sweep
    return onnxruntime.InferenceSession(base64.b64decode(model), options, providers=["CPUExecutionProvider"])
