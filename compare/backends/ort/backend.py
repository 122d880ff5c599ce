"""The `ort` back end."""

import contextlib
import importlib.util
import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from compare import cache
from compare.backends.ort import compiling, shipping
from compare.backends.ort.worker import node_map, session
from compare.backends.ort.worker.config import OrtConfig, Recipe
from compare.backends.ort.worker.cuda_runner import OrtCudaRunner
from compare.backends.ort.worker.runner import OrtRunner
from compare.backends.ort.worker.session import (
    CACHE_OPTIONS,
    COMPILING_PROVIDERS,
    CUDA_PROVIDERS,
    LEVELS,
    Settings,
)
from compare.devices.machine import Machine
from compare.errors import InputError, StepFailed, Unsupported
from compare.files.scratch import ScratchFolder
from compare.logs.ort_errors import cause_of
from compare.logs.ort_profile import GPU_PROVIDERS, provider_word
from compare.measure.backend import Backend, Job, SearchOptions, Shipment, fewer_threads, in_precisions
from compare.measure.context import Context
from compare.measure.interpreters import require
from compare.measure.spec import (
    KeyParser,
    Spec,
    given_keys,
    nonempty,
    on_off,
    one_of,
    thread_count,
    threads_of,
)
from compare.model import keep_float
from compare.model.lowering import RECIPE, announce_conversion, is_calibrated, plan_lowering, record_lowering
from compare.model.problem import ModelFile, ModelProblem
from compare.model.shipping import copy_onnx
from compare.model.worker.rewrite.recipe import Int8Scheme
from compare.plugins import WorkerModule
from compare.worker.runner import cpu_name

if TYPE_CHECKING:
    from compare.backends.ort.worker import derive
else:
    derive = WorkerModule("compare.backends.ort.worker.derive")

_RECIPE = 3  # raise it when the derived graphs, or the tracing of their nodes, change
_MODEL, _REPORT, _NODE_MAP = "model.onnx", "report.json", "nodes.json"
_PROBE_TIMEOUT_S = 300.0
_LOGGED_ERROR = re.compile(r"\[E:onnxruntime[^\]]*\] ([^\x1b\n]+)")


