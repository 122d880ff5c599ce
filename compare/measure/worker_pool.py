"""Puts the sides of a case into worker processes, as many at once as cores and memory allow."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from compare.files import memory
from compare.measure.context import SHARED_LOG, Context, WorkerKey, close_all, shared_key
from compare.measure.side import Side, SideMethod
from compare.measure.worker_process import Worker
from compare.worker.serve import Requests

_RUNTIME_BYTES = 500 << 20  # a worker before it loads anything
_LOAD_PEAK = 4  # a runtime's peak while loading, in sizes of the file
_HEADROOM = 1.25  # the next side may need more than the largest so far


class WorkerPool:
    """`fresh`: new processes for this case. Otherwise long-lived ones, shared by all unless `alone`."""

    def __init__(self, context: Context, sides: list[Side], fresh: bool, alone: bool) -> None:
        self._context = context
        self._all = sides
        self._fresh = fresh
        self._shared = not (fresh or alone)
        self._process = 0
        self._loaded: dict[tuple[Side, int], Worker] = {}
        # The sides do not fit together, so each is loaded for its turn and releases everything after it.
        self.taking_turns = False

    @property
    def sides(self) -> list[Side]:
        return [side for side in self._all if side.ok]

    @property
    def in_one_process(self) -> bool:
        return self._shared and len(set(map(worker_key, self.sides))) == 1

    def start(self, processes: int, warm_up: Callable[[Side], None]) -> None:
        """Load and prepare the first process of each side, one at a time wherever timing could be involved."""
        one_set_bytes = sum(_RUNTIME_BYTES + _LOAD_PEAK * side.job.load_bytes for side in self.sides)
        at_once = self._context.machine.cases_at_once
        spare_cores = self._context.machine.cores >= at_once * processes * len(self.sides)
        if (
            self._fresh
            and spare_cores
            and at_once * processes * one_set_bytes < memory.free_memory_bytes() / 2
        ):
            self._load([(side, process) for side in self.sides for process in range(processes)])
        elif self._fresh and at_once * one_set_bytes < memory.free_memory_bytes():
            self._load([(side, 0) for side in self.sides])
        for side in self.sides:
            if self._fresh and not self.taking_turns and self._is_short_of_memory():
                self._start_taking_turns()
            self._start_side(side, warm_up)
            if not side.ok and self._ran_out_of_memory_beside_others(side):
                self._start_taking_turns()
                side.measurement.status = "ok"
                side.measurement.notes.pop(0)
                self._start_side(side, warm_up)

    def replace_processes(self) -> None:
        """Replace every side's process with a fresh one. What they tuned is cached, so they load together."""
        self._unload([key for key in self._loaded if key[1] == self._process])
        self._process += 1
        if not self.taking_turns:
            self._load([(side, self._process) for side in self.sides])
            for side in self.sides:
                side.worker = self._loaded[side, self._process]
            # On a CPU they would share its cores, and the first call's time would say more of that than of them.
            self.ask_all(Requests.prepare, at_once=self._context.uses_gpu)
            for side in self.sides:
                with side.guarded(), self.turn(side):
                    side.ask(Requests.warm_up, is_unused=True, keeps_calls=True)

    def ask_all(self, method: SideMethod[[], object], at_once: bool = True) -> None:
        """An untimed request to every side, at once where each has a process of its own."""
        sides = [side for side in self._all if side.is_active]
        if not (self._fresh and at_once):
            for side in sides:
                with side.guarded():
                    side.ask(method)
                if self._fresh:
                    side.worker.pause()
            return
        for side in sides:
            side.send(method)
        for side in sides:
            with side.guarded():
                side.worker.next_message()
            side.worker.pause()

    @contextmanager
    def turn(self, side: Side, profiling: bool = False) -> Iterator[None]:
        """Inside, `side` is warm and the only one that runs. Failures are the caller's to guard."""
        try:
            if self.taking_turns:
                self._start_loading(side, self._process).next_message()
                side.ask(Requests.prepare)
                side.ask(Requests.start_profiling if profiling else Requests.warm_up)
            yield
        finally:
            self._rest(side)

    def close(self) -> None:
        self._unload(list(self._loaded))

    def _start_side(self, side: Side, warm_up: Callable[[Side], None]) -> None:
        self._load([(side, 0)])
        if side.ok:
            side.worker = self._loaded[side, 0]
            with side.guarded():
                side.measurement.facts |= vars(side.ask(Requests.prepare))
                warm_up(side)
                side.host_bytes = side.worker.memory_bytes()
        if side.ok:
            self._rest(side)
        else:
            self._unload([key for key in self._loaded if key[0] is side])

    def _rest(self, side: Side) -> None:
        if self.taking_turns:
            self._unload([(side, self._process)])
        elif not self.in_one_process:
            side.worker.pause()

    def _load(self, wanted: list[tuple[Side, int]]) -> None:
        loading = []
        for side, process in wanted:
            if (side, process) not in self._loaded:
                with side.guarded():
                    loading.append((side, self._start_loading(side, process)))
        for side, worker in loading:
            side.worker = worker
            with side.guarded():
                worker.next_message()
            if self._fresh:
                worker.pause()

    def _start_loading(self, side: Side, process: int) -> Worker:
        spec = side.spec
        if not self._shared:
            worker = self._context.worker(("side", spec.label, process), spec.label, spec)
        else:
            worker = self._context.worker(worker_key(side), SHARED_LOG, spec)
            side.shares_worker = [worker_key(other) for other in self.sides].count(worker_key(side)) > 1
        side.worker = self._loaded[side, process] = worker
        side.send(Requests.load, side.job.runner, side.job.config)
        return worker

    def _unload(self, keys: list[tuple[Side, int]]) -> None:
        loaded = [(key[0], self._loaded.pop(key)) for key in keys if key in self._loaded]
        if not self._shared:
            close_all(worker for _, worker in loaded)
            return
        for side, worker in loaded:
            if worker.alive:
                with side.guarded():
                    worker.ask(Requests.unload, side.spec.label)
                if not self.in_one_process:
                    worker.pause()

    def _is_short_of_memory(self) -> bool:
        """Whether one more side as large as the largest so far would not fit."""
        if _HEADROOM * max(side.host_bytes for side in self._all) > memory.free_memory_bytes():
            return True
        on_device = [side.device_memory for side in self.sides if side.device_memory]
        return bool(on_device) and _HEADROOM * max(held for held, _ in on_device) > on_device[-1][1]

    def _ran_out_of_memory_beside_others(self, side: Side) -> bool:
        if not self._fresh or self.taking_turns or side.measurement.status != "failed" or not self._loaded:
            return False
        reason = side.measurement.notes[0].lower()
        return any(
            sign in reason
            for sign in ("out of memory", "lack of memory", "memoryerror", "bad_alloc", "allocate")
        )

    def _start_taking_turns(self) -> None:
        self.taking_turns = True
        self._unload(list(self._loaded))


def worker_key(side: Side) -> WorkerKey:
    """Sides with the same key share a long-lived worker."""
    return shared_key(side.spec, side.spec.label if side.job.own_worker else None)
