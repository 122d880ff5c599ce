"""Loads, runs and exports models of the transformers library. Runs in a helper process.

A `recipe` is a catalogue entry as JSON, with `weights`, the folder to load, and `rows`, the type and the shape
of one row of each input, and a language model's `phase`.
"""

import inspect
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers import masking_utils

from compare.errors import InputError
from compare.model.catalogue import GIVE_IT
from compare.model.phases import DECODE, cache_names
from compare.model.worker import language
from compare.model.worker.model_classes import model_class, settings_of
from compare.model.worker.program_tasks import OPSET, save_onnx
from compare.model.worker.references import About, Jobs, write_each
from compare.records import Json
from compare.worker.model_runner import Arrays, load_arrays, save_arrays

# The original BERT's value. The type's minimum, which transformers uses, becomes -inf in fp16.
MASKED_SCORE = -10000.0
_REFERENCE_ROWS = 4  # at once
_found_outputs: dict[str, list[str]] = {}  # by recipe, as finding them takes a call


class _Positional(torch.nn.Module):
    """Tensors in and tensors out, which is all that an exported graph can have."""

    def __init__(self, model: Any, recipe: Json) -> None:
        super().__init__()
        self.model = model
        self._inputs = recipe["inputs"]
        self.outputs: list[str] = recipe["outputs"]

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = self.by_name(tensors)
        return tuple(outputs[name] for name in self.outputs)

    def by_name(self, tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        outputs = self.model(**dict(zip(self._inputs, tensors, strict=True)))
        return {name: value for name, value in outputs.items() if isinstance(value, torch.Tensor)}


def write_seeded_weights(model_type: str, config: Json, target: str, architecture: str | None = None) -> None:
    torch.manual_seed(0)
    kind = model_class(model_type, architecture)
    model = getattr(kind, "from_config", kind)(settings_of(model_type, config)).float()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                # Biases start as zeros and gains as ones, with which a kernel that forgot them would pass.
                parameter.add_(torch.randn_like(parameter), alpha=0.05)
    model.save_pretrained(target)


def write_references(recipe: Json, jobs: Jobs, seconds: float | None) -> About:
    """From the library's own model, so that a fault in an export shows as well. `seconds` is for each batch."""
    model = _whole(recipe, "eager")
    covered: list[list[int] | None] = []

    def infer(inputs: Arrays) -> list[np.ndarray]:
        batch = len(next(iter(inputs.values())))
        order, started = _edges_first(batch), time.monotonic()
        rows: list[int] = []
        parts = []
        while order and not (seconds and rows and time.monotonic() - started > seconds):
            chunk, order = order[:_REFERENCE_ROWS], order[_REFERENCE_ROWS:]
            with torch.no_grad():
                parts.append(model(*(torch.from_numpy(array[chunk]) for array in inputs.values())))
            rows += chunk
        covered.append(sorted(rows) if order else None)
        return [torch.cat(output).numpy()[np.argsort(rows)] for output in zip(*parts, strict=True)]

    write_each(jobs, infer)
    partial = {Path(target).name: rows for (_, target), rows in zip(jobs, covered, strict=True) if rows}
    return About(names=output_names(recipe), random=[], rows=partial)


def write_decode_inputs(recipe: Json, tokens: str, target: str) -> None:
    model, ids = _prepared(recipe, "eager"), torch.from_numpy(load_arrays(tokens)["input_ids"])
    parts = [language.decode_inputs(model, rows) for rows in ids.split(_REFERENCE_ROWS)]
    save_arrays(target, {name: torch.cat([part[name] for part in parts]).numpy() for name in parts[0]})


def output_names(recipe: Json) -> list[str]:
    model = _whole(recipe, "eager")
    if isinstance(model, _Positional):
        return model.outputs
    with torch.no_grad():
        layers = len(model(_examples(recipe)[0][:1, :1])) // 2
    return ["logits", *cache_names("new" if recipe["phase"] == DECODE else "present", layers)]


def _outputs_by_sample(model: _Positional, recipe: Json) -> list[str]:
    """Not a loss, or a table of each sample against each, which no batch of another size would give."""
    examples = _examples(recipe)
    try:
        with torch.no_grad():
            two = model.by_name(examples)
            names = [name for name, value in two.items() if value.shape[:1] == (2,)]
            if any(2 in two[name].shape[1:] for name in names):
                one = model.by_name([example[:1] for example in examples])
                names = [name for name in names if one[name].shape[1:] == two[name].shape[1:]]
    except (ValueError, TypeError, AttributeError, RuntimeError, IndexError) as error:
        fed = ", ".join(
            f"{name} {shape}" for name, (_, shape) in zip(recipe["inputs"], recipe["rows"], strict=True)
        )
        others = [
            name
            for name, parameter in inspect.signature(model.model.forward).parameters.items()
            if "Tensor" in str(parameter.annotation) and name not in (*recipe["inputs"], "labels")
        ]
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"{recipe['name']} does not run on samples of {fed}: {cause}. "
            f"Inputs that it takes and compare cannot make: {', '.join(others) or 'none'}. {GIVE_IT}"
        ) from error
    if not names:
        raise InputError(
            f"{recipe['name']} returns no tensor with a row for each sample. Export it yourself."
        )
    return names


