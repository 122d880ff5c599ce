"""What every kind of model does alike: from the size flags to a case, its inputs and its reference outputs."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from compare import cache
from compare.errors import InputError, StepFailed
from compare.measure.context import Context
from compare.measure.interpreters import interpreter_with, require
from compare.measure.run_files import RunFiles
from compare.measure.spec import Spec
from compare.model import inputs as input_files
from compare.model.files import identify
from compare.model.given_inputs import read_inputs
from compare.model.inputs import Use
from compare.model.problem import Inputs, Model, ModelOptions, OutputCheck
from compare.model.signature import Shapes, Sizes, shape_text
from compare.records import Case, Cell, Json
from compare.worker.model_runner import Arrays, save_arrays

_INPUT_RECIPE = 1  # raise it when the generated values change


class LoadedModel(Model):
    tools: ClassVar[Sequence[str]] = ()  # the modules that export it and make its references

    def __init__(self, options: ModelOptions) -> None:
        self.options = options
        self.helper: Spec | None = None  # the side whose interpreter has the tools, where ours does not
        self._sizes: dict[int | None, Sizes] = {}  # by the case's batch column
        self._uses: dict[str, dict[str, Use]] = {}  # by case
        self._failures: dict[str, StepFailed] = {}

    @abstractmethod
    def find_uses(self, shapes: Shapes) -> dict[str, Use]: ...

    @abstractmethod
    def write_references(self, jobs: list[tuple[str, str]], rows: list[int] | None, context: Context) -> None:
        """For each (inputs, target), save the outputs of those rows of the inputs."""

    @abstractmethod
    def reference_key(self, context: Context) -> Json: ...

    @abstractmethod
    def recipe(self, name: str, run_files: RunFiles) -> Json:
        """How another machine opens it. `name` is the user's for this model."""

    def find_tools(self, sides: Sequence[Spec]) -> None:
        self.helper = interpreter_with(self.tools, sides)
        self.require_tools()

    def require_tools(self) -> None:
        require(self.tools, f"the model {self.name}", self.helper)

    def loaded_by(self, side: Spec) -> "LoadedModel":
        """The model for a side that loads its PyTorch program."""
        return self

    def pack_for_measuring(self, run_files: RunFiles, context: Context) -> None: ...

    def checked_rows(self, case: Case) -> list[int] | None:
        """All of them: nothing says that a file's rows are independent, and under dynamic quantization they are not."""
        return None

    def least_bytes(self, shapes: Shapes) -> tuple[int, int]:
        """Lower bounds on the size of one call's outputs, and of the values that it holds at once."""
        return 0, 0

    def case_traits(self, batch: int | None) -> tuple[dict[str, Cell], list[str]]:
        options, sizes = self.options, self.resolve(batch)
        input_files.refuse_oversized(self.signature.parameters, sizes.shapes)
        self._sizes[sizes.batch] = sizes
        words = [f"{name}={size}" for name, size in sizes.other_dims.items()]
        words += [f"{name}={shape_text(shape)}" for name, shape in sorted(options.shapes.items())]
        if options.inputs:
            words.append(f"inputs={options.inputs.stem}")
        return {"batch": sizes.batch, "seq": sizes.seq}, words

    def resolve(self, batch: int | None) -> Sizes:
        options = self.options
        shapes = {name: list(array.shape) for name, array in self.given.items()}
        for name, shape in options.shapes.items():
            if shapes.setdefault(name, shape) != shape:
                raise InputError(f"--shape disagrees with {options.inputs} on the input {name!r}. Keep one.")
        return self.signature.resolve(batch, options.seq, options.dims, shapes)

    @cached_property
    def given(self) -> Arrays:
        return read_inputs(self.options.inputs, self.signature) if self.options.inputs else {}

    def shapes(self, case: Case) -> Shapes:
        batch = case.columns.get("batch")
        size = None if batch is None else int(batch)
        return (self._sizes.get(size) or self.resolve(size)).shapes

    def inputs(self, case: Case, context: Context) -> Inputs:
        return input_files.describe(self._input_files(case, context) / input_files.TIMED)

    def checks(self, case: Case, context: Context) -> list[OutputCheck]:
        files, rows = self._input_files(case, context), self.checked_rows(case)
        key = {"model": self.reference_key(context), "inputs": files.hashes}

        def build(folder: Path) -> None:
            self.write_references(
                [(str(files / name), str(folder / name)) for name in files.hashes], rows, context
            )

        references = self.build_once("references", key, build)
        return [
            OutputCheck(Path(name).stem, str(files / name), str(references / name), rows)
            for name in files.hashes
        ]

    def build_once(self, kind: str, key: Json, build: Callable[[Path], object]) -> cache.Entry:
        """As cache.cached, but a failure is remembered too, so that each side does not wait for it anew."""
        name = cache.key_hash([kind, key])
        if name in self._failures:
            raise self._failures[name]
        try:
            return cache.cached(kind, key, build)
        except StepFailed as error:
            self._failures[name] = error
            raise

    def input_notes(self, case: Case) -> list[str]:
        names = [] if self.options.inputs else input_files.guessed(self.signature.parameters, self.uses(case))
        listed = ", ".join(map(repr, names))
        return [f"{listed} set to 1, for lack of known values (--inputs gives real ones)"] if names else []

    def uses(self, case: Case) -> dict[str, Use]:
        if case.name not in self._uses:
            self._uses[case.name] = self.find_uses(self.shapes(case))
        return self._uses[case.name]

    def generation_key(self, case: Case) -> Json:
        return {"uses": {name: asdict(use) for name, use in self.uses(case).items()}}

    def generate(self, case: Case, context: Context) -> Arrays:
        return input_files.generate(self.signature.parameters, self.shapes(case), self.uses(case))

    def _input_files(self, case: Case, context: Context) -> cache.Entry:
        given = self.options.inputs
        key = {
            "recipe": _INPUT_RECIPE,
            "inputs": [(p.name, p.dtype, self.shapes(case)[p.name]) for p in self.signature.parameters],
            "values": identify(given).hash if given else self.generation_key(case),
        }

        def build(folder: Path) -> None:
            if given:
                save_arrays(folder / input_files.TIMED, self.given)
            else:
                input_files.write_inputs(folder, self.generate(case, context))

        return cache.cached("inputs", key, build)
