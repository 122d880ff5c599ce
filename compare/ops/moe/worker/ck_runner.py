"""Launches `tile_example_fused_moe`, and reads its line. Worker side."""

import re
from pathlib import Path

from compare.errors import Unsupported
from compare.ops.moe.worker.runner import Call, MoeRunner
from compare.ops.worker.arrays import Array
from compare.records import Json, Kernel
from compare.worker.program import Launch, run_program, timed_iterations
from compare.worker.runner import Check

_TIMED = re.compile(r", q:\d+(?:, (?P<kernel>.+?))?, (?P<us>\d[\d.]*(?:e[+-]?\d+)?) us,")


class CkMoeRunner(MoeRunner):
    """A solution is its row tile, of which only one has instances."""

    timer = "external"

    def __init__(self, config: Json) -> None:
        super().__init__(config)
        self._call_s = 1e-4 + self.problem.flops / 5e13  # a guess, until the first launch
        self._kernels: list[Kernel] = []

    def solutions(self) -> list[str]:
        problem = self.problem
        if problem.precision == "fp32" or problem.quant.weights or problem.weight_first:
            raise Unsupported("CK's example runs plain fp16 or bf16 layers only")
        if problem.routing != "uniform":
            raise Unsupported("CK's example draws its own routes, which are uniform")
        return ["bm32"]

    def prepare(self) -> None:
        self.select(self.config.get("sol") or self.solutions()[0])

    def select(self, solution: str) -> None:
        self.require_known(solution)
        self.description.columns["sol_id"] = self._solution = solution

    def call(self, solution: str, ids: Array) -> Call:
        raise Unsupported("CK's example takes no operands")

    def run(self, copy: int) -> None:
        self.launch(0.0)

    def launch(self, seconds: float) -> list[float]:
        launch = self._launch(timed_iterations(seconds, self._call_s))
        timed = _TIMED.search(launch.output)
        if launch.status or not timed:
            raise launch.failure(f"CK's example {launch.ending if launch.status else 'printed no time'}")
        time_ms = float(timed["us"]) / 1e3
        self._call_s = max(time_ms / 1e3, 1e-6)
        self._kernels.append(Kernel(timed["kernel"] or "fused_moe", "gemm", "ck", 1, time_ms))
        return [time_ms]

    def check(self) -> Check:
        if not self.config["verify"]:
            return Check(checked="unchecked")
        launch = self._launch(1, verify=True)
        if "valid:n" in launch.output:
            return Check(fault="CK's example found its own output wrong", checked="self-checked")
        if launch.status or "valid:y" not in launch.output:
            raise launch.failure(f"CK's example {launch.ending} without a verdict when asked to verify")
        return Check(checked="self-checked")

    def profile(self, calls: int) -> list[Kernel]:
        return [self._kernels.pop()] if self._kernels else []

    def device_name(self) -> str:
        return self.config["device"]

    def _launch(self, iterations: int, verify: bool = False) -> Launch:
        problem = self.problem
        # Left alone, it would divide the inter size by 8 and run a gate-only GELU.
        flags = {
            "t": problem.tokens, "e": problem.experts, "k": problem.topk, "h": problem.hidden_size,
            "i": problem.inter_size, "tp": 1, "gate_only": int(problem.gate_only),
            "act": int(problem.activation == "silu"), "api": 0, "bm": self._solution.removeprefix("bm"),
            **dict.fromkeys(("prec_i", "prec_w", "prec_o"), problem.precision),
            "v": int(verify), "kname": 1, "warmup": iterations, "repeat": iterations,
        }  # fmt: skip
        words = [self.config["program"], *(f"-{name}={value}" for name, value in flags.items())]
        launch = run_program(words, Path(self.config["log"]), self.config["timeout_s"])
        if "not supported!" in launch.output:
            raise Unsupported("CK's example has no instance for this layer")
        return launch
