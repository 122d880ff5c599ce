"""What `compare accuracy` and `compare choose` share: their limits, and their exit status."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from compare.cli.measuring import Command, add_flags, execute, show
from compare.cli.model_flags import ModelFlags
from compare.cli.types import SHARE, Number

if TYPE_CHECKING:
    from compare.measure.run import BaseRun
    from compare.records import CaseResult


def limit_flags(command: Command) -> Command:
    """The command takes `max_error` itself."""
    error = click.option(
        "--max-error", type=Number(), metavar="X", help="The largest relative error to accept."
    )
    agreement = click.option(
        "--min-agreement",
        type=SHARE,
        metavar="PCT",
        help="The share of top labels or tokens that must be the reference's.",
    )
    return add_flags([error, agreement], command)


def search(run: "BaseRun", flags: ModelFlags, status_of: Callable[["CaseResult"], int]) -> int:
    """A side that fails along the way is part of the answer, so only `status_of` and the gates fail the command."""
    from compare.analysis.gates import Gates, gate_outcome
    from compare.render.terminal import new_console, say

    analysis = show(execute(run))
    gate = gate_outcome(analysis, Gates.of({**flags, "min_agreement": None}))
    if gate.reason:
        say(new_console(stderr=True), f"compare: {gate.reason}")
    return status_of(analysis.cases[0].result) or int(gate.status)
