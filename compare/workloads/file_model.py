"""A model that the user gives as a file."""

from functools import cached_property
from pathlib import Path

from compare.errors import InputError
from compare.measure.context import Context
from compare.store.records import Json
from compare.workloads.fed_model import FedModel
from compare.workloads.files import identify
from compare.workloads.model import ModelFile, ModelOptions


class FileModel(FedModel):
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

    def reference_key(self, context: Context) -> Json:
        return {"file": self.file.hash}

    def facts(self, context: Context) -> Json:
        return {"weights": self.identity}
