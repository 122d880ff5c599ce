"""`compare tune moe` and `compare tune gemm`."""

import os
from functools import partial
from typing import Unpack

import click

from compare.cli import gemm
from compare.cli.measuring import add_flags, measuring_flags
from compare.cli.op_flags import Decorator, OpFlags, field_flags, shapes_flag
from compare.errors import InputError
from compare.measure.spec import PRECISIONS
from compare.ops.gemm.problem import GemmProblem
from compare.ops.gemm.workload import GemmWorkload
from compare.ops.moe.problem import MoeProblem
from compare.ops.moe.quant import QUANTS
from compare.ops.moe.workload import MoeWorkload
from compare.ops.problem import OpProblem

_INDTYPES = {"f16": "fp16", "fp16": "fp16", "bf16": "bf16", "f32": "fp32", "fp32": "fp32", "int8": "int8"}
# Every solution that hangs costs one time-out.
_SETTINGS = {"default_map": {"timeout": 300}}


@click.group()
def command() -> None:
    """Search every back end's solutions, and record each problem's fastest in a tuned file."""


def _tuning_flags(problem_type: type[OpProblem], output_variable: str | None = None) -> Decorator:
    flags = [
        shapes_flag(problem_type, "--input-file", "--input_file"),
        click.option(
            "--tuned-file",
            "--tuned_file",
            "tuned_file",
            envvar=output_variable,
            default=f"tuned_{problem_type.kind}.csv",
            show_default=True,
            show_envvar=True,
            metavar="FILE",
            help="Gets the winners. Its other rows are kept.",
        ),
        click.option(
            "--retune", is_flag=True, help="Also search the problems that the file has for this arch."
        ),
        click.option(
            "--exhaustive", is_flag=True, help="Time every solution, not one part of an id at a time."
        ),
    ]
    return partial(add_flags, flags)


@command.command("moe", context_settings=_SETTINGS)
@field_flags(MoeProblem)
@click.option(
    "--indtype",
    type=click.Choice(list(_INDTYPES), case_sensitive=False),
    help="The input's type; overrides a table's.  [default: f16]",
)
@_tuning_flags(MoeProblem, "MOE_TUNE_OUTPUT")
@measuring_flags(("fp32", "fp16", "bf16"))
def tune_moe(
    indtype: str | None, tuned_file: str, retune: bool, exhaustive: bool, **flags: Unpack[OpFlags]
) -> int:
    """Tune expert layers. Without --shapes or MOE_TUNE_INPUT, the one that the flags describe.

    Without -b, every back end that can run here is searched.
    """
    from compare.cli.tuning import tune

    names = flags["shapes"] or filter(None, [os.environ.get("MOE_TUNE_INPUT")])
    shapes = [shape for name in names for shape in MoeWorkload.read_shapes(name)]
    layers = [{"precision": "fp16", **shape} for shape in shapes or [{}]]
    if indtype == "int8":
        stated = [layer.get("quant_type", "no_quant") for layer in layers]
        _require_int8_activations(list(flags["choices"].get("quant_type", stated)))
    precision = _INDTYPES.get(indtype or "")
    flags["fp32"] |= precision == "fp32"
    flags["fp16"] |= precision in ("fp16", "int8")
    flags["bf16"] |= precision == "bf16"
    op = MoeWorkload(layers, flags["choices"], must_fit=not (shapes or flags["dry_run"]))
    return tune(op, tuned_file, retune, exhaustive, flags)


@command.command("gemm", context_settings=_SETTINGS)
@gemm.gemm_flags
@_tuning_flags(GemmProblem)
@measuring_flags(PRECISIONS)
def tune_gemm(tuned_file: str, retune: bool, exhaustive: bool, **flags: Unpack[gemm.GemmFlags]) -> int:
    """Tune matrix products. The shapes and their defaults are those of `compare gemm`.

    Without -b, every back end that can run here is searched.
    """
    from compare.cli.tuning import tune

    return tune(GemmWorkload(*gemm.sweep_of(flags)), tuned_file, retune, exhaustive, flags)


def _require_int8_activations(quant_types: list[str]) -> None:
    """To the old tuner, int8 is what a quant type rounds fp16 activations to."""
    fitting = [name for name, quant in QUANTS.items() if quant.activations == "int8"]
    if others := [name for name in quant_types if name not in fitting]:
        raise InputError(
            f"--indtype int8 does not go with {others[0]}. Add --quant_type with one of {', '.join(fitting)}."
        )
