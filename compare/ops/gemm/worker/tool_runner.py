"""Launches one of ROCm's benchmark programs for each round, and reads its time. Worker side."""

import math
from itertools import pairwise
from pathlib import Path

from compare.errors import Unsupported
from compare.logs.logged import LoggedRun, parse_text, plain
from compare.plugins import resolve
from compare.records import Json, Kernel
from compare.worker.program import Launch, run_program, timed_iterations
from compare.worker.runner import Check, Description, Runner

ITERATIONS = "{iterations}"

_NO_KERNEL = ("does not support this problem", "NO solution found", "rocblas_status_not_implemented")


class ToolRunner(Runner):
    timer = "external"

    def __init__(self, config: Json) -> None:
        super().__init__(config)
        self.cache = "rotated" if config["rotates"] else "warm"
        self._call_s = 1e-5 + config["flops"] / 5e13  # a guess, until the first launch
        self._runs: list[LoggedRun] = []
        self._handed_out = 0

    def run(self, copy: int) -> None:
        self.launch(0.0)

    def launch(self, seconds: float) -> list[float]:
        launch, run = self._launch(self.config["timed"], timed_iterations(seconds, self._call_s))
        if run.status != "ok" or launch.status or run.total_ms is None:
            raise launch.failure(next(iter(run.notes), f"{run.tool} {launch.ending}"))
        self._call_s = run.total_ms / 1e3
        self._runs.append(run)
        return [run.total_ms]

    def check(self) -> Check:
        if not self.config["verify"]:
            return Check(checked="unchecked")
        launch, run = self._launch(self.config["verified"], 1)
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

    def profile(self, calls: int) -> list[Kernel]:
        self._handed_out += 1
        run = self._runs[(self._handed_out - 1) % len(self._runs)]
        return run.kernels

    def describe(self) -> Description:
        facts = self._runs[-1].facts
        columns = {"layout_used": self.config["layout"], "kernel": facts.get("kernel")}
        return Description(facts={"versions": dict(facts.get("versions", {}))}, columns=columns)

    def device_name(self) -> str:
        return self.config["device"]

    def _launch(self, command: list[str], iterations: int) -> tuple[Launch, LoggedRun]:
        words = [str(iterations) if word == ITERATIONS else word for word in command]
        launch = run_program(words, Path(self.config["log"]), self.config["timeout_s"])
        name, runs = Path(words[0]).name, parse_text(resolve(self.config["parser"])(), launch.output)
        if launch.status < 0:
            raise launch.failure(f"{name} {launch.ending}")
        timed = [run for run in runs if run.total_ms or run.kernels]
        if not timed and any(sign in launch.output for sign in _NO_KERNEL):
            raise Unsupported(f"{name} has no kernel for this problem")
        if failures := [run.notes[0] for run in runs if run.status == "failed"]:
            raise launch.failure(failures[0])
        if not timed:
            raise launch.failure(f"{name} {launch.ending}, and printed no time")
        return launch, timed[-1]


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
