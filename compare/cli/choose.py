"""`compare choose`."""

import sys
from typing import Unpack

import click

from compare.cli.measuring import plan_run, print_plan, run_options
from compare.cli.model_flags import ModelFlags, model_flags, open_workload
from compare.cli.searching import limit_flags, search
from compare.cli.types import SECONDS, Number


@click.command()
@limit_flags
@click.option(
    "--max-memory", type=Number(suffix="MB"), metavar="MB", help="The largest peak memory to accept."
)
@click.option("--time-limit", type=SECONDS, metavar="SECONDS", help="About how long the search may take.")
@model_flags
def command(
    max_error: float | None, max_memory: float | None, time_limit: float | None, **flags: Unpack[ModelFlags]
) -> int:
    """Find the fastest way to run a model within your limits, confirm it, and write it to ship/.

    It searches the runtimes, presets, precisions, threads and switches of this machine. -b and the precision flags
    narrow the search, and --dry-run lists it.

    Exit status: 1 nothing meets the limits.
    """
    from compare.accuracy.limits import Limits
    from compare.choose.run import ChoiceRun
    from compare.choose.view import FACT
    from compare.model.workload import ModelWorkload
    from compare.privacy import safe_argument
    from compare.render.csv_files import print_csv

    model, limits = (
        open_workload(ModelWorkload, flags),
        Limits(max_error, flags.get("min_agreement"), max_memory),
    )
    run = ChoiceRun(
        model, run_options(flags), limits, time_limit, lambda heats, own: plan_run(heats, flags, own)
    )
    if not flags["dry_run"]:
        return search(run, flags, lambda result: int(result.facts[FACT]["chosen"] is None))
    if flags["print_demand"]:
        print_plan(run, flags)
    else:
        print_csv(
            sys.stdout, ["spec"], ({"spec": safe_argument(config)} for config in run.space.every_config())
        )
    return 0
