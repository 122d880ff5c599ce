"""The parent's line to one agent."""

import contextlib
import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import psutil

from compare.errors import StepFailed
from compare.files.scratch import ScratchFolder
from compare.measure.run_files import RunFiles
from compare.measure.worker_process import Worker
from compare.records import Json

_ENDING_S = 30.0  # a process that used a GPU is slow to end


class Link(ABC):
    """Used by one thread; `cut` alone may come from another. A lost agent raises StepFailed."""

    name: str  # of its device, for messages and log files

    @abstractmethod
    def send(self, method: str, arguments: Json) -> None: ...

    @abstractmethod
    def next_message(self) -> Json: ...

    @abstractmethod
    def start(self) -> None:
        """May wait for a device. Afterwards `name` is final."""

    @abstractmethod
    def deliver(self, run_files: RunFiles) -> dict[str, str]:
        """Bring the files to the agent's machine, and return its `Machine.moved`."""

    @abstractmethod
    def cut(self) -> None:
        """End the agent and its workers. Whoever waits for it gets StepFailed."""

    @abstractmethod
    def close(self) -> None:
        """End the agent, and give back all that it held."""

    def ask(self, method: str, on_news: Callable[[Json], None] = lambda _: None, /, **arguments: Any) -> Any:
        self.send(method, arguments)
        while "news" in (message := self.next_message()):
            on_news(message["news"])
        return message["value"]


class LocalLink(Link):
    """An agent on this machine. `env` hides all GPUs but its own."""

    def __init__(self, name: str, env: Mapping[str, str]) -> None:
        self.name = name
        self._folder = ScratchFolder()
        log = self._folder.path / "agent.log"
        # No time limit: the agent sets one on each step of its own workers.
        self._worker = Worker(log, math.inf, env=env, service="compare.spread.agent:Agent")

    def start(self) -> None:
        pass

    def deliver(self, run_files: RunFiles) -> dict[str, str]:
        return run_files.in_place()

    def send(self, method: str, arguments: Json) -> None:
        self._worker.send(method, **arguments)

    def next_message(self) -> Json:
        try:
            return self._worker.next_message()
        except StepFailed as error:  # its log does not outlive it
            raise StepFailed(
                re.sub(r"; see \S+/agent\.log", "", str(error)).replace("its worker", "its agent")
            ) from None

    def cut(self) -> None:
        descendants = []
        with contextlib.suppress(psutil.Error):
            descendants = (
                psutil.Process(self._worker.pid).children(recursive=True) if self._worker.alive else []
            )
        # Its workers go first: the agent's end frees the device's lock.
        self._worker.pause()
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        _wait_until_ended(descendants)
        self._worker.kill()

    def close(self) -> None:
        self.cut()
        self._worker.close()
        self._folder.close()


def _wait_until_ended(processes: list[psutil.Process]) -> None:
    """psutil's own wait would sit out its time on a zombie that nobody reaps."""
    deadline = time.monotonic() + _ENDING_S
    for process in processes:
        with contextlib.suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)
