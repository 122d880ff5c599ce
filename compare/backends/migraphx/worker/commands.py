"""The driver's `compile`, `perf` and `verify` for one configuration. Its exit status proves nothing."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from compare.logs.logged import LoggedRun, plain
from compare.logs.migraphx_log import read_reports
from compare.logs.migraphx_report import Report, to_run
from compare.worker.program import Launch, command_line, run_program

_NO_GPU_TARGET = "libmigraphx_gpu"


@dataclass
class Commands:
    """Holds JSON values only, since it crosses to the worker."""

    driver: str
    model: str
    shapes: dict[str, list[int]]
    fills: dict[str, int]  # input -> 0 or 1. The driver gives the others pseudo-random values.
    common_flags: list[str]  # the target, --batch and the user's own
    precision_flags: list[str]
    perf_flags: list[str]
    tune: bool
    switches: dict[str, str]
    environment: dict[str, str]  # the spec's other variables
    log: str
    timeout_s: float

    def compile(self, program: Path) -> list[str]:
        """Write the compiled program. Returns the switches that the driver says it never used."""
        launch, report = self._run("compile", *self._source(), *self._compile_flags(), "-o", str(program))
        if not program.is_file() or not program.stat().st_size:
            raise launch.failure(f"migraphx-driver wrote no program{_because(report.error)}")
        return report.unused_switches

    def perf(self, program: str | None, iterations: int) -> LoggedRun:
        """Without a compiled program, the launch compiles the model first."""
        what = (
            [program, *self._fill_flags(), *self.common_flags]
            if program
            else [*self._source(), *self._compile_flags()]
        )
        launch, report = self._run("perf", *what, "-n", str(iterations), *self.perf_flags)
        run = to_run(report)
        if not report.rows or run.total_ms is None:
            missing = "usable total" if report.rows else "Summary"
            raise launch.failure(f"migraphx-driver printed no {missing}{_because(report.error)}")
        for name, shape in self.shapes.items():
            wanted, found = "x".join(map(str, shape)) or "1", report.parameters.get(name)
            if found != wanted:
                ran = f"ran with {name} as {found}" if found else f"listed no input {name}"
                raise launch.failure(f"migraphx-driver {ran}, where {wanted} was asked for")
        return run

    def verify(self, flags: list[str], announces_success: bool) -> str:
        """The driver's complaint about its own output, or nothing."""
        launch, report = self._run("verify", *self._source(), *flags)
        output = plain(launch.output)
        if "FAILED:" in output:
            findings = re.findall(r"(?:RMS Error|Max diff|Shape mismatch|Non finite number).*", output)
            return str(launch.failure(f"migraphx-driver verify failed{_because(', '.join(findings[:3]))}"))
        passed = (
            "verification passed" in output if announces_success else report.has_program and not report.error
        )
        if not passed:
            raise launch.failure(f"migraphx-driver verify gave no verdict{_because(report.error)}")
        return ""

    def in_one_step(self) -> str:
        """The command that compiles and times this configuration, for use by hand."""
        return command_line(
            [self.driver, "perf", *self._source(), *self._compile_flags(), *self.perf_flags], self.switches
        )

    def _compile_flags(self) -> list[str]:
        return [*self.precision_flags, *(["--exhaustive-tune"] if self.tune else [])]

    def _source(self) -> list[str]:
        # List flags swallow every word up to the next flag, so the model comes first and other flags follow.
        sizes = [
            word for name, shape in self.shapes.items() if shape for word in (f"@{name}", *map(str, shape))
        ]
        return [
            self.model,
            *(["--input-dim", *sizes] if sizes else []),
            *self._fill_flags(),
            "--onnx",
            *self.common_flags,
        ]

    def _fill_flags(self) -> list[str]:
        return [word for name, value in self.fills.items() for word in (f"--fill{value}", name)]

    def _run(self, *arguments: str) -> tuple[Launch, Report]:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("MIGRAPHX_")}
        launch = run_program(
            [self.driver, *arguments],
            Path(self.log),
            self.timeout_s,
            self.switches,
            inherited | self.environment,
        )
        reports = read_reports(launch.output) or [Report()]
        report = next((report for report in reports if report.has_results), reports[-1])
        if launch.status != 0:
            reason = next((report.error for report in reversed(reports) if report.error), _last_words(launch))
            hint = " (a build without the GPU target needs target=ref)" if _NO_GPU_TARGET in reason else ""
            raise launch.failure(f"migraphx-driver {arguments[0]} {launch.ending}{_because(reason)}{hint}")
        return launch, report


def _last_words(launch: Launch) -> str:
    lines = plain(launch.output[-2000:]).strip().splitlines()
    return f"its last line was {lines[-1].strip()!r}" if lines else ""


def _because(reason: str) -> str:
    return f": {reason[:500]}" if reason else ""
