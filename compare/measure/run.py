"""A whole run: from a workload and the shared flags to a finished run folder."""

import os
import sys
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from compare import privacy
from compare.cache import key_hash
from compare.devices.device import Device, the_cpu
from compare.devices.machine import Machine, library_versions
from compare.errors import InputError
from compare.files.limits import refuse_too_many
from compare.measure.context import Context
from compare.measure.device_session import DeviceSession
from compare.measure.engine import Engine
from compare.measure.regimes import Rested
from compare.measure.registry import choose_backends, installed, known_backends
from compare.measure.schedule import PATIENCE_S
from compare.measure.workload import Workload
from compare.records import Case, Json, RunInfo
from compare.store.run_folder import RunFolder

RunProgress = Callable[[int, float, str], None]  # a case's index, then as in Engine.measure
Say = Callable[[str], None]
_LONG_RUN_S = 120


@dataclass
class Options:
    """The flags that every measuring command takes."""

    backends: Sequence[str] = ()
    precisions: Sequence[str] = ()
    out: Path | None = None
    budget_s: float | None = None
    timeout_s: float = 1800.0
    tolerance_pct: float = 1.0
    resume: bool = False
    tags: dict[str, str] = field(default_factory=dict)
    only_cases: Sequence[str] = ()
    added_backends: Sequence[str] = ()  # after `backends`, or after the default ones
    regime: str = Rested.regime
    time_wrong: bool = False

    def __post_init__(self) -> None:
        if self.resume and self.out is None:
            raise InputError("--resume needs the folder of the run to finish. Add --out DIR.")


class BaseRun(ABC):
    """Cases that are ready to be measured, here or elsewhere."""

    workload: Workload[Any]
    options: Options
    cases: list[Case]
    labels: list[str]  # of the sides
    uses_gpu: bool
    slots: Sequence[int] = (0,)  # the numbers of the devices that it may use

    @abstractmethod
    def new_info(self) -> RunInfo: ...

    @abstractmethod
    def measure(self, folder: RunFolder, progress: RunProgress, say: Say) -> None:
        """Measure the cases that `folder` lacks."""

    @property
    def positions(self) -> dict[str, int]:
        return {case.name: index for index, case in enumerate(self.cases)}

    def open_folder(self) -> RunFolder:
        if self.options.resume and self.options.out:
            folder = RunFolder.resume(self.options.out, self.new_info())
        else:
            folder = RunFolder.create(self.options.out, self.new_info(), self.workload.name)
        folder.positions = self.positions
        return folder


class PlannedRun(BaseRun):
    """A run on this machine. Building one finds all the bad input that can be found without long work."""

    def __init__(self, workload: Workload[Any], options: Options, machine: Machine | None = None) -> None:
        self.workload = workload
        self.options = options
        self.machine = machine or Machine()
        known = known_backends(workload.kind, workload.backends)
        defaults = [] if options.backends else workload.default_backends(self.machine)
        # Where none is installed, choosing them says what to install.
        texts = [*(options.backends or installed(defaults, known) or defaults), *options.added_backends]
        self.backends = choose_backends(texts, known, self.machine)
        baseline = self.backends[0]
        on_gpu = baseline.backend.uses_gpu(baseline.spec, self.machine)
        self.budget_s = options.budget_s or workload.default_budget_s(on_gpu)
        specs = [side.spec for side in self.backends]
        self.labels = [spec.label for spec in specs]
        cases = workload.cases(list(dict.fromkeys(options.precisions)), specs, on_gpu)
        by_name = {case.name: case for case in cases}
        for name in options.only_cases:
            if name not in by_name:
                raise InputError(f"this command has no case {name!r}. --dry-run lists those that it has.")
        self.cases = [by_name[name] for name in dict.fromkeys(options.only_cases or by_name)]
        refuse_too_many(len(self.cases))
        self.uses_gpu = any(side.backend.uses_gpu(side.spec, self.machine) for side in self.backends)

    @cached_property
    def devices(self) -> list[Device]:
        """That of each side."""
        return [
            self.machine.gpu_at(side.backend.gpu_index(side.spec), {**os.environ, **side.spec.env})
            if side.backend.uses_gpu(side.spec, self.machine)
            else the_cpu()
            for side in self.backends
        ]

    def settings(self) -> Json:
        names = (f"{d.name} x{self.machine.cores}" if d.kind == "cpu" else d.full_name for d in self.devices)
        return {
            "backends": [side.spec.text for side in self.backends],
            **self.workload.settings(),
            "budget_s": self.budget_s,
            "tolerance_pct": self.options.tolerance_pct,
            "case_count": len(self.cases),
            "cases_hash": key_hash([vars(case) for case in self.cases]),
            "hardware": ", ".join(dict.fromkeys(names)),
            **({"regime": self.options.regime} if self.uses_gpu else {}),
        }

    def new_info(self) -> RunInfo:
        return new_run_info(self.settings(), self.machine, self.options.tags)

    def new_session(self, logs: Path, say: Say, log_prefix: str = "") -> DeviceSession:
        context = Context(self.machine, logs, self.options.timeout_s, say, self.devices, log_prefix)
        options, patience_s = self.options, 0.0 if self.options.budget_s else PATIENCE_S
        return DeviceSession(
            Engine(
                self.workload,
                self.backends,
                context,
                self.budget_s,
                options.tolerance_pct,
                options.regime,
                patience_s,
                time_wrong=options.time_wrong,
            )
        )

    def measure(self, folder: RunFolder, progress: RunProgress, say: Say) -> None:
        session, left = self.new_session(folder.logs, say), len(self.cases) - len(folder.committed)
        if (least_s := left * sum(side.backend.least_case_s for side in self.backends)) > _LONG_RUN_S:
            say(
                f"These {left:,} cases take at least {least_s / 60:,.0f} minutes, and their compiling on top."
            )
        try:
            for index, case in enumerate(self.cases):
                if case.name not in folder.committed:
                    session.take_turn()
                    self.workload.case_saved(session.measure(case, folder, partial(progress, index)))
                    progress(index, 1.0, "saved")
        finally:
            session.rest()


def new_run_info(settings: Json, machine: Machine, tags: dict[str, str] | None = None) -> RunInfo:
    return RunInfo(
        id=uuid.uuid4().hex,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        command=["compare", *map(privacy.safe_argument, sys.argv[1:])],
        machine=machine.describe(),
        versions=library_versions(),
        settings=settings,
        tags=tags or {},
    )
