"""The parent's half of a back end. It imports no runtime; its Runner does, in a worker."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from compare.devices.machine import Machine
from compare.errors import Unsupported
from compare.measure.context import Context
from compare.measure.spec import KeyParser, Spec
from compare.plugins import entry_of
from compare.records import Json
from compare.worker.runner import Runner

Problem = TypeVar("Problem")
Config = TypeVar("Config", bound=Mapping[str, Any])


@dataclass
class Job:
    """All that a worker needs to build one Runner."""

    runner: str  # "package.module:Class"
    config: Mapping[str, Any]  # the argument of its constructor
    notes: list[str] = field(default_factory=list)
    facts: Json = field(default_factory=dict)
    load_bytes: int = 0  # roughly what it reads into memory, so that the engine knows how many fit at once
    # For an op's back end that cannot share a process: its idle threads spin, or it changes a process-wide setting.
    own_worker: bool = False
    # Replaces the workload's, where its output type is coarser than the case's.
    error_floor: float | None = None
    # For a spec with `keep-float=`: a source node for each node that it lowers, by which that can be kept.
    lowered: Sequence[str] = ()
    cold_build_s: float | None = None  # where another program has built it already

    @classmethod
    def of(cls, runner: Callable[[Config], Runner], config: Config) -> "Job":
        """mypy checks that the runner exists, and that `config` is the TypedDict that it takes."""
        return cls(entry_of(runner), config)


@dataclass(frozen=True)
class Shipment:
    """How production loads the files that a back end wrote."""

    # Python that defines `load()`, which returns a function from numpy arrays by name to a list of outputs.
    # `HERE` is the folder of the files.
    loader: str
    needs: str  # what must be installed, in words
    environment: Mapping[str, str] = field(default_factory=dict)  # beside the spec's own `env.`
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class SearchOptions:
    """What `compare choose` tries. Each is a change to a `-b` flag: `[:preset][,key=value]...`."""

    starts: Sequence[str] = ("",)  # all are tried; the first is the back end as it comes
    refinements: Sequence[
        Sequence[str]
    ] = ()  # tried on the starts that come near the best; each lists alternatives


def fewer_threads(machine: Machine) -> list[str]:
    counts = {machine.cores // 2, machine.cores // 4, 1} - {0, machine.cores}
    return [f",threads={count}" for count in sorted(counts, reverse=True)]


def in_precisions(*precisions: str, keys: str = "") -> list[str]:
    return [f"{keys},precision={precision}" for precision in precisions]


class Backend(ABC, Generic[Problem]):
    """Turns a spec and a workload's problem into a Job."""

    presets: ClassVar[Sequence[str]] = ()  # the first is the default
    keys: ClassVar[Mapping[str, KeyParser]] = {}
    runtimes: ClassVar[Sequence[str]] = ()  # the modules that its worker needs, and that a user may lack
    first_build_s: ClassVar[float] = 0.0  # how long it may take to build its kernels, on its first use
    least_case_s: ClassVar[float] = 0.0  # what a case takes it whatever the budget
    loads_programs: ClassVar[bool] = False  # it runs a model's PyTorch program, and not its ONNX file

    # Whether its runner takes our inputs and hands back outputs. If not, no reference is made for it.
    checks_outputs: ClassVar[bool] = True

    def default_sides(self, machine: Machine, has_program: bool) -> list[str]:
        """The `-b` flags of the default comparison of a model, where this back end is the machine's best."""
        return []

    def search_options(self, spec: Spec, machine: Machine) -> SearchOptions:
        """For a model. Whatever the user's `spec` sets stays as it is."""
        return SearchOptions(refinements=[[f":{preset}" for preset in self.presets[1:]]])

    def validate(self, spec: Spec, all_specs: Sequence[Spec], machine: Machine) -> None:
        """Raise InputError for what cannot work on this machine. Runs before any long work."""

    def uses_gpu(self, spec: Spec, machine: Machine) -> bool:
        """The baseline's answer chooses the default precision."""
        return False

    def gpu_index(self, spec: Spec) -> int:
        """Which of the visible GPUs it uses."""
        return 0

    @abstractmethod
    def job(self, spec: Spec, problem: Problem, context: Context) -> Job:
        """May build and cache files through `context.call`. Raise Unsupported to be `skipped`."""

    def ship(self, spec: Spec, problem: Problem, context: Context, folder: Path) -> Shipment:
        """Write what its job runs into the empty `folder`, in a form that needs nothing of compare."""
        raise Unsupported(f"the back end {spec.name} does not say what production loads")


def torch_may_use_gpu(spec: Spec, machine: Machine) -> bool:
    """Under `python=`, only the worker can tell what its PyTorch was built for."""
    return machine.has_gpu if spec.python else machine.torch_has_gpu
