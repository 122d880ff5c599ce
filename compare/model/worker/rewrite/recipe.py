"""How a model's precision is lowered, as both the parent and the helper know it."""

from typing import Literal, TypedDict

# dynamic: activations are scaled on each call. The others are calibrated, and written as QDQ:
# unsigned as the integer kernels of CPUs want it, and symmetric as the compilers for GPUs do.
Int8Scheme = Literal["dynamic", "unsigned", "symmetric"]
Ranges = dict[str, list[float]]  # by tensor, its least and greatest value


class Lowering(TypedDict):
    fed: list[str]  # the inputs that get values
    convert: str  # the precision to give an fp32 model, or empty
    keep_float: list[str]  # nodes of the source graph
    scheme: Int8Scheme
    weight_bits: int
    ranges: Ranges


class Report(TypedDict):
    notes: list[str]
    lowered: list[str]  # a source node for each node that took the lower precision
