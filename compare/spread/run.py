"""A run whose cases go to agents: on this machine's GPUs, or on a Ray cluster."""

import os
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from compare.devices.listing import Device
from compare.errors import InputError
from compare.measure import spec as specs
from compare.measure.registry import backend_for, known_backends
from compare.measure.run import BaseRun, Options, PlannedRun, RunProgress, Say
from compare.measure.run_files import RunFiles
from compare.measure.workload import Workload
from compare.records import Json, RunInfo
from compare.spread.dispatch import Dispatch
from compare.spread.link import Link, LocalLink
from compare.store.run_folder import RunFolder, differences_between


class SpreadRun(BaseRun):
    """Each agent plans the run again for itself, and may measure only if it comes to the same plan."""

    info: RunInfo
    labels: list[str]  # of the sides
    spares: Sequence[Callable[[], Link]] = ()  # each stands in for a connection that is left out

    def __init__(self, workload: Workload[Any], options: Options) -> None:
        self.workload, self.options = workload, options
        self.run_files = RunFiles()
        texts = [*options.backends, *options.added_backends]
        pack_named_files(texts, workload, self.run_files)
        self._order = {
            "workload": f"{type(workload).__module__}:{type(workload).__qualname__}",
            "recipe": workload.recipe(self.run_files, texts),
            "options": vars(replace(options, out=None, resume=False)),
        }

    @abstractmethod
    def connections(self, count: int, folder: RunFolder, say: Say) -> tuple[list[Callable[[], Link]], int]:
        """A way to an agent for each device that `count` cases can use, and how many share one machine."""

    def new_info(self) -> RunInfo:
        return self.info

    def measure(self, folder: RunFolder, progress: RunProgress, say: Say) -> None:
        if left := sum(case.name not in folder.committed for case in self.cases):
            connections, lanes = self.connections(left, folder, say)
            dispatch = Dispatch(self, self.labels, folder, partial(self.set_up, lanes=lanes), progress, say)
            dispatch.run(connections, self.spares)

    def plan_through(self, link: Link, lanes: int = 1) -> Json:
        link.start()
        return link.ask("plan", order=self._order, moved=link.deliver(self.run_files), lanes=lanes)

    def set_up(self, link: Link, lanes: int) -> None:
        theirs = RunInfo(**self.plan_through(link, lanes)["info"])
        if differences := differences_between(self.info, theirs):
            raise InputError(f"{link.name} is unlike the run's first device: {differences}.")
        link.ask("open", log_prefix=f"{link.name}.")


class LocalSpreadRun(SpreadRun):
    def __init__(self, planned: PlannedRun, gpus: Sequence[Device]) -> None:
        super().__init__(planned.workload, planned.options)
        self.cases, self._gpus = planned.cases, gpus
        self.labels, self.uses_gpu = planned.labels, planned.uses_gpu
        self.slots = [gpu.number for gpu in gpus]
        self.info = planned.new_info()

    def connections(self, count: int, folder: RunFolder, say: Say) -> tuple[list[Callable[[], Link]], int]:
        """Even one case is offered to every GPU, since another run may be using some."""
        links: list[Callable[[], Link]] = [partial(LocalLink, gpu.title, gpu.only_this) for gpu in self._gpus]
        return links, min(count, len(links))


def pack_named_files(texts: Sequence[str], workload: Workload[Any], run_files: RunFiles) -> None:
    known = known_backends(workload.kind, workload.backends)
    for text in texts:
        parsers = {**specs.SHARED_KEYS, **backend_for(text, known).keys}
        for key, value in specs.given_keys(text):
            parser = parsers.get(key)
            if parser in (specs.existing_file, specs.file_or_set):
                with suppress(ValueError):  # the name of a set, or a fault that planning reports
                    run_files.add(value, Path(specs.existing_file(value)))
            elif parser is specs.program and os.sep in value and not value.startswith("~"):
                run_files.programs[value] = str(Path(value).absolute())
