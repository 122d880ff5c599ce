"""A model as the parent sees it, and the problem that it poses to a back end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from compare import cache
from compare.errors import Unsupported
from compare.measure.context import Context
from compare.model.calibration import Calibration
from compare.model.files import ModelFile
from compare.model.signature import Signature
from compare.records import Case, Cell, Json
from compare.worker.model_check import OutputCheck, OutputPair
from compare.worker.model_runner import ModelConfig

# A search is guided by some samples, and what it finds is judged on the others.
JudgedOn = Literal["all", "searched", "held-out"]


@dataclass(frozen=True)
class ModelOptions:
    """The flags that say which form of a model is meant."""

    seq: int | None = None
    random_weights: bool = False
    mask: bool = True
    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, list[int]] = field(default_factory=dict)
    inputs: Sequence[Path] = ()
    text: Path | None = None
    tokenizer: str | None = None
    outputs: Sequence[str] = ()  # to compare; empty for all
    check_every_row: bool = False
    phase: str | None = None  # of a language model; `seq` is then its context

    @property
    def data_files(self) -> list[Path]:
        return [self.text] if self.text else list(self.inputs)


@dataclass(frozen=True)
class Inputs:
    """The timed inputs of one case, as an .npz of arrays by input name, in the model's order."""

    path: Path
    shapes: dict[str, list[int]]
    dtypes: dict[str, str]


@dataclass(frozen=True)
class References:
    """What a side's outputs are judged by. Empty under `check=off`."""

    checks: list[OutputCheck] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # of the reference's outputs
    random: list[int] = field(default_factory=list)  # those that differ from one call to the next


class Model(ABC):
    """Constructing one is quick, and raises InputError for what is wrong with it. The rest may take long."""

    name: str
    signature: Signature
    output_names: list[str]  # empty where only the export knows them
    label_outputs: Collection[str] = ()  # those that its graph shows to be labels
    # Other than fp32 for a file that is already converted or quantized, which then runs as it is.
    stored_precision = "fp32"
    has_program = False

    @property
    @abstractmethod
    def identity(self) -> str:
        """Tells these weights from any others, so that no run is resumed with different ones."""

    @abstractmethod
    def case_traits(self, batch: int | None) -> tuple[dict[str, Cell], list[str]]:
        """The columns of the case at this batch size (None: not given), and further words for its name."""

    @abstractmethod
    def onnx(self, context: Context) -> ModelFile:
        """The portable ONNX file, from which each back end derives its own form."""

    def program(self, context: Context) -> ModelFile:
        """The model as saved by torch.export."""
        raise Unsupported(f"{self.name} has no PyTorch form; give a catalogue model or a .pt2 file")

    @abstractmethod
    def inputs(self, case: Case, context: Context) -> Inputs: ...

    @abstractmethod
    def references(self, case: Case, context: Context) -> References: ...

    def find_output_names(self, context: Context) -> list[str]:
        """Empty where the outputs have no names."""
        return self.output_names

    def notes(self, context: Context) -> list[str]:
        return []

    def facts(self, context: Context) -> Json:
        return {}


@dataclass(frozen=True)
class ModelProblem:
    """What a model back end builds its job from."""

    model: Model  # the case's own, or this side's `model=`
    case: Case
    precision: str  # the case's, or this side's `precision=`
    inputs: Inputs
    checks: list[OutputCheck]  # empty under `check=off`
    outputs: list[OutputPair] = field(default_factory=list)
    output_count: int = 0
    find_calibration: Callable[[], Calibration] | None = None
    # An empty folder, for a side that a search checks once and never profiles. Its files then stay out of the cache.
    scratch: Path | None = None
    judged_on: JudgedOn = "all"

    def built(self, kind: str, key: Json, build: Callable[[Path], object]) -> cache.Entry:
        """As cache.cached, for a file that is derived for this side."""
        if self.scratch is None:
            return cache.cached(kind, key, build)
        build(self.scratch)
        return cache.Entry(self.scratch, {file.name: "" for file in self.scratch.iterdir()})

    @cached_property
    def calibration(self) -> Calibration:
        """Batches in this side's own input names and types. They are made on first use."""
        if self.find_calibration:
            return self.find_calibration()
        return Calibration([self.inputs.path], int(self.case.columns.get("batch") or 1), 0)

    def runner_config(self, calibrated: bool = False) -> ModelConfig:
        """The part of a job's config that ModelRunner reads. `calibrated` keeps those batches out of the error."""
        checks = list(self.checks)
        leaves_out = self.judged_on == "held-out" or (calibrated and self.judged_on == "all")
        for index in self.calibration.taken if leaves_out and checks else ():
            checks[index] = {**checks[index], "calibrated_on": True}
        return ModelConfig(
            precision=self.precision,
            inputs=str(self.inputs.path),
            checks=checks,
            outputs=self.outputs,
            output_count=self.output_count,
        )
