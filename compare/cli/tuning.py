"""A whole tuning run: from the flags to the tuned file, the run folder and the exit status."""

from dataclasses import replace
from typing import Any

import click

from compare.analysis.gates import Exit, Gates, Outcome, outcome
from compare.analysis.results import Analysis
from compare.cli.measuring import SharedFlags, execute, plan_run, print_plan
from compare.ops.tuned.tuned_file import TunedFile
from compare.ops.workload import OpWorkload
from compare.outputs import write_outputs
from compare.render.terminal import new_console, say
from compare.render.text import duration
from compare.store.run_folder import read_run
from compare.tuning.view import TuningView, print_solutions
from compare.tuning.winners import was_skipped, winner_of
from compare.tuning.workload import Tuning


def tune(op: OpWorkload[Any], tuned_file: str, retune: bool, exhaustive: bool, flags: SharedFlags) -> int:
    file = TunedFile(tuned_file, op.tuned_format)
    earlier = read_run(flags["out"]).results if flags["resume"] and flags["out"] else []
    resumed = {result.case.name for result in earlier}
    timeout_source = click.get_current_context().get_parameter_source("timeout")
    is_our_timeout = timeout_source is click.core.ParameterSource.DEFAULT_MAP
    tuning = Tuning(
        op, file, flags["tolerance"], retune, exhaustive, resumed, waits_for_builds=is_our_timeout
    )
    run = plan_run(tuning, flags)
    console, messages = new_console(), new_console(stderr=True)
    if file.warning:
        say(messages, file.warning, "yellow")
    if kept := tuning.already_tuned:
        say(
            messages,
            f"Already tuned for {tuning.arch} in {file.path}: {len(kept):,}. --retune searches again.",
        )
    if flags["dry_run"]:
        print_plan(run, flags)
        return 0
    if not run.cases:
        print_solutions(
            console, [[e.case.name, *e.solution, duration(e.time_us / 1e3)] for e in kept], ["time"]
        )
        return 0
    file.require_writable()
    folder = execute(run)
    for result in earlier:  # a kill may have come between the run folder and the file
        tuning.case_saved(result)
    analysis = write_outputs(folder)
    say(messages, f"Results are in {folder}", "dim")
    TuningView().print(console, analysis)
    if any(map(winner_of, analysis.cases)):
        say(console, f"The winners for {tuning.arch} are in {file.path}")
    ending = _outcome(analysis, bool(kept), flags)
    if ending.reason:
        say(messages, f"compare: {ending.reason}")
    return int(ending.status)


def _outcome(analysis: Analysis, some_were_tuned: bool, flags: SharedFlags) -> Outcome:
    """Discarding a solution is the tuner's job, and no failure. The gates see each winner against its baseline."""
    won = [
        replace(case, summaries=[winner], comparisons=[c for c in case.comparisons if c.candidate is winner])
        for case in analysis.cases
        if (winner := winner_of(case))
    ]
    if failed := len(analysis.cases) - len(won) - sum(map(was_skipped, analysis.cases)):
        return Outcome(
            Exit.MEASUREMENT_FAILED, f"No solution works for {failed} of {len(analysis.cases)} problems."
        )
    if won:
        # Where the baseline won, nothing has become slower.
        beaten = [case for case in won if case.comparisons]
        info = replace(analysis.info, settings={**analysis.info.settings, "case_count": len(beaten)})
        return outcome(Analysis(info, beaten), Gates.of(flags)) if beaten else Outcome(Exit.DONE)
    if some_were_tuned:
        return Outcome(Exit.DONE)
    return Outcome(Exit.MEASUREMENT_FAILED, "Nothing was tuned: every problem was skipped.")
