from dataclasses import dataclass
from typing import Annotated

from compare.ops.problem import ITEM_BYTES, OpProblem, Precision, Size, Switch


@dataclass(frozen=True)
class SoftmaxProblem(OpProblem):
    kind = "softmax"

    rows: Annotated[int, Size("Rows in one call.", grid=(16, 1024))]
    cols: Annotated[int, Size("The length of a row.", grid=(128, 4096), aliases=["width"])]
    precision: Annotated[str, Precision(among=("fp32", "fp16"))]
    log: Annotated[bool, Switch("Take the logarithm.", unusual="log")] = False

    @property
    def least_bytes(self):
        return 2 * self.rows * self.cols * ITEM_BYTES[self.precision]

    @property
    def error_floor(self):
        return {"fp32": 2e-5, "fp16": 3e-3}[self.precision]
