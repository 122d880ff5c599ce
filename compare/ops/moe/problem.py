"""One expert layer, as every back end is handed it. Workers use it too."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

from compare.ops.moe.quant import QUANTS, Quant, scale_tile
from compare.ops.problem import FLOATS, ITEM_BYTES, Choice, Number, OpProblem, Precision, Size, Switch

PRECISIONS = FLOATS
ACTIVATIONS = ("silu", "gelu")
ROUTINGS = ("uniform", "skewed")

# By the coarsest type that activations pass through: at least three times what rounding costs, and for 8 bits
# one and a half times. All are under 0.1, so that an output scaled by 1.1 fails.
_ERROR_FLOORS = {"fp32": 2e-5, "fp16": 3e-3, "bf16": 1.5e-2, "int8": 6e-2, "fp8": 7e-2}


_TOKENS = Size(
    "Tokens in one call.", required=False, flags=["--tokens", "--num_tokens"], aliases=["token", "num_tokens"]
)
_HIDDEN = Size(
    "The model's width.",
    label="hidden",
    flags=["--hidden-size", "--hidden_size"],
    aliases=["model_dim", "hidden"],
)
_INTER = Size(
    "An expert's width on one GPU.",
    label="inter",
    flags=["--inter-size", "--inter_size"],
    aliases=["inter_dim", "inter"],
)
_EXPERTS = Size(
    "Experts in the layer.", flags=["--experts", "--num_experts"], aliases=["expert", "num_experts"]
)
_QUANT_TYPE = Choice(
    "How the weights are stored.", among=tuple(QUANTS), flags=["--quant-type", "--quant_type"]
)
_Q_SIZE_N = Number(
    "Outputs that share a scale.  [default: the type's]", least=1, flags=["--q-size-n", "--q_size_n"]
)
_Q_SIZE_K = Number(
    "Inputs that share a scale.  [default: the type's]", least=1, flags=["--q-size-k", "--q_size_k"]
)
_WEIGHT_FIRST = Switch(
    "Apply a route's weight before the activation.",
    unusual="weight-first",
    cells=(0, 1),
    aliases=["doweight_stage1"],
)


@dataclass(frozen=True)
class MoeProblem(OpProblem):
    """out[t] = the sum over t's experts e of weight * (act(x[t] gate[e]') * (x[t] up[e]')) down[e]'."""

    kind = "moe"

    tokens: Annotated[int, _TOKENS] = 16
    hidden_size: Annotated[int, _HIDDEN] = 7168
    inter_size: Annotated[int, _INTER] = 256  # not doubled
    experts: Annotated[int, _EXPERTS] = 256
    topk: Annotated[int, Size("Experts for each token.")] = 8
    precision: Annotated[str, Precision(on_gpu="bf16", aliases=["indtype", "dtype"])] = "bf16"
    quant_type: Annotated[str, _QUANT_TYPE] = "no_quant"  # a file may name one that we lack; see `refusal`
    q_size_n: Annotated[int, _Q_SIZE_N] = 0  # 0 becomes the type's usual size
    q_size_k: Annotated[int, _Q_SIZE_K] = 0
    activation: Annotated[str, Choice(among=ACTIVATIONS, aliases=["act_type"])] = "silu"
    gate_only: Annotated[bool, Switch("No up projection.", unusual="gate-only", cells=(0, 1))] = False
    weight_first: Annotated[bool, _WEIGHT_FIRST] = False
    routing: Annotated[str, Choice("How tokens choose experts.", among=ROUTINGS)] = "uniform"
    seed: Annotated[int, Number("For the routes and tokens.", most=2**32 - 1)] = 0

    def __post_init__(self) -> None:
        tile = scale_tile(self.quant_type, self.q_size_n, self.q_size_k)
        object.__setattr__(self, "q_size_n", tile[0])
        object.__setattr__(self, "q_size_k", tile[1])

    def words(self) -> dict[str, str]:
        is_usual = (self.q_size_n, self.q_size_k) == scale_tile(self.quant_type, 0, 0)
        return super().words() | {
            "q_size_n": "" if is_usual else f"q={self.q_size_n}x{self.q_size_k}",
            "q_size_k": "",
        }

    @property
    def layer(self) -> Self:
        """The same for all problems that have the same weights."""
        return replace(
            self, tokens=1, topk=1, activation="silu", weight_first=False, routing="uniform", seed=0
        )

    @property
    def mistake(self) -> str:
        if self.topk > self.experts:
            return (
                f"top-k is {self.topk}, but there are only {self.experts} experts. Lower it, or add experts."
            )
        return ""

    @property
    def refusal(self) -> str:
        """Why no back end runs it; empty if one may."""
        if self.quant_type not in QUANTS:
            return f"the quant type {self.quant_type} is none of {', '.join(QUANTS)}"
        if self.activation not in ACTIVATIONS:
            return f"the activation {self.activation} is none of {', '.join(ACTIVATIONS)}"
        if self.precision not in PRECISIONS:
            return (
                f"its input is {self.precision}, not one of {', '.join(PRECISIONS)}; 8 bits are a quant type"
            )
        if self.quant.weights == "int4" and (self.hidden_size % 2 or self.inter_size % 2):
            return "4-bit weights come in pairs, so the hidden and inter sizes must be even"
        return ""

    @property
    def quant(self) -> Quant:
        return QUANTS[self.quant_type]

    @property
    def pairs(self) -> int:
        """Of a token and one of its experts."""
        return self.tokens * self.topk

    @property
    def matrices(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """The outputs and inputs of one expert's w1 (the gate's rows, then the up projection's) and w2."""
        rows = self.inter_size * (1 if self.gate_only else 2)
        return (rows, self.hidden_size), (self.hidden_size, self.inter_size)

    def tile_of(self, inputs: int) -> tuple[int, int]:
        """The outputs and inputs that share a scale, in a matrix with that many inputs."""
        return self.q_size_n or 1, self.q_size_k or inputs

    def scales_of(self, outputs: int, inputs: int) -> tuple[int, int]:
        down, across = self.tile_of(inputs)
        return -(-outputs // down), -(-inputs // across)

    @property
    def scale_type(self) -> str:
        return self.precision if self.quant.weights == "int4" else "fp32"

    @property
    def expert_weights(self) -> int:
        return sum(outputs * inputs for outputs, inputs in self.matrices)

    @property
    def expert_bytes(self) -> int:
        stored = self.quant.weights
        if not stored:
            return self.expert_weights * ITEM_BYTES[self.precision]
        scales = sum(down * across for down, across in (self.scales_of(*each) for each in self.matrices))
        return self.expert_weights // (2 if stored == "int4" else 1) + scales * ITEM_BYTES[self.scale_type]

    @property
    def flops(self) -> int:
        return 2 * self.pairs * self.expert_weights

    def bytes(self, touched_experts: int) -> int:
        """The least traffic: each expert that has a token read once, and the input and the output."""
        activations = 2 * self.tokens * self.hidden_size * ITEM_BYTES[self.precision]
        return touched_experts * self.expert_bytes + activations

    @property
    def least_bytes(self) -> int:
        from compare.ops.moe.worker.routing import routes_of  # which imports this module

        return self.bytes(len(routes_of(self).touched))

    def memory_bytes(self, on_gpu: bool) -> int:
        """About what measuring it takes: the weights, a back end's own form of them, and the fp32 reference."""
        if on_gpu:
            own_form = self.experts * (2 * self.expert_weights + self.expert_bytes) * bool(self.quant.weights)
        else:  # experts without tokens are never written, and so take no memory
            own_form = min(self.experts, self.pairs) * 4 * self.expert_weights
        between = self.pairs * (2 * self.hidden_size + 4 * self.inter_size) * ITEM_BYTES[self.precision]
        reference = 16 * (self.expert_weights + self.tokens * self.hidden_size)
        return (
            self.experts * self.expert_bytes + own_form + between + reference + 8 * self.tokens * self.experts
        )

    @property
    def error_floor(self) -> float:
        return _ERROR_FLOORS[self.quant.activations or self.precision]
