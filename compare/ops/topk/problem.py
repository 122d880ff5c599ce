"""One row-wise top-k, as every provider is handed it. Workers use it too."""

from dataclasses import dataclass
from typing import Self

from compare.ops.worker.arrays import ITEM_BYTES
from compare.records import Case

PRECISIONS = ("fp32", "fp16", "bf16")
DATA_KINDS = ("shuffled", "normal", "ascending", "descending", "ties", "equal")


@dataclass(frozen=True)
class TopkProblem:
    """The k largest or smallest values in each row of a matrix, and their indices."""

    rows: int
    cols: int
    k: int
    precision: str = "fp32"
    largest: bool = True
    sorted: bool = False
    data: str = "shuffled"

    @classmethod
    def of(cls, case: Case) -> Self:
        cells = {name: str(cell) for name, cell in case.columns.items()}
        rows, cols, k = (int(cells[name]) for name in ("rows", "cols", "k"))
        largest, in_order = (cells[name] == "true" for name in ("largest", "sorted"))
        return cls(rows, cols, k, cells["precision"], largest, in_order, cells["data"])

    def case(self) -> Case:
        words = [f"topk rows={self.rows} cols={self.cols} k={self.k}", self.precision]
        words += ["smallest"] * (not self.largest) + ["sorted"] * self.sorted
        words += [self.data] * (self.data != "shuffled")
        truths = {name: str(getattr(self, name)).lower() for name in ("largest", "sorted")}
        return Case(" ".join(words), "topk", vars(self) | truths)

    @property
    def input_bytes(self) -> int:
        """Reading these once is the floor. Results are left out, as providers' indices differ in width."""
        return self.rows * self.cols * ITEM_BYTES[self.precision]

    @property
    def result_bytes(self) -> int:
        return self.rows * self.k * (ITEM_BYTES[self.precision] + 8)
