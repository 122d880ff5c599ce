"""`compare accuracy`."""

from typing import TYPE_CHECKING, Unpack

import click

from compare.cli.measuring import plan_run, print_plan
from compare.cli.model_flags import ModelFlags, model_flags, open_workload
from compare.cli.searching import limit_flags, search
from compare.cli.types import SECONDS

if TYPE_CHECKING:
    from compare.records import CaseResult


@click.command()
@limit_flags
@click.option(
    "--search-time",
    type=SECONDS,
    default=90,
    show_default=True,
    metavar="SECONDS",
    help="For lowering nodes alone. Those that it leaves no time for are judged in groups.",
)
@model_flags
def command(max_error: float | None, search_time: float, **flags: Unpack[ModelFlags]) -> int:
    """Find which nodes cost accuracy in a lower precision, what each saves, and the cheapest set to keep in float.

    For a back end that is wrong, also the first node at which it parts from the reference.

    Exit status: 1 nothing meets the limits, 3 the back end is wrong or fails, and keeping nodes cannot mend it.
    """
    from compare.accuracy.limits import Limits
    from compare.accuracy.workload import AccuracyWorkload

    workload = open_workload(AccuracyWorkload, flags)
    workload.limits, workload.splitting_s = Limits(max_error, flags.get("min_agreement")), search_time
    run = plan_run(workload, flags)
    if flags["dry_run"]:
        print_plan(run, flags)
        return 0
    return search(run, flags, _status)


def _status(result: "CaseResult") -> int:
    from compare.accuracy.findings import FACT
    from compare.analysis.gates import Exit

    if any(side.status != "ok" for side in result.measurements):
        return Exit.MEASUREMENT_FAILED
    return Exit.GATE_TRIPPED if result.facts[FACT]["objection"] else Exit.DONE
