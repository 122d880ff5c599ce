"""The `migraphx` back end for whole models."""

import mmap
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from compare import cache
from compare.backends.migraphx import shipping
from compare.backends.migraphx.argument_files import argument_paths, choose_fills, write_arguments
from compare.backends.migraphx.driver_backend import DriverBackend, Source
from compare.backends.migraphx.sides import default_sides
from compare.backends.migraphx.switches import precision_flags, tuning_switches
from compare.backends.migraphx.worker import model_tasks
from compare.backends.migraphx.worker.c_api import ProgramFile
from compare.backends.migraphx.worker.commands import Commands
from compare.devices.machine import Machine
from compare.errors import Unsupported
from compare.measure.backend import Job, SearchOptions, Shipment, in_precisions
from compare.measure.context import Context
from compare.measure.spec import KeyParser, Spec, one_of
from compare.model import keep_float
from compare.model.lowering import RECIPE, is_calibrated, lowered_file, plan_lowering, record_lowering
from compare.model.problem import ModelProblem
from compare.model.shipping import copy_onnx
from compare.records import Json
from compare.worker.model_runner import load_arrays

# A node's op_type as protobuf stores it: field 4, its length, its text. Searching for that finds the operator
# in subgraphs too, without loading gigabytes of weights.
_DYNAMIC_QUANTIZATION = [
    b"\x22%c%b" % (len(op), op) for op in (b"DynamicQuantizeLinear", b"DynamicQuantizeMatMul")
]
_QUANTIZED = "quantized.mxr"


class MigraphxBackend(DriverBackend[ModelProblem]):
    keys: ClassVar[Mapping[str, KeyParser]] = {
        **DriverBackend.keys,
        "rest": one_of("fp32", "fp16"),
        **keep_float.KEYS,
    }

    def default_sides(self, machine: Machine, has_program: bool) -> list[str]:
        return default_sides(machine, with_ck=("rocblas", "ck", "default"))

    def search_options(self, spec: Spec, machine: Machine) -> SearchOptions:
        switches = [
            "".join(f",env.{name}={value}" for name, value in each.items()) for each in tuning_switches()
        ]
        return SearchOptions(in_precisions("fp32", "fp16", "int8"), [switches])

    def job(self, spec: Spec, problem: ModelProblem, context: Context) -> Job:
        self.require_provider(spec, context)
        flags, file = self._precision_flags(spec, problem), problem.model.onnx(context)
        path, content, lowering, lowered = file.path, file.hash, None, []
        if flags and keep_float.KEY in spec.options:  # the driver's flags take no exceptions, so we lower it
            flags, lowering = [], plan_lowering(problem, spec, context, "symmetric")
            path, report = lowered_file(problem, lowering, spec, context)
            content, lowered = cache.key_hash([content, RECIPE, lowering]), report["lowered"]
        fills, differing = choose_fills(load_arrays(problem.inputs.path))
        batch = int(problem.case.columns.get("batch") or 1)
        source = Source(problem.case.name, str(path), content, problem.inputs.shapes, fills, batch, flags)
        source.is_int8 = problem.precision == "int8"
        if self.takes_arguments:
            source.arguments, differing = _argument_files(problem.inputs.path, source), {}
        notes, facts = self._calibrate(spec, source, problem, context) if "--int8" in flags else ([], {})
        if not (spec.check and not self.library.refusal(context)) and _is_dynamically_quantized(file.path):
            notes.append(
                "warning: MIGraphX is known to miscompute dynamically quantized models such as this one, and its "
                "verify does not notice; give the float model and --int8"
            )
            context.say(f"{spec.label}: {notes[-1]}")  # now, since the driver may yet refuse the model

        def judge(program: ProgramFile, switches: dict[str, str]) -> Json:
            config = problem.runner_config(bool(source.quantized or (lowering and is_calibrated(lowering))))
            return self.library.task(context, model_tasks.check_outputs, switches)(
                file=program, config=config
            )

        job = self.driver_job(spec, source, context, judge)
        job.notes[:0], job.lowered = notes, lowered
        if lowering:
            record_lowering(job, problem, lowering)
        job.facts |= {"model_hash": file.hash, "substituted_inputs": differing, **facts}
        if differing and self.beside_other_runtimes:
            changes = ", ".join(f"{name} is {value}" for name, value in differing.items())
            job.notes.append(f"it is timed on the other side's shapes but not its values: {changes}")
        return job

    def ship(self, spec: Spec, problem: ModelProblem, context: Context, folder: Path) -> Shipment:
        config = self.job(spec, problem, context).config
        if not config["program"]:
            raise Unsupported("this MIGraphX cannot load the program that it compiled")
        shutil.copyfile(config["program"], folder / "model.mxr")
        copy_onnx(Path(config["commands"]["model"]), folder)
        return shipping.shipment(Commands(**config["commands"]), config["version"], config["arch"])

    def _precision_flags(self, spec: Spec, problem: ModelProblem) -> list[str]:
        if problem.precision == problem.model.stored_precision:
            return []
        flags = precision_flags(problem.precision, self.driver.version)
        over_fp16 = spec.options.get("rest") == "fp16" or "--fp16" in spec.options.get("args", ())
        return ["--fp16", *flags] if over_fp16 and problem.precision == "int8" else flags

    def _calibrate(
        self, spec: Spec, source: Source, problem: ModelProblem, context: Context
    ) -> tuple[list[str], Json]:
        """On every batch through the library, or else on what the driver can take. Returns notes and facts."""
        rest = "fp16" if "--fp16" in source.precision_flags else problem.model.stored_precision
        facts: Json = {"quantization": f"MIGraphX static int8 over {rest}"}
        flags = f"quantized as by {' '.join(source.precision_flags)}, with the rest in {rest}"
        notes = [flags + (", in which large sums overflow" if rest == "fp16" else "")]
        refusal = self.library.refusal(context)
        if refusal and not self.takes_arguments:
            return [
                *notes,
                f"warning: calibrated on filled inputs, so it may be far off, as {refusal}",
            ], facts
        calibration = problem.calibration
        source.content_hash += calibration.hash
        if refusal:
            source.calibration = _argument_files(calibration.batches[0], source)
            return [
                *notes,
                "calibrated on one batch of our inputs, which is all that the driver takes",
            ], facts
        file = self.source_file(spec, source, context)

        def build(folder: Path) -> None:
            context.say(f"Calibrating {source.name} for MIGraphX.")
            self.library.task(context, model_tasks.quantize, {})(
                file=file, batches=list(map(str, calibration.batches)), out=str(folder / _QUANTIZED)
            )

        key = self.compiler(context).setting | {**file, "path": source.content_hash}
        source.quantized = str(cache.cached("migraphx-int8", key, build) / _QUANTIZED)
        source.content_hash += "library"
        return [*notes, calibration.note()], facts | calibration.facts()


def _argument_files(batch: Path, source: Source) -> dict[str, str]:
    def write(folder: Path) -> None:
        arrays = load_arrays(batch)
        write_arguments({name: arrays[name] for name in source.shapes}, folder)

    key = {"batch": cache.remembered_hash(batch), "names": list(source.shapes)}
    return argument_paths(source.shapes, cache.cached("migraphx-inputs", key, write).folder)


def _is_dynamically_quantized(model: Path) -> bool:
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(operator) >= 0 for operator in _DYNAMIC_QUANTIZATION)
