"""A provider that is one of ROCm's own benchmark programs, on the parent's side. Each round is one launch."""

import os
from collections.abc import Mapping, Sequence
from typing import ClassVar

from compare.devices import rocm
from compare.devices.machine import Machine
from compare.errors import InputError
from compare.measure.backend import Backend, Job, Problem
from compare.measure.context import Context
from compare.measure.spec import KeyParser, Spec, on_off, program
from compare.records import Json
from compare.worker.program import TIMEOUT_SHARE

_MAX_VERIFIED_FLOPS = 2e10  # their references run on the CPU, and take minutes on large shapes


class ProgramProvider(Backend[Problem]):
    keys: ClassVar[Mapping[str, KeyParser]] = {"program": program, "verify": on_off}
    program_name: ClassVar[str]
    how_to_get: ClassVar[str] = "Install it, or"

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

    def program_job(
        self, runner: str, spec: Spec, context: Context, config: Json, flops: int, notes: list[str]
    ) -> Job:
        verifies = spec.options.get("verify", flops <= _MAX_VERIFIED_FLOPS)
        if spec.check and not verifies and "verify" not in spec.options:
            notes = [*notes, "unchecked: its reference on the CPU is slow at this size; verify=on runs it"]
        launches = {
            "verify": verifies,
            "device": self._device,
            "log": str(context.log_file(f"launches.{spec.label}")),
            "timeout_s": context.timeout_s * TIMEOUT_SHARE,
        }
        return Job(runner, config | launches, notes, {"on_gpu": True})
