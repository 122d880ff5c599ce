"""The highest compute rate and bandwidth that a device shows, measured once and cached."""

import json
import os
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from compare.cache import cached
from compare.devices.machine import library_versions
from compare.devices.visibility import VISIBILITY_VARIABLES
from compare.errors import StepFailed, Unsupported
from compare.measure.context import Context, environment_of
from compare.measure.interpreters import lacking
from compare.measure.registry import backend_for
from compare.measure.spec import Spec, threads_of
from compare.ops.registry import workload_of
from compare.plugins import WorkerModule
from compare.records import Json

if TYPE_CHECKING:
    from compare.ops.worker import ceiling_probes
else:
    ceiling_probes = WorkerModule("compare.ops.worker.ceiling_probes")

_METHOD = 1  # raise it when the probes change
_FILE = "ceilings.json"
# The back ends of GEMM and the sizes that they multiply, since no one library is the fastest on every device.
_GPU_PROBES = {"torch": (4096, 8192), "triton": (4096,)}
_CPU_PROBES = {"torch": (256, 768, 1536), "ort": (256, 768, 1536)}


class _Disturbed(Exception):
    """Carries ceilings that are good enough for this run, but not for the cache."""


class Ceilings:
    """Remembers them for a run, failures too, so that a sweep asks once."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Json] = {}

    def of(self, spec: Spec, on_gpu: bool, precision: str | None, context: Context) -> Json:
        """`tflops` and `gbps` on the device of `spec`. Only `gbps` without a precision; empty after a failure."""
        key = environment_of(spec), threads_of(spec, context.machine), on_gpu, precision
        if key not in self._known:
            try:
                self._known[key] = _load(spec, on_gpu, precision, context)
            except (StepFailed, Unsupported) as error:
                context.say(f"The roofline of {spec.label} is left out: {error}")
                self._known[key] = {}
        return self._known[key]


def _load(spec: Spec, on_gpu: bool, precision: str | None, context: Context) -> Json:
    machine, environment = context.machine, {**os.environ, **spec.env}
    if lacking(["torch"], spec):
        raise Unsupported("measuring the ceilings needs torch")
    if on_gpu and not (machine.torch_has_gpu or spec.python):
        raise Unsupported("measuring a GPU's ceilings needs a PyTorch that is built for it")
    threads = threads_of(spec, machine)
    key = {
        "method": _METHOD,
        "machine": machine.describe(),
        "week": date.today().isocalendar()[:2],  # power limits and clocks are not in the rest of the key
        "visible": [environment.get(name) for name in VISIBILITY_VARIABLES],
        "software": spec.python or library_versions(),
        "on_gpu": on_gpu,
        "precision": precision,
        "threads": threads,
    }

    def build(folder: Path) -> None:
        context.say(f"Measuring this device's {precision or 'memory'} ceilings.")
        side = replace(spec, options={"device": "gpu" if on_gpu else "cpu", "threads": threads})
        probes = list(_probes(side, on_gpu, precision, context)) if precision else []
        # On a GPU the sweep's own worker spares a second import of PyTorch, and keeps the compiled kernels.
        measure = context.task(ceiling_probes.measure, spec, in_shared_worker=on_gpu)
        measured = measure(on_gpu=on_gpu, threads=threads, precision=precision, probes=probes)
        if measured.pop("disturbed"):
            raise _Disturbed(measured)
        (folder / _FILE).write_text(json.dumps(measured), encoding="utf-8")

    try:
        return json.loads((cached("ceilings", key, build) / _FILE).read_text(encoding="utf-8"))
    except _Disturbed as error:
        context.say("Other work was using the CPU, so these ceilings may be low, and are not kept.")
        return error.args[0]


def _probes(spec: Spec, on_gpu: bool, precision: str, context: Context) -> "Iterator[ceiling_probes.Probe]":
    gemm = workload_of("gemm")
    for name, sizes in (_GPU_PROBES if on_gpu else _CPU_PROBES).items():
        for size in sizes:
            problem = gemm.problem_type(1, size, size, size, precision)
            with suppress(Unsupported):
                job = backend_for(name, gemm.backends).job(spec, problem, context)
                yield {"runner": job.runner, "config": job.config, "flops": problem.flops}
