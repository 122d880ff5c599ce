"""One row-wise top-k, as every back end is handed it. Workers use it too."""

from dataclasses import dataclass
from typing import Annotated

from compare.ops.problem import ITEM_BYTES, Choice, OpProblem, Precision, Size, Switch

GPU_ROWS, CPU_ROWS = 3072, 64
DATA_KINDS = ("shuffled", "normal", "ascending", "descending", "ties", "equal")

_ROWS = Size(
    f"Rows in one call.  [default: {GPU_ROWS}; {CPU_ROWS} on a CPU]",
    grid=(),
    required=False,
    aliases=["batch_size", "batch"],
)
_COLS = Size(
    "The length of a row.",
    grid=(3072, 4096, 8192, 16384, 32768, 65536, 131072),
    aliases=["hiddensize", "columns"],
)
_K = Size("Values to keep from each row.", grid=tuple(2**power for power in range(12)), aliases=["topk"])
_DATA = Choice(
    "What the rows hold; sorted means ascending.", among=DATA_KINDS, synonyms={"sorted": "ascending"}
)


@dataclass(frozen=True)
class TopkProblem(OpProblem):
    """The k largest or smallest values in each row of a matrix, and their indices."""

    kind = "topk"
    error_floor = 0.0

    rows: Annotated[int, _ROWS]
    cols: Annotated[int, _COLS]
    k: Annotated[int, _K]
    precision: Annotated[str, Precision(on_gpu="fp32")] = "fp32"
    largest: Annotated[bool, Switch("Which end to keep.", unusual="smallest", usual="largest")] = True
    sorted: Annotated[bool, Switch("Ask for results in order.", unusual="sorted", usual="unsorted")] = False
    data: Annotated[str, _DATA] = "shuffled"

    @property
    def mistake(self) -> str:
        return f"k = {self.k} is above the row length, {self.cols}. Lower k or raise cols." * (
            self.k > self.cols
        )

    @property
    def input_bytes(self) -> int:
        """Reading these once is the floor. Results are left out, as back ends' indices differ in width."""
        return self.rows * self.cols * ITEM_BYTES[self.precision]

    least_bytes = input_bytes

    @property
    def result_bytes(self) -> int:
        return self.rows * self.k * (ITEM_BYTES[self.precision] + 8)

    @property
    def operand_bytes(self) -> int:
        return self.input_bytes + self.result_bytes