class OrtBackend(Backend[ModelProblem]):
    presets = ("fused", "unfused")
    runtimes = ("onnxruntime",)
    keys: ClassVar[Mapping[str, KeyParser]] = {
        "provider": lambda text: provider_word(nonempty(text).strip()),
        "option.": str,
        "config.": str,
        "threads": thread_count,
        "optimize": one_of(*LEVELS),
        "memory-pattern": on_off,
        "int8": one_of("dynamic", "static"),
        "graph": on_off,
        "masks": one_of("bias", "lean"),
        **keep_float.KEYS,
    }

    def default_sides(self, machine: Machine, has_program: bool) -> list[str]:
        if machine.has_amd_gpu and _has_provider("migraphx"):
            return ["ort,provider=migraphx"]  # it is given the same graph under both presets
        provider = ",provider=cuda" if machine.has_nvidia_gpu and _has_provider("cuda") else ""
        return [f"ort:unfused{provider}", f"ort:fused{provider}"]

    def search_options(self, spec: Spec, machine: Machine) -> SearchOptions:
        best = dict(given_keys(self.default_sides(machine, False)[0])).get("provider", "cpu")
        provider = spec.options.get("provider", best)
        keys = f",provider={provider}" * (provider != "cpu")
        if provider in GPU_PROVIDERS:
            return SearchOptions(in_precisions("fp32", "fp16", "int8", keys=keys), [[":unfused"]])
        starts = [*in_precisions("fp32", "int8", keys=keys), f"{keys},precision=int8,int8=static"]
        return SearchOptions(starts, [[":unfused"], fewer_threads(machine)])

    def validate(self, spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> None:
        settings = settings_of(spec)
        if settings.provider == "cpu" and settings.provider_options:
            raise InputError(
                f"-b {spec.text}: the cpu provider takes no option.NAME=. Add provider=, or use config.NAME= "
                "for a session setting."
            )
        if settings.provider in GPU_PROVIDERS and spec.options.get("int8") == "dynamic":
            raise InputError(f"-b {spec.text}: dynamic int8 is for CPUs. Leave int8= out.")
        if "graph" in spec.options and settings.provider not in CUDA_PROVIDERS:
            raise InputError(f"-b {spec.text}: graph= is for CUDA graphs. Remove it, or add provider=cuda.")
        if settings.provider != "cpu" or settings.config or spec.python:
            require(["numpy", *self.runtimes], f"-b {spec.text}", spec)
            probe(spec, machine)

    def uses_gpu(self, spec: Spec, machine: Machine) -> bool:
        return settings_of(spec).provider in GPU_PROVIDERS

    def gpu_index(self, spec: Spec) -> int:
        chosen = spec.options.get("option.device_id", "").strip()
        return int(chosen) if chosen.isdecimal() else 0

    def job(self, spec: Spec, problem: ModelProblem, context: Context) -> Job:
        settings = replace(settings_of(spec), threads=threads_of(spec, context.machine))
        if problem.precision == "bf16" != problem.model.stored_precision and settings.provider == "cpu":
            raise Unsupported("ONNX Runtime has no bf16 GEMMs or convolutions on a CPU")
        lowering = plan_lowering(problem, spec, context, _int8_scheme(spec, settings.provider))
        fuse = spec.preset == "fused" and settings.provider not in COMPILING_PROVIDERS
        source = problem.model.onnx(context)
        recipe = Recipe(**lowering, fuse=fuse, mask_batches=_mask_batches(spec, problem) if fuse else [])
        derived = _derive(problem, recipe, spec, context)
        report = json.loads((derived / _REPORT).read_text(encoding="utf-8"))
        nodes = "" if problem.scratch else _node_map(source, derived, settings, spec, context)
        if settings.provider in CACHE_OPTIONS:
            folder = Path(tempfile.mkdtemp(dir=self._compiled.path))
            settings = compiling.with_defaults(settings, problem.precision, folder)
        config: OrtConfig = {
            **problem.runner_config(is_calibrated(lowering)),
            "model": str(derived / _MODEL),
            "node_map": str(nodes),
            "quantized": len(report["lowered"]) if lowering["convert"] == "int8" else 0,
            "settings": asdict(settings),
            "graph": spec.options.get("graph", True),
            "fuse": fuse,
            "sites": report["sites"],
        }
        job = Job.of(OrtCudaRunner if settings.provider in CUDA_PROVIDERS else OrtRunner, config)
        job.notes, job.lowered = report["notes"], report["lowered"]
        job.load_bytes = sum((derived / name).stat().st_size for name in derived.hashes)
        job.facts = {"model_hash": source.hash, "provider": settings.provider, "threads": settings.threads}
        job.facts["fp32_math"] = "tf32" if settings.uses_tf32 else "ieee"
        if spec.preset == "fused" and not fuse:
            job.notes.append(f"{settings.provider} does its own fusion, so it was given the plain graph")
        record_lowering(job, problem, lowering)
        compiling.record_precision(job, settings, problem.precision)
        return job

    def ship(self, spec: Spec, problem: ModelProblem, context: Context, folder: Path) -> Shipment:
        config = self.job(spec, problem, context).config
        copy_onnx(Path(config["model"]), folder)
        providers = context.task(session.providers, spec)(settings=config["settings"])
        return shipping.shipment(Settings(**config["settings"]), providers)

    @cached_property
    def _compiled(self) -> ScratchFolder:
        """It lasts one run, so that every run has one cold build."""
        return ScratchFolder()


def _has_provider(provider: str) -> bool:
    """Whatever the package's name: PyPI's, AMD's, conda's and a build from source differ in that."""
    package = importlib.util.find_spec("onnxruntime")
    folders = package.submodule_search_locations or [] if package else []
    return any(Path(folder, "capi", f"libonnxruntime_providers_{provider}.so").exists() for folder in folders)


def settings_of(spec: Spec) -> Settings:
    provider = spec.options.get("provider", "cpu")
    return Settings(
        provider=provider,
        provider_options=spec.prefixed("option."),
        config=spec.prefixed("config."),
        threads=spec.options.get("threads"),
        optimize=spec.options.get("optimize", "all"),
        memory_pattern=spec.options.get("memory-pattern", provider != "cpu"),
    )


def probe(spec: Spec, machine: Machine) -> None:
    """Raise InputError unless the spec's interpreter can start a session with its settings."""
    with ScratchFolder() as folder:
        context = Context(machine, folder, _PROBE_TIMEOUT_S, print)
        try:
            with contextlib.closing(context):
                context.task(session.probe, spec)(settings=asdict(settings_of(spec)))
        except (InputError, StepFailed) as error:
            cause = re.sub(r";? ?\(?(in step '\w+'; )?see \S+prepare\.log\)?", "", str(error))
            # Why a provider's library did not load is only logged.
            log = context.log_file("prepare").read_text(encoding="utf-8", errors="replace")
            logged = _LOGGED_ERROR.search(log)
            detail = f" It says: {cause_of(logged[1])}" if logged else ""
            raise InputError(f"-b {spec.text}: {cause}{detail}") from error


def _int8_scheme(spec: Spec, provider: str) -> Int8Scheme:
    if spec.options.get("int8", "dynamic" if provider == "cpu" else "static") == "dynamic":
        return "dynamic"
    return "symmetric" if provider in GPU_PROVIDERS else "unsigned"


def _mask_batches(spec: Spec, problem: ModelProblem) -> list[str]:
    if spec.options.get("masks", "lean" if settings_of(spec).provider == "cuda" else "bias") == "bias":
        return []
    return sorted({str(problem.inputs.path), *(check["inputs"] for check in problem.checks)})


def _node_map(
    source: ModelFile, derived: cache.Entry, settings: Settings, spec: Spec, context: Context
) -> Path:
    def build(folder: Path) -> None:
        context.task(node_map.write_node_map, spec)(
            source=str(source.path),
            model=str(derived / _MODEL),
            settings=asdict(settings),
            target=str(folder / _NODE_MAP),
        )

    # The runtime's rewrites depend on all of these. Options can hold secrets, and a key is stored.
    key = {
        "derived": derived.folder.name,
        "files": derived.hashes,
        "setup": cache.key_hash([asdict(settings) | {"threads": None}, spec.env]),
        "runtime": context.task(session.version, spec)(),
        "cpu": cpu_name(),
        "recipe": _RECIPE,
    }
    return cache.cached("ort-nodes", key, build) / _NODE_MAP


def _derive(problem: ModelProblem, recipe: Recipe, spec: Spec, context: Context) -> cache.Entry:
    source = problem.model.onnx(context)

    def build(folder: Path) -> None:
        announce_conversion(problem, spec, context)
        context.task(derive.derive)(
            source=str(source.path), target=str(folder / _MODEL), report=str(folder / _REPORT), recipe=recipe
        )

    return problem.built("ort", {"recipe": [_RECIPE, RECIPE], "source": source.hash, **recipe}, build)
