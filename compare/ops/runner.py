"""What the runners of ops share, whatever their runtime. Worker side."""

import time
from collections.abc import Callable

from compare.measure.runner import Check, Description, Runner
from compare.ops.arrays import Array, Arrays
from compare.ops.check import unwritten
from compare.store.records import Json


class OpRunner(Runner):
    """`prepare` calls `rotate`, and then puts one call for each copy of the operands in `calls`."""

    arrays: Arrays
    long_call_s = 0.004  # with rotated operands, there is little to warm

    def __init__(self, config: Json) -> None:
        super().__init__(config)
        self.calls: list[Callable[[], object]] = []
        self.description = Description()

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
