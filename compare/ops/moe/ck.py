"""Composable Kernel's `tile_example_fused_moe` as a provider. Each round is one launch of it."""

import os
from collections.abc import Mapping, Sequence
from typing import ClassVar

from compare.backends.base import Backend, Job
from compare.backends.migraphx import rocm
from compare.backends.spec import KeyParser, Spec, on_off, program
from compare.errors import InputError
from compare.measure.context import Context
from compare.measure.machine import Machine
from compare.ops.moe.problem import MoeProblem
from compare.ops.moe.providers import SOLUTION_KEY, runner_config

_PROGRAM = "tile_example_fused_moe"
_MAX_VERIFIED_FLOPS = 2e10  # its reference runs on the CPU
_TIMEOUT_SHARE = 0.95  # just before the engine's, so that the message names the program's own log


class CkMoe(Backend[MoeProblem]):
    keys: ClassVar[Mapping[str, KeyParser]] = {"program": program, "verify": on_off, **SOLUTION_KEY}

    def uses_gpu(self, spec: Spec, machine: Machine) -> bool:
        return True

    def validate(self, spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> None:
        environment = {**os.environ, **spec.env}
        self._path = spec.options.get("program") or rocm.find_tool(_PROGRAM, environment)
        if self._path is None:
            raise InputError(
                f"-b {spec.text} needs {_PROGRAM}, which is neither on PATH nor under ROCM_PATH. "
                "Build it from Composable Kernel, and name it with program=FILE."
            )
        gpu = rocm.current_gpu(environment)
        self._device = (gpu.name or gpu.arch) if gpu else "unknown AMD GPU"

    def job(self, spec: Spec, problem: MoeProblem, context: Context) -> Job:
        verifies = spec.options.get("verify", problem.flops <= _MAX_VERIFIED_FLOPS)
        config = runner_config(spec, problem) | {
            "program": self._path,
            "verify": verifies,
            "device": self._device,
            "log": str(context.log_file(f"launches.{spec.label}")),
            "timeout_s": context.timeout_s * _TIMEOUT_SHARE,
        }
        notes = ["it draws uniform routes and weights of its own"]
        if spec.check and not verifies and "verify" not in spec.options:
            notes.append("unchecked: its reference on the CPU is slow at this size; verify=on runs it")
        return Job("compare.ops.moe.ck_runner:CkMoeRunner", config, notes, {"on_gpu": True})
