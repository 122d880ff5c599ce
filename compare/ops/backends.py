"""The back ends of ops, on the parent's side. `TorchFunction` and `OrtGraph` need no subclass."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from compare.backends.ort.backend import probe
from compare.cache import remembered_hash
from compare.devices.machine import Machine
from compare.errors import InputError, Unsupported
from compare.files.memory import free_memory_bytes
from compare.measure.backend import Backend, Job, torch_may_use_gpu
from compare.measure.context import Context
from compare.measure.spec import KeyParser, Spec, existing_file, nonempty, one_of, thread_count, threads_of
from compare.ops.onnx_graph import Graph
from compare.ops.worker.runner import (
    Call,
    CustomConfig,
    FunctionConfig,
    GraphConfig,
    OpConfig,
    OperandsMaker,
    OpRunner,
    Problem,
    op_config,
)
from compare.plugins import WorkerModule, entry_of
from compare.worker.runner import TimerName

if TYPE_CHECKING:
    from compare.ops.worker import custom_runner, ort_operators, ort_runner, torch_device
else:
    custom_runner = WorkerModule("compare.ops.worker.custom_runner")
    ort_operators = WorkerModule("compare.ops.worker.ort_operators")
    ort_runner = WorkerModule("compare.ops.worker.ort_runner")
    torch_device = WorkerModule("compare.ops.worker.torch_device")

SOLUTION_KEY: Mapping[str, KeyParser] = {"sol": nonempty}
_CHECK_OVERHEAD = 4  # the operands, and their copies in fp64


class OpBackend(Backend[Problem]):
    """One that computes in a worker, on our operands."""

    runner: ClassVar[type[OpRunner[Any]]]
    checks_host_memory: ClassVar[bool] = True  # False where the workload does

    def refusal(self, problem: Problem) -> str:
        """Why it cannot run the problem; empty if it can."""
        return ""

    def solution(self, spec: Spec, problem: Problem, machine: Machine) -> str | None:
        return spec.options.get("sol")

    def host_bytes(self, spec: Spec, problem: Problem) -> int:
        """What a call holds on a CPU."""
        return problem.operand_bytes

    def runner_job(self, problem: Problem, config: OpConfig) -> Job:
        """For a runner that needs more than `config`."""
        return Job.of(self.runner, config)

    def needs_own_worker(self, spec: Spec) -> bool:
        return "threads" in spec.options  # the count holds for a whole process

    def job(self, spec: Spec, problem: Problem, context: Context) -> Job:
        if reason := self.refusal(problem):
            raise Unsupported(reason)
        machine = context.machine
        on_gpu, solution = self.uses_gpu(spec, machine), self.solution(spec, problem, machine)
        config = op_config(problem, on_gpu, threads_of(spec, machine), solution)
        job = self.runner_job(problem, config)
        if self.checks_host_memory and not on_gpu:
            require_host_memory(self.host_bytes(spec, problem))
        if "threads" in self.keys:
            job.facts["threads"] = config["threads"]
        job.facts["on_gpu"], job.own_worker = on_gpu, self.needs_own_worker(spec)
        return job


class TorchBackend(OpBackend[Problem]):
    """Its runner is a TorchRunner."""

    runtimes: ClassVar[Sequence[str]] = ("torch",)
    keys: ClassVar[Mapping[str, KeyParser]] = {"device": one_of("cpu", "gpu"), "threads": thread_count}

    def uses_gpu(self, spec: Spec, machine: Machine) -> bool:
        return spec.options.get("device", "gpu" if torch_may_use_gpu(spec, machine) else "cpu") == "gpu"

    def validate(self, spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> None:
        if self.uses_gpu(spec, machine) and not torch_may_use_gpu(spec, machine):
            raise InputError(
                f"-b {spec.text} needs a GPU and a PyTorch built for it, and this machine has no such pair. "
                "On a CPU, compare `-b torch -b ort`."
            )


class TorchFunction(TorchBackend[Problem]):
    """`function(problem, **inputs, **outputs)` returns the call to time.

    With `allocates` it is given no outputs, and what the call returns is judged.
    """

    def __init__(
        self, operands: OperandsMaker[Problem], function: Callable[..., Call], allocates: bool = False
    ) -> None:
        self._operands, self._function, self._allocates = entry_of(operands), entry_of(function), allocates

    def runner_job(self, problem: Problem, config: OpConfig) -> Job:
        return Job.of(
            torch_device.FunctionRunner,
            FunctionConfig(
                **config, operands=self._operands, function=self._function, allocates=self._allocates
            ),
        )


class CustomFunction(TorchBackend[Problem]):
    """A function in a file of the user's."""

    keys: ClassVar[Mapping[str, KeyParser]] = {
        **TorchBackend.keys,
        "file": existing_file,
        "function": nonempty,
        "timer": one_of("graph", "events"),
    }

    def __init__(self, operands: OperandsMaker[Problem]) -> None:
        self._operands = entry_of(operands)

    def validate(self, spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> None:
        super().validate(spec, all_specs, machine)
        if not {"file", "function"} <= set(spec.options):
            raise InputError(f"-b {spec.text} names no code. Write -b custom,file=mine.py,function=NAME.")
        if "timer" in spec.options and not self.uses_gpu(spec, machine):
            raise InputError(f"-b {spec.text}: timer= chooses among a GPU's timers. Remove it.")
        self._options, self._is_interpreted = spec.options, _interprets_triton(spec)

    def needs_own_worker(self, spec: Spec) -> bool:
        return True  # it may change anything in its process

    def runner_job(self, problem: Problem, config: OpConfig) -> Job:
        file, function = self._options["file"], self._options["function"]
        timer: TimerName = self._options.get("timer", "graph") if config["on_gpu"] else "host"
        job = Job.of(
            custom_runner.CustomRunner,
            CustomConfig(**config, operands=self._operands, file=file, function=function, timer=timer),
        )
        if self._is_interpreted:
            job.notes.append(
                "TRITON_INTERPRET is set: a Triton kernel is checked, but its time means nothing"
            )
        job.facts["source_hash"] = remembered_hash(Path(file))
        return job


class GpuBackend(TorchBackend[Problem]):
    """One that has no CPU form."""

    keys: ClassVar[Mapping[str, KeyParser]] = {}

    def uses_gpu(self, spec: Spec, machine: Machine) -> bool:
        return True


class TritonBackend(GpuBackend[Problem]):
    runtimes = ("torch", "triton")

    def validate(self, spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> None:
        super().validate(spec, all_specs, machine)
        if _interprets_triton(spec):
            raise InputError(
                "TRITON_INTERPRET is set, and the interpreter's times are no measurements. Unset it."
            )


class AmdBackend(GpuBackend[Problem]):
    runtimes = ("torch", "aiter")
    first_build_s = 1800.0  # one call can build three modules, of up to nine minutes each

    def validate(self, spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> None:
        if not machine.has_amd_gpu:
            raise InputError(
                f"-b {spec.text} needs an AMD GPU, and this machine has none. Choose another back end."
            )
        super().validate(spec, all_specs, machine)


class OrtBackend(OpBackend[Problem]):
    """Its runner is an OrtRunner."""

    runtimes = ("onnxruntime",)
    keys: ClassVar[Mapping[str, KeyParser]] = {"threads": thread_count, "provider": one_of("cpu", "cuda")}

    def uses_gpu(self, spec: Spec, machine: Machine) -> bool:
        return spec.options.get("provider") == "cuda"

    def validate(self, spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> None:
        if self.uses_gpu(spec, machine):
            probe(spec, machine)

    def needs_own_worker(self, spec: Spec) -> bool:
        """Its idle threads spin, and only a process of its own can be paused. Nor can two tracers share one."""
        return True


class OrtGraph(OrtBackend[Problem]):
    """The graph's inputs and outputs have the names of the operands. `graph` may raise Unsupported."""

    def __init__(self, operands: OperandsMaker[Problem], graph: Callable[[Problem], Graph]) -> None:
        self._operands, self._graph = entry_of(operands), graph

    def runner_job(self, problem: Problem, config: OpConfig) -> Job:
        model = self._graph(problem).encoded()
        return Job.of(ort_runner.GraphRunner, GraphConfig(**config, operands=self._operands, model=model))


class ProvenOrtGraph(OrtGraph[Problem]):
    """It also tells which operators the graph came to."""

    def runner_job(self, problem: Problem, config: OpConfig) -> Job:
        return replace(super().runner_job(problem, config), runner=entry_of(ort_operators.ProvenGraphRunner))


def _interprets_triton(spec: Spec) -> bool:
    return {**os.environ, **spec.env}.get("TRITON_INTERPRET", "0").lower() in ("1", "true", "on", "yes", "y")


def require_host_memory(call_bytes: int) -> None:
    needed, free = _CHECK_OVERHEAD * call_bytes, free_memory_bytes()
    if needed > free:
        raise Unsupported(
            f"it needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB are free"
        )
