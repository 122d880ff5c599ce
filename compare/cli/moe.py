"""`compare moe`: the usual op, with the options of Composable Kernel's example too."""

from typing import Unpack

import click

from compare.cli import op
from compare.cli.measuring import measure, measuring_flags
from compare.cli.model_flags import phase_flags
from compare.cli.op_flags import Decorator, OpFlags, field_flags, shapes_flag, sizes_flag, tuned_file_flag
from compare.errors import InputError
from compare.ops.moe.problem import PRECISIONS, MoeProblem
from compare.ops.moe.shapes import model_shapes
from compare.ops.moe.workload import MoeWorkload

_HELP = (
    "`-b BACKEND,sol=ID` runs one solution. --shapes also takes the old tuner's tables and aiter's. "
    "The CK-tile example's options work too; its --shard_intermediate_size is twice the inter size."
)


class MoeFlags(OpFlags):
    from_model: str | None
    batches: list[int]
    phases: tuple[str, ...]
    contexts: list[int]
    shard_intermediate_size: int | None
    dtype: str | None
    use_fp8_w8a8: bool | None
    use_int8_w8a16: bool | None
    v: bool | None
    warmup: int | None
    repeat: int | None
    kname: bool | None
    timer: str | None


def _example_flag(name: str, kind: click.ParamType) -> Decorator:
    """An option of the CK-tile example, in its own spelling and in ours."""
    return click.option(
        *dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"]), name, type=kind, hidden=True
    )


@click.command(help=op.help_of(MoeWorkload, _HELP))
@field_flags(MoeProblem)
@shapes_flag(MoeProblem)
@click.option("--from-model", metavar="MODEL", help="The expert layer of a config.json or hf:ID.")
@sizes_flag("--batch", "batches", text="With --from-model: the sequences in a call.  [default: 1]")
@phase_flags
@tuned_file_flag
@_example_flag("shard_intermediate_size", click.IntRange(1, 2**31 - 1))
@_example_flag("dtype", click.Choice(["fp16", "bf16", "fp8"], case_sensitive=False))
@_example_flag("use_fp8_w8a8", click.BOOL)
@_example_flag("use_int8_w8a16", click.BOOL)
@_example_flag("v", click.BOOL)
@_example_flag("warmup", click.IntRange(0))
@_example_flag("repeat", click.IntRange(0))
@_example_flag("kname", click.BOOL)
@_example_flag("timer", click.STRING)
@measuring_flags(PRECISIONS)
def command(tuned_file: str | None, **flags: Unpack[MoeFlags]) -> int:
    _translate_example_flags(flags)
    flags["added_backends"] = op.tuned_backends(tuned_file)
    if (model := flags["from_model"]) is not None:
        op.require_one_source(["--shapes"] * bool(flags["shapes"]) + ["--from-model"])
        shapes = model_shapes(model, flags["batches"], flags["phases"], flags["contexts"])
    elif flags["batches"] or flags["phases"] or flags["contexts"]:
        raise InputError("--batch, --phase and --context size a model. Add --from-model, or use --tokens.")
    elif tuned_file is not None and not flags["shapes"]:
        shapes = op.tuned_shapes(MoeWorkload, tuned_file, flags) or [{}]
    else:
        shapes = op.shapes_of(MoeWorkload, flags)
    return measure(
        MoeWorkload(shapes, flags["choices"], must_fit=not (any(shapes) or flags["dry_run"])), flags
    )


def _translate_example_flags(flags: MoeFlags) -> None:
    flags["choices"] = choices = dict(flags["choices"])
    if doubled := flags["shard_intermediate_size"]:
        if "inter_size" in choices:
            raise InputError("--shard_intermediate_size and --inter-size both set the inter size. Keep one.")
        if doubled % 2:
            raise InputError(
                f"--shard_intermediate_size is twice the inter size, so it must be even, not {doubled}."
            )
        choices["inter_size"] = [doubled // 2]
    if flags["use_fp8_w8a8"] or flags["dtype"] == "fp8":
        choices["quant_type"] = [*choices.get("quant_type", ()), "f8_w8a8_channel"]
    if flags["use_int8_w8a16"]:
        choices["quant_type"] = [*choices.get("quant_type", ()), "int8_w8a16"]
    flags["fp16"] |= flags["dtype"] == "fp16"
    flags["bf16"] |= flags["dtype"] == "bf16"
    if idle := [
        f"--{name}" for name in ("v", "warmup", "repeat", "kname", "timer") if flags.get(name) is not None
    ]:
        click.echo(
            f"compare: {', '.join(idle)}: no effect. Outputs are always checked, --budget sets the timing time, "
            "and kernels.csv names the kernels.",
            err=True,
        )
