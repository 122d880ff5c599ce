"""The `torch` back end, as the parent sees it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from compare.backends.torch import shipping
from compare.backends.torch.worker.config import TorchConfig, Winners
from compare.cache import file_hash
from compare.devices.machine import Machine
from compare.errors import InputError, Unsupported
from compare.measure.backend import (
    Backend,
    Job,
    SearchOptions,
    Shipment,
    fewer_threads,
    in_precisions,
    torch_may_use_gpu,
)
from compare.measure.context import Context
from compare.measure.interpreters import lacking, require
from compare.measure.spec import (
    KeyParser,
    Spec,
    existing_file,
    on_off,
    one_of,
    positive_int,
    thread_count,
    threads_of,
)
from compare.model import keep_float
from compare.model.graph_facts import source_nodes
from compare.model.problem import ModelProblem
from compare.plugins import WorkerModule, resolve
from compare.store.rule_file import load_rule
from compare.triton_kernels.gemm_rule import tree_json

if TYPE_CHECKING:
    from compare.backends.torch.worker import runner
else:
    runner = WorkerModule("compare.backends.torch.worker.runner")

_READER_OF_ROWS = "compare.ops.gemm.winners:linear_rows"  # ops plug in by name
_PRESETS_OF_KEY = {
    "fuse": ("vendor", "triton"),
    "gelu": ("vendor", "triton"),
    "max-k": ("triton",),
    "rule": ("triton",),
    "tuned": ("triton",),
    "mode": ("compile",),
}


class TorchBackend(Backend[ModelProblem]):
    presets = ("vendor", "triton", "eager", "compile")
    runtimes = ("torch",)
    loads_programs = True
    keys: ClassVar[Mapping[str, KeyParser]] = {
        "fuse": on_off,
        "max-k": positive_int,
        "rule": existing_file,
        "tuned": existing_file,
        "gelu": one_of("tanh", "exact"),
        "blas": one_of("rocblas", "hipblaslt", "ck", "cublas", "cublaslt"),
        "mode": one_of("default", "max-autotune"),
        "graph": on_off,
        "device": one_of("cpu", "gpu"),
        "threads": thread_count,
        **keep_float.KEYS,
    }

    def default_sides(self, machine: Machine, has_program: bool) -> list[str]:
        sides = ["torch:vendor", "torch:triton", "torch:triton,max-k=2048"]
        return sides if machine.torch_has_gpu and has_program else []

    def search_options(self, spec: Spec, machine: Machine) -> SearchOptions:
        if not self.uses_gpu(spec, machine):
            return SearchOptions(
                in_precisions("fp32", "bf16", "int8"), [[":compile"], fewer_threads(machine)]
            )
        ours = [] if lacking(["triton"]) else in_precisions("fp16", "int8", keys=":triton")
        return SearchOptions(
            [*in_precisions("fp32", "fp16", "bf16", "int8"), *ours], [[":compile", ":vendor,fuse=on"]]
        )

    def ship(self, spec: Spec, problem: ModelProblem, context: Context, folder: Path) -> Shipment:
        job = self.job(spec, problem, context)
        return shipping.write(job, problem.inputs, self.uses_gpu(spec, context.machine), folder)

    def validate(self, spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> None:
        options = spec.options
        for key, presets in _PRESETS_OF_KEY.items():
            if key in options and spec.preset not in presets:
                raise InputError(
                    f"-b {spec.text}: {key}= is a key of {' and '.join('torch:' + p for p in presets)}."
                )
        if len(choosers := [key for key in ("rule", "max-k", "tuned") if key in options]) > 1:
            raise InputError(
                f"-b {spec.text}: {choosers[0]}= and {choosers[1]}= both choose the GEMM. Keep one."
            )
        if "rule" in options:
            _triton_is_candidate(options["rule"])
        if _needs_gpu(spec) and options.get("device") == "cpu":
            raise InputError(f"-b {spec.text} runs only on a GPU. Remove device=cpu.")
        if _needs_gpu(spec) and not self.uses_gpu(spec, machine):
            fix = (
                "Install a CUDA or ROCm build of torch"
                if machine.has_gpu
                else "On a CPU, use torch:vendor or ort"
            )
            raise InputError(f"-b {spec.text} needs a GPU, and PyTorch has none here. {fix}.")
        if spec.preset == "triton":
            require(["triton"], f"-b {spec.text}", spec)
        if "tuned" in options:
            self._winners, self._warning = read_winners(options["tuned"], spec, machine)

    def uses_gpu(self, spec: Spec, machine: Machine) -> bool:
        return spec.options.get("device") != "cpu" and torch_may_use_gpu(spec, machine)

    def job(self, spec: Spec, problem: ModelProblem, context: Context) -> Job:
        options, rule = spec.options, spec.options.get("rule")
        trees = load_rule(rule).trees if rule else {}
        if rule and problem.precision not in trees:
            raise Unsupported(
                f"{Path(rule).name} has no rule for {problem.precision}; sweep with --{problem.precision}"
            )
        program, stored = problem.model.program(context), problem.model.stored_precision
        if stored not in ("fp32", problem.precision):
            raise Unsupported(
                f"the file is already in {stored}, and only fp32 files are converted to {problem.precision}"
            )
        if (tuned := options.get("tuned")) and self._warning:
            context.say(self._warning)
        config: TorchConfig = {
            **problem.runner_config(),
            "program": str(program.path),
            "preset": spec.preset,
            "device": "gpu" if _needs_gpu(spec) else options.get("device"),
            "fuse": options.get("fuse", spec.preset == "triton"),
            "graph": options.get("graph", spec.preset != "eager"),
            "max_k": options.get("max-k"),
            "rule": tree_json(trees[problem.precision]) if rule else None,
            "triton_is_candidate": rule is not None and _triton_is_candidate(rule),
            "winners": self._winners if tuned else None,
            "gelu": options.get("gelu"),
            "blas": options.get("blas"),
            "autotune": options.get("mode") == "max-autotune",
            "threads": threads_of(spec, context.machine),
            "keep_float": keep_float.kept_nodes(spec, problem, context, "program"),
        }
        job = Job.of(runner.TorchRunner, config)
        job.facts, job.load_bytes = {"model_hash": program.hash, "graph": "program"}, program.size_bytes
        keep_float.record_kept(job, config["keep_float"])
        if "keep-float" in options:
            nodes, kept = source_nodes(problem, "program", context), set(config["keep_float"])
            lowerable = (node for node in nodes if problem.precision != "int8" or node.gemm.count("x") == 2)
            job.lowered = [node.name for node in lowerable if node.name not in kept]
        if rule:
            job.facts["rule_hash"] = file_hash(Path(rule))[:20]
        if tuned:
            job.facts["tuned_hash"] = file_hash(Path(tuned))[:20]
        return job


def read_winners(path: str, spec: Spec, machine: Machine) -> tuple[Winners, str]:
    """And a warning. A model cannot call other back ends, so their rows are left out."""
    rows, warning = resolve(_READER_OF_ROWS)(path, spec, machine)
    usable = [row for row in rows if row[1] == "triton" or row[1:] == ("torch", "default")]
    return {key: solution if backend == "triton" else None for key, backend, solution in usable}, warning


def _needs_gpu(spec: Spec) -> bool:
    return spec.preset == "triton" or "blas" in spec.options or spec.options.get("device") == "gpu"


def _triton_is_candidate(path: str) -> bool:
    rule = load_rule(path)
    if {rule.baseline, rule.candidate} != {"torch", "triton"}:
        raise InputError(
            f"{path} chooses between {rule.baseline} and {rule.candidate}, not torch and triton. "
            "Derive one with: compare gemm -b torch -b triton"
        )
    return rule.candidate == "triton"
