"""The parent's half of `openvino`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from compare.backends.openvino.worker.library import REPORTING_MODULES
from compare.backends.openvino.worker.runner import OpenvinoConfig, OpenvinoRunner, properties_of
from compare.devices.machine import Machine
from compare.errors import InputError, Unsupported
from compare.measure.backend import Backend, Job, SearchOptions, Shipment, fewer_threads, in_precisions
from compare.measure.context import Context
from compare.measure.spec import KeyParser, Spec, nonempty, thread_count, threads_of
from compare.model import keep_float
from compare.model.lowering import lowered_file, plan_lowering, record_lowering
from compare.model.problem import ModelProblem
from compare.model.shipping import copy_onnx, shown
from compare.model.worker.rewrite.recipe import Report

# Properties that would make a side's times or its recorded precision untrue, and what to use instead.
_RESERVED = {
    "INFERENCE_PRECISION_HINT": "precision=",
    "INFERENCE_NUM_THREADS": "threads=",
    "PERF_COUNT": "kernels.csv, which comes from separate profiled rounds",
}
_LOADER = """
def load():
    import sys

    # Its model converter is not needed, and reports its import to a web service.
    sys.modules.update(dict.fromkeys({reporting!r}))
    import openvino

    core = openvino.Core()
    model = core.read_model(HERE / "model.onnx")
    model.reshape({shapes!r})
    compiled = core.compile_model(model, "CPU", {properties!r})
    return lambda inputs: list(compiled(inputs).to_tuple())
"""
_FIXED_SHAPES = (
    "It is compiled for these shapes, as it was measured. Without `reshape` it takes the file's own."
)


class OpenvinoBackend(Backend[ModelProblem]):
    runtimes = ("openvino",)
    keys: ClassVar[Mapping[str, KeyParser]] = {
        "threads": thread_count,
        "option.": nonempty,
        **keep_float.KEYS,
    }

    def search_options(self, spec: Spec, machine: Machine) -> SearchOptions:
        return SearchOptions(in_precisions("fp32", "bf16", "int8"), [fewer_threads(machine)])

    def validate(self, spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> None:
        for name in map(str.upper, spec.prefixed("option.")):
            if name in _RESERVED:
                raise InputError(f"-b {spec.text}: option.{name}= is set by compare. Use {_RESERVED[name]}.")

    def job(self, spec: Spec, problem: ModelProblem, context: Context) -> Job:
        source = problem.model.onnx(context)
        properties = {name.upper(): value for name, value in spec.prefixed("option.").items()}
        properties["INFERENCE_NUM_THREADS"] = str(threads_of(spec, context.machine))
        if "keep-float" in spec.options and problem.precision in ("fp16", "bf16"):
            raise Unsupported(f"OpenVINO lowers to {problem.precision} by itself, so keep-float= is for int8")
        lowering = plan_lowering(problem, spec, context, "unsigned") if problem.precision == "int8" else None
        file, report = source.path, Report(notes=[], lowered=[])
        if lowering and lowering["convert"]:
            file, report = lowered_file(problem, lowering, spec, context)
        config = OpenvinoConfig(
            **problem.runner_config(calibrated=file != source.path),
            model=str(file),
            source=str(source.path),
            quantized=len(report["lowered"]),
            properties=properties,
        )
        job = Job.of(OpenvinoRunner, config)
        job.notes, job.lowered = report["notes"], report["lowered"]
        job.facts = {
            "graph": "onnx",
            "model_hash": source.hash,
            "precision": problem.precision,
            "fp32_math": "ieee",
        }
        job.load_bytes = 3 * source.size_bytes  # the model as read, and its weights repacked
        if lowering:
            record_lowering(job, problem, lowering)
        return job

    def ship(self, spec: Spec, problem: ModelProblem, context: Context, folder: Path) -> Shipment:
        config = self.job(spec, problem, context).config
        copy_onnx(Path(config["model"]), folder)
        properties = shown(properties_of(problem.precision, config["properties"]))
        loader = _LOADER.format(
            shapes=problem.inputs.shapes, properties=properties, reporting=REPORTING_MODULES
        )
        return Shipment(loader, "OpenVINO", notes=[_FIXED_SHAPES])
