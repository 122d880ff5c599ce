"""One matrix product, as every provider is handed it. Workers use it too."""

import math
from dataclasses import dataclass, field
from typing import Self

from compare.ops.worker.arrays import ITEM_BYTES
from compare.records import Case, Cell

# How A and B are stored, row-major. n: as multiplied, A [M,K] or B [K,N]. t: transposed, [K,M] or [N,K].
LAYOUTS = ("nn", "nt", "tn", "tt")
BEST_LAYOUT = "best"  # each provider chooses
# Both GELUs come after a bias, as in a linear layer. The tanh form is the one that vendor libraries fuse.
EPILOGUES = ("none", "bias", "gelu", "gelu-tanh")
ROCM_LIBRARIES = ("rocblas", "hipblaslt", "ck")  # that PyTorch can be told to use

# Several times what rounding costs, and for fp32 well under what TF32 would.
_ERROR_FLOORS = {"fp32": 2e-5, "fp16": 3e-3, "bf16": 2e-2, "int32": 0.0}
_FLOORS_HOLD_TO_K = 16384


@dataclass(frozen=True)
class GemmProblem:
    """out[b,m,n] = A[b,m,k] @ B[b,k,n], then the epilogue. The output is always row-major."""

    b: int
    m: int
    n: int
    k: int
    precision: str  # of A and B
    layout: str = BEST_LAYOUT
    epilogue: str = "none"
    profile: bool = field(default=True, compare=False)  # whether to list its GPU kernels

    @classmethod
    def of(cls, case: Case) -> Self:
        b, m, n, k = (int(str(case.columns[name])) for name in "bmnk")
        precision, layout, epilogue = (
            str(case.columns[name]) for name in ("precision", "layout", "epilogue")
        )
        return cls(b, m, n, k, precision, layout, epilogue)

    def case(self, **more_columns: Cell) -> Case:
        columns = {name: value for name, value in vars(self).items() if name != "profile"}
        words = [word for word in (self.layout, self.epilogue) if word not in (BEST_LAYOUT, "none")]
        name = " ".join([f"gemm b={self.b} m={self.m} n={self.n} k={self.k}", self.precision, *words])
        return Case(name, "gemm", columns | more_columns)

    def layout_or(self, best: str) -> str:
        """The layout that the user fixed, or else the provider's own best."""
        return best if self.layout == BEST_LAYOUT else self.layout

    @property
    def has_bias(self) -> bool:
        return self.epilogue != "none"

    @property
    def has_gelu(self) -> bool:
        return self.epilogue in ("gelu", "gelu-tanh")

    @property
    def approximates_gelu(self) -> bool:
        return self.epilogue == "gelu-tanh"

    @property
    def is_scaled(self) -> bool:
        """An int8 product is scaled back to floating point before an epilogue."""
        return self.precision == "int8" and self.has_bias

    @property
    def output_type(self) -> str:
        if self.precision == "int8":
            return "fp16" if self.is_scaled else "int32"
        return "bf16" if self.precision == "fp8" else self.precision

    @property
    def flops(self) -> int:
        return 2 * self.b * self.m * self.n * self.k

    @property
    def bytes(self) -> int:
        """The least traffic: each operand read once, and the output written once."""
        read = self.b * (self.m + self.n) * self.k * ITEM_BYTES[self.precision]
        written = self.b * self.m * self.n + (self.n if self.has_bias else 0)
        return read + written * ITEM_BYTES[self.output_type]

    @property
    def error_floor(self) -> float:
        return _ERROR_FLOORS[self.output_type] * max(1.0, math.sqrt(self.k / _FLOORS_HOLD_TO_K))
