"""A model that the user gives as a file."""

from functools import cached_property
from pathlib import Path

import numpy as np

from compare.errors import InputError
from compare.measure.context import Context
from compare.measure.run_files import RunFiles
from compare.model.files import identify
from compare.model.loaded_model import LoadedModel
from compare.model.problem import ModelFile, ModelOptions, OutputCheck
from compare.records import Json
from compare.worker.model_runner import load_arrays


class FileModel(LoadedModel):
    def __init__(self, path: Path, options: ModelOptions) -> None:
        super().__init__(options)
        for flag, given in (("--random-weights", options.random_weights), ("--no-mask", not options.mask)):
            if given:
                raise InputError(f"{flag} changes an export, and {path} is exported already. Leave it out.")
        self.name = path.stem
        self.path = path
        self.companions: list[Path] = []

    @cached_property
    def file(self) -> ModelFile:
        return identify(self.path, self.companions)

    @property
    def identity(self) -> str:
        return f"{self.path.name}@{self.file.hash}"

    def recipe(self, name: str, run_files: RunFiles) -> Json:
        run_files.add(name, self.path, [self.path, *self.companions])
        return {"file": name}

    def reference_key(self, context: Context) -> Json:
        return {"file": self.file.hash}

    def reference_notes(self, check: OutputCheck) -> list[str]:
        outputs = [output for output in load_arrays(check.reference).values() if output.size]
        if any(np.isnan(output).any() for output in outputs):
            return ["the model itself gives NaN on these inputs (--inputs gives real ones)"]
        if all(output.size > 1 and output.min() == output.max() for output in outputs):
            return ["each reference output is one value repeated, so the output check proves little"]
        return []

    def facts(self, context: Context) -> Json:
        return {"weights": self.identity}
