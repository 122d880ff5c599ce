"""`compare gemm`: the usual op, with shapes from a model and a rule to score."""

from typing import Unpack

import click

from compare.cli import op
from compare.cli.measuring import Command, add_flags, measure, measuring_flags
from compare.cli.op_flags import (
    Decorator,
    FromModelFlags,
    field_flags,
    from_model_flags,
    shapes_flag,
    sizes_flag,
    tuned_file_flag,
)
from compare.measure.spec import PRECISIONS
from compare.ops.gemm.problem import GemmProblem
from compare.ops.gemm.workload import GemmWorkload
from compare.ops.shape_files import Shape
from compare.ops.workload import Choices
from compare.store.rule_file import load_rule


class GemmFlags(FromModelFlags):
    sizes: list[int]
    seq: int | None


def gemm_flags(command: Command) -> Command:
    """Those of GemmFlags, but for --shapes and the shared ones."""
    flags: list[Decorator] = [
        sizes_flag("--sizes", text="Sizes for those of m, n and k that have no flag of their own."),
        field_flags(GemmProblem),
        from_model_flags(has_phases=True),
        click.option(
            "--seq", type=click.IntRange(min=1), metavar="N", help="With --from-model: the sequence length."
        ),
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
        return op.model_shapes(GemmWorkload, flags, choices.pop("b", ()), [flags["seq"]]), choices
    op.refuse_model_sizes(flags, flags["seq"], "--seq, --dim and --shape")
    if flags["sizes"]:
        return GemmWorkload.grid({**dict.fromkeys("mnk", flags["sizes"]), **flags["choices"]}), choices
    if tuned_file is not None and not (grid or flags["shapes"]):
        return op.tuned_shapes(GemmWorkload, tuned_file, flags), choices
    return op.shapes_of(GemmWorkload, flags), choices
