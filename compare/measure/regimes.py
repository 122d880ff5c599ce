"""A GPU has two true speeds, and rounds taken as they come would mix them. docs/method.md gives the reasoning."""

import math
import random
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice

from compare.analysis.metrics import Readings, add_samples
from compare.analysis.statistics import MIN_ROUNDS
from compare.devices.sensors import POWER, Sensors
from compare.devices.watch import power_readings
from compare.measure import schedule
from compare.measure.contention import Turn
from compare.measure.side import Side
from compare.measure.worker_pool import WorkerPool
from compare.records import REGIME_FACT
from compare.worker.serve import Requests

_BURST_S = 0.01  # of a rested round
_REST_SHARES = (1.5, 8.0)  # of the work before a rest: at first, and at most
# A round of longer calls outgrows the burst. The limit then acts in ways too brief for the driver to report.
_LONG_CALL_S, _LONG_CALL_REST_SHARE = _BURST_S / 2, 4.0
_LONGEST_REST_S = 2.0
_RECOVERY_STEP_S = 0.02
_WARM_UP_CALLS = 20  # of a few sides together
_HEAT_S = 0.8
_SUSTAINED_LEAD_S, _SUSTAINED_ROUND_S = 0.15, 0.2  # the clock takes a while to follow a change of load
_MOST_PROFILED_CALLS = 50


class Pacing:
    """Rounds as they come, which is right for a CPU."""

    regime = ""

    def __init__(self) -> None:
        self.held_back: set[Turn] = set()  # the rounds whose clock was not the regime's

    def round_s(self, planned_s: float) -> float:
        return planned_s

    def profiled_calls(self, round_s: float, call_s: float) -> int:
        return schedule.profiled_calls(self.round_s(round_s), call_s)

    def begin(self, side: Side) -> None:
        """After a pause of unknown length."""

    @contextmanager
    def turn(self, side: Side, seconds: float) -> Iterator[None]:
        """Inside, `side` works for about `seconds`."""
        yield

    def time_round(self, side: Side, seconds: float, sensors: Sensors | None, turn: Turn) -> list[float]:
        return side.ask(Requests.round, seconds)


class Rested(Pacing):
    """Short bursts between rests, so that the GPU stays under its power limit and at its boost clock."""

    regime = "rested"
    _never_recovers = False  # as under another process's load, so that waiting is of no use

    def __init__(self) -> None:
        super().__init__()
        self._ready_at, self._rest_share = 0.0, _REST_SHARES[0]

    def round_s(self, planned_s: float) -> float:
        return min(planned_s, _BURST_S)

    def begin(self, side: Side) -> None:
        """The sides have just warmed up, one after another and without rests."""
        self.rest_after(_WARM_UP_CALLS * side.call_s)

    def rest_after(self, busy_s: float, idle_s: float = 0.0) -> None:
        rest_s = min(self._rest_share * busy_s - idle_s, _LONGEST_REST_S)
        self._ready_at = max(self._ready_at, time.perf_counter() + rest_s)

    @contextmanager
    def turn(self, side: Side, seconds: float) -> Iterator[None]:
        if side.call_s > _LONG_CALL_S:
            self._rest_share = max(self._rest_share, _LONG_CALL_REST_SHARE)
        time.sleep(max(self._ready_at - time.perf_counter(), 0))
        started = time.perf_counter()
        yield
        took_s = time.perf_counter() - started
        # The rest of that time went to the host, as in capturing a graph, and the GPU had it off.
        busy_s = min(took_s, 1.25 * seconds + 2 * side.call_s)
        self.rest_after(busy_s, took_s - busy_s)

    def time_round(self, side: Side, seconds: float, sensors: Sensors | None, turn: Turn) -> list[float]:
        """The clock is read back as proof. A round that ends at the power limit lengthens the rests."""
        deadline = time.perf_counter() + _LONGEST_REST_S
        while self._is_limited(side, sensors) and not self._never_recovers:
            time.sleep(_RECOVERY_STEP_S)
            self._never_recovers = time.perf_counter() > deadline
        samples_ms = side.ask(Requests.round, seconds)
        if self._is_limited(side, sensors):
            self.held_back.add(turn)
            self._rest_share = min(1.5 * self._rest_share, _REST_SHARES[1])
        return samples_ms

    def _is_limited(self, side: Side, sensors: Sensors | None) -> bool:
        reading = sensors.clock() if sensors and REGIME_FACT in side.measurement.facts else None
        return reading is not None and reading.held_back_by == POWER


class Sustained(Pacing):
    """Heated first, and each round behind untimed work of the same side, so that it runs at its own limited clock."""

    regime = "sustained"

    def round_s(self, planned_s: float) -> float:
        return _SUSTAINED_ROUND_S

    def profiled_calls(self, round_s: float, call_s: float) -> int:
        return min(math.ceil(_HEAT_S / 2 / call_s), _MOST_PROFILED_CALLS) if call_s else 1

    def begin(self, side: Side) -> None:
        if not side.is_external:
            side.ask(Requests.round, _HEAT_S)

    @contextmanager
    def turn(self, side: Side, seconds: float) -> Iterator[None]:
        if not side.is_external:
            side.ask(Requests.round, _SUSTAINED_LEAD_S * 0.8)  # a round adds a quarter of its own
        yield

    def time_round(self, side: Side, seconds: float, sensors: Sensors | None, turn: Turn) -> list[float]:
        """The power is steady only here, and a driver reads it too slowly for a single burst."""
        with power_readings(None if side.is_external else sensors) as watts:
            samples_ms = side.ask(Requests.round, seconds)
        if REGIME_FACT in side.measurement.facts:
            add_samples(side.measurement, turn, Readings(sustained_ms=samples_ms, watts=watts))
        return samples_ms


REGIMES: dict[str, type[Pacing]] = {Rested.regime: Rested, Sustained.regime: Sustained}


def sample_sustained(sensors: Mapping[Side, Sensors | None], pool: WorkerPool, rng: random.Random) -> None:
    """The short phase of a rested run, which gives the metrics that need steady load."""
    sides, pacing = list(sensors), Sustained()
    if not sides or max(side.call_s for side in sides) > _SUSTAINED_ROUND_S:
        return  # one such call is sustained load already
    for index, order in enumerate(islice(schedule.balanced_orders(len(sides), rng), MIN_ROUNDS)):
        for side in (sides[position] for position in order if sides[position].ok):
            with side.guarded(), pool.turn(side):
                if index == 0 and side is sides[order[0]]:
                    pacing.begin(side)
                with pacing.turn(side, _SUSTAINED_ROUND_S):
                    pacing.time_round(side, _SUSTAINED_ROUND_S, sensors[side], (0, index))
