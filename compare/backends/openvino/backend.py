"""The parent's half of `openvino`."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from compare.backends.openvino.worker.runner import OpenvinoConfig, OpenvinoRunner
from compare.devices.machine import Machine
from compare.errors import InputError
from compare.measure.backend import Backend, Job
from compare.measure.context import Context
from compare.measure.spec import KeyParser, Spec, nonempty, thread_count, threads_of
from compare.model.lowering import lowered_file, plan_lowering, record_lowering
from compare.model.problem import ModelProblem
from compare.model.worker.rewrite.recipe import Report

# Properties that would make a side's times or its recorded precision untrue, and what to use instead.
_RESERVED = {
    "INFERENCE_PRECISION_HINT": "precision=",
    "INFERENCE_NUM_THREADS": "threads=",
    "PERF_COUNT": "kernels.csv, which comes from separate profiled rounds",
}


class OpenvinoBackend(Backend[ModelProblem]):
    runtimes = ("openvino",)
    keys: ClassVar[Mapping[str, KeyParser]] = {"threads": thread_count, "option.": nonempty}

    def validate(self, spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> None:
        for name in map(str.upper, spec.prefixed("option.")):
            if name in _RESERVED:
                raise InputError(f"-b {spec.text}: option.{name}= is set by compare. Use {_RESERVED[name]}.")

    def job(self, spec: Spec, problem: ModelProblem, context: Context) -> Job:
        source = problem.model.onnx(context)
        properties = {name.upper(): value for name, value in spec.prefixed("option.").items()}
        properties["INFERENCE_NUM_THREADS"] = str(threads_of(spec, context.machine))
        # It lowers to fp16 and bf16 by itself.
        lowering = plan_lowering(problem, spec, context, "unsigned") if problem.precision == "int8" else None
        file, report = source.path, Report(notes=[], lowered=[])
        if lowering and lowering["convert"]:
            file, report = lowered_file(source, lowering, spec, context)
        config = OpenvinoConfig(
            **problem.runner_config(calibrated=file != source.path),
            model=str(file),
            source=str(source.path),
            quantized=len(report["lowered"]),
            properties=properties,
        )
        job = Job.of(OpenvinoRunner, config)
        job.notes = report["notes"]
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
