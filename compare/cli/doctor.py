"""`compare doctor`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from compare.cli.types import SECONDS
from compare.files.scratch import ScratchFolder

if TYPE_CHECKING:
    from rich.console import Console

    from compare.devices.device import Device
    from compare.devices.machine import Machine

_DEFAULT_MODEL = "bert-tiny"
_PROBE_TIMEOUT_S = 120
_STYLES = {"ready": "green", "missing": "dim", "problem": "bold red"}


@click.command()
@click.option("--python", metavar="PATH", help="Examine this interpreter, as the key python= would use it.")
@click.option("--calibrate", is_flag=True, help="Measure the smallest change that this machine can detect.")
@click.option(
    "--model", default=_DEFAULT_MODEL, show_default=True, metavar="NAME", help="The model to calibrate on."
)
@click.option("--batch", type=click.IntRange(min=1), metavar="N", help="Its batch size.  [default: 1]")
@click.option(
    "-b", "--backend", metavar="SPEC", help="The back end to calibrate on.  [default: the baseline]"
)
@click.option("--budget", type=SECONDS, metavar="SECONDS", help="The budget to calibrate for.")
def command(
    python: str | None,
    calibrate: bool,
    model: str,
    batch: int | None,
    backend: str | None,
    budget: float | None,
) -> int:
    """List the devices and back ends here, with the fix for each that is missing."""
    from compare.devices.machine import Machine
    from compare.render.terminal import new_console, say

    machine, console = Machine(), new_console()
    with ScratchFolder() as scratch:
        _examine(machine, python, scratch, console)
        if calibrate:
            return _calibrate(machine, model, batch, backend, budget, scratch, console)
    if batch or backend or budget or model != _DEFAULT_MODEL:
        say(console, "--model, --batch, -b and --budget do nothing without --calibrate. Add it.", "yellow")
    return 0


def _examine(machine: "Machine", python: str | None, scratch: Path, console: "Console") -> None:
    from rich.table import Table
    from rich.text import Text

    from compare.cache import cache_root
    from compare.doctor.findings import Answer, examine
    from compare.errors import InputError
    from compare.measure.context import Context
    from compare.measure.interpreters import require
    from compare.measure.spec import Spec, program
    from compare.render.terminal import say
    from compare.render.text import printable

    try:
        spec = Spec("", "", "", "", python=python and program(python))
    except ValueError as error:
        raise InputError(f"--python expects {error}, not {python!r}.") from None
    require(["numpy"], "every back end", spec)
    facts = machine.describe()
    say(console, f"CPU: {facts['cpu']}, {facts['cores']} cores, {facts['memory_gb']} GB")
    gpus = machine.visible_gpus()
    for gpu in gpus:
        details = f", {gpu.memory}, driver {gpu.driver}" if gpu.driver else ""
        say(console, f"{gpu.title}: {gpu.full_name}{details}{_state(gpu)}")
    if not gpus:
        say(
            console,
            "GPU: none is visible" if facts["gpus"] else "GPU: none that nvidia-smi or rocminfo lists",
        )
    say(console, f"Cache: {cache_root()}")
    context = Context(machine, scratch, _PROBE_TIMEOUT_S, print)

    def probe(question: Callable[[], Answer]) -> Answer:
        try:
            return context.task(question, spec)()
        finally:
            context.close()

    table = Table.grid(padding=(0, 2))
    for finding in examine(machine, probe):
        table.add_row(
            Text(finding.name), Text(finding.state, _STYLES[finding.state]), Text(printable(finding.detail))
        )
    console.print()
    console.print(table)


def _state(gpu: "Device") -> str:
    from compare.devices.sensors import sensors_of

    try:
        sensors = sensors_of(gpu)
    except (OSError, ImportError) as error:
        return f"; its clock and its users cannot be read ({error})"
    count = len(sensors.processes()) if sensors else 0
    return f"; in use by {count} process{'es' * (count > 1)}" if count else ""


def _calibrate(
    machine: "Machine",
    model: str,
    batch: int | None,
    backend: str | None,
    budget: float | None,
    scratch: Path,
    console: "Console",
) -> int:
    from compare.analysis.gates import Exit
    from compare.analysis.results import analyse
    from compare.cli.measuring import execute
    from compare.doctor.calibration import REPEATS, calibrate
    from compare.measure.run import Options, PlannedRun
    from compare.model.problem import ModelOptions
    from compare.model.workload import ModelWorkload
    from compare.render.terminal import say
    from compare.render.text import significant
    from compare.store.run_folder import read_run

    workload = ModelWorkload(model, [batch] if batch else [], ModelOptions())
    spec = backend or workload.default_backends(machine)[0]
    comparisons = []
    for repeat in range(REPEATS):
        # With no tolerance, timing never stops early, so this finds what the whole budget can do.
        options = Options([spec, spec], out=scratch / str(repeat), budget_s=budget, tolerance_pct=0)
        run = PlannedRun(workload, options)
        comparisons += analyse(read_run(execute(run))).comparisons
    console.print()
    found = calibrate(comparisons)
    if found is None:
        sides = [side for comparison in comparisons for side in (comparison.baseline, comparison.candidate)]
        reason = next(side.notes[0] for side in sides if side.measurement.status != "ok")
        say(console, f"Cannot calibrate: {spec} has no valid time on {model}: {reason}")
        return Exit.MEASUREMENT_FAILED
    say(
        console,
        f"With --budget {run.budget_s:g}, this machine finds a change of about {significant(found.detectable_pct, 2)}% "
        f"in {run.cases[0].name} under {spec}, nine times in ten. "
        f"In {REPEATS} comparisons of that back end with itself, the ratio "
        f"was off by up to {significant(found.largest_error_pct, 2)}%, and {found.false_verdicts} named a winner.",
    )
    if found.warning:
        say(console, found.warning, "yellow")
    return Exit.DONE
