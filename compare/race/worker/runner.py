"""Runs one function of a race, and takes the reference from the first. Worker side."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from compare.errors import StepFailed
from compare.race.config import RaceConfig, Reference
from compare.race.worker.packing import unpack
from compare.race.worker.values import FreshValues, buffers_of, outputs_in, precision_of
from compare.records import Kernel
from compare.worker.buffers import Buffers, Snapshot
from compare.worker.fair_play import Call, Foul, WatchedRunner, finished_output
from compare.worker.gpu_profile import profile_kernels
from compare.worker.model_check import OutputCheck, OutputPair, Tally, WrongOutput
from compare.worker.model_runner import Arrays, load_arrays, save_arrays
from compare.worker.runner import Check, Description

_WHOLE = OutputCheck(name="timed", inputs="", reference="", rows=None, first_row=0, samples=1)


class RaceRunner(WatchedRunner):
    config: RaceConfig

    def __init__(self, config: RaceConfig) -> None:
        super().__init__(config)
        self.timer, self.on_gpu = config["timer"], config["gpu"] is not None
        self._folder = Path(config["folder"])
        torch.set_grad_enabled(False)
        torch.set_num_threads(config["threads"])
        if config["gpu"] is not None:
            torch.cuda.set_device(config["gpu"])
            torch.backends.cudnn.allow_tf32 = False  # fp32 means fp32, as on every other side of ours
        function: Callable[..., Any] = unpack(self._folder / f"{config['position']}.pt")
        (positional, named), fresh = unpack(self._folder / "inputs.pt")
        self.calls = [partial(function, *positional, **named)]
        self._buffers = buffers_of((positional, named))
        self._fresh = FreshValues(self._buffers, config["freshness"], buffers_of(fresh) if fresh else ())
        self.as_made = Snapshot(self._buffers)

    def prepare(self) -> None:
        """The first call compiles and tunes, if anything does."""
        self.time_first_call()
        if not self.on_gpu and torch.cuda.is_initialized() and torch.cuda.max_memory_allocated():
            raise StepFailed("it uses a GPU, which is not timed for inputs on the CPU. Move them to the GPU.")

    def run(self, copy: int) -> None:
        self.calls[0]()

    def wait(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()

    def buffers(self) -> Buffers:
        return self._buffers

    def write_fresh(self, old: Snapshot, seed: int) -> None:
        old.restore()
        self._fresh.write(seed)

    def judge_call(self, call: Call, is_fresh: bool) -> Check:
        started = time.perf_counter()
        returned = call()
        call_s = time.perf_counter() - started
        check = _judged(outputs_in(returned)[0], load_arrays(_reference_file(self.config, is_fresh)))
        check.call_s = call_s
        return check

    def settled_output(self, is_fresh: bool) -> object:
        """Whether it plays fair is for its own check to say."""
        returned: list[object] = []
        self.as_made.restore()
        if is_fresh:
            self._fresh.write(0)
        with suppress(Foul):
            finished_output(lambda: returned.append(self.calls[0]()), self.on_gpu)
        return returned[0]

    def profile(self, calls: int) -> list[Kernel]:
        return profile_kernels(self.run, calls) if self.on_gpu else []

    def describe(self) -> Description:
        versions = {"torch": str(torch.__version__), "numpy": np.__version__}
        return Description(facts={"versions": versions, "threads": torch.get_num_threads()})

    def device_name(self) -> str:
        return torch.cuda.get_device_name() if self.on_gpu else super().device_name()

    def device_memory(self) -> tuple[int, int] | None:
        return (torch.cuda.memory_reserved(), torch.cuda.mem_get_info()[0]) if self.on_gpu else None


def save_reference(config: RaceConfig, is_fresh: bool) -> Reference:
    """That of the given values comes first."""
    runner = RaceRunner(config)
    returned = runner.settled_output(is_fresh)
    arrays, others = outputs_in(returned)
    save_arrays(_reference_file(config, is_fresh), arrays)
    other = (
        load_arrays(_reference_file(config, False))
        if is_fresh
        else outputs_in(runner.settled_output(False))[0]
    )
    check = _judged(other, arrays)
    distance = math.inf if check.fault else max(check.rel_error or 0.0, check.needs)
    return Reference(outputs=len(arrays), others=others, precision=precision_of(returned), distance=distance)


def _reference_file(config: RaceConfig, is_fresh: bool) -> Path:
    return Path(config["folder"], "fresh.npz" if is_fresh else "given.npz")


def _judged(outputs: Arrays, references: Arrays) -> Check:
    if len(outputs) != len(references):
        return Check(fault=f"it gave {len(outputs)} outputs, not {len(references)}")
    if outputs.keys() == references.keys():
        outputs = {name: outputs[name] for name in references}
    tally = Tally(
        [
            OutputPair(name=name, reference=at, position=at, is_random=False)
            for at, name in enumerate(references)
        ]
    )
    try:
        tally.add(_WHOLE, {}, list(outputs.values()), list(references.values()))
    except WrongOutput as fault:
        return Check(fault=str(fault))
    return tally.result()
