"""The driver's `compile`, `perf` and `verify` for one configuration. Its exit status proves nothing."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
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
    # Files for --load-arg, by input. They beat the fills.
    arguments: dict[str, str] = field(default_factory=dict)
    calibration: dict[str, str] = field(default_factory=dict)  # in their place, wherever the driver quantizes
    quantized: str | None = None  # the model after `precision_flags`, where the library has applied them

    def compile(self, program: Path, variables: Mapping[str, str]) -> list[str]:
        """Write the compiled program. Returns the switches that the driver says it never used."""
        launch, report = self._run("compile", *self._compilation(), "-o", str(program), variables=variables)
        if not program.is_file() or not program.stat().st_size:
            raise launch.failure(f"migraphx-driver wrote no program{_because(report.error)}")
        return report.unused_switches

    def perf(self, program: str | None, iterations: int) -> LoggedRun:
        """Without a compiled program, the launch compiles the model first."""
        what = (
            [program, *self._inputs(self.arguments), *self.common_flags] if program else self._compilation()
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
        launch, report = self._run("verify", *self._source(self.arguments), *flags)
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
        words = [self.driver, "perf", *self._source({}), *self.precision_flags, *self.tuning_flags]
        return command_line([*words, *self.perf_flags], self.switches)

    @property
    def tuning_flags(self) -> list[str]:
        return ["--exhaustive-tune"] if self.tune else []

    def _compilation(self) -> list[str]:
        if self.quantized:
            return [self.quantized, *self._inputs(self.arguments), *self.common_flags, *self.tuning_flags]
        return [*self._source(self.calibration or self.arguments), *self.precision_flags, *self.tuning_flags]

    def _source(self, arguments: Mapping[str, str]) -> list[str]:
        # List flags swallow every word up to the next flag, so the model comes first and other flags follow.
        sizes = [
            word for name, shape in self.shapes.items() if shape for word in (f"@{name}", *map(str, shape))
        ]
        return [
            self.model,
            *(["--input-dim", *sizes] if sizes else []),
            *self._inputs(arguments),
            "--onnx",
            *self.common_flags,
        ]

    def _inputs(self, arguments: Mapping[str, str]) -> list[str]:
        fills = [word for name, value in self.fills.items() for word in (f"--fill{value}", name)]
        return fills + [word for name, file in arguments.items() for word in ("--load-arg", f"@{name}", file)]

    def _run(self, *arguments: str, variables: Mapping[str, str] = {}) -> tuple[Launch, Report]:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("MIGRAPHX_")}
        launch = run_program(
            [self.driver, *arguments],
            Path(self.log),
            self.timeout_s,
            {**variables, **self.switches},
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
