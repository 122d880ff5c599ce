"""Reads what ROCm's GEMM benchmark programs print. Worker side."""

import math
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

from compare.errors import Unsupported
from compare.logs.blas_bench import BlasBenchLog
from compare.logs.ck_profiler import CkProfilerLog
from compare.logs.logged import LoggedRun, parse_text, plain
from compare.ops.worker.program_runner import ProgramRunner
from compare.records import Kernel
from compare.worker.program import Launch
from compare.worker.runner import Check

_NO_KERNEL = ("does not support this problem", "NO solution found", "rocblas_status_not_implemented")


class ToolRunner(ProgramRunner):
    parser: ClassVar[type[Any]]

    def read_time(self, launch: Launch) -> tuple[float, list[Kernel]]:
        run = self._logged_run(launch)
        if run.status != "ok" or launch.status or run.total_ms is None:
            raise launch.failure(next(iter(run.notes), f"{run.tool} {launch.ending}"))
        self.description.columns["kernel"] = run.facts.get("kernel")
        self.description.facts["versions"] = dict(run.facts.get("versions", {}))
        return run.total_ms, run.kernels

    def read_verdict(self, launch: Launch) -> Check:
        run = self._logged_run(launch)
        errors = norm_errors(launch.output)
        if run.status == "wrong":
            return Check(fault=run.notes[0], checked="self-checked")
        if launch.status:
            return Check(fault=f"{run.tool} {launch.ending} when asked to verify", checked="self-checked")
        if not all(map(math.isfinite, errors)):
            return Check(fault=f"{run.tool} found its error not finite", checked="self-checked")
        # ckProfiler is silent when it is right; the others print what they found.
        has_checked = errors or run.checked == "self-checked" or run.tool == "ckProfiler"
        return Check(max(errors, default=None), checked="self-checked" if has_checked else "unchecked")

    def _logged_run(self, launch: Launch) -> LoggedRun:
        name, runs = Path(self.config["timed"][0]).name, parse_text(self.parser(), launch.output)
        if launch.status < 0:
            raise launch.failure(f"{name} {launch.ending}")
        timed = [run for run in runs if run.total_ms or run.kernels]
        if not timed and any(sign in launch.output for sign in _NO_KERNEL):
            raise Unsupported(f"{name} has no kernel for this problem")
        if failures := [run.notes[0] for run in runs if run.status == "failed"]:
            raise launch.failure(failures[0])
        if not timed:
            raise launch.failure(f"{name} {launch.ending}, and printed no time")
        return timed[-1]


class CkProfilerRunner(ToolRunner):
    parser = CkProfilerLog


class BlasBenchRunner(ToolRunner):
    parser = BlasBenchLog


def norm_errors(output: str) -> list[float]:
    """The relative errors that the BLAS programs print under `-v`."""
    errors = []
    for header, values in pairwise(plain(output).splitlines()):
        for name, value in zip(header.split(","), values.split(","), strict=False):
            if name.strip().startswith("norm_error"):
                try:
                    errors.append(abs(float(value)))
                except ValueError:
                    errors.append(math.nan)
    return errors
