"""The parent's line to one agent."""

import contextlib
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Concatenate

import psutil

from compare.measure.run_files import RunFiles
from compare.measure.worker_process import Worker
from compare.spread.agent import Agent
from compare.worker.messages import Arguments, Message, News, Reply, Request, reply_in, request_for

_ENDING_S = 30.0  # a process that used a GPU is slow to end


class Link(ABC):
    """Used by one thread; `cut` alone may come from another. A lost agent raises StepFailed."""

    name: str  # of its device, for messages and log files
    on_news: Callable[[News], None] | None = None

    @abstractmethod
    def send(self, request: Request) -> None: ...

    @abstractmethod
    def next_message(self) -> Message: ...

    @abstractmethod
    def start(self, run_files: RunFiles) -> dict[str, str]:
        """Wait for a device, bring the files there and return its `Machine.moved`. Afterwards `name` is final."""

    @abstractmethod
    def cut(self) -> None:
        """End the agent and its workers. Whoever waits for it gets StepFailed."""

    @abstractmethod
    def close(self) -> None:
        """End the agent, and give back all that it held."""

    def ask(
        self,
        method: Callable[Concatenate[Agent, Arguments], Reply],
        /,
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Reply:
        self.send(request_for(method, args, kwargs))
        while "news" in (message := self.next_message()):
            if self.on_news:
                self.on_news(News(**message["news"]))
        return reply_in(message, method)


Connect = Callable[[], Link]


class LocalLink(Link):
    """An agent on this machine. `env` hides all GPUs but its own."""

    def __init__(self, name: str, env: Mapping[str, str]) -> None:
        self.name = name
        # No time limit: the agent sets one on each step of its own workers.
        self._worker = Worker(None, math.inf, env=env, service=Agent)

    def start(self, run_files: RunFiles) -> dict[str, str]:
        return run_files.in_place()

    def send(self, request: Request) -> None:
        self._worker.send(request)

    def next_message(self) -> Message:
        return self._worker.next_message()

    def cut(self) -> None:
        if not self._worker.alive:
            return
        descendants = []
        with contextlib.suppress(psutil.Error):
            descendants = psutil.Process(self._worker.pid).children(recursive=True)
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


def _wait_until_ended(processes: list[psutil.Process]) -> None:
    """psutil's own wait would sit out its time on a zombie that nobody reaps."""
    deadline = time.monotonic() + _ENDING_S
    for process in processes:
        with contextlib.suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)
