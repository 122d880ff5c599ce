"""What workloads and back ends may ask of the engine while they plan a case."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

from compare.devices.device import Device
from compare.devices.machine import Machine
from compare.devices.sensors import Sensors, sensors_of
from compare.measure.spec import Spec
from compare.measure.worker_process import Worker
from compare.plugins import entry_of
from compare.worker.messages import Arguments, Reply
from compare.worker.serve import Requests

WorkerKey = tuple[Hashable, ...]
SHARED_LOG = "providers"


class Context:
    """Owns every worker of a run, so that `close` leaves none behind."""

    def __init__(
        self,
        machine: Machine,
        logs: Path,
        timeout_s: float,
        say: Callable[[str], None],
        devices: Sequence[Device] = (),
        log_prefix: str = "",
    ) -> None:
        self.machine = machine
        self.logs = logs.absolute()
        self.timeout_s = timeout_s
        self.say = say  # announces a step that will take a while
        self.devices = devices  # that of each side of the run
        self._log_prefix = log_prefix
        self._workers: dict[WorkerKey, Worker] = {}

    def task(
        self, function: Callable[Arguments, Reply], spec: Spec | None = None, in_shared_worker: bool = False
    ) -> Callable[Arguments, Reply]:
        """`function`, to be run in a helper process as `call` does, with its types checked. It takes keywords only."""
        call = self._call_in_shared_worker if in_shared_worker else self.call
        return cast(Callable[Arguments, Reply], partial(call, entry_of(function), spec))

    def call(self, entry: str, spec: Spec | None = None, /, **arguments: Any) -> Any:
        """Run the function `entry` in a helper process, under the interpreter and environment of `spec`.

        Arguments and result are JSON. The helper lives until timing starts, so it may keep what it loaded.
        """
        worker = self.worker(("helper", environment_of(spec)), "prepare", spec)
        return worker.ask(Requests.call, entry, arguments)

    def _call_in_shared_worker(self, entry: str, spec: Spec | None, /, **arguments: Any) -> Any:
        return self.worker(shared_key(spec), SHARED_LOG, spec).ask(Requests.call, entry, arguments)

    def worker(self, key: WorkerKey, log_name: str, spec: Spec | None) -> Worker:
        """The live worker known by `key`, started if there is none."""
        if key not in self._workers or not self._workers[key].alive:
            python, env = environment_of(spec)
            who = "Preparing" if key[0] == "helper" else log_name
            self._workers[key] = Worker(
                self.log_file(log_name),
                self.timeout_s,
                python,
                dict(env),
                tell_slow=lambda news: self.say(f"{who}: {news}."),
            )
        return self._workers[key]

    @property
    def uses_gpu(self) -> bool:
        return any(device.kind != "cpu" for device in self.devices)

    @property
    def pids(self) -> set[int]:
        return {worker.pid for worker in self._workers.values() if worker.alive}

    @cached_property
    def sensors(self) -> dict[str, Sensors]:
        """Of each GPU in use, by its id."""
        found = {}
        for device in dict.fromkeys(self.devices):
            try:
                if sensors := sensors_of(device):
                    found[device.id] = sensors
            except (OSError, ImportError) as error:
                self.say(f"Throttling and other processes on {device.title} will go unnoticed: {error}.")
        return found

    def log_file(self, name: str) -> Path:
        return self.logs / (re.sub(r"[^A-Za-z0-9._=-]+", "_", self._log_prefix + name)[:120] + ".log")

    def close_helpers(self) -> None:
        close_all(worker for key, worker in self._workers.items() if key[0] == "helper")

    def close(self) -> None:
        close_all(self._workers.values())
        self._workers.clear()


def close_all(workers: Iterable[Worker]) -> None:
    """All are killed before any is waited for: a process that used a GPU is slow to end."""
    ending = list(workers)
    for worker in ending:
        worker.kill()
    for worker in ending:
        worker.close()


def shared_key(spec: Spec | None, owner: str | None = None) -> WorkerKey:
    """Of the long-lived worker that an op's sides share, or that the side labelled `owner` has to itself."""
    return "shared", environment_of(spec), owner


def environment_of(spec: Spec | None) -> tuple[str | None, tuple[tuple[str, str], ...]]:
    return (spec.python, tuple(sorted(spec.env.items()))) if spec else (None, ())
