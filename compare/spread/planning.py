"""Chooses the kind of run that a placement needs."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from compare.devices.machine import Machine
from compare.errors import InputError
from compare.measure.run import BaseRun, Options, PlannedRun, Say
from compare.measure.workload import Workload
from compare.spread.placement import Placement, why_not_spreadable
from compare.spread.ray_run import RayRun
from compare.spread.run import LocalSpreadRun


def place_run(workload: Workload[Any], options: Options, placement: Placement, say: Say) -> BaseRun:
    if placement.ray is not None:
        if placement.numbers:
            raise InputError(
                "--devices names GPUs of this machine, and Ray chooses its own. Use --mp N with --ray."
            )
        return RayRun(workload, options, placement.ray, placement.most)
    if not placement.is_asked_for:
        return PlannedRun(workload, options)
    machine = Machine()
    gpus, remark = placement.local_gpus(machine)
    # The first visible GPU may be of another kind than those named.
    with _variables(gpus[0].only_this if placement.numbers else {}):
        planned = PlannedRun(workload, options, machine)
        if not planned.uses_gpu:
            gpus, remark = [], "These back ends run on the CPU, which times one case at a time."
        elif obstacle := why_not_spreadable(planned):
            if placement.numbers:
                raise InputError(f"{obstacle} Remove that key, or --devices.")
            gpus, remark = [], obstacle
        elif len(gpus) > 1 and any(device.kind == "cpu" for device in planned.devices):
            gpus, remark = gpus[:1], "One back end runs on the CPU, which times one case at a time."
        if remark:
            say(remark)
        return LocalSpreadRun(planned, gpus) if len(gpus) > 1 or (gpus and placement.numbers) else planned


@contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)
