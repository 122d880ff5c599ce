"""A back end that is one of ROCm's own benchmark programs, on the parent's side. Each round is one launch."""

import os
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from compare.devices import rocm
from compare.devices.machine import Machine
from compare.errors import InputError
from compare.measure.backend import Backend, Job
from compare.measure.context import Context
from compare.measure.spec import KeyParser, Spec, on_off, program
from compare.ops.worker.program_runner import ProgramConfig, ProgramRunner
from compare.ops.worker.runner import Problem
from compare.records import Cell
from compare.worker.program import TIMEOUT_SHARE

_MAX_VERIFIED_FLOPS = 2e10  # their references run on the CPU, and take minutes on large shapes


class ProgramBackend(Backend[Problem]):
    keys: ClassVar[Mapping[str, KeyParser]] = {"program": program, "verify": on_off}
    runner: ClassVar[type[ProgramRunner]]
    program_name: ClassVar[str]
    how_to_get: ClassVar[str] = "Install it, or"
    variables: ClassVar[Mapping[str, str]] = {}  # of its environment, unless `env.` sets them

    @abstractmethod
    def arguments(self, spec: Spec, problem: Problem, verify: bool) -> list[object]:
        """ITERATIONS stands for the number of timed calls. It may raise Unsupported."""

    @abstractmethod
    def columns(self, problem: Problem) -> dict[str, Cell]: ...

    def notes(self, spec: Spec, problem: Problem) -> list[str]:
        return []

    def uses_gpu(self, spec: Spec, machine: Machine) -> bool:
        return True

    def validate(self, spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> None:
        environment = {**os.environ, **spec.env}
        self.path = spec.options.get("program") or rocm.find_tool(self.program_name, environment)
        if self.path is None:
            raise InputError(
                f"-b {spec.text} needs {self.program_name}, which is neither on PATH nor under ROCM_PATH. "
                f"{self.how_to_get} name it with program=FILE."
            )
        gpu = rocm.current_gpu(environment)
        self._device = (gpu.name or gpu.arch) if gpu else "unknown AMD GPU"

    def job(self, spec: Spec, problem: Problem, context: Context) -> Job:
        extra, notes = spec.options.get("args", []), self.notes(spec, problem)
        timed, verified = (
            [str(word) for word in (self.path, *self.arguments(spec, problem, verify), *extra)]
            for verify in (False, True)
        )
        verifies = spec.options.get("verify", problem.flops <= _MAX_VERIFIED_FLOPS)
        if spec.check and not verifies and "verify" not in spec.options:
            notes.append("unchecked: its reference on the CPU is slow at this size; verify=on runs it")
        config = ProgramConfig(
            timed=timed,
            verified=verified if verifies else None,
            variables={name: value for name, value in self.variables.items() if name not in spec.env},
            flops=problem.flops,
            rotates=any(word.startswith(("--rotating", "--flush_")) for word in extra),
            device=self._device,
            log=str(context.log_file(f"launches.{spec.label}")),
            timeout_s=context.timeout_s * TIMEOUT_SHARE,
            columns=self.columns(problem),
        )
        job = Job.of(self.runner, config)
        job.notes, job.facts = notes, {"on_gpu": True}
        return job
