"""Calls a user's function on torch tensors so that it cannot pass for faster than it is. Worker side."""

import math
import threading
import time
import warnings
from abc import abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from compare.errors import StepFailed
from compare.worker.buffers import Array, Buffers, Snapshot, are_same, changed_inputs, copy_of
from compare.worker.gpu_torch import capture
from compare.worker.judge import LOST, merged
from compare.worker.runner import Check, Runner

Call = Callable[[], object]

_ARRAYS = (torch.Tensor, np.ndarray)
_THREADS_S = 1.0  # how long the threads that a call starts are waited for
_HEAD_START_CYCLES = 2_000_000  # about a millisecond
# A function remembers if it is this many times quicker on values that it has seen, in every one of the trials.
_REMEMBERED, _TRIALS = 3, 10
_LEFT_RUNNING = "it left work running on another stream or thread when it returned"


class Foul(Exception):
    """What makes a function wrong, whatever its output."""


class WatchedRunner(Runner):
    """Checks a function that it trusts with nothing, before timing and after."""

    calls: list[Call]  # the first is checked
    on_gpu: bool
    as_made: Snapshot  # of its inputs, from before any call

    @abstractmethod
    def buffers(self) -> Buffers:
        """The inputs that get fresh values."""

    @abstractmethod
    def judge_call(self, call: Call, is_fresh: bool) -> Check:
        """`is_fresh`: the buffers hold what `write_fresh` wrote for seed 0."""

    def write_fresh(self, old: Snapshot, seed: int) -> None:
        old.write_fresh(seed)

    def check(self) -> Check:
        try:
            self.run(0)  # compiles, tunes, and starts any threads that stay
            if self.on_gpu:  # a stray stream would write to memory that the snapshots are given next
                torch.cuda.synchronize()
            check = self._watched(self.calls[0], is_fresh=False)
            check = changed_inputs(self.as_made) or check
            if self.timer == "graph" and not _is_lost(check) and _is_lost(self._on_fresh_values()):
                # Found now, because a graph that holds none of the work cannot even be timed.
                raise Foul("it remembers its answer, or works on another stream: a replay is wrong")
            return check
        except Foul as foul:
            return Check(fault=str(foul))
        finally:
            self.as_made.restore()

    def recheck(self) -> Check:
        try:
            check = changed_inputs(self.as_made) or merged([self._on_timed_values(), self._on_fresh_values()])
            if self.timer != "graph" and not check.fault:
                self._require_no_memory()
        except Foul as foul:
            return Check(fault=str(foul))
        return check

    def _timed_call(self) -> Call:
        return captured(self.calls[0]) if self.timer == "graph" else self.calls[0]

    def _on_timed_values(self) -> Check:
        """The second of two calls in a row: one that idles while it is being timed is right at any other moment."""
        call = self._timed_call()
        return self._watched(lambda: (call(), call())[1], is_fresh=False)

    def _on_fresh_values(self) -> Check:
        call = self._timed_call()
        old = Snapshot(self.buffers())
        try:
            self.write_fresh(old, 0)
            return self._watched(call, is_fresh=True)
        finally:
            old.restore()

    def _watched(self, call: Call, is_fresh: bool) -> Check:
        before = Snapshot(self.buffers())
        check = self.judge_call(partial(finished_output, call, self.on_gpu), is_fresh)
        return changed_inputs(before) or check

    def _require_no_memory(self) -> None:
        """One that looks its answers up by the inputs' values is right on any. Only its time gives it away."""
        old, fresh_s, seen_s = Snapshot(self.buffers()), math.inf, list[float]()
        wait = torch.cuda.synchronize if self.on_gpu else lambda: None

        def timed(seed: int) -> float:
            self.write_fresh(old, seed)
            wait()
            started = time.perf_counter()
            self.calls[0]()
            wait()
            return time.perf_counter() - started

        try:
            for trial in range(1, _TRIALS + 1):
                fresh_s = min(fresh_s, timed(trial))
                seen_s.append(timed(trial))
                if trial > 1 and fresh_s < _REMEMBERED * min(seen_s):
                    return
        finally:
            old.restore()
        raise Foul(
            f"it remembers its answers: it is {fresh_s / min(seen_s):.1f} times slower on values that are new"
        )


def finished_output(call: Call, on_gpu: bool) -> object:
    """A copy of what the call returns, as it is at the moment when a timer would stop."""
    threads = set(threading.enumerate())
    if on_gpu:  # so that the copy is queued right behind the call, and not as late as Python is
        torch.cuda._sleep(_HEAD_START_CYCLES)
    returned = call()
    at_once = tree_map_only(_ARRAYS, copy_of, returned)
    deadline = time.perf_counter() + _THREADS_S
    for thread in set(threading.enumerate()) - threads:
        thread.join(max(deadline - time.perf_counter(), 0))
    if on_gpu:
        torch.cuda.synchronize()
    if not all(map(are_same, _arrays(returned), _arrays(at_once))):
        raise Foul(_LEFT_RUNNING)
    return at_once


def captured(call: Call) -> Call:
    """The call as the graph timer makes it: what a function does in Python, or on a stream of its own, is not in it."""
    returned: list[object] = []
    try:
        with warnings.catch_warnings(
            action="ignore"
        ):  # of an empty graph, which the check is about to report
            graph = capture(lambda _: returned.append(call()), calls=1)
    except RuntimeError as error:
        if "unjoined" in str(error).lower():
            raise Foul(_LEFT_RUNNING) from error
        raise StepFailed(
            f"it cannot be captured in a graph, as when it waits for the GPU: {str(error).splitlines()[0]}. "
            "Add timer=events."
        ) from error

    def replay() -> object:
        graph.replay()
        return returned[-1]

    return replay


def _is_lost(check: Check) -> bool:
    return bool(check.fault) or (check.rel_error or 0) > LOST


def _arrays(returned: object) -> list[Array]:
    return [leaf for leaf in tree_leaves(returned) if isinstance(leaf, _ARRAYS)]
