"""How the experts' weights are stored, and what is done to the activations. Workers use it too."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Quant:
    """A weight is its stored value times the scale of its tile."""

    weights: str = ""  # int8, int4 or fp8; empty: the problem's own precision
    activations: str = ""  # int8 or fp8, scaled anew in every call; empty: left as they are
    # channel: one scale for each output. group: one for each output and run of inputs. block: one for each tile.
    scaling: Literal["", "channel", "group", "block"] = ""
    usual_tile: tuple[int, int] = (0, 0)  # q_size_n and q_size_k where none are stated


QUANTS = {
    "no_quant": Quant(),
    "int8_w8a16": Quant("int8", "", "channel"),
    "int4_w4a16": Quant("int4", "", "group", (0, 128)),
    "int4_w4a8": Quant("int4", "int8", "group", (0, 64)),
    "int8_w8a8_channel": Quant("int8", "int8", "channel"),
    "int8_w8a8_block": Quant("int8", "int8", "block", (128, 128)),
    "f8_w8a8_channel": Quant("fp8", "fp8", "channel"),
    "f8_w8a8_block": Quant("fp8", "fp8", "block", (128, 128)),
}


def scale_tile(quant_type: str, q_size_n: int, q_size_k: int) -> tuple[int, int]:
    """The sizes in force. Files write 0 for "not stated", and a size means nothing to a type without tiles."""
    if quant_type not in QUANTS:
        return q_size_n, q_size_k
    usual_n, usual_k = QUANTS[quant_type].usual_tile
    return usual_n and (q_size_n or usual_n), usual_k and (q_size_k or usual_k)
