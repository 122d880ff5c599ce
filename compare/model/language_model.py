"""A phase of a language model of the transformers library."""

from dataclasses import replace
from pathlib import Path

import psutil

from compare.errors import InputError
from compare.files.limits import size_text
from compare.measure.context import Context
from compare.model.catalogue import CatalogueEntry
from compare.model.dimensions import dimensions_of
from compare.model.phased_model import IDS, PhasedModel
from compare.model.phases import PREFILL
from compare.model.problem import ModelOptions
from compare.model.transformers_model import TransformersModel, export
from compare.model.weights import Weights
from compare.records import Json

_HEADS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")


def model_of(
    entry: CatalogueEntry, options: ModelOptions, weights: Weights | None = None
) -> TransformersModel:
    return (LanguageModel if options.phase else TransformersModel)(entry, options, weights)


class LanguageModel(PhasedModel, TransformersModel):
    def __init__(self, entry: CatalogueEntry, options: ModelOptions, weights: Weights | None = None) -> None:
        self._dimensions = sizes = dimensions_of(entry.name, entry.whole_config)
        head = entry.architecture or "AutoModelForCausalLM"
        if not (sizes.is_decoder and head.endswith(_HEADS)) or sizes.recurrent_layers:
            raise InputError(
                f"{entry.name} is no decoder-only language model with attention in every layer. "
                "Leave out --phase and --context."
            )
        if (longest := entry.longest_seq) and (options.seq or 0) > longest:
            raise InputError(
                f"{entry.name} has positions for {longest} tokens, not {options.seq}. Lower --context."
            )
        if (size := 4 * sizes.least_weights) > psutil.virtual_memory().total:
            raise InputError(
                f"{entry.name} is exported and checked in fp32, where its weights take {size_text(size)}, too much "
                "for this machine. Lower the number of layers in a copy of its config, and add --random-weights."
            )
        entry = replace(entry, inputs=[IDS], outputs=[], architecture=head, seq=options.seq, takes=None)
        super().__init__(entry, replace(options, mask=True), weights)

    def cache_bytes(self, batch: int) -> int:
        sizes = self._dimensions
        per_token = sizes.layers * sizes.kv_heads * (sizes.head_size + sizes.value_size)
        return 4 * batch * self.step.context * per_token

    def fed(self, samples: Path, context: Context) -> Path:
        return samples if self.step.phase == PREFILL else super().fed(samples, context)

    def write_step_inputs(self, tokens: Path, target: Path, context: Context) -> None:
        write = context.task(export.write_decode_inputs, self.helper)
        write(recipe=self._recipe(context), tokens=str(tokens), target=str(target))

    def reference_key(self, context: Context) -> Json:
        return super().reference_key(context) | {"phase": self.step.phase}
