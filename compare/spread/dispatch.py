"""Hands each case to the next free device, and sees to it that it is recorded once."""

import contextlib
import queue
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from pathlib import Path

from compare.errors import InputError, StepFailed, naming_file
from compare.measure.run import BaseRun, RunProgress, Say
from compare.records import CaseResult, Measurement
from compare.spread.agent import Measured
from compare.spread.agent_thread import AgentThread, Event, Ready
from compare.spread.link import Connect, Link
from compare.store.run_folder import RunFolder
from compare.store.run_reader import assemble
from compare.worker.messages import News

MAX_LOSSES = 3  # of devices under one case, which may be what kills them
MAX_STRIKES = 2  # cases that failed altogether on one device and then ran on another
_STARTING_S = 300.0  # for so long, a case that failed waits for a device that has yet to start
_QUIET_S = 15.0  # starting the agents takes less


class Dispatch:
    """All of this runs on the main thread, the only one that writes the run folder."""

    def __init__(
        self, run: BaseRun, folder: RunFolder, set_up: Callable[[Link], None], progress: RunProgress, say: Say
    ) -> None:
        self._run, self._folder, self._set_up, self._progress, self._say = run, folder, set_up, progress, say
        self._waiting = deque(i for i, case in enumerate(run.cases) if case.name not in folder.committed)
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._started: list[AgentThread] = []
        self._agents: list[AgentThread] = []  # those still with us
        self._resting: list[AgentThread] = []
        self._in_hand: dict[AgentThread, int] = {}
        self._lost_on: dict[int, list[str]] = defaultdict(list)
        self._failed_on: dict[int, AgentThread] = {}
        self._strikes: Counter[AgentThread] = Counter()
        self._said: set[str] = set()
        self._deserted_since = time.monotonic()

    def run(self, connections: Sequence[Connect], spares: Sequence[Connect]) -> None:
        self._spares = list(spares)
        try:
            for connect in connections:
                self._add_agent(connect)
            while self._waiting or self._in_hand:
                self._handle(self._next_event())
        except (KeyboardInterrupt, InputError):
            self._save_what_has_arrived()
            raise
        finally:
            for agent in self._started:
                agent.stop()
            for agent in self._started:
                agent.join()

    def _add_agent(self, connect: Connect) -> None:
        agent = AgentThread(connect, self._set_up, self._events)
        self._started.append(agent)
        self._agents.append(agent)

    def _handle(self, event: Event) -> None:
        match event:
            case agent, _ if agent not in self._agents:
                pass
            case agent, Ready():
                self._on_ready(agent)
            case agent, News() as news:
                self._on_news(agent, news)
            case agent, Measured() as measured:
                self._on_measured(agent, measured)
            case agent, Exception() as error:
                self._on_lost(agent, error)

    def _next_event(self) -> Event:
        """A device that has started bounds its own steps. One that Ray has yet to find does not."""
        limit_s, has_said = self._run.options.timeout_s, False
        while True:
            with contextlib.suppress(queue.Empty):
                return self._events.get(timeout=1)
            if self._waiting:
                self._wake_all()  # the device that one is holding back for may never start
            if any(agent.has_started for agent in self._agents):
                self._deserted_since = time.monotonic()
            elif time.monotonic() - self._deserted_since > limit_s:
                raise StepFailed(f"no device was ready within {limit_s:g} s. Free one, or raise --timeout.")
            elif time.monotonic() - self._deserted_since > _QUIET_S and not has_said:
                self._say(f"No device is ready yet. Waiting for one, for up to {limit_s:g} s in all.")
                has_said = True

    def _on_ready(self, agent: AgentThread) -> None:
        has_company = any(
            other.has_started or time.monotonic() - other.created < _STARTING_S
            for other in self._agents
            if other is not agent
        )
        index = next(
            (i for i in self._waiting if self._failed_on.get(i) is not agent or not has_company), None
        )
        if index is None:
            self._resting.append(agent)
        else:
            self._waiting.remove(index)
            self._in_hand[agent] = index
        agent.give(index)

    def _on_news(self, agent: AgentThread, news: News) -> None:
        if news.share is not None:
            self._progress(self._in_hand[agent], min(news.share, 0.99), news.text)
        elif news.text not in self._said:  # every device has the same to say about one model
            self._said.add(news.text)
            self._say(f"{agent.name}: {news.text}")

    def _on_measured(self, agent: AgentThread, measured: Measured) -> None:
        index, records = self._in_hand.pop(agent), measured.records
        self._append_logs(measured.logs)
        result = assemble(records[-1], records[:-1])
        # A broken GPU fails every case at once, and would swallow the whole queue.
        if _failed_altogether(result) and index not in self._failed_on and len(self._agents) > 1:
            self._failed_on[index] = agent
            self._requeue(index)
            return
        self._folder.adopt(records)
        self._saved(index, result)
        suspect = self._failed_on.get(index)
        if suspect in self._agents and suspect is not agent and not _failed_altogether(result):
            self._strikes[suspect] += 1
            if self._strikes[suspect] == MAX_STRIKES:
                self._drop(suspect, "cases that failed there run elsewhere")

    def _on_lost(self, agent: AgentThread, error: Exception) -> None:
        index = self._in_hand.get(agent)
        if index is None and self._spares:
            self._add_agent(self._spares.pop())
        if isinstance(error, InputError) and (index is not None or self._agents == [agent]):
            raise error
        if index is not None and not isinstance(error, OSError):  # a full disk is not the case's fault
            self._lost_on[index].append(agent.name)
            self._add_agent(agent.connect)
        if self._agents == [agent]:
            last = StepFailed(f"no device is left. {agent.name}: {error}")
            raise error if isinstance(error, OSError) else last
        self._drop(agent, str(error))

    def _drop(self, agent: AgentThread, reason: str) -> None:
        agent.stop()
        self._agents.remove(agent)
        self._say(f"{'Lost' if agent.has_started else 'Leaving out'} {agent.name}: {reason.rstrip('.')}.")
        index = self._in_hand.pop(agent, None)
        self._wake_all()  # one of them may have been holding back for this one
        if index is None:
            return
        if len(self._lost_on[index]) < MAX_LOSSES:
            self._say(f"{self._run.cases[index].name} will be measured again.")
            self._requeue(index)
        else:
            self._give_up(index, reason)

    def _requeue(self, index: int) -> None:
        self._waiting.appendleft(index)
        self._progress(index, 0.0, "waiting for another device")
        self._wake_all()

    def _wake_all(self) -> None:
        while self._resting:
            self._resting.pop().give(None)

    def _give_up(self, index: int, reason: str) -> None:
        note = f"{MAX_LOSSES} devices were lost under this case ({', '.join(self._lost_on[index])}): {reason}"
        result = CaseResult(
            self._run.cases[index], [Measurement(label, "failed", notes=[note]) for label in self._run.labels]
        )
        self._folder.save(result)
        self._saved(index, result)

    def _saved(self, index: int, result: CaseResult) -> None:
        self._run.workload.case_saved(result)
        self._progress(index, 1.0, "saved")

    def _save_what_has_arrived(self) -> None:
        while not self._events.empty():
            agent, measured = self._events.get()
            if isinstance(measured, Measured) and agent in self._in_hand:
                self._on_measured(agent, measured)

    def _append_logs(self, logs: dict[str, str]) -> None:
        for name, text in logs.items():
            path = self._folder.logs / Path(name).name
            with naming_file(path), path.open("a", encoding="utf-8") as file:
                file.write(text)


def _failed_altogether(result: CaseResult) -> bool:
    """A time-out is left out, as it would only be waited for twice."""
    statuses = {measurement.status for measurement in result.measurements}
    return bool(statuses & {"failed", "wrong"}) and "ok" not in statuses
