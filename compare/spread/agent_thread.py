"""One device's share of a spread run: a thread that drives its agent, and reports to the main thread."""

import queue
import threading
import time
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from compare.spread.link import Link

_JOIN_S = 60.0


class Event(NamedTuple):
    kind: Literal["ready", "news", "done", "lost"]
    lane: "AgentThread"
    detail: Any = None  # the news, the agent's answer, or the error


class AgentThread:
    """After `ready`, it waits for `give`. It asks for a case only once it has the device to itself."""

    def __init__(
        self, connect: Callable[[], Link], set_up: Callable[[Link], None], events: "queue.SimpleQueue[Event]"
    ) -> None:
        self.connect = connect
        self.created = time.monotonic()
        self.has_started = False
        self._set_up, self._events = set_up, events
        self._link: Link | None = None
        self._inbox: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self._stopping = False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    @property
    def name(self) -> str:
        return self._link.name if self._link else "a device"

    def give(self, index: int | None) -> None:
        """None sends it to rest, and a second None wakes it."""
        self._inbox.put(index)

    def stop(self) -> None:
        self._stopping = True
        self._inbox.put(None)
        if self._link:
            self._link.cut()

    def join(self) -> None:
        self._thread.join(_JOIN_S)

    def _work(self) -> None:
        try:
            link = self._link = self.connect()
            try:
                if not self._stopping:
                    self._set_up(link)
                    self.has_started = True
                while not self._stopping:
                    self._take_a_case(link)
            finally:
                link.close()
        except Exception as error:
            self._events.put(Event("lost", self, error))

    def _take_a_case(self, link: Link) -> None:
        def pass_on(news: object) -> None:
            self._events.put(Event("news", self, news))

        link.ask("take_turn", pass_on)
        self._events.put(Event("ready", self))
        if (index := self._inbox.get()) is not None:
            self._events.put(Event("done", self, link.ask("measure", pass_on, index=index)))
        elif not self._stopping:
            link.ask("rest")
            self._inbox.get()
