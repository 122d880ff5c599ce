"""A run whose cases go to agents: on this machine's GPUs, or on a Ray cluster."""

import os
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from compare.devices.device import Device
from compare.errors import InputError
from compare.measure import spec as specs
from compare.measure.registry import backend_for, known_backends
from compare.measure.run import BaseRun, Options, PlannedRun, RunProgress, Say
from compare.measure.run_files import RunFiles
from compare.measure.workload import Workload
from compare.plugins import entry_of
from compare.records import RunInfo
from compare.spread.agent import Agent, Order, Plan
from compare.spread.dispatch import Dispatch
from compare.spread.link import Connect, Link, LocalLink
from compare.store.run_folder import RunFolder, differences_between


class SpreadRun(BaseRun):
    """Each agent plans the run again for itself, and may measure only if it comes to the same plan."""

    info: RunInfo
    spares: Sequence[Connect] = ()  # each stands in for a connection that is left out

    def __init__(self, workload: Workload[Any], options: Options) -> None:
        self.workload, self.options = workload, options
        self.run_files = RunFiles()
        texts = [*options.backends, *options.added_backends]
        add_named_files(texts, workload, self.run_files)
        recipe = workload.recipe(self.run_files, texts)
        self._order = Order(entry_of(type(workload)), recipe, replace(options, out=None, resume=False))

    @abstractmethod
    def connections(self, count: int, folder: RunFolder, say: Say) -> tuple[list[Connect], int]:
        """A way to an agent for each device that `count` cases can use, and how many share one machine."""

    def new_info(self) -> RunInfo:
        return self.info

    def measure(self, folder: RunFolder, progress: RunProgress, say: Say) -> None:
        if left := sum(case.name not in folder.committed for case in self.cases):
            connections, at_once = self.connections(left, folder, say)
            dispatch = Dispatch(self, folder, partial(self.set_up, at_once=at_once), progress, say)
            dispatch.run(connections, self.spares)

    def plan_through(self, link: Link, at_once: int = 1) -> Plan:
        return link.ask(Agent.plan, self._order, link.start(self.run_files), at_once)

    def set_up(self, link: Link, at_once: int) -> None:
        theirs = self.plan_through(link, at_once).info
        if differences := differences_between(self.info, theirs):
            raise InputError(f"{link.name} is unlike the run's first device: {differences}.")
        link.ask(Agent.open, log_prefix=f"{link.name}.")


class LocalSpreadRun(SpreadRun):
    def __init__(self, planned: PlannedRun, gpus: Sequence[Device]) -> None:
        super().__init__(planned.workload, planned.options)
        self.cases, self._gpus = planned.cases, gpus
        self.labels, self.uses_gpu = planned.labels, planned.uses_gpu
        self.slots = [gpu.number for gpu in gpus]
        self.info = planned.new_info()

    def connections(self, count: int, folder: RunFolder, say: Say) -> tuple[list[Connect], int]:
        """Even one case is offered to every GPU, since another run may be using some."""
        links: list[Connect] = [partial(LocalLink, gpu.title, gpu.only_this) for gpu in self._gpus]
        return links, min(count, len(links))


def add_named_files(texts: Sequence[str], workload: Workload[Any], run_files: RunFiles) -> None:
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
