"""Says when a small product's time holds a launch that its rivals' times do not."""

from compare.analysis.statistics import time_ms
from compare.records import CaseResult

# A launch and a synchronisation take on the order of 10 µs.
_MOST_LAUNCH_MS = 0.03
_SMALL_MS = 1.0  # above it, they are within the default tolerance
_HOLDS_LAUNCH = (
    "its time is by the host's clock, and holds a launch and a synchronisation that a device timer omits"
)


def note_host_clocks(result: CaseResult) -> None:
    """A loss that the launch could explain gets no verdict."""
    timed = [(side, time_ms(side.rounds).value) for side in result.measurements if side.rounds]
    rivals = [ms for side, ms in timed if side.facts.get("on_gpu") and side.facts.get("clock") != "host"]
    for side, ms in timed:
        if side.facts.get("clock") == "host" and rivals and ms < _SMALL_MS:
            is_explained = any(0 <= ms - rival < _MOST_LAUNCH_MS for rival in rivals)
            (side.unlike if is_explained else side.notes).append(_HOLDS_LAUNCH)
