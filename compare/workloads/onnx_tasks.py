"""Long work on a user's ONNX file. Runs in a helper process."""

import re

import numpy as np
import onnx
import onnxruntime

from compare.backends.model_runner import load_arrays
from compare.errors import StepFailed

_WAY_OUT = "check=off times a back end without a reference"


def write_references(model: str, jobs: list[tuple[str, str]]) -> None:
    """For each (inputs, target), the outputs of the graph as it is written: no fusion can have touched them."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = False  # which would keep the peak of a large batch
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise StepFailed(
            f"ONNX Runtime cannot load the model for its reference outputs: {_cause(error)} ({_WAY_OUT})"
        ) from error
    for inputs, target in jobs:
        try:
            outputs = session.run(None, load_arrays(inputs))
        except Exception as error:
            raise StepFailed(
                f"the model does not run on these inputs: {_cause(error)} (check --dim and --shape, or give --inputs)"
            ) from error
        for declared, output in zip(session.get_outputs(), outputs, strict=True):
            if not isinstance(output, np.ndarray) or output.dtype.kind not in "biuf":
                raise StepFailed(
                    f"the output {declared.name!r} is a {declared.type}, which cannot be checked ({_WAY_OUT})"
                )
        np.savez(target, *outputs)


def write_upgraded(model: str, opset: int, target: str) -> None:
    loaded = onnx.load(model, format="protobuf")
    if not loaded.opset_import:  # before IR version 3, opset 1 was implied
        loaded.opset_import.add(domain="", version=1)
    loaded.ir_version = max(loaded.ir_version, 3)
    try:
        onnx.save(onnx.version_converter.convert_version(loaded, opset), target)
    except (RuntimeError, onnx.version_converter.ConvertError):
        onnx.save(loaded, target)  # runtimes still take some old operators, and name those that they do not


def _cause(error: Exception) -> str:
    """Without the status code, the file's path and the place in ONNX Runtime's source."""
    text = " ".join(str(error).split())
    if too_new := re.search(r"Opset (\d+) is under development", text):
        return (
            f"opset {too_new[1]} is too new for version {onnxruntime.__version__}; export with an older opset"
        )
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed: ?)?", "", text)
    text = re.sub(r"/\S+\.(?:cc|h|cpp):\d+ (?:[^()]*\(.*?\)(?: const)? )?", "", text)
    return text[:400].rstrip(".")
