"""Launches a benchmark program for each round, and reads its own time. Worker side."""

from abc import abstractmethod
from pathlib import Path
from typing import TypedDict

from compare.records import Cell, Kernel
from compare.worker.program import Launch, run_program, timed_iterations
from compare.worker.runner import Check, Description, Runner

ITERATIONS = "{iterations}"


class ProgramConfig(TypedDict):
    timed: list[str]  # a command, in which ITERATIONS stands for the number of calls
    verified: list[str] | None
    variables: dict[str, str]
    flops: int
    rotates: bool
    device: str
    log: str
    timeout_s: float
    columns: dict[str, Cell]


class ProgramRunner(Runner):
    config: ProgramConfig
    timer = "external"
    least_call_s = 1e-5

    def __init__(self, config: ProgramConfig) -> None:
        super().__init__(config)
        self.cache = "rotated" if config["rotates"] else "warm"
        self.description = Description(columns=dict(config["columns"]))
        self._call_s = self.least_call_s + config["flops"] / 5e13  # a guess, until the first launch
        self._profiles: list[list[Kernel]] = []
        self._handed_out = 0

    @abstractmethod
    def read_time(self, launch: Launch) -> tuple[float, list[Kernel]]:
        """The ms of one call, and its kernels."""

    @abstractmethod
    def read_verdict(self, launch: Launch) -> Check: ...

    def run(self, copy: int) -> None:
        self.launch(0.0)

    def launch(self, seconds: float) -> list[float]:
        iterations = timed_iterations(seconds, self._call_s)
        time_ms, kernels = self.read_time(self._launch(self.config["timed"], iterations))
        self._call_s = max(time_ms / 1e3, 1e-6)
        self._profiles.append(kernels)
        return [time_ms]

    def check(self) -> Check:
        command = self.config["verified"]
        return self.read_verdict(self._launch(command, 1)) if command else Check(checked="unchecked")

    def profile(self, calls: int) -> list[Kernel]:
        self._handed_out += 1
        return self._profiles[(self._handed_out - 1) % len(self._profiles)]

    def describe(self) -> Description:
        return self.description

    def device_name(self) -> str:
        return self.config["device"]

    def _launch(self, command: list[str], iterations: int) -> Launch:
        words = [word.replace(ITERATIONS, str(iterations)) for word in command]
        return run_program(
            words, Path(self.config["log"]), self.config["timeout_s"], self.config["variables"]
        )
