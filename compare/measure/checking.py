"""Checks a side without timing it, for a search that tries many forms of one model."""

from collections.abc import Callable

from compare.measure.backend import Job
from compare.measure.context import Context, environment_of
from compare.measure.side import Side
from compare.worker.serve import Requests


def check_only(side: Side, make_job: Callable[[], Job], error_floor: float, context: Context) -> None:
    """Fills in the side's measurement. Its worker stays for the next, as starting one can take longer than a check."""
    with side.guarded():
        side.job = make_job()
        side.worker = context.worker(("helper", "checks", environment_of(side.spec)), "checks", side.spec)
        side.ask(Requests.load, side.job.runner, side.job.config)
        side.ask(Requests.prepare)
        if fault := side.record_check(side.ask(Requests.check), side.error_limit(error_floor)):
            side.mark("wrong", fault)
        side.ask(Requests.unload)
