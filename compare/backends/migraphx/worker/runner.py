"""Times a compiled program: each round is one launch of `migraphx-driver perf`. Worker side."""

import math
import re
from dataclasses import replace
from typing import TypedDict

from compare.backends.migraphx.worker.commands import Commands
from compare.logs.provider_times import PROVIDER_NAMES, provider_columns, provider_times
from compare.records import Json, Kernel
from compare.worker.runner import Check, Description, Runner, cpu_name

# A launch starts on an idle GPU and warms up with one call, so a short one would time the clocks rising.
LEAST_TIMING_S = 0.5
_MOST_ITERATIONS = 2000
_ON_INTEGERS = re.compile("quant_(dot|gemm|conv)")


class MigraphxConfig(TypedDict):
    commands: Json  # the fields of Commands
    program: str | None
    rough_ms: float
    preset: str
    is_int8: bool  # a quantized model, whose products may yet run in float
    version: str
    arch: str
    gpu_name: str | None
    check: Json  # the fields of Check: what the judge made of the program's outputs
    verify_flags: list[str] | None
    announces_success: bool


class MigraphxRunner(Runner):
    config: MigraphxConfig
    timer = "external"

    def __init__(self, config: MigraphxConfig) -> None:
        super().__init__(config)
        self._commands = Commands(**config["commands"])
        self._launched: list[list[Kernel]] = []
        self._handed_out = 0

    def run(self, copy: int) -> None:
        self.launch(0.0)

    def launch(self, seconds: float) -> list[float]:
        wanted = max(seconds, LEAST_TIMING_S) * 1e3 / self.config["rough_ms"]
        run = self._commands.perf(self.config["program"], min(math.ceil(wanted), _MOST_ITERATIONS))
        assert run.total_ms is not None
        self._launched.append(run.kernels)
        return [run.total_ms]

    def check(self) -> Check:
        check = Check(**self.config["check"])
        if self.config["verify_flags"] is None or check.fault:
            return check
        fault = self._commands.verify(self.config["verify_flags"], self.config["announces_success"])
        return replace(
            check, fault=fault, checked="checked" if check.checked == "checked" else "self-checked"
        )

    def profile(self, calls: int) -> list[Kernel]:
        """Every launch also times each instruction, in runs of its own, so those times are handed out."""
        if self._handed_out == len(self._launched):
            self.launch(0.0)
        self._handed_out += 1
        return self._launched[self._handed_out - 1]

    def describe(self) -> Description:
        profiles = self._launched[: self._handed_out]
        kernels = [replace(k, time_ms=k.time_ms / len(profiles)) for profile in profiles for k in profile]
        facts = {"versions": {"migraphx": self.config["version"]}}
        columns = provider_columns(kernels) | {"arch": self.config["arch"] or None}
        description = Description(provider_notes(self.config["preset"], kernels), facts, columns)
        if kernels and self.config["is_int8"]:  # CK's kernels do not name their type
            on_integers = [k for k in kernels if k.provider == "ck" or _ON_INTEGERS.search(k.name)]
            description.add_simulated_int8(len(on_integers), 0)
        return description

    def device_name(self) -> str:
        return self.config["gpu_name"] or cpu_name()


def provider_notes(preset: str, kernels: list[Kernel]) -> list[str]:
    """Says so unless the provider asked for, and it alone, ran the GEMMs."""
    times = provider_times(kernels, ("gemm", "attention"))
    total_ms = sum(times.values())
    shares = ", ".join(
        f"{PROVIDER_NAMES.get(provider, provider)} {time_ms / total_ms:.0%}"
        for provider, time_ms in sorted(times.items(), key=lambda item: -item[1])
        if total_ms
    )
    wanted = PROVIDER_NAMES.get(preset)
    if wanted and preset not in times:
        return [f"no {wanted} kernel ran: " + (f"its GEMM time is {shares}" if shares else "it has no GEMM")]
    if len(times) > 1:
        # CK leaves some GEMMs to rocBLAS by design; for the other presets a mix means a switch did not hold.
        return [
            ("" if preset in ("ck", "default") else f"not only {wanted} ran: ") + f"its GEMM time is {shares}"
        ]
    return []
