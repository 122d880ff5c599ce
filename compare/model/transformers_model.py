"""A model of the transformers library: its weights, exports and references, each built once and cached."""

import copy
import math
from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from compare import cache
from compare.errors import InputError
from compare.measure.context import Context
from compare.measure.interpreters import module_version, require
from compare.measure.run_files import RunFiles
from compare.measure.spec import Spec
from compare.model.catalogue import DECODER_IDS, PIXELS, CatalogueEntry
from compare.model.data_set import GivenInputs
from compare.model.inputs import MASK, SEED, Use
from compare.model.opened_model import OpenedModel
from compare.model.problem import ModelFile, ModelOptions
from compare.model.signature import Dimension, Parameter, Shapes, Signature, shape_text
from compare.model.weights import Weights, hub_weights, remember_download
from compare.model.worker.references import About, Jobs
from compare.plugins import WorkerModule
from compare.records import Case, Cell, Json
from compare.worker.model_runner import Arrays, load_arrays

if TYPE_CHECKING:
    from compare.model.worker import export, processing
else:
    export = WorkerModule("compare.model.worker.export")
    processing = WorkerModule("compare.model.worker.processing")

# Raise it when the exported graph changes. Library versions are left out of the ONNX file's key on purpose: a new
# export alone can move the time, so the file must outlive upgrades for results to stay comparable.
_RECIPE = 1
_WIDTH_KEYS = (
    "hidden_size",
    "intermediate_size",
    "dim",
    "hidden_dim",
    "n_embd",
    "n_inner",
    "d_model",
    "d_ff",
)
_REFERENCE_S = 12.0  # for a batch of generated inputs; the rows that it does not reach are not compared


