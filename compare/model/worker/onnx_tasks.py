"""Long work on a user's ONNX file. Runs in a helper process, which may have only one of onnx and onnxruntime."""

import contextlib
import re
from pathlib import Path
from typing import Any

import numpy as np

from compare.errors import InputError, StepFailed
from compare.logs.ort_errors import cause_of
from compare.model.worker.references import Jobs, write_each
from compare.model.worker.rewrite.recipe import Ranges
from compare.worker.model_runner import Arrays, load_arrays

_WAY_OUT = "check=off times a back end without a reference"


def write_references(model: str, jobs: Jobs, may_draw: bool) -> list[int]:
    """The outputs of the graph as it is written: no fusion can have touched them."""
    try:
        session = plain_session(model)
    except Exception as error:  # ONNX Runtime's errors share no base class
        return _write_with_evaluator(model, jobs, may_draw, _cause(error))

    def infer(inputs: Arrays) -> list[np.ndarray]:
        try:
            outputs = session.run(None, inputs)
        except Exception as error:
            raise StepFailed(
                f"the model does not run on these inputs: {_cause(error)} (check --dim and --shape, or give --inputs)"
            ) from error
        for declared, output in zip(session.get_outputs(), outputs, strict=True):
            if not _is_numbers(output):
                raise StepFailed(
                    f"the output {declared.name!r} is a {declared.type}, which cannot be checked ({_WAY_OUT})"
                )
        return outputs

    return write_each(jobs, infer, lambda: may_draw)


def observe_ranges(observer: str, names: list[str], batches: list[str]) -> Ranges:
    """`observer` gives the least and the greatest value of each of `names`. One that is not finite has no range."""
    if not names:
        return {}
    try:
        session = plain_session(observer)
        ends = np.array([session.run(None, load_arrays(batch)) for batch in batches], np.float64)
    except Exception as error:
        raise StepFailed(
            f"the model does not run on the inputs that calibrate int8: {_cause(error)}"
        ) from error
    found = zip(names, ends[:, 0::2].min(0), ends[:, 1::2].max(0), strict=True)
    return {name: [least, greatest] for name, least, greatest in found if np.isfinite(greatest - least)}


def newest_versions() -> tuple[int, int]:
    """The newest opset and IR version that this ONNX Runtime reads. It has no call that tells."""
    import onnx

    opset = next(n for n in range(onnx.defs.onnx_opset_version(), 0, -1) if _reads(n, 8))
    return opset, next(n for n in range(onnx.IR_VERSION, 0, -1) if _reads(opset, n))


def write_converted(model: str, opset: int, ir_version: int, target: str) -> None:
    import onnx

    from compare.model import onnx_file

    # The weights come last, as the converter takes 2 GB at most.
    loaded = onnx.load(model, format="protobuf", load_external_data=False)
    if not loaded.opset_import:  # before IR version 3, opset 1 was implied
        loaded.opset_import.add(domain="", version=1)
    loaded.ir_version = max(loaded.ir_version, 3)
    # Where it fails, runtimes still take some operators, and name those that they do not.
    with contextlib.suppress(RuntimeError, onnx.version_converter.ConvertError):
        if onnx_file.opset(loaded) != opset:
            loaded = onnx.version_converter.convert_version(loaded, opset)
    loaded.ir_version = min(loaded.ir_version, max(ir_version, 3))
    onnx.load_external_data_for_model(loaded, str(Path(model).parent))
    onnx.save(loaded, target, save_as_external_data=True, location=Path(target).name + ".data")


def plain_session(model: str | bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = False  # which would keep the peak of a large batch
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _reads(opset: int, ir_version: int) -> bool:
    import onnx

    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}]>'
    model = onnx.parser.parse_model(header + "g (float[1] x) => (float[1] y) { y = Neg(x) }")
    try:
        plain_session(model.SerializeToString())
    except Exception:
        return False
    return True


def _write_with_evaluator(model: str, jobs: Jobs, may_draw: bool, refusal: str) -> list[int]:
    """ONNX's own evaluator is slow, but has every standard operator in every type."""

    def infer(inputs: Arrays) -> list[np.ndarray]:
        outputs: list[Any] = list(evaluator.run(None, inputs))
        if not all(map(_is_numbers, outputs)):
            raise TypeError("an output is no tensor of numbers")
        return outputs

    try:
        import onnx
        from onnx.reference import ReferenceEvaluator

        from compare.model import onnx_file

        loaded = onnx.load(model, format="protobuf")
        if (onnx_file.opset(loaded) or 0) > onnx.defs.onnx_opset_version():
            raise ValueError("the evaluator would take its operators for those of an older opset")
        evaluator = ReferenceEvaluator(loaded)
        return write_each(jobs, infer, lambda: may_draw)
    except InputError:
        raise
    except Exception as error:
        raise StepFailed(
            f"ONNX Runtime cannot load the model for its reference outputs: {refusal} ({_WAY_OUT})"
        ) from error


def _is_numbers(output: object) -> bool:
    return isinstance(output, np.ndarray) and output.dtype.kind in "biuf"


def _cause(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return "it is not installed; run `pip install onnxruntime`"
    if too_new := re.search(r"Opset (\d+) is under development", str(error)):
        import onnxruntime

        return (
            f"opset {too_new[1]} is too new for version {onnxruntime.__version__}; export with an older opset"
        )
    return cause_of(error).rstrip(".")
