"""Attention's operands, and the check of its output. Worker side."""

import math
from functools import cached_property

import numpy as np

from compare.ops.attention.problem import AttentionProblem
from compare.ops.worker.arrays import Array, Arrays
from compare.ops.worker.check import against_reference
from compare.ops.worker.operands import Operands
from compare.worker.buffers import Buffers
from compare.worker.runner import Check

# Spreads the scores to a deviation of 4/3. Under nearly even weights a wrong score would hardly show.
_QUERY_GAIN = 4
_HIDDEN = -1e4  # added to a score. Minus infinity makes NaN in kernels that meet a whole tile of it.


class Heads(Operands):
    """Each is seen as [batch, heads, sequence, size], whatever its layout."""

    positional = 3

    def __init__(self, arrays: Arrays, problem: AttentionProblem, copies: int) -> None:
        self.arrays, self.problem = arrays, problem
        sizes = {
            "q": (problem.heads, problem.seq, problem.head_size),
            "k": (problem.kv_heads, problem.kv_seq, problem.head_size),
            "v": (problem.kv_heads, problem.kv_seq, problem.value_size),
            "out": (problem.heads, problem.seq, problem.value_size),
        }
        self.stored = {}
        for role, (heads, seq, size) in sizes.items():
            shape = problem.batch, *((heads, seq) if problem.layout == "bhsd" else (seq, heads)), size
            gain = _QUERY_GAIN if role == "q" else 1
            self.stored[role] = arrays.rotated(role, problem.precision, shape, copies, gain)
        self.lengths = np.resize(problem.lengths, problem.batch)

    def seen(self, stored: Array) -> Array:
        return stored if self.problem.layout == "bhsd" else stored.swapaxes(1, 2)

    def inputs(self, copy: int) -> dict[str, Array]:
        return {role: self.seen(self.stored[role][copy]) for role in "qkv"}

    def outputs(self, copy: int) -> dict[str, Array]:
        return {"out": self.seen(self.stored["out"][copy])}

    def arguments(self, copy: int) -> dict[str, Array]:
        return self.inputs(copy) | {"lengths": self._stored_lengths if self.problem.padded else None}

    def buffers(self) -> Buffers:
        return [(role, self.stored[role][0]) for role in "qkv"]

    def provoke(self) -> None:
        """One key more or less among thousands is lost in rounding, unless those at the mask's edges are large."""
        problem, values = self.problem, self.seen(self.stored["v"][0])
        first_end = problem.kv_seq - problem.seq + 1  # of a causal mask
        for sequence, length in enumerate(self.lengths.tolist()):
            for key in {0, length - 1, length, first_end - 1, first_end}:
                if 0 <= key < problem.kv_seq:
                    values[sequence, :, key] *= math.sqrt(problem.kv_seq)

    @cached_property
    def _stored_lengths(self) -> Array:
        return self.arrays.from_numpy(self.lengths, "int32")

    @cached_property
    def mask(self) -> Array:
        """To add to the scores: [batch or 1, 1, seq or 1, kv_seq]."""
        problem = self.problem
        sequences = np.arange(problem.batch if problem.padded else 1)
        is_seen = np.arange(problem.kv_seq) < self._keys_seen(sequences, slice(None))
        return self.arrays.from_numpy(np.where(is_seen, 0, np.float32(_HIDDEN))[:, None], problem.precision)

    def _keys_seen(self, sequences: np.ndarray, queries: slice) -> np.ndarray:
        """How many: [sequences, queries or 1, 1]."""
        problem, lengths = self.problem, self.lengths[sequences, None, None]
        if not problem.causal:
            return lengths
        return np.minimum(lengths, np.arange(problem.kv_seq - problem.seq, problem.kv_seq)[queries, None] + 1)

    def judge(self, output: Array) -> Check:
        """Every value of the first copy's output, against the formula in a wider type."""
        arrays, problem = self.arrays, self.problem
        q, k, v = (self.seen(self.stored[role][0]) for role in "qkv")
        count, positions = problem.batch * problem.heads, arrays.from_numpy(np.arange(problem.kv_seq))

        def reference(matrices: slice, rows: slice) -> Array:
            sequences, heads = np.divmod(np.arange(*matrices.indices(count)), problem.heads)
            shared = heads // (problem.heads // problem.kv_heads)
            taken = q[:, :, rows][sequences, heads], k[sequences, shared], v[sequences, shared]
            queries, keys, values = (arrays.wide(each, problem.precision) for each in taken)
            # These scores are far from overflowing, so no maximum is subtracted.
            weights = math.e ** (queries @ keys.swapaxes(1, 2) / math.sqrt(problem.head_size))
            weights *= positions < arrays.from_numpy(self._keys_seen(sequences, rows))
            return weights @ values / weights.sum(2)[..., None]

        row_cost = problem.kv_seq * (1 + (problem.head_size + problem.value_size) // problem.seq)
        typical = 1 / math.sqrt(3 * problem.kv_seq)  # of an even mean of values
        output = output.reshape(count, problem.seq, problem.value_size)
        return against_reference(arrays, output, reference, problem.error_floor, typical / 2, row_cost)


class GraphHeads(Heads):
    """As an ONNX graph takes them: as they lie in memory, where bshd has its heads side by side."""

    def inputs(self, copy: int) -> dict[str, Array]:
        return {role: self._flat(role, copy) for role in "qkv"} | self.masks()

    def outputs(self, copy: int) -> dict[str, Array]:
        return {"out": self._flat("out", copy)}

    def masks(self) -> dict[str, Array]:
        return {"mask": self.mask} if self.problem.hides_later_keys or self.problem.padded else {}

    def judge(self, output: Array) -> Check:
        return super().judge(self.seen(output.reshape(self.stored["out"].shape[1:])))

    def _flat(self, role: str, copy: int) -> Array:
        stored = self.stored[role][copy]
        return stored if self.problem.layout == "bhsd" else stored.reshape(*stored.shape[:2], -1)


class OrtHeads(GraphHeads):
    """With a mask only where `Attention` has no quicker way to say it."""

    def masks(self) -> dict[str, Array]:
        if self.problem.hides_later_keys:
            return {} if self.problem.is_triangle else {"mask": self.mask}
        return {"lengths": self.lengths} if self.problem.padded else {}
