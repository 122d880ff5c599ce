"""A model of the transformers library: its weights, exports and references, each built once and cached."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from compare import cache
from compare.errors import InputError
from compare.measure.context import Context
from compare.measure.machine import library_version
from compare.store.records import Case, Cell, Json
from compare.workloads import inputs as input_files
from compare.workloads.catalogue import CatalogueEntry
from compare.workloads.model import Inputs, Model, ModelFile, ModelOptions, OutputCheck

# Raise it when the exported graph changes. Library versions are left out of the ONNX file's key on purpose: a new
# export alone can move the time, so the file must outlive upgrades for results to stay comparable.
_RECIPE = 1
_TASKS = "compare.workloads.export"


class TransformersModel(Model):
    def __init__(self, entry: CatalogueEntry, options: ModelOptions) -> None:
        self.name = entry.name
        self._entry = entry
        self._options = options
        self._seq = options.seq or entry.seq
        self._input_names = [name for name in entry.inputs if options.mask or name != input_files.MASK]
        self._weights: Json | None = None
        longest = entry.config["max_position_embeddings"]
        if self._seq > longest:
            raise InputError(f"{self.name} has positions for {longest} tokens, not {self._seq}. Lower --seq.")

    def case_traits(self, batch: int | None) -> tuple[dict[str, Cell], list[str]]:
        words = [] if self._options.mask else ["no-mask"]
        if self._options.random_weights and self._entry.hub:
            words.append("random-weights")
        return {"batch": batch or 1, "seq": self._seq}, words

    def onnx(self, context: Context) -> ModelFile:
        return self._export("onnx", "model.onnx", "ONNX", {}, context)

    def program(self, context: Context) -> ModelFile:
        return self._export(
            "program", "model.pt2", "a PyTorch program", {"torch": library_version("torch")}, context
        )

    def inputs(self, case: Case, context: Context) -> Inputs:
        return input_files.describe(self._input_files(case) / "timed.npz")

    def checks(self, case: Case, context: Context) -> list[OutputCheck]:
        files = self._input_files(case)
        rows = input_files.checked_rows(int(case.columns["batch"] or 1))

        def build(folder: Path) -> None:
            for name in files.hashes:
                arguments = {"inputs": str(files / name), "rows": rows, "target": str(folder / name)}
                context.call(f"{_TASKS}:write_reference", recipe=self._recipe(context), **arguments)

        references = cache.cached("references", {"model": self._key(context), "inputs": files.hashes}, build)
        return [
            OutputCheck(Path(name).stem, str(files / name), str(references / name), rows)
            for name in files.hashes
        ]

    def notes(self, context: Context) -> list[str]:
        weights, hub = self._resolve_weights(context), self._entry.hub
        if "problem" in weights:
            return [
                f"seeded random weights, because {hub} could not be fetched from the hub ({weights['problem']})"
            ]
        return ["seeded random weights"] if hub and self._options.random_weights else []

    def facts(self, context: Context) -> Json:
        return {"weights": self._resolve_weights(context)["id"]}

    def _export(self, form: str, file: str, words: str, key: Json, context: Context) -> ModelFile:
        def build(folder: Path) -> None:
            context.say(f"Exporting {self.name} to {words}; later runs will reuse it.")
            context.call(f"{_TASKS}:export_{form}", recipe=self._recipe(context), target=str(folder / file))

        entry = cache.cached(form, self._key(context) | key, build)
        size = sum((entry / name).stat().st_size for name in entry.hashes)
        return ModelFile(entry / file, cache.key_hash(entry.hashes), size)

    def _input_files(self, case: Case) -> cache.Entry:
        shape, config = (int(case.columns["batch"] or 1), self._seq), self._entry.config
        key = {"recipe": _RECIPE, "names": self._input_names, "shape": shape, "config": config}
        return cache.cached(
            "inputs",
            key,
            lambda folder: input_files.write_text_inputs(folder, self._input_names, shape, config),
        )

    def _key(self, context: Context) -> Json:
        weights = self._resolve_weights(context)["id"]
        return {
            "recipe": _RECIPE,
            "weights": weights,
            "inputs": self._input_names,
            "outputs": self._entry.outputs,
            "seq": self._seq,
        }

    def _recipe(self, context: Context) -> Json:
        """The argument of the functions in export.py."""
        weights = self._resolve_weights(context)
        folder = weights.get("folder")
        if folder is None or not Path(folder).is_dir():
            folder = (
                self._download(context).get("folder")
                if "revision" in weights
                else self._seeded(context).folder
            )
        return asdict(self._entry) | {"weights": str(folder), "inputs": self._input_names, "seq": self._seq}

    def _resolve_weights(self, context: Context) -> Json:
        """{"id"}, with "revision" and "folder" if pretrained, or "problem" if those could not be had."""
        if self._weights is None:
            hub = None if self._options.random_weights else self._entry.hub
            found = self._pinned_download(hub, lambda: self._download(context)) if hub else {}
            if "revision" in found:
                self._weights = found | {"id": f"{hub}@{found['revision']}"}
            else:
                self._weights = found | {"id": "seeded@" + cache.key_hash(self._seeded(context).hashes)}
        return self._weights

    @staticmethod
    def _pinned_download(hub: str, download: Callable[[], Json]) -> Json:
        """The first download is remembered, so that warm runs neither ask the hub nor follow its changes."""
        key, name = {"hub": hub}, "download.json"
        entry = cache.lookup("downloads", key)
        if entry is None:
            found = download()
            if "problem" in found:
                return found
            entry = cache.cached(
                "downloads", key, lambda folder: (folder / name).write_text(json.dumps(found))
            )
        return json.loads((entry / name).read_text())

    def _download(self, context: Context) -> Json:
        context.say(f"Fetching {self._entry.hub}.")
        return context.call("compare.workloads.hub:download", repository=self._entry.hub)

    def _seeded(self, context: Context) -> cache.Entry:
        architecture = {"model_type": self._entry.model_type, "config": self._entry.config}
        return cache.cached(
            "weights",
            architecture | {"recipe": _RECIPE},
            lambda folder: context.call(f"{_TASKS}:write_seeded_weights", **architecture, target=str(folder)),
        )