class TransformersModel(OpenedModel):
    has_program = True
    tools = ("torch", "transformers")

    def __init__(self, entry: CatalogueEntry, options: ModelOptions, weights: Weights | None = None) -> None:
        super().__init__(options)
        self.name = entry.name
        self.output_names = entry.outputs
        self._entry = entry
        self._given_weights = weights
        self._folder: str | None = None
        self._loading_side: Spec | None = None  # where its torch is not that of the other exports
        if not options.mask and MASK not in entry.inputs:
            raise InputError(f"--no-mask does not apply: {self.name} takes no attention mask. Leave it out.")
        self.signature = _signature(entry, options)
        # All but the batch is fixed in an export.
        self._sizes_of_a_row = self.resolve(None)
        seq, longest = self._sizes_of_a_row.seq, entry.longest_seq
        if seq is not None and longest is not None and seq > longest:
            raise InputError(f"{self.name} has positions for {longest} tokens, not {seq}. Lower --seq.")
        if any(0 in shape for shape in self._sizes_of_a_row.shapes.values()):
            raise InputError(f"{self.name} cannot take an empty input. Give sizes of 1 or more.")
        if isinstance(self.data, GivenInputs):
            for path, arrays in self.data.files.items():
                self.require_known_tokens(arrays, str(path), self.find_uses({}))

    def require_tools(self) -> None:
        super().require_tools()
        if needs_timm(self._entry):
            require(["timm"], f"the model {self.name}", self.helper)

    @cached_property
    def _weights(self) -> Weights:
        if self._given_weights:
            return self._given_weights
        hub, revision = self._entry.hub, self._entry.revision
        return hub_weights(hub, revision) if hub and not self.options.random_weights else Weights()

    @property
    def identity(self) -> str:
        if self._weights.are_seeded:
            return f"{self._weights.identity}@{cache.key_hash(self._architecture)}"
        return self._weights.identity

    def recipe(self, name: str, run_files: RunFiles) -> Json:
        weights = self._weights
        if weights.folder:
            _add_weights(weights.identity, weights.folder, run_files)
        return {"entry": asdict(self._entry), "weights": vars(weights) | {"folder": None}}

    @staticmethod
    def parts_of(recipe: Json, moved: Mapping[str, str]) -> tuple[CatalogueEntry, Weights]:
        weights = Weights(**recipe["weights"])
        if weights.identity in moved:
            weights = Weights(weights.identity, folder=Path(moved[weights.identity]))
        return CatalogueEntry(**recipe["entry"]), weights

    def pack_for_measuring(self, run_files: RunFiles, context: Context) -> None:
        if self._weights.revision:
            _add_weights(self._weights.identity, Path(self._weights_folder(context)), run_files)

    def loaded_by(self, side: Spec) -> "TransformersModel":
        """A program may load only in the version of torch that saved it."""
        if module_version("torch", side) == module_version("torch", self.helper):
            return self
        require(self.tools, f"exporting {self.name} for the torch of -b {side.text}", side)
        twin = copy.copy(self)
        twin._loading_side = side
        return twin

    def case_traits(self, batch: int | None) -> tuple[dict[str, Cell], list[str]]:
        columns, words = super().case_traits(batch)
        if not self.options.mask:
            words.append("no-mask")
        if PIXELS in self._processed:
            words.append(f"image={shape_text(self._sizes_of_a_row.shapes[PIXELS][-2:])}")
        if self._weights.are_seeded and self._entry.hub:
            words.append("random-weights")
        return columns, words

    def onnx(self, context: Context) -> ModelFile:
        return self._export("onnx", "model.onnx", "ONNX", {}, self.helper, context)

    def program(self, context: Context) -> ModelFile:
        exporter = self._loading_side or self.helper
        key = {"torch": module_version("torch", exporter)}
        return self._export("program", "model.pt2", "a PyTorch program", key, exporter, context)

    def find_uses(self, shapes: Shapes) -> dict[str, Use]:
        config = self._entry.text_config
        tables = {"input_ids": "vocab_size", DECODER_IDS: "vocab_size", "token_type_ids": "type_vocab_size"}
        return {
            name: Use((0, config.get(key) or 1)) for name, key in tables.items() if name in self._entry.inputs
        }

    @cached_property
    def _processed(self) -> list[str]:
        """The inputs that its processor makes, which it does only in sizes of its own."""
        takes, shapes = self._entry.takes, self._sizes_of_a_row.shapes
        if self.data or not (takes and takes["processors"]):
            return []
        rows = {name: shape for name, (_, shape) in takes["rows"].items() if name in shapes}
        return list(rows) if all(shapes[name][1:] == shape for name, shape in rows.items()) else []

    def generation_key(self, case: Case) -> Json:
        return super().generation_key(case) | ({"takes": self._entry.takes} if self._processed else {})

    def generate(self, case: Case, context: Context, seed: int = SEED) -> Arrays:
        arrays, takes, batch = (
            super().generate(case, context, seed),
            self._entry.takes,
            self.sizes(case).batch,
        )
        if not (takes and self._processed):
            return arrays
        write = context.task(processing.write_processed, self.helper)
        entry = self.build_once(
            "inputs",
            {"takes": takes, "batch": batch, "seed": seed},
            lambda to: write(takes=takes, batch=batch or 1, seed=seed, target=str(to / "processed.npz")),
        )
        made = load_arrays(entry / "processed.npz")
        return arrays | {name: made[name] for name in self._processed}

    def input_notes(self, case: Case, context: Context) -> list[str]:
        if not self._processed:
            return super().input_notes(case, context)
        listed = ", ".join(f"{name} ({shape_text(self.shapes(case)[name])})" for name in self._processed)
        return [f"its processor made {listed} from seeded samples (--inputs gives real ones)"]

    def least_bytes(self, shapes: Shapes) -> tuple[int, int]:
        """A layer's input, and the wider values of its feed-forward block."""
        config, tokens = self._entry.config, math.prod(shapes.get("input_ids", [0]))
        widths = [config[key] for key in _WIDTH_KEYS if isinstance(config.get(key), int)]
        return 0, tokens * sum(widths) * 4

    def write_references(self, jobs: Jobs, context: Context) -> About:
        seconds = None if self.checks_every_row else _REFERENCE_S
        return context.task(export.write_references, self.helper)(
            recipe=self._recipe(context), jobs=jobs, seconds=seconds
        )

    def find_output_names(self, context: Context) -> list[str]:
        return self.output_names or context.task(export.output_names, self.helper)(
            recipe=self._recipe(context)
        )

    def own_tokenizer(self) -> tuple[str, str | None] | None:
        hub, weights = self._entry.hub, self._weights
        return (str(weights.folder), None) if weights.folder else (hub, weights.revision) if hub else None

    def reference_key(self, context: Context) -> Json:
        key = {
            "recipe": _RECIPE,
            "weights": self._weights_hash(context),
            "inputs": self.signature.names,
            "outputs": self._entry.outputs,
            "seq": self._sizes_of_a_row.seq,
        }
        if self._entry.architecture:
            key["architecture"] = self._entry.architecture
        if PIXELS in self.signature.names:
            key["image"] = self._sizes_of_a_row.shapes[PIXELS][1:]
        rows = {p.name: [p.dtype, self._sizes_of_a_row.shapes[p.name][1:]] for p in self.signature.parameters}
        if others := {n: row for n, row in rows.items() if n != PIXELS and row != ["int64", [key["seq"]]]}:
            key["rows"] = others
        return key

    def notes(self, context: Context) -> list[str]:
        hub = self._entry.hub
        if self._weights.problem:
            return [f"seeded random weights, because {hub} could not be fetched: {self._weights.problem}"]
        return ["seeded random weights"] if hub and self._weights.are_seeded else []

    def facts(self, context: Context) -> Json:
        return {"weights": self._weights_hash(context)}

    def _export(
        self, form: str, file: str, words: str, key: Json, exporter: Spec | None, context: Context
    ) -> ModelFile:
        def build(folder: Path) -> None:
            require([*self.tools, *["onnxscript"] * (form == "onnx")], f"exporting {self.name}", exporter)
            recipe = self._recipe(context)
            step = self.options.phase and f" ({self.options.phase}, context {self.options.seq})"
            context.say(f"Exporting {self.name}{step or ''} to {words}; later runs will reuse it.")
            write = export.export_onnx if form == "onnx" else export.export_program
            context.task(write, exporter)(recipe=recipe, target=str(folder / file))

        entry = self.build_once(form, self.reference_key(context) | key, build)
        size = sum((entry / name).stat().st_size for name in entry.hashes)
        return ModelFile(entry / file, cache.key_hash(entry.hashes), size)

    def _recipe(self, context: Context) -> Json:
        """The argument of the functions in export.py."""
        shapes = self._sizes_of_a_row.shapes
        return asdict(self._entry) | {
            "weights": self._weights_folder(context),
            "phase": self.options.phase,
            "inputs": self.signature.names,
            "rows": [[p.dtype, shapes[p.name][1:]] for p in self.signature.parameters],
        }

    def _weights_folder(self, context: Context) -> str:
        weights, hub = self._weights, self._entry.hub
        if not (hub and weights.revision):
            return str(weights.folder or self._seeded(context).folder)
        if self._folder is None:
            from compare.model.hub import download  # the client is slow to import

            context.say(f"Fetching {hub}.")
            self._folder = context.task(download)(repository=hub, revision=weights.revision)
            remember_download(hub, self._entry.revision, weights.revision)
        return self._folder

    def _weights_hash(self, context: Context) -> str:
        """Seeded weights go by their contents, since another version of a library may draw others."""
        if self._weights.are_seeded:
            return "seeded@" + cache.key_hash(self._seeded(context).hashes)
        return self._weights.identity

    @property
    def _architecture(self) -> Json:
        entry = self._entry
        head = {"architecture": entry.architecture} if entry.architecture else {}
        return {"model_type": entry.model_type, "config": entry.config, **head}

    def _seeded(self, context: Context) -> cache.Entry:
        def build(folder: Path) -> None:
            context.say(f"Making seeded weights for {self.name}; later runs will reuse them.")
            context.task(export.write_seeded_weights, self.helper)(**self._architecture, target=str(folder))

        return self.build_once("weights", self._architecture | {"recipe": _RECIPE}, build)


