"""One phase of a language model, as a problem like any other: a decode step's cache is among its inputs.

Its samples are sequences of `--context` tokens. `fed` turns a batch of them into what the step takes.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from compare import cache
from compare.errors import InputError
from compare.files.limits import size_text
from compare.measure.context import Context
from compare.model.data_set import DataSet, Sentences
from compare.model.inputs import SEED
from compare.model.opened_model import OpenedModel
from compare.model.phases import DECODE, Step
from compare.model.signature import Parameter, Signature, Sizes
from compare.model.worker.references import MAX_DATA_SET_BYTES
from compare.records import Case, Cell
from compare.worker.model_runner import Arrays

IDS = "input_ids"
_CHECKED_SEQUENCES, _CHECKED_TOKENS = 8, 2048  # when they are generated, unless one batch is more
_FED = "step.npz"


class PhasedModel(OpenedModel):
    """Its options have the phase, and the context as `seq`."""

    @property
    def step(self) -> Step:
        assert self.options.phase and self.options.seq
        return Step(self.options.phase, self.options.seq)

    @abstractmethod
    def write_step_inputs(self, tokens: Path, target: Path, context: Context) -> None: ...

    @abstractmethod
    def cache_bytes(self, batch: int) -> int:
        """In fp32, or as a file stores it."""

    @cached_property
    def data(self) -> DataSet:
        options = self.options
        if options.text and not options.inputs:
            return _Passages(options, self.signature, self.own_tokenizer)
        return super().data or _SeededSequences(self)

    def case_traits(self, batch: int | None) -> tuple[dict[str, Cell], list[str]]:
        columns, words = super().case_traits(batch)
        size = int(columns["batch"] or 1)
        batches = math.ceil(self.data.samples(size) / size)
        if batches > 2 and (total := batches * self.cache_bytes(size)) > MAX_DATA_SET_BYTES:
            raise InputError(
                f"the caches for this data set would take {size_text(total)}, over the limit of "
                f"{size_text(MAX_DATA_SET_BYTES)}. Give fewer samples, or lower --context."
            )
        return {"batch": size, "phase": self.step.phase, "context": self.step.context}, words

    def least_bytes(self, shapes: dict[str, list[int]]) -> tuple[int, int]:
        size = self.cache_bytes(shapes[IDS][0])
        return size, 2 * size

    def fed(self, samples: Path, context: Context) -> Path:
        key = {"step of": self.reference_key(context), "tokens": cache.remembered_hash(samples)}
        entry = self.build_once("inputs", key, lambda to: self.write_step_inputs(samples, to / _FED, context))
        return entry / _FED

    def input_notes(self, case: Case, context: Context) -> list[str]:
        copies = "a step may copy its whole cache to append the token, which a serving runtime does in place"
        return super().input_notes(case, context) + [copies] * (self.step.phase == DECODE)


def token_signature(name: str, batch: int | str = "batch") -> Signature:
    return Signature(name, [Parameter(IDS, "int64", [batch, "seq"])])


class _SeededSequences(DataSet):
    """Several, since a step gives one token for each, and agreement on one token says little."""

    word = ""

    def __init__(self, model: PhasedModel) -> None:
        super().__init__(model.options, model.signature)
        self._model = model

    def resolve(self, batch: int | None) -> Sizes:
        return self._signature.resolve(batch, self._options.seq, {}, self._options.shapes)

    def samples(self, batch: int) -> int:
        wanted = min(_CHECKED_SEQUENCES, _CHECKED_TOKENS // self._model.step.context)
        return batch * max(wanted // batch, 1)

    def key(self, sizes: Sizes, context: Context) -> str:
        return f"{self.samples(sizes.batch or 1)} seeded in {self._vocabulary(sizes)}"

    def batches(self, sizes: Sizes, context: Context) -> Iterator[Arrays]:
        rng, batch = np.random.default_rng(SEED), sizes.batch or 1
        for _ in range(self.samples(batch) // batch):
            yield {IDS: rng.integers(*self._vocabulary(sizes), sizes.shapes[IDS])}

    def _vocabulary(self, sizes: Sizes) -> tuple[int, int]:
        use = self._model.find_uses(sizes.shapes).get(IDS)
        if not (use and use.indices):
            raise InputError(
                f"cannot make {IDS!r}: the vocabulary of {self._signature.model} is unknown. Give --text or --inputs."
            )
        return use.indices


class _Passages(Sentences):
    """Each line starts a sequence, which runs on through the lines after it. Padding would be work not done."""

    def key(self, sizes: Sizes, context: Context) -> str:
        return "passages of " + super().key(sizes, context)

    def tokens(self, sizes: Sizes, context: Context) -> Arrays:
        lines = super().tokens(sizes, context)
        is_token = lines["attention_mask"] != 0
        starts = is_token.sum(1).cumsum() - is_token.sum(1)
        places = starts[:, None] + np.arange(sizes.shapes[IDS][1])
        return {IDS: lines[IDS][is_token].take(places, mode="wrap")}

    def notes(self, sizes: Sizes, context: Context) -> list[str]:
        count = int(super().tokens(sizes, context)["attention_mask"].sum())
        repeated = f"the text has {count:,} tokens, which are repeated to fill the context"
        return DataSet.notes(self, sizes, context) + [repeated] * (count < sizes.shapes[IDS][1])
