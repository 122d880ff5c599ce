"""The `migraphx` back end for whole models."""

import mmap
from pathlib import Path

import numpy as np

from compare.backends.migraphx.driver import driver_path
from compare.backends.migraphx.driver_backend import DriverBackend, Source
from compare.backends.migraphx.switches import precision_flags
from compare.devices.machine import Machine
from compare.measure.backend import Job
from compare.measure.context import Context
from compare.measure.spec import Spec
from compare.model.problem import ModelProblem

# A node's op_type as protobuf stores it: field 4, its length, its text. Searching for that finds the operator
# in subgraphs too, without loading gigabytes of weights.
_DYNAMIC_QUANTIZATION = [
    b"\x22%c%b" % (len(op), op) for op in (b"DynamicQuantizeLinear", b"DynamicQuantizeMatMul")
]


class MigraphxBackend(DriverBackend[ModelProblem]):
    checks_outputs = False

    def default_sides(self, machine: Machine, has_program: bool) -> list[str]:
        sides = ["migraphx:rocblas", "migraphx:ck", "migraphx:default"]
        return sides if machine.has_amd_gpu and driver_path() is not None else []

    def job(self, spec: Spec, problem: ModelProblem, context: Context) -> Job:
        converts = problem.precision != problem.model.stored_precision
        flags = precision_flags(problem.precision, self.driver.version) if converts else []
        file = problem.model.onnx(context)
        warnings = []
        if _is_dynamically_quantized(file.path):
            warnings.append(
                "warning: MIGraphX is known to miscompute dynamically quantized models such as this one, and its "
                "verify does not notice; give the float model and --int8"
            )
            context.say(f"{spec.label}: {warnings[0]}")  # now, since the driver may yet refuse the model
        fills, differing = choose_fills(problem.inputs.path)
        batch = int(problem.case.columns.get("batch") or 1)
        source = Source(
            problem.case.name, str(file.path), file.hash, problem.inputs.shapes, fills, batch, flags
        )
        job = self.driver_job(spec, source, context)
        job.notes[:0] = warnings
        job.facts |= {"model_hash": file.hash, "substituted_inputs": differing}
        if "--int8" in flags:
            job.facts["quantization"] = "MIGraphX static int8 over fp16"
        if differing and self.beside_other_runtimes:
            changes = ", ".join(f"{name} is {value}" for name, value in differing.items())
            job.notes.append(f"its inputs have the other side's shapes but not its values: {changes}")
        return job


def choose_fills(inputs: Path) -> tuple[dict[str, int], dict[str, str]]:
    """The constant for each input that gets one, and what the driver has instead of each input's own values.

    The driver's own integers are huge and signed, so they are valid neither as indices nor as masks.
    """
    fills, differing = {}, {}
    with np.load(inputs) as arrays:
        for name in arrays.files:
            values = arrays[name]
            constant = next((value for value in (1, 0) if (values == value).all()), None)
            if constant is not None:
                fills[name] = constant
            elif values.dtype.kind in "iub":
                fills[name] = int(values.max() >= 1)
                differing[name] = "all ones" if fills[name] else "all zeros"
            else:
                differing[name] = "the driver's own random values"
    return fills, differing


def _is_dynamically_quantized(model: Path) -> bool:
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(operator) >= 0 for operator in _DYNAMIC_QUANTIZATION)
