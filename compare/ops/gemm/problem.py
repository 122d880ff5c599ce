"""One matrix product, as every back end is handed it. Workers use it too."""

import math
from dataclasses import dataclass, field
from typing import Annotated

from compare.ops.problem import FLOATS, ITEM_BYTES, Choice, OpProblem, Precision, Size

DEFAULT_SIZES = (64, 256, 384, 768, 1024, 2048, 2304, 3072)
# How A and B are stored, row-major. n: as multiplied, A [M,K] or B [K,N]. t: transposed, [K,M] or [N,K].
LAYOUTS = ("nn", "nt", "tn", "tt")
BEST_LAYOUT = "best"  # each back end chooses
# Both GELUs come after a bias, as in a linear layer. The tanh form is the one that vendor libraries fuse.
EPILOGUES = ("none", "bias", "gelu", "gelu-tanh")
ROCM_LIBRARIES = ("rocblas", "hipblaslt", "ck")  # that PyTorch can be told to use

# Several times what rounding costs, and for fp32 well under what TF32 would.
_ERROR_FLOORS = {"fp32": 2e-5, "fp16": 3e-3, "bf16": 2e-2, "int32": 0.0}
_FLOORS_HOLD_TO_K = 16384


_BATCH = Size(
    "Products in one call; with --from-model, the model's batch size.  [default: 1]",
    required=False,
    flags=["--batch"],
    aliases=["batch", "batch_count", "batch_size"],
)
# Of A and B. aiter's `dtype` is the output's where there is a `q_dtype_w`.
_PRECISION = Precision(among=(*FLOATS, "int8", "fp8"), aliases=["q_dtype_w", "dtype"])
_LAYOUT = Choice(
    "How A and B are stored; t is transposed, so nt is a linear layer, and best is each back end's own choice.",
    among=(BEST_LAYOUT, *LAYOUTS),
)
_EPILOGUE = Choice("What follows the product; the GELUs include the bias.", among=EPILOGUES)


@dataclass(frozen=True)
class GemmProblem(OpProblem):
    """out[b,m,n] = A[b,m,k] @ B[b,k,n], then the epilogue. The output is always row-major."""

    kind = "gemm"

    b: Annotated[int, _BATCH]
    m: Annotated[int, Size("Rows of A and of the output.", grid=DEFAULT_SIZES)]
    n: Annotated[int, Size("Columns of B and of the output.", grid=DEFAULT_SIZES)]
    k: Annotated[int, Size("The summed dimension.", grid=DEFAULT_SIZES)]
    precision: Annotated[str, _PRECISION]
    layout: Annotated[str, _LAYOUT] = BEST_LAYOUT
    epilogue: Annotated[str, _EPILOGUE] = "none"
    profile: bool = field(default=True, compare=False)  # whether to list its GPU kernels
    is_one_of_many: bool = field(default=False, compare=False)  # which between them need most of our tiles

    def layout_or(self, best: str) -> str:
        """The layout that the user fixed, or else the back end's own best."""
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
    def least_bytes(self) -> int:
        """Each operand read once, and the output written once."""
        read = self.b * (self.m + self.n) * self.k * ITEM_BYTES[self.precision]
        written = self.b * self.m * self.n + (self.n if self.has_bias else 0)
        return read + written * ITEM_BYTES[self.output_type]

    bytes = least_bytes  # its name to plug-ins

    @property
    def error_floor(self) -> float:
        return _ERROR_FLOORS[self.output_type] * max(1.0, math.sqrt(self.k / _FLOORS_HOLD_TO_K))
