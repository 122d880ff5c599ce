"""Reads the line that `tile_example_fused_moe` prints. Worker side."""

import re

from compare.errors import Unsupported
from compare.ops.worker.program_runner import ProgramRunner
from compare.records import Kernel
from compare.worker.program import Launch
from compare.worker.runner import Check

ROW_TILE = "bm32"  # its one solution, as no other has instances
_TIMED = re.compile(r", q:\d+(?:, (?P<kernel>.+?))?, (?P<us>\d[\d.]*(?:e[+-]?\d+)?) us,")


class CkMoeRunner(ProgramRunner):
    least_call_s = 1e-4

    def solutions(self) -> list[str]:
        return [ROW_TILE]

    def read_time(self, launch: Launch) -> tuple[float, list[Kernel]]:
        _require_instance(launch)
        timed = _TIMED.search(launch.output)
        if launch.status or not timed:
            raise launch.failure(f"CK's example {launch.ending if launch.status else 'printed no time'}")
        time_ms = float(timed["us"]) / 1e3
        return time_ms, [Kernel(timed["kernel"] or "fused_moe", "gemm", "ck", 1, time_ms)]

    def read_verdict(self, launch: Launch) -> Check:
        _require_instance(launch)
        if "valid:n" in launch.output:
            return Check(fault="CK's example found its own output wrong", checked="self-checked")
        if launch.status or "valid:y" not in launch.output:
            raise launch.failure(f"CK's example {launch.ending} without a verdict when asked to verify")
        return Check(checked="self-checked")


def _require_instance(launch: Launch) -> None:
    if "not supported!" in launch.output:
        raise Unsupported("CK's example has no instance for this layer")
