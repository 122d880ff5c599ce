"""The parent's half of `openvino`."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from compare.backends.openvino.worker.runner import OpenvinoConfig, OpenvinoRunner
from compare.devices.machine import Machine
from compare.errors import InputError, Unsupported
from compare.measure.backend import Backend, Job
from compare.measure.context import Context
from compare.measure.spec import KeyParser, Spec, nonempty, thread_count
from compare.model.problem import ModelProblem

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
        if problem.precision == "int8" and problem.model.stored_precision != "int8":
            raise Unsupported(
                "openvino runs int8 only from a file that is already quantized; give one with model="
            )
        file = problem.model.onnx(context)
        properties = {name.upper(): value for name, value in spec.prefixed("option.").items()}
        if "threads" in spec.options:
            properties["INFERENCE_NUM_THREADS"] = str(spec.options["threads"])
        config = OpenvinoConfig(**problem.runner_config(), model=str(file.path), properties=properties)
        job = Job.of(OpenvinoRunner, config)
        job.facts = {"graph": "onnx", "model_hash": file.hash, "precision": problem.precision}
        job.load_bytes = 3 * file.size_bytes  # the model as read, and its weights repacked
        return job
