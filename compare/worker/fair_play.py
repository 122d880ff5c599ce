"""Calls a user's function on torch tensors so that it cannot pass for faster than it is. Worker side."""

import math
import threading
import time
import warnings
from collections.abc import Callable

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from compare.errors import StepFailed
from compare.worker.buffers import Buffers, Snapshot, are_same
from compare.worker.gpu_torch import capture

Call = Callable[[], object]

_THREADS_S = 1.0  # how long the threads that a call starts are waited for
_HEAD_START_CYCLES = 2_000_000  # about a millisecond
# A function remembers if it is this many times quicker on values that it has seen, in every one of the trials.
_REMEMBERED, _TRIALS = 3, 10
_LEFT_RUNNING = "it left work running on another stream or thread when it returned"


class Foul(Exception):
    """What makes a function wrong, whatever its output."""


def finished_output(call: Call, on_gpu: bool) -> object:
    """A copy of what the call returns, as it is at the moment when a timer would stop."""
    threads = set(threading.enumerate())
    if on_gpu:  # so that the copy is queued right behind the call, and not as late as Python is
        torch.cuda._sleep(_HEAD_START_CYCLES)
    returned = call()
    at_once = tree_map_only(torch.Tensor, torch.clone, returned)
    deadline = time.perf_counter() + _THREADS_S
    for thread in set(threading.enumerate()) - threads:
        thread.join(max(deadline - time.perf_counter(), 0))
    if on_gpu:
        torch.cuda.synchronize()
    if not all(map(are_same, _tensors(returned), _tensors(at_once))):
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


def require_no_memory(call: Call, inputs: Buffers, on_gpu: bool) -> None:
    """One that looks its answers up by the inputs' values is right on any of them. Only its time gives it away."""
    old, fresh_s, seen_s = Snapshot(inputs), math.inf, list[float]()

    def timed(seed: int) -> float:
        old.write_fresh(seed)
        wait()
        started = time.perf_counter()
        call()
        wait()
        return time.perf_counter() - started

    wait = torch.cuda.synchronize if on_gpu else lambda: None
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


def _tensors(returned: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(returned) if isinstance(leaf, torch.Tensor)]
