"""What every kind of model does alike: from the size flags to a case, its inputs and its reference outputs."""

import json
import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np

from compare import cache
from compare.errors import InputError, StepFailed
from compare.measure.context import Context
from compare.measure.interpreters import interpreter_with, require
from compare.measure.run_files import RunFiles
from compare.measure.spec import Spec
from compare.model import inputs as input_files
from compare.model.calibration import Calibration, from_data
from compare.model.data_set import DataSet, GivenInputs, Sentences
from compare.model.inputs import Use
from compare.model.problem import Inputs, Model, ModelOptions, References
from compare.model.signature import Shapes, Sizes, shape_text
from compare.model.worker.references import About, Jobs
from compare.records import Case, Cell, Json
from compare.worker.model_check import OutputCheck
from compare.worker.model_runner import Arrays, load_arrays, save_arrays

_INPUT_RECIPE = 1  # raise it when the generated values change
_ABOUT = "about.json"
_CALIBRATION_SAMPLES = 8  # when they are generated


class OpenedModel(Model):
    tools: ClassVar[Sequence[str]] = ()  # the modules that export it and make its references
    has_examples: ClassVar[bool] = False  # which stand in for generated inputs, whatever the seed

    def __init__(self, options: ModelOptions) -> None:
        self.options = options
        self.helper: Spec | None = None  # the side whose interpreter has the tools, where ours does not
        self._sizes: dict[int | None, Sizes] = {}  # by the case's batch column
        self._uses: dict[str, dict[str, Use]] = {}  # by case
        self._failures: dict[str, StepFailed] = {}

    @abstractmethod
    def find_uses(self, shapes: Shapes) -> dict[str, Use]: ...

    @abstractmethod
    def write_references(self, jobs: Jobs, context: Context) -> About: ...

    @abstractmethod
    def reference_key(self, context: Context) -> Json: ...

    @abstractmethod
    def recipe(self, name: str, run_files: RunFiles) -> Json:
        """How another machine opens it. `name` is the user's for this model."""

    @abstractmethod
    def own_tokenizer(self) -> tuple[str, str | None] | None:
        """A folder, or a model on the hub and its revision."""

    def find_tools(self, sides: Sequence[Spec]) -> None:
        self.helper = interpreter_with(self.tools, sides)
        self.require_tools()

    def require_tools(self) -> None:
        require(self.tools, f"the model {self.name}", self.helper)

    def loaded_by(self, side: Spec) -> "OpenedModel":
        """The model for a side that loads its PyTorch program."""
        return self

    def pack_for_measuring(self, run_files: RunFiles, context: Context) -> None: ...

    def least_bytes(self, shapes: Shapes) -> tuple[int, int]:
        """Lower bounds on the size of one call's outputs, and of the values that it holds at once."""
        return 0, 0

    @cached_property
    def data(self) -> DataSet | None:
        options = self.options
        if options.text and options.inputs:
            raise InputError("--text and --inputs both give the inputs. Keep one.")
        if options.text:
            return Sentences(options, self.signature, self.own_tokenizer)
        if options.tokenizer:
            raise InputError("--tokenizer is for --text. Add --text FILE, or leave it out.")
        return GivenInputs(options, self.signature) if options.inputs else None

    def case_traits(self, batch: int | None) -> tuple[dict[str, Cell], list[str]]:
        options, sizes = self.options, self.resolve(batch)
        input_files.refuse_oversized(self.signature.parameters, sizes.shapes)
        self._sizes[sizes.batch] = sizes
        words = [f"{name}={size}" for name, size in sizes.other_dims.items()]
        words += [f"{name}={shape_text(shape)}" for name, shape in sorted(options.shapes.items())]
        if self.data:
            self.data.refuse_too_many(sizes.batch)
            words += filter(None, [self.data.word])
        return {"batch": sizes.batch, "seq": sizes.seq}, words

    def resolve(self, batch: int | None) -> Sizes:
        if self.data:
            return self.data.resolve(batch)
        return self.signature.resolve(batch, self.options.seq, self.options.dims, self.options.shapes)

    def sizes(self, case: Case) -> Sizes:
        batch = case.columns.get("batch")
        size = None if batch is None else int(batch)
        return self._sizes.get(size) or self.resolve(size)

    def shapes(self, case: Case) -> Shapes:
        return self.sizes(case).shapes

    def inputs(self, case: Case, context: Context) -> Inputs:
        return input_files.describe(self._input_files(case, context) / input_files.TIMED)

    def fed(self, samples: Path, context: Context) -> Path:
        """What a call takes for this batch of samples."""
        return samples

    def references(self, case: Case, context: Context) -> References:
        files = self._input_files(case, context)
        return self._references([files / name for name in _batch_names(files)], files.hashes, case, context)

    def searched_references(self, case: Case, context: Context) -> References:
        """A search is guided by the batches that calibrate, which leaves the others to judge what it finds."""
        calibration = self.calibration(case, context)
        if calibration.is_generated:
            found = self._references(calibration.batches, calibration.hash, case, context)
            return replace(found, checks=[{**check, "name": "data"} for check in found.checks])
        whole = self.references(case, context)
        return replace(whole, checks=[whole.checks[index] for index in calibration.taken] or whole.checks)

    def _references(
        self, batches: Sequence[Path], content: object, case: Case, context: Context
    ) -> References:
        key = {"model": self.reference_key(context), "inputs": content, "every_row": self.checks_every_row}

        def build(folder: Path) -> None:
            about = self.write_references(
                [(str(batch), str(folder / batch.name)) for batch in batches], context
            )
            (folder / _ABOUT).write_text(json.dumps(about))

        entry = self.build_once("references", key, build)
        about: About = json.loads((entry / _ABOUT).read_text())
        size = self.sizes(case).batch or 1
        total = self.data.samples(size) if self.data else size
        checks = []
        for index, batch in enumerate(batches):
            first = index * size if self.data else 0
            check = OutputCheck(
                name="timed" if index == 0 else "data" if self.data else "padded",
                inputs=str(batch),
                reference=str(entry / batch.name),
                rows=about["rows"].get(batch.name),
                first_row=first,
                samples=min(size, total - first),
            )
            checks.append(check)
        return References(checks, about["names"], about["random"])

    def calibration(self, case: Case, context: Context, for_search: bool = True) -> Calibration:
        """Only a search gets generated samples of its own: other noise may lack a rare token that sets a range."""
        files, size = self._input_files(case, context), self.sizes(case).batch or 1
        batches = [files / name for name in _batch_names(files)]
        if self.data:
            return from_data(batches, size, self.data.samples(size))
        if self.has_examples or not for_search:
            return Calibration(batches, size, 0, is_generated=not self.has_examples)
        count = max(math.ceil(_CALIBRATION_SAMPLES / size), 2)

        def build(folder: Path) -> None:
            for index in range(count):
                arrays = self.generate(case, context, input_files.SEED + 1 + index)
                padded = input_files.with_padding(arrays, index / count / 2) if index % 2 else None
                save_arrays(folder / f"calibration{index}.npz", padded or arrays)

        entry = cache.cached("inputs", {"like": files.folder.name, "calibration": count}, build)
        return Calibration(
            [entry / name for name in sorted(entry.hashes)], count * size, size, is_generated=True
        )

    @property
    def checks_every_row(self) -> bool:
        """However long that takes."""
        return self.options.check_every_row or self.data is not None

    def reference_notes(self, references: References) -> list[str]:
        timed = references.checks[0]
        notes = [f"output {references.names[i]!r} is random, and is not compared" for i in references.random]
        if rows := timed["rows"]:
            notes.append(
                f"{len(rows)} of {timed['samples']} rows are compared, as the reference is slow here "
                "(--check-every-row compares all)"
            )
        outputs = [output for output in load_arrays(timed["reference"]).values() if output.size]
        if any(np.isnan(output).any() for output in outputs):
            notes.append("the model itself gives NaN on these inputs (--inputs gives real ones)")
        elif all(output.size > 1 and output.min() == output.max() for output in outputs):
            notes.append("each reference output is one value repeated, so the output check proves little")
        return notes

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

    def input_notes(self, case: Case, context: Context) -> list[str]:
        if self.data:
            return self.data.notes(self.sizes(case), context)
        names = input_files.guessed(self.signature.parameters, self.uses(case))
        listed = ", ".join(map(repr, names))
        return [f"{listed} set to 1, for lack of known values (--inputs gives real ones)"] if names else []

    def require_known_tokens(self, arrays: Arrays, source: str, uses: Mapping[str, Use]) -> Arrays:
        for name, use in uses.items():
            values = arrays.get(name)
            if (
                values is not None
                and values.size
                and use.indices
                and not 0 <= values.min() <= values.max() < use.indices[1]
            ):
                raise InputError(
                    f"{source}: {name!r} goes from {values.min()} to {values.max()}, but {self.name} takes "
                    f"0 to {use.indices[1] - 1}. Use this model's own tokenizer."
                )
        return arrays

    def uses(self, case: Case) -> dict[str, Use]:
        if case.name not in self._uses:
            self._uses[case.name] = self.find_uses(self.shapes(case))
        return self._uses[case.name]

    def generation_key(self, case: Case) -> Json:
        return {"uses": {name: asdict(use) for name, use in self.uses(case).items()}}

    def generate(self, case: Case, context: Context, seed: int = input_files.SEED) -> Arrays:
        return input_files.generate(self.signature.parameters, self.shapes(case), self.uses(case), seed)

    def _input_files(self, case: Case, context: Context) -> cache.Entry:
        data, sizes = self.data, self.sizes(case)
        key = {
            "recipe": _INPUT_RECIPE,
            "inputs": [(p.name, p.dtype, sizes.shapes[p.name]) for p in self.signature.parameters],
            "values": data.key(sizes, context) if data else self.generation_key(case),
        }

        def build(folder: Path) -> None:
            if data:
                uses = self.uses(case) if self.options.text else {}
                batches = data.batches(sizes, context)
                input_files.write_batches(
                    folder, (self.require_known_tokens(b, "--text", uses) for b in batches)
                )
            else:
                input_files.write_inputs(folder, self.generate(case, context))

        return cache.cached("inputs", key, build)


def _batch_names(files: cache.Entry) -> list[str]:
    return [input_files.TIMED, *(name for name in files.hashes if name != input_files.TIMED)]
