"""The one record type that models, ops and imported logs share. Standard library only: workers use it too."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict, get_args

Json = dict[str, Any]
Cell = str | int | float | None

Status = Literal["ok", "wrong", "failed", "timeout", "skipped"]
Checked = Literal["checked", "self-checked", "unchecked"]
Category = Literal[
    "gemm", "attention", "convolution", "pack", "quantize", "norm", "softmax", "pointwise", "memory",
    "overhead", "other",
]  # fmt: skip
CATEGORIES: tuple[Category, ...] = get_args(Category)
# In a case's facts: by back end, the share of its timed rounds that its threads spent waiting for a core.
CORE_WAIT_FACT = "core_wait"
# And by GPU: its clock, what held it back, and how many other processes it had, while the case was timed.
GPU_FACT = "gpu_state"
# In the machine of a run on a cluster, which is one of its nodes: the host on which the command ran.
LAUNCHER_FACT = "launched_from"
# In a case's facts. Raise METHOD with each change of ours that moves times or errors: the history then starts anew.
METHOD_FACT, METHOD = "method", "2"
VIEW_FACT = "view"  # in a case's facts: how it is shown, if not as its kind is
REGIME_FACT = "regime"  # in a measurement's facts: "rested" or "sustained", where we paced a GPU
CHECK_FACT = "check"  # in a measurement's facts
TIME_WRONG_FACT = "time_wrong"  # there too: its time is wanted although its output is wrong
UNCHECKED_FACT = "unchecked"  # there too: why its output was not checked
GEMM_CATEGORIES: tuple[Category, ...] = ("gemm", "pack")


class CheckFacts(TypedDict):
    limit: float  # on its relative error
    worst: str  # the output and row that err most; empty for an op
    rows: tuple[int, int] | None  # how many were compared, and how many there are


@dataclass
class Case:
    """One problem that every back end of a run solves."""

    name: str  # unique in its run, and the same for the same problem in every run
    kind: str  # "model", "gemm", "log", ...: selects the kind's own plots and columns
    columns: dict[str, Cell] = field(default_factory=dict)  # repeated in each of the case's CSV rows
    params: Json = field(default_factory=dict)  # whatever else its workload needs to build it


@dataclass
class Kernel:
    """What one kernel costs in one inference, all of its calls together."""

    name: str
    category: Category
    provider: str
    calls: float | None  # None where an imported log does not say
    time_ms: float
    nodes: list[str] = field(default_factory=list)  # the nodes of the source graph that it computes
    shape: str = ""  # MxNxK, for a GEMM whose shape is known


@dataclass
class Round:
    """One back end's turn. Rounds of one case with the same process and index were taken side by side."""

    process: int
    index: int
    samples_ms: list[float]


@dataclass
class Profile:
    """One profiled round. A name may repeat in `kernels`, once for each place in the graph."""

    process: int
    index: int
    kernels: list[Kernel]


@dataclass
class Measurement:
    """Everything known about one back end on one case."""

    backend: str  # its label in the run
    status: Status = "ok"
    checked: Checked = "unchecked"
    rel_error: float | None = None
    notes: list[str] = field(default_factory=list)  # for a status other than ok, the reason comes first
    # How it ran. Shared keys: device, timer, cache, precision, quantization, int8_gemms, model_hash, threads,
    # fp32_math (ieee or tf32), versions (library -> version) and switches (name -> value).
    facts: Json = field(default_factory=dict)
    columns: dict[str, Cell] = field(default_factory=dict)  # extra columns of its row in summary.csv
    rounds: list[Round] = field(default_factory=list)
    profiles: list[Profile] = field(default_factory=list)
    agreement_pct: float | None = None  # of its top labels or tokens with the reference's
    cosine: float | None = None
    # What makes its time no answer to the baseline's question: other sizes, device or cache policy, an impossible
    # rate. Each is a clause, such as "its batch size (64) is not the baseline's (1)", and is shown as a warning.
    # With any on either side, the verdict is undecided and no gate passes. What only runs the same work
    # another way, such as another tool, is a note instead.
    unlike: list[str] = field(default_factory=list)
    # The same for what may be meant, but cannot be checked in saved files: another model file or precision. The
    # verdict stands, but --require-decision does not pass.
    variations: list[str] = field(default_factory=list)
    # Why its times are only those that survived: repeats that crashed, a run that was killed. Clauses too, and
    # shown as notes. The verdict stands, but no gate passes.
    incomplete: list[str] = field(default_factory=list)
    # Besides the time: by the name of a metric in analysis/metrics.py, its samples, each with its process and round.
    metrics: dict[str, list[tuple[int, int, float]]] = field(default_factory=dict)

    def rounds_without(self, turns: Collection[tuple[int, int]]) -> list[Round]:
        return [round_ for round_ in self.rounds if (round_.process, round_.index) not in turns]


@dataclass
class CaseResult:
    """One case, with the baseline's measurement first."""

    case: Case
    measurements: list[Measurement]
    host: str = ""
    device: str = ""
    # "paired": side by side, in separate processes. "shared": side by side, in one process.
    # "independent": not taken together, as with saved logs.
    design: Literal["paired", "shared", "independent"] = "paired"
    notes: list[str] = field(default_factory=list)  # what holds for the case, not for one back end
    facts: Json = field(default_factory=dict)  # from its workload: flops, bytes, model_hash, ...
    timing_s: float = 0.0  # how much of the budget the rounds used
    device_id: str = ""  # tells the baseline's device from others of its name on the host


@dataclass
class RunInfo:
    """The contents of run.json."""

    id: str
    started: str  # ISO 8601, UTC
    command: list[str]
    machine: Json
    versions: dict[str, str]
    settings: Json  # backends, tolerance_pct, budget_s, ...: what a resumed run must repeat
    tags: dict[str, str] = field(default_factory=dict)  # the label and commit of the build under test


@dataclass
class Run:
    info: RunInfo
    results: list[CaseResult]
