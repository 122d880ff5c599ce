"""A whole run: from a workload and the shared flags to a finished run folder."""

import sys
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from compare import privacy
from compare.backends.registry import Contender, choose_contenders, known_backends
from compare.cache import key_hash
from compare.errors import InputError
from compare.measure.context import Context
from compare.measure.engine import Engine
from compare.measure.machine import Machine, library_versions
from compare.measure.workload import Workload
from compare.store.records import Case, Json, RunInfo
from compare.store.run_folder import RunFolder

MAX_CASES = 100_000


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


class PlannedRun:
    """Building one finds all the bad input that can be found without long work."""

    def __init__(self, workload: Workload[Any], options: Options) -> None:
        if options.resume and options.out is None:
            raise InputError("--resume needs the folder of the run to finish. Add --out DIR.")
        self.workload = workload
        self.options = options
        self.machine = Machine()
        known = known_backends(workload.kind, workload.backends)
        texts = options.backends or workload.default_backends(self.machine)
        self.contenders: list[Contender] = choose_contenders(texts, known, self.machine)
        baseline = self.contenders[0]
        on_gpu = baseline.backend.uses_gpu(baseline.spec, self.machine)
        self.budget_s = options.budget_s or workload.default_budget_s(on_gpu)
        specs = [contender.spec for contender in self.contenders]
        cases = workload.cases(list(dict.fromkeys(options.precisions)), specs, on_gpu)
        by_name = {case.name: case for case in cases}
        for name in options.only_cases:
            if name not in by_name:
                raise InputError(f"this command has no case {name!r}. --dry-run lists those that it has.")
        self.cases: list[Case] = [by_name[name] for name in dict.fromkeys(options.only_cases or by_name)]
        refuse_too_many(len(self.cases))

    def open_folder(self) -> RunFolder:
        settings = {
            "backends": [contender.spec.text for contender in self.contenders],
            **self.workload.settings(),
            "budget_s": self.budget_s,
            "tolerance_pct": self.options.tolerance_pct,
            "case_count": len(self.cases),
            "cases_hash": key_hash([vars(case) for case in self.cases]),
        }
        info = new_run_info(settings, self.machine, self.options.tags)
        if self.options.resume and self.options.out:
            return RunFolder.resume(self.options.out, info)
        return RunFolder.create(self.options.out, info, self.workload.name)

    def measure(
        self, folder: RunFolder, progress: Callable[[int, float, str], None], say: Callable[[str], None]
    ) -> None:
        """Measure the cases that `folder` lacks. `progress` gets the case's index, then as in Engine.measure."""
        context = Context(self.machine, folder.logs, self.options.timeout_s, say)
        engine = Engine(self.workload, self.contenders, context, self.budget_s, self.options.tolerance_pct)
        try:
            for index, case in enumerate(self.cases):
                if case.name not in folder.committed:
                    result = self.workload.measure_case(engine, case, folder, partial(progress, index))
                    self.workload.case_saved(result)
        finally:
            context.close()


def refuse_too_many(count: int) -> None:
    """Sweeps also ask before they build their cases, which for a mistyped grid would take all the memory."""
    if count > MAX_CASES:
        raise InputError(f"{count:,} cases are more than the limit of {MAX_CASES:,}. Split the run.")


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
