"""What the runners of ops share, whatever their runtime. Worker side."""

import time
from collections.abc import Callable
from typing import Any

from compare.errors import InputError
from compare.ops.worker.arrays import Array, Arrays
from compare.ops.worker.check import unwritten
from compare.plugins import resolve
from compare.records import Json
from compare.worker.runner import Check, Description, Runner


class OpRunner(Runner):
    """`prepare` calls `rotate`, and then puts one call for each copy of the operands in `calls`."""

    arrays: Arrays
    long_call_s = 0.004  # with rotated operands, there is little to warm
    graph_per_round = True

    def __init__(self, config: Json) -> None:
        super().__init__(config)
        self.calls: list[Callable[[], object]] = []
        self.description = Description(columns=dict(config.get("columns", {})))

    def rotate(self, call_bytes: int) -> None:
        self.copies = self.arrays.copies_for(call_bytes)
        self.cache = "rotated" if self.copies * call_bytes > self.arrays.cache_bytes else "warm"
        self.description.columns["copies"] = self.copies

    def run(self, copy: int) -> None:
        self.calls[copy]()

    def check_into(self, output: Array, judge: Callable[[Array], Check]) -> Check:
        """Poison `output`, run the first copy into it and `judge` the result."""
        self.arrays.poison(output)
        started = time.perf_counter()
        self.run(0)
        call_s = time.perf_counter() - started
        check = unwritten(self.arrays, output) or judge(output)
        check.call_s = call_s
        return check

    def describe(self) -> Description:
        return self.description

    def close(self) -> None:
        self.calls = []


def from_aiter(entry: str) -> Any:
    try:
        return resolve(entry)
    except ModuleNotFoundError as error:
        raise InputError(
            f"-b aiter: {error}. Install ROCm/aiter, or name its interpreter with python=."
        ) from error
