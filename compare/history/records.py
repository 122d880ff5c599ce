"""What goes into the history and what comes out of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from compare.analysis.quantities import TIME

MISSING = "missing"  # the status of a series that its suite used to measure and did not
REPLACED = "replaced"  # and of one that it now measures in another way, as a new series


class SeriesKey(NamedTuple):
    """Times are comparable only within one key. A series from a plain CSV has only `case`."""

    case: str
    backend: str = ""
    device: str = ""
    timer: str = ""


class RunRecord(NamedTuple):
    key: str  # the same whenever the same run is imported
    started: float  # seconds since 1970
    label: str = ""
    commit: str = ""
    suite: str = ""
    entry: str = ""  # a hash of the suite entry's command
    host: str = ""
    machine: str = ""  # its CPU and GPU models
    folder: str = ""
    remeasures: str = ""  # the key of the run whose jump this one checks

    @property
    def time(self) -> datetime:
        return datetime.fromtimestamp(self.started, UTC)

    @property
    def date(self) -> str:
        """ISO 8601 in UTC; only the day for a run that was imported without a time."""
        return self.time.strftime("%Y-%m-%dT%H:%M:%SZ" if self.started % 86400 else "%Y-%m-%d")


class KernelTime(NamedTuple):
    """One kernel's cost in one inference."""

    name: str
    category: str
    provider: str
    calls: float | None
    time_ms: float
    node_ms: Mapping[str, float] = {}  # how that divides among the graph's nodes, where it is known


class Reading(NamedTuple):
    """One series in one run."""

    run: RunRecord
    series: SeriesKey
    status: str
    time_ms: float | None
    low_ms: float | None = None
    high_ms: float | None = None
    values: Mapping[str, float] = {}  # what else was measured, by name
    note: str = ""
    environment: Mapping[str, str] | None = None
    kernels: Sequence[KernelTime] = ()
    method: str = ""  # the version of our own way of measuring; empty for the first, and for other tools


@dataclass
class Series:
    """Its lists and arrays have one item for each run, oldest first. What was not measured is NaN."""

    id: int
    key: SeriesKey
    name: str
    runs: list[RunRecord]
    points: NDArray[np.int64]  # for looking up each run's kernels and environment
    statuses: list[str]
    methods: list[str]
    low_ms: NDArray[np.float64]
    high_ms: NDArray[np.float64]
    values: dict[str, NDArray[np.float64]]  # by name, the time among them; of a re-measured run, the median
    # By name, then by the position of each re-measured run: all of its values.
    measurements: dict[str, dict[int, list[float]]] = field(default_factory=dict)
    extra_points: dict[int, list[int]] = field(default_factory=dict)  # the points of its re-measurements
    misdated: list[RunRecord] = field(default_factory=list)  # runs from the future, which are left out

    @property
    def times_ms(self) -> NDArray[np.float64]:
        return self.values[TIME.name]

    @cached_property
    def timed(self) -> NDArray[np.int64]:
        """The positions of the runs that have a time."""
        return np.flatnonzero(self.times_ms > 0)


class Alert(NamedTuple):
    """That a finding has been announced or acknowledged. Later runs can move a change by a few runs, so it
    is recognised by where it lies."""

    id: int
    series_id: int
    direction: str  # "slower", "faster" or "broken"; beside the time, "worse" or "better"
    began: float  # when its first run started
    seen: float  # when the series' latest run had started, at the time
    acknowledged: bool
    note: str
    quantity: str = TIME.name
    level: float | None = None  # the quantity's cost after the change, as it stood then
