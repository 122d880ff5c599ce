"""What a measuring command gives the engine."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic

from compare.devices.machine import Machine
from compare.errors import InputError
from compare.measure.backend import Problem
from compare.measure.context import Context
from compare.measure.registry import Backends
from compare.measure.run_files import RunFiles
from compare.measure.spec import Spec
from compare.records import Case, CaseResult, Json
from compare.store.record_sink import RecordSink

if TYPE_CHECKING:
    from compare.measure.engine import Engine, Progress


class Workload(ABC, Generic[Problem]):
    """A list of cases, and the problem that each back end is handed for one of them."""

    kind: ClassVar[str]
    backends: ClassVar[Backends]
    # True for models: each side gets several fresh processes for every case. False for ops: the sides share one
    # long-lived worker, unless their `python=` or `env.` differ.
    fresh_processes: ClassVar[bool]
    # True where lossy is not broken: a candidate may then have twice the error of a baseline of its precision.
    judge_against_baseline: ClassVar[bool] = False

    name: str  # for the default run folder

    @abstractmethod
    def default_backends(self, machine: Machine) -> list[str]:
        """The best set of `-b` flags that this machine can run."""

    @abstractmethod
    def default_budget_s(self, on_gpu: bool) -> float: ...

    @abstractmethod
    def cases(self, precisions: Sequence[str], specs: Sequence[Spec], on_gpu: bool) -> list[Case]:
        """`precisions` is empty when the user named none. Raise InputError here for all that can be foreseen."""

    @abstractmethod
    def problem(self, case: Case, spec: Spec, context: Context) -> Problem:
        """What the back end of `spec` builds its job from."""

    @abstractmethod
    def error_floor(self, case: Case, precision: str) -> float:
        """The relative error up to which an output is always right."""

    def side_precision(self, case: Case, spec: Spec) -> str:
        return spec.precision or str(case.columns.get("precision", ""))

    def settings(self) -> Json:
        """What else a resumed run must repeat, for run.json. Asked after `cases`."""
        return {}

    def measure_case(
        self, engine: "Engine", case: Case, folder: RecordSink, progress: "Progress"
    ) -> CaseResult:
        """Everything that one case does on the device, up to its commit."""
        return engine.measure(case, folder, progress)

    def case_saved(self, result: CaseResult) -> None:
        """Called once the case is in the run folder."""

    def recipe(self, run_files: RunFiles, backends: Sequence[str]) -> Mapping[str, Any]:
        """What `from_recipe` needs in another process, which may not see this machine's files.

        A subclass declares its own TypedDict, here and as the type of `from_recipe`'s argument.
        """
        raise InputError(f"{self.name} cannot be spread. Leave out --mp, --devices and --ray.")

    @classmethod
    def from_recipe(cls, recipe: Any, machine: Machine) -> "Workload[Any]":
        raise NotImplementedError

    def pack_for_measuring(self, run_files: RunFiles, context: Context) -> None:
        """Add what is slow to get and is not needed to list the cases, for machines that may have no network."""

    def found_in_planning(self) -> Mapping[str, Any]:
        """What `cases` found out, for the `adopt_planning` of a twin that cannot plan on its own machine."""
        return {}

    def adopt_planning(self, found: Any) -> None: ...

    def annotate(self, result: CaseResult, context: Context) -> None:
        """Add the case's notes and facts, after its jobs are planned and before anything is timed."""