def _add_weights(identity: str, folder: Path, run_files: RunFiles) -> None:
    from compare.model import hub

    run_files.add(identity, folder, hub.model_files(folder))


def needs_timm(entry: CatalogueEntry) -> bool:
    """Itself, or as a detector's backbone, which is timm's unless its config says otherwise."""
    config = entry.config
    backbone = config.get("backbone_config")
    if isinstance(backbone, dict):
        return backbone.get("model_type") == "timm_backbone"
    return entry.model_type == "timm_wrapper" or bool(
        config.get("backbone") and config.get("use_timm_backbone", True)
    )


def _signature(entry: CatalogueEntry, options: ModelOptions) -> Signature:
    rows = {PIXELS: ("float32", [entry.config.get("num_channels", 3), *entry.image_size])}
    rows |= entry.takes["rows"] if entry.takes else {}
    image = rows[PIXELS][1][-2:]
    defaults = dict(zip(("height", "width"), image, strict=False))
    if entry.seq:
        defaults["seq"] = min(entry.seq, entry.longest_seq or entry.seq)
    has_two_lengths = "input_ids" in entry.inputs and (options.inputs or "decoder_seq" in options.dims)

    def parameter(name: str) -> Parameter:
        if name not in rows:
            length = "decoder_seq" if name == DECODER_IDS and has_two_lengths else "seq"
            return Parameter(name, "int64", ["batch", length])
        dtype, sizes = rows[name]
        row: list[Dimension] = list(sizes)
        if len(sizes) > 1 and sizes[-2:] == image:
            row[-2:] = "height", "width"
        elif len(sizes) == 1 and not options.inputs and defaults.setdefault("samples", sizes[0]) == sizes[0]:
            row = ["samples"]  # of sound
        return Parameter(name, dtype, ["batch", *row])

    return Signature(entry.name, [parameter(n) for n in entry.inputs if options.mask or n != MASK], defaults)
