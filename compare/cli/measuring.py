"""What every measuring command shares: its flags, and the path from a workload to an exit status."""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict, TypeVar

import click

from compare.cli.types import METRIC_LIMIT, NUMBERS, PERCENT, SECONDS, SHARE
from compare.errors import StepFailed
from compare.measure.spec import PRECISIONS

if TYPE_CHECKING:
    from compare.analysis.results import Analysis
    from compare.measure.run import BaseRun, Options
    from compare.measure.workload import Workload

Command = TypeVar("Command", bound=Callable[..., Any])
_Decorator = Callable[[Any], Any]


class GateFlags(TypedDict):
    fail_slower: float | None
    require_decision: bool
    fail_worse: NotRequired[tuple[tuple[str, float], ...]]
    min_agreement: NotRequired[float | None]  # only where there can be labels: see `agreement_flag`


class OutputFlags(GateFlags):
    out: Path | None
    tolerance: float


class SpreadingFlags(TypedDict):
    mp: int | None
    devices: tuple[int, ...] | None
    ray: str | None


class PrecisionFlags(TypedDict, total=False):
    """A command has those that it names to `measuring_flags`."""

    fp32: bool
    fp16: bool
    bf16: bool
    int8: bool
    fp8: bool


class SharedFlags(OutputFlags, SpreadingFlags, PrecisionFlags):
    backends: tuple[str, ...]
    budget: float | None
    regime: NotRequired[str]
    time_wrong: NotRequired[bool]
    timeout: float
    resume: bool
    only_cases: tuple[str, ...]
    dry_run: bool
    label: str | None
    commit: str | None
    print_demand: bool
    added_backends: NotRequired[
        Sequence[str]
    ]  # no flag: a command's own, after the user's or the default ones


_GATE_FLAGS: list[_Decorator] = [
    click.option(
        "--fail-slower",
        type=PERCENT,
        metavar="PCT",
        help="Exit 1 when a candidate is shown to be more than PCT% slower.",
    ),
    click.option(
        "--fail-worse",
        type=METRIC_LIMIT,
        multiple=True,
        metavar="METRIC=PCT",
        help="Likewise for a metric, as in peak_memory_mb=25. Repeatable.",
    ),
    click.option(
        "--require-decision",
        is_flag=True,
        help="Exit 4 unless every case is shown to pass the other gates; alone, unless each has a verdict.",
    ),
]
agreement_flag: _Decorator = click.option(
    "--min-agreement",
    type=SHARE,
    metavar="PCT",
    help="Exit 1 when under PCT% of a side's top labels or tokens are the reference's.",
)
_OUTPUT_FLAGS: list[_Decorator] = [
    click.option(
        "--out",
        type=click.Path(path_type=Path),
        metavar="DIR",
        help="The run folder.  [default: a new one under compare-runs/]",
    ),
    click.option(
        "--tolerance",
        type=PERCENT,
        default=1.0,
        show_default=True,
        metavar="PCT",
        help="Changes below this count as none.",
    ),
    *_GATE_FLAGS,
]
_MEASURING_FLAGS: list[_Decorator] = [
    click.option(
        "-b",
        "--backend",
        "backends",
        multiple=True,
        metavar="SPEC",
        help="name[:preset][,key=value]... Repeatable; the first is the baseline.  "
        "[default: the best set for this machine]",
    ),
    click.option(
        "--budget",
        type=SECONDS,
        metavar="SECONDS",
        help="How long to time each case.  [default: 6 for a model, and up to 60 while its interval is over 5% wide; "
        "for an op, 2 or less]",
    ),
    click.option(
        "--regime",
        type=click.Choice(["rested", "sustained"], case_sensitive=False),
        default="rested",
        show_default=True,
        help="On a GPU: at its boost clock between rests, or under steady load at its power limit.",
    ),
    click.option(
        "--timeout",
        type=SECONDS,
        default=1800,
        show_default=True,
        metavar="SECONDS",
        help="Limit for one step of one back end.",
    ),
    click.option("--time-wrong", is_flag=True, help="Time a side whose output is wrong too. It stays wrong."),
    click.option("--resume", is_flag=True, help="Finish the run in --out."),
    click.option(
        "--case",
        "only_cases",
        multiple=True,
        metavar="NAME",
        help="Measure only this case, as --dry-run names it. Repeatable.",
    ),
    click.option("--dry-run", is_flag=True, help="Print the cases as CSV and measure nothing."),
    click.option("--label", metavar="TEXT", help="A name for the build under test, kept with the run."),
    click.option("--commit", metavar="ID", help="The commit of the build under test, kept with the run."),
    # For `compare nightly`, which shares the devices out among its entries.
    click.option("--print-demand", is_flag=True, hidden=True),
]
_SPREADING_FLAGS: list[_Decorator] = [
    click.option(
        "--mp", type=click.IntRange(0), metavar="N", help="Spread the cases over N GPUs; 0 for all."
    ),
    click.option(
        "--devices", type=NUMBERS, metavar="LIST", help="Spread the cases over these GPUs, such as 0,2."
    ),
    click.option("--ray", metavar="ADDRESS", help="Spread the cases over a Ray cluster: HOST:PORT, or auto."),
]


