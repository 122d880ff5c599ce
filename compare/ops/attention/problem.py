"""One call of attention, as every back end is handed it. Workers use it too."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from compare.ops.problem import IMPLIED, ITEM_BYTES, Choice, OpProblem, Precision, Size, Switch

# Of the keys, that the sequences of a padded batch have in turn. Sevenths end inside a kernel's tiles.
_SEVENTHS = (5, 7, 3, 6)
_ERROR_FLOORS = {"fp32": 2e-5, "fp16": 3e-3, "bf16": 2e-2}

_BATCH = Size("Sequences in one call.", required=False, aliases=["b", "batch_size"])
_HEADS = Size("Query heads.", aliases=["num_heads", "nheads", "nhead", "hq"])
_KV_HEADS = Size(
    "Key and value heads; fewer than --heads is grouped-query attention.  [default: --heads]",
    required=False,
    aliases=["num_kv_heads", "nheads_k", "nhead_k", "hk"],
)
_SEQ = Size(
    "Queries in each sequence; 1 is a decode step.",
    grid=(128, 512, 2048),
    aliases=["seq_len", "seqlen", "seqlen_q", "q_len"],
)
_KV_SEQ = Size(
    "Keys in each sequence.  [default: --seq]", required=False, aliases=["kv_len", "seqlen_k", "seqlen_kv"]
)
_HEAD_SIZE = Size("Of queries and keys.", aliases=["head_dim", "hdim", "hdim_q"])
_VALUE_SIZE = Size("Of values.  [default: --head-size]", required=False, aliases=["head_dim_v", "hdim_v"])
_CAUSAL = Switch(
    "A query sees no later key, and the last query sees all.",
    unusual="causal",
    usual="no-causal",
    aliases=["is_causal"],
)
_PADDED = Switch(
    "Sequences have from 3/7 to all of the keys; the rest are masked.", unusual="padded", usual="no-padded"
)
_LAYOUT = Choice("The order of batch, heads, sequence and head size in memory.", among=("bhsd", "bshd"))


@dataclass(frozen=True)
class AttentionProblem(OpProblem):
    """softmax(q @ kᵀ / sqrt(head_size)) @ v, over the keys that each query sees."""

    kind = "attention"

    batch: Annotated[int, _BATCH] = 1
    heads: Annotated[int, _HEADS] = 16
    kv_heads: Annotated[int, _KV_HEADS] = IMPLIED
    seq: Annotated[int, _SEQ] = 128
    kv_seq: Annotated[int, _KV_SEQ] = IMPLIED
    head_size: Annotated[int, _HEAD_SIZE] = 64
    value_size: Annotated[int, _VALUE_SIZE] = IMPLIED
    precision: Annotated[str, Precision()] = "fp32"
    causal: Annotated[bool, _CAUSAL] = False
    padded: Annotated[bool, _PADDED] = False
    layout: Annotated[str, _LAYOUT] = "bhsd"

    def implied(self) -> Iterator[tuple[str, int]]:
        yield from {"kv_heads": self.heads, "kv_seq": self.seq, "value_size": self.head_size}.items()

    @property
    def mistake(self) -> str:
        if self.heads % self.kv_heads:
            return f"{self.heads} heads cannot share {self.kv_heads} key heads. Make --heads a multiple of --kv-heads."
        if self.causal and self.kv_seq < self.seq:
            return f"{self.seq} causal queries need as many keys, not {self.kv_seq}. Raise --kv-seq or lower --seq."
        return ""

    @property
    def hides_later_keys(self) -> bool:
        """A decode step is the same with and without `causal`."""
        return self.causal and self.seq > 1

    @property
    def is_triangle(self) -> bool:
        """Its only mask is the one that every library means by `is_causal`."""
        return self.hides_later_keys and self.seq == self.kv_seq and not self.padded

    @property
    def lengths(self) -> list[int]:
        """The keys that sequences have, in turn."""
        return [-(-self.kv_seq * share // 7) for share in _SEVENTHS] if self.padded else [self.kv_seq]

    @property
    def flops(self) -> int:
        """Of the two products, for the pairs that no mask hides."""
        pairs = sum(count * self._pairs(length) for length, count in self._sequences())
        return 2 * self.heads * pairs * (self.head_size + self.value_size)

    @property
    def least_bytes(self) -> int:
        """Padding need not be read."""
        keys = sum(count * length for length, count in self._sequences())
        vectors = self.batch * self.heads * self.seq + self.kv_heads * keys
        return vectors * (self.head_size + self.value_size) * ITEM_BYTES[self.precision]

    @property
    def score_bytes(self) -> int:
        """What a kernel that is not fused writes out."""
        return 4 * self.batch * self.heads * self.seq * self.kv_seq

    @property
    def operand_bytes(self) -> int:
        has_mask = self.hides_later_keys and not self.is_triangle
        return self.least_bytes + self.score_bytes // self.heads * has_mask

    @property
    def error_floor(self) -> float:
        return _ERROR_FLOORS[self.precision]

    def _sequences(self) -> list[tuple[int, int]]:
        """Each length, and how many have it."""
        turn = len(self.lengths)
        return [(length, len(range(first, self.batch, turn))) for first, length in enumerate(self.lengths)]

    def _pairs(self, length: int) -> int:
        earlier = self.kv_seq - self.seq
        rising = max(length - earlier, 0) if self.causal else 0  # queries that each see one key more
        return rising * earlier + rising * (rising + 1) // 2 + (self.seq - rising) * length