def _edges_first(batch: int) -> list[int]:
    """Faults in tiled kernels gather at the edges. The rest are shuffled, so that any stride of bad rows shows."""
    return list(dict.fromkeys([0, batch - 1, *np.random.default_rng(0).permutation(batch).tolist()]))


def export_program(recipe: Json, target: str) -> None:
    """With attention as one node, which PyTorch can hand to a fused kernel."""
    torch.export.save(_trace(recipe, "sdpa")[0], target)


def export_onnx(recipe: Json, target: str) -> None:
    """With attention as plain products: fused attention exports as guards that runtimes cannot fuse again."""
    program, input_names = _trace(recipe, "eager")
    exported = torch.onnx.export(
        program,
        input_names=input_names,
        output_names=output_names(recipe),
        opset_version=OPSET,
        verbose=False,
    )
    assert exported is not None
    if hasattr(exported, "rename_axes"):  # an older torch leaves the batch a name of its own
        exported.rename_axes({exported.model.graph.inputs[0].shape[0]: "batch"})  # type: ignore[index, dict-item]
    save_onnx(exported, program, target)


def _trace(recipe: Json, attention: str) -> tuple[torch.export.ExportedProgram, list[str]]:
    """With the names of its inputs."""
    module: Any = _whole(recipe, attention)
    inputs = dict(zip(recipe["inputs"], _examples(recipe), strict=True))
    if recipe["phase"] == DECODE:
        module, inputs = (
            language.Decode(module.model),
            language.decode_inputs(module.model, inputs["input_ids"]),
        )
    examples, batch = tuple(inputs.values()), torch.export.Dim("batch")
    shapes: Any = torch.export.ShapesCollection()
    for example in examples:
        shapes[example] = {0: batch}
    served = language.as_served(module, examples, for_onnx=attention == "eager")
    with torch.no_grad(), served if recipe["phase"] else _lean_masks(attention):
        program = torch.export.export(module, examples, dynamic_shapes=shapes)
    if recipe["phase"]:
        program.example_inputs = None  # a cache would be saved with it
    return program, list(inputs)


def _whole(recipe: Json, attention: str) -> "_Positional | language.Uncached":
    """The model on whole samples."""
    model = _prepared(recipe, attention)
    if recipe["phase"]:
        return language.Uncached(model, recipe["phase"]).eval()
    whole, key = _Positional(model, recipe).eval(), str(recipe)
    if not whole.outputs and key not in _found_outputs:
        _found_outputs[key] = _outputs_by_sample(whole, recipe)
    whole.outputs = whole.outputs or _found_outputs[key]
    return whole


def _prepared(recipe: Json, attention: str) -> Any:
    model = _load(recipe["weights"], recipe["model_type"], recipe["architecture"])
    is_capped = getattr(
        model.config.get_text_config(), "attn_logit_softcapping", None
    )  # which sdpa cannot do
    model.set_attn_implementation(attention if model._supports_sdpa and not is_capped else "eager")
    return model


def _examples(recipe: Json) -> tuple[torch.Tensor, ...]:
    return tuple(torch.ones((2, *row), dtype=getattr(torch, dtype)) for dtype, row in recipe["rows"])


@contextmanager
def _lean_masks(attention: str) -> Iterator[None]:
    """While tracing, transformers builds a full mask for every pair of tokens, even when it was given none.

    That keeps attention off its fast kernels. An encoder needs one additive row for each sequence, or nothing.
    """
    stock = masking_utils.ALL_MASK_ATTENTION_FUNCTIONS[attention]

    def lean(*args: Any, **kwargs: Any) -> torch.Tensor | None:
        if kwargs.get("mask_function") is not masking_utils.bidirectional_mask_function:
            return stock(*args, **kwargs)
        keep = kwargs.get("attention_mask")
        return None if keep is None else (1.0 - keep[:, None, None, :].to(torch.float32)) * MASKED_SCORE

    masking_utils.AttentionMaskInterface.register(attention, lean)
    try:
        yield
    finally:
        masking_utils.AttentionMaskInterface.register(attention, stock)


@lru_cache(maxsize=1)
def _load(folder: str, model_type: str, architecture: str | None) -> Any:
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)  # a part that the checkpoint lacks must be the same in the export and the reference
    model = model_class(model_type, architecture).from_pretrained(
        folder,
        dtype=torch.float32,
        trust_remote_code=False,
        use_safetensors=True,
        attn_implementation="eager",
    )
    model.config.use_cache = model.config.get_text_config(decoder=True).use_cache = False
    model.config.return_dict = True
    return model
