"""The parent's half of a back end or op provider. It imports no runtime; its Runner does, in a worker."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

from compare.backends.spec import KeyParser, Spec
from compare.measure.context import Context
from compare.measure.machine import Machine
from compare.store.records import Json

Problem = TypeVar("Problem")


@dataclass
class Job:
    """All that a worker needs to build one Runner."""

    runner: str  # "package.module:Class"
    config: Json  # the argument of its constructor
    notes: list[str] = field(default_factory=list)
    facts: Json = field(default_factory=dict)
    load_bytes: int = 0  # roughly what it reads into memory, so that the engine knows how many fit at once
    # For an op provider that cannot share a process: its idle threads spin, or it changes a process-wide setting.
    own_worker: bool = False
    error_floor: float | None = (
        None  # replaces the workload's, where its output type is coarser than the case's
    )


class Backend(ABC, Generic[Problem]):
    """Turns a spec and a workload's problem into a Job."""

    presets: ClassVar[Sequence[str]] = ()  # the first is the default
    keys: ClassVar[Mapping[str, KeyParser]] = {}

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