def spreading_flags(command: Command) -> Command:
    """The command takes them as `**flags: Unpack[SpreadingFlags]`."""
    return add_flags(_SPREADING_FLAGS, command)


def gate_flags(command: Command) -> Command:
    """The command takes them as `**flags: Unpack[GateFlags]`."""
    return add_flags([*_GATE_FLAGS, agreement_flag], command)


def output_flags(command: Command) -> Command:
    """The command takes them as `**flags: Unpack[OutputFlags]`."""
    return add_flags(_OUTPUT_FLAGS, command)


def measuring_flags(precisions: Sequence[str]) -> Callable[[Command], Command]:
    """The command takes them as `**flags: Unpack[SharedFlags]` and hands them to `measure`."""
    precision_flags = [click.option(f"--{name}", is_flag=True, help=f"Run in {name}.") for name in precisions]
    return lambda command: add_flags(
        [*precision_flags, *_MEASURING_FLAGS, *_SPREADING_FLAGS, *_OUTPUT_FLAGS], command
    )


def run_tags(label: str | None, commit: str | None) -> dict[str, str]:
    return {name: value for name, value in (("label", label), ("commit", commit)) if value}


def run_options(flags: SharedFlags) -> "Options":
    from compare.measure.run import Options

    return Options(
        backends=flags["backends"],
        precisions=[name for name in PRECISIONS if flags.get(name)],
        out=flags["out"],
        budget_s=flags["budget"],
        timeout_s=flags["timeout"],
        tolerance_pct=flags["tolerance"],
        resume=flags["resume"],
        tags=run_tags(flags["label"], flags["commit"]),
        only_cases=flags["only_cases"],
        time_wrong=flags.get("time_wrong", False),
        regime=flags.get("regime", "rested"),
        added_backends=flags.get("added_backends", ()),
    )


def plan_run(workload: "Workload[Any]", flags: SharedFlags, options: "Options | None" = None) -> "BaseRun":
    from compare.render.terminal import new_console, say
    from compare.spread.placement import Placement
    from compare.spread.planning import place_run

    options = options or run_options(flags)
    placement = Placement(flags["mp"], flags["devices"] or (), flags["ray"])
    return place_run(workload, options, placement, lambda text: say(new_console(stderr=True), text, "dim"))


def print_plan(run: "BaseRun", flags: SharedFlags) -> None:
    """`--dry-run`."""
    from compare.render.csv_files import print_csv
    from compare.spread.placement import Demand

    if flags["print_demand"]:
        click.echo(json.dumps(asdict(Demand(len(run.cases), run.uses_gpu, list(run.slots)))))
    else:
        print_csv(sys.stdout, ["case"], ({"case": case.name, **case.columns} for case in run.cases))


def measure(workload: "Workload[Any]", flags: SharedFlags) -> int:
    """Run the workload as the shared flags say, show the results and return the exit status."""
    run = plan_run(workload, flags)
    if flags["dry_run"]:
        print_plan(run, flags)
        return 0
    return conclude(execute(run), gates=flags)


def execute(run: "BaseRun") -> Path:
    """Measure under a progress bar, and return the run folder."""
    from compare.render.progress import RunProgress

    names = [case.name for case in run.cases]
    with run.open_folder() as folder, RunProgress(names, len(folder.committed)) as progress:
        try:
            run.measure(folder, progress.update, progress.say)
        except (KeyboardInterrupt, OSError, MemoryError, StepFailed):
            progress.say(
                f"{len(folder.committed)} of {len(run.cases)} cases are saved. "
                f"To finish, repeat the command with --resume --out {folder.path}"
            )
            raise
    return folder.path


def conclude(
    folder: Path,
    fail_slower: float | None = None,
    require_decision: bool = False,
    *,
    gates: GateFlags | None = None,
) -> int:
    """Write and show the outputs of a run folder, and return the exit status. `gates` has all gates' flags."""
    return exit_status(
        show(folder), gates or {"fail_slower": fail_slower, "require_decision": require_decision}
    )


def show(folder: Path) -> "Analysis":
    from compare.outputs import view_of, write_outputs
    from compare.render.terminal import new_console, say

    analysis = write_outputs(folder)
    say(new_console(stderr=True), f"Results are in {folder}", "dim")
    view_of(analysis).print(new_console(), analysis)
    return analysis


def exit_status(analysis: "Analysis", flags: GateFlags) -> int:
    """Says why, too."""
    from compare.analysis.gates import Gates, outcome
    from compare.render.terminal import new_console, say

    result = outcome(analysis, Gates.of(flags))
    if result.reason:
        say(new_console(stderr=True), f"compare: {result.reason}")
    return int(result.status)


def add_flags(decorators: Sequence[_Decorator], command: Command) -> Command:
    for decorator in reversed(decorators):
        command = decorator(command)
    return command
