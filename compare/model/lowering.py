"""Plans how a side's ONNX file gets its precision, for every back end that reads one."""

import json
import platform
from pathlib import Path
from typing import TYPE_CHECKING

from compare import cache
from compare.errors import Unsupported
from compare.measure.backend import Job
from compare.measure.context import Context
from compare.measure.interpreters import install_command, interpreter_with, lacking
from compare.measure.spec import Spec
from compare.model.keep_float import kept_nodes, record_kept
from compare.model.problem import ModelProblem
from compare.model.worker.rewrite.recipe import Int8Scheme, Lowering, Ranges, Report
from compare.plugins import WorkerModule
from compare.worker.runner import cpu_has_vnni

if TYPE_CHECKING:
    from compare.model.worker import onnx_tasks
    from compare.model.worker.rewrite import lower
else:
    onnx_tasks = WorkerModule("compare.model.worker.onnx_tasks")
    lower = WorkerModule("compare.model.worker.rewrite.lower")

RECIPE = 1  # raise it when the lowered graphs change
_MODEL, _REPORT, _RANGES = "model.onnx", "report.json", "ranges.json"
_ACTIVATIONS = {
    "dynamic": "dynamic, uint8",
    "unsigned": "static, uint8",
    "symmetric": "static, symmetric int8",
}


def plan_lowering(problem: ModelProblem, spec: Spec, context: Context, scheme: Int8Scheme) -> Lowering:
    """Its `convert` is empty if the file has the right precision. `scheme` counts only for int8."""
    wanted, stored = problem.precision, problem.model.stored_precision
    if stored not in ("fp32", wanted):
        raise Unsupported(f"the file is already in {stored}, and only fp32 files are converted to {wanted}")
    convert = "" if wanted == stored else wanted
    scheme = scheme if convert == "int8" else "dynamic"
    return Lowering(
        fed=list(problem.inputs.shapes),
        convert=convert,
        keep_float=kept_nodes(spec, problem, context),
        scheme=scheme,
        weight_bits=_weight_bits(scheme) if convert == "int8" else 0,
        ranges={} if scheme == "dynamic" else _ranges(problem, spec, context),
    )


def is_calibrated(lowering: Lowering) -> bool:
    return lowering["scheme"] != "dynamic"


def lowered_file(
    problem: ModelProblem, lowering: Lowering, spec: Spec, context: Context
) -> tuple[Path, Report]:
    """In standard operators only, for a runtime that does its own fusion."""
    source = problem.model.onnx(context)

    def build(folder: Path) -> None:
        announce_conversion(problem, spec, context)
        report = context.task(lower.write_lowered)(
            source=str(source.path), target=str(folder / _MODEL), lowering=lowering
        )
        (folder / _REPORT).write_text(json.dumps(report), encoding="utf-8")

    entry = problem.built("lowered", {"recipe": RECIPE, "source": source.hash, **lowering}, build)
    return entry / _MODEL, json.loads((entry / _REPORT).read_text(encoding="utf-8"))


def announce_conversion(problem: ModelProblem, spec: Spec, context: Context) -> None:
    if problem.scratch is None:
        context.say(f"Converting the model for {spec.label}; later runs will reuse it.")


def record_lowering(job: Job, problem: ModelProblem, lowering: Lowering) -> None:
    record_kept(job, lowering["keep_float"])
    if problem.precision == "int8":
        activations, bits = _ACTIVATIONS[lowering["scheme"]], lowering["weight_bits"]
        ours = f"{activations} activations per tensor, {bits}-bit weights per channel"
        job.facts["quantization"] = ours if lowering["convert"] else "the file's own"
    if is_calibrated(lowering):
        job.facts |= problem.calibration.facts()
        job.notes.append(problem.calibration.note())


def _weight_bits(scheme: Int8Scheme) -> int:
    """Without VNNI, x86 adds pairs of 8-bit products in 16 bits, which full-range weights overflow."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return 7 if scheme != "symmetric" and is_x86 and not cpu_has_vnni() else 8


def _ranges(problem: ModelProblem, spec: Spec, context: Context) -> Ranges:
    source, calibration = problem.model.onnx(context), problem.calibration

    def build(folder: Path) -> None:
        helper = interpreter_with(["onnxruntime"], [spec])
        if missing := lacking(["onnxruntime"], helper):
            raise Unsupported(f"int8 is calibrated in ONNX Runtime; run {install_command(missing)}")
        context.say(f"Calibrating int8 on {calibration.samples:,} samples; later runs will reuse it.")
        observer, fed = str(folder / _MODEL), list(problem.inputs.shapes)
        names = context.task(lower.write_observer)(source=str(source.path), target=observer, fed=fed)
        ranges = context.task(onnx_tasks.observe_ranges, helper)(
            observer=observer, names=names, batches=list(map(str, calibration.batches))
        )
        for file in list(folder.iterdir()):
            file.unlink()
        (folder / _RANGES).write_text(json.dumps(ranges), encoding="utf-8")

    key = {"recipe": RECIPE, "source": source.hash, "batches": calibration.hash}
    return json.loads((cache.cached("ranges", key, build) / _RANGES).read_text(encoding="utf-8"))
