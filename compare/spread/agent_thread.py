"""One device's share of a spread run: a thread that drives its agent, and reports to the main thread."""

import queue
import threading
import time
from collections.abc import Callable

from compare.spread.agent import Agent, Measured
from compare.spread.link import Connect, Link
from compare.worker.messages import News

_JOIN_S = 60.0


class Ready:
    """The agent has its device to itself."""


Event = tuple["AgentThread", Ready | News | Measured | Exception]


class AgentThread:
    """After `Ready`, it waits for `give`. An exception is its last event."""

    def __init__(
        self, connect: Connect, set_up: Callable[[Link], None], events: "queue.SimpleQueue[Event]"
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
            self._events.put((self, error))

    def _take_a_case(self, link: Link) -> None:
        link.on_news = lambda news: self._events.put((self, news))
        link.ask(Agent.take_turn)
        self._events.put((self, Ready()))
        if (index := self._inbox.get()) is not None:
            self._events.put((self, link.ask(Agent.measure, index)))
        elif not self._stopping:
            link.ask(Agent.rest)
            self._inbox.get()
