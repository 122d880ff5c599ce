"""How a budget is spent: processes, rounds, their order and when to stop. It sees only numbers."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from compare.analysis import statistics
from compare.records import Round

SLOW_CALL_S = 2.0
USEFUL_WIDTH_PCT = 5.0  # of half an interval
PATIENCE_S = 60.0
SUSTAINED_FROM_BUDGET_S = 3.0  # under a smaller budget, that phase would be most of the timing
_MAX_PROCESSES = 12
_ROUNDS_BEFORE_STOPPING = 6  # fewer can look narrow by luck
_ROUND_S = (0.02, 0.1)  # short, because machines drift within seconds
_SLOW_ROUND_S = 0.5  # past this, one profiled round in each process has to do
_PROFILE_SHARE = 0.2  # of the budget, on top of it
_MAX_PROFILE_ROUNDS = 4
_MAX_PROFILED_CALLS = 5


@dataclass(frozen=True)
class Schedule:
    processes: int  # each side gets this many, one after another
    min_rounds: int  # in each of them
    round_s: float
    budget_per_process_s: float
    profile_rounds: int  # in each process

    def profile_rounds_in(self, process: int) -> int:
        """The first process makes up what a verdict on kernels would otherwise lack."""
        lacking = statistics.MIN_ROUNDS - self.processes * self.profile_rounds
        return self.profile_rounds + (max(lacking, 0) if process == 0 and self.processes > 1 else 0)


def planned_processes(budget_s: float) -> int:
    """More budget buys more processes, since their offsets do not shrink with more rounds."""
    return min(max(statistics.MIN_PROCESSES, round(math.sqrt(budget_s))), _MAX_PROCESSES)


def plan(budget_s: float, calls_s: Sequence[float], fresh_processes: bool) -> Schedule:
    """`calls_s` is how long one call takes on each side."""
    one_round_s = sum(calls_s)
    # A process costs two rounds at least.
    affordable = int(budget_s / (2 * one_round_s)) if one_round_s else _MAX_PROCESSES
    too_slow_to_repeat = max(calls_s) > SLOW_CALL_S and affordable < statistics.MIN_PROCESSES
    processes = 1
    if fresh_processes and not too_slow_to_repeat:
        processes = max(statistics.MIN_PROCESSES, min(planned_processes(budget_s), affordable))
    share_s = budget_s / processes
    round_s = min(max(10 * max(calls_s), _ROUND_S[0]), _ROUND_S[1], share_s / (12 * len(calls_s)))
    profile_rounds = 1
    if fresh_processes:
        within_share = int(_PROFILE_SHARE * share_s / max(one_round_s, round_s))
        profile_rounds = min(max(within_share, 1 if one_round_s > _SLOW_ROUND_S else 2), _MAX_PROFILE_ROUNDS)
    return Schedule(
        processes, statistics.MIN_ROUNDS if processes == 1 else 2, round_s, share_s, profile_rounds
    )


def profiled_calls(round_s: float, call_s: float) -> int:
    return min(max(int(round_s / call_s), 1), _MAX_PROFILED_CALLS) if call_s else 1


def balanced_orders(sides: int, rng: random.Random) -> Iterator[list[int]]:
    """A random order and then its reverse, again and again, so that a steady drift cancels every two rounds."""
    while True:
        order = rng.sample(range(sides), sides)
        yield order
        yield order[::-1]


def is_precise(rounds_by_side: Sequence[Sequence[Round]], tolerance_pct: float, design: str) -> bool:
    """Whether every interval is narrower than half the tolerance. Where they lie is never looked at."""
    baseline, *candidates = rounds_by_side
    if len(baseline) < _ROUNDS_BEFORE_STOPPING:
        return False
    # A lone side is compared with a constant, which leaves its own scatter.
    others = candidates or [[Round(round_.process, round_.index, [1.0]) for round_ in baseline]]
    widths = [statistics.speedup(baseline, other, design).log_half_width for other in others]
    return all(width is not None and width < math.log1p(tolerance_pct / 100) / 2 for width in widths)
