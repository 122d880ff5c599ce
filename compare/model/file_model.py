"""A model that the user gives as a file."""

from functools import cached_property
from pathlib import Path

from compare.errors import InputError
from compare.measure.context import Context
from compare.measure.run_files import RunFiles
from compare.model.files import identify
from compare.model.opened_model import OpenedModel
from compare.model.problem import ModelFile, ModelOptions
from compare.records import Json


class FileModel(OpenedModel):
    def __init__(self, path: Path, options: ModelOptions) -> None:
        super().__init__(options)
        for flag, given in (("--random-weights", options.random_weights), ("--no-mask", not options.mask)):
            if given:
                raise InputError(f"{flag} changes an export, and {path} is exported already. Leave it out.")
        self.name = path.stem
        self.path = path
        self.companions: list[Path] = []
        self.repository: tuple[str, str] | None = None  # on the hub, with its revision

    @cached_property
    def file(self) -> ModelFile:
        return identify(self.path, self.companions)

    @property
    def identity(self) -> str:
        return f"{self.path.name}@{self.file.hash}"

    def recipe(self, name: str, run_files: RunFiles) -> Json:
        run_files.add(name, self.path, [self.path, *self.companions])
        return {"file": name, "name": self.name}

    def reference_key(self, context: Context) -> Json:
        return {"file": self.file.hash}

    def own_tokenizer(self) -> tuple[str, str | None] | None:
        """Hub repositories keep it beside the file, or one folder up."""
        if self.repository:
            return self.repository
        folders = self.path.absolute().parents[:2]
        marks = ("tokenizer.json", "tokenizer_config.json")
        return next(((str(f), None) for f in folders if any((f / mark).is_file() for mark in marks)), None)

    def facts(self, context: Context) -> Json:
        return {"weights": self.identity}
