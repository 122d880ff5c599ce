"""`compare gemm`: the usual op, with shapes from a model and a rule to score."""

from functools import partial
from typing import Unpack

import click

from compare.cli import op
from compare.cli.measuring import Command, add_flags, measure, measuring_flags
from compare.cli.model_flags import dim_flag, phase_flags, shape_flag
from compare.cli.op_flags import Decorator, OpFlags, field_flags, shapes_flag, sizes_flag, tuned_file_flag
from compare.errors import InputError
from compare.measure.spec import PRECISIONS
from compare.ops.gemm.problem import GemmProblem
from compare.ops.gemm.workload import GemmWorkload
from compare.ops.shape_files import Shape
from compare.ops.workload import Choices
from compare.store.rule_file import load_rule


class GemmFlags(OpFlags):
    sizes: list[int]
    from_model: str | None
    phases: tuple[str, ...]
    contexts: list[int]
    seq: int | None
    dims: dict[str, int]
    input_shapes: dict[str, list[int]]


def gemm_flags(command: Command) -> Command:
    """Those of GemmFlags, but for --shapes and the shared ones."""
    flags: list[Decorator] = [
        sizes_flag("--sizes", text="Sizes for those of m, n and k that have no flag of their own."),
        field_flags(GemmProblem),
        click.option(
            "--from-model",
            metavar="MODEL",
            help="The GEMMs of a model: a name, a file, a config.json or hf:ID.",
        ),
        phase_flags,
        click.option(
            "--seq", type=click.IntRange(min=1), metavar="N", help="With --from-model: the sequence length."
        ),
        dim_flag("With --from-model: a named dimension."),
        shape_flag("With --from-model: an input's shape."),
    ]
    return add_flags(flags, command)


@click.command(help=op.help_of(GemmWorkload))
@gemm_flags
@shapes_flag(GemmProblem)
@click.option("--rule", metavar="FILE", help="Score the rule.json of an earlier sweep on these shapes.")
@click.option("--no-profile", is_flag=True, help="Do not list GPU kernels, as under another profiler.")
@tuned_file_flag
@measuring_flags(PRECISIONS)
def command(rule: str | None, no_profile: bool, tuned_file: str | None, **flags: Unpack[GemmFlags]) -> int:
    scored = None if rule is None else load_rule(rule)
    flags["added_backends"] = op.tuned_backends(tuned_file)
    return measure(GemmWorkload(*sweep_of(flags, tuned_file), not no_profile, scored), flags)


def sweep_of(flags: GemmFlags, tuned_file: str | None = None) -> tuple[list[Shape], Choices]:
    model, choices = flags["from_model"], dict(op.overriding(GemmWorkload, flags["choices"]))
    grid = ["--sizes"] if flags["sizes"] else op.grid_flags(GemmWorkload, flags["choices"])[:1]
    op.require_one_source(
        grid + ["--shapes"] * bool(flags["shapes"]) + ["--from-model"] * (model is not None)
    )
    if model is not None:
        return _model_shapes(model, list(choices.pop("b", ())), flags), choices
    if flags["seq"] or flags["dims"] or flags["input_shapes"]:
        raise InputError(
            "--seq, --dim and --shape size a model. Add --from-model; for a table of shapes, use --shapes."
        )
    op.refuse_phases(flags["phases"], flags["contexts"])
    if flags["sizes"]:
        return GemmWorkload.grid({**dict.fromkeys("mnk", flags["sizes"]), **flags["choices"]}), choices
    if tuned_file is not None and not (grid or flags["shapes"]):
        return op.tuned_shapes(GemmWorkload, tuned_file, flags), choices
    return op.shapes_of(GemmWorkload, flags), choices


def _model_shapes(model: str, batches: list[int], flags: GemmFlags) -> list[Shape]:
    from compare.model.problem import ModelOptions
    from compare.ops.gemm.model_gemms import model_shapes
    from compare.render.terminal import new_console, say

    options = ModelOptions(seq=flags["seq"], dims=flags["dims"], shapes=flags["input_shapes"])
    console = new_console(stderr=True)
    tell = partial(say, console)
    return model_shapes(model, batches, options, flags["timeout"], tell, flags["phases"], flags["contexts"])
