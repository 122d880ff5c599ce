"""`compare moe`."""

from typing import Any

import click

from compare.cli.measuring import measure, measuring_flags
from compare.cli.op_flags import sizes_flag
from compare.cli.tuned_flag import tuned_cases, tuned_file_flag, with_tuned_backend
from compare.errors import InputError
from compare.ops.moe.quant import QUANTS

_LAYER_SIZES = ("hidden_size", "inter_size", "experts", "topk")
_POSITIVE = click.IntRange(1, 2**31 - 1)


def _choice_flag(*names: str, choices: Any, text: str) -> Any:
    return click.option(
        *names, type=click.Choice(list(choices), case_sensitive=False), multiple=True, help=text
    )


def _example_flag(name: str, kind: Any) -> Any:
    """An option of the CK-tile example, in its own spelling and in ours."""
    return click.option(
        *dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"]), name, type=kind, hidden=True
    )


@click.command()
@sizes_flag("tokens", "Tokens in one call.  [default: 16]", "--num_tokens")
@sizes_flag("hidden-size", "The model's width.  [default: 7168]", "--hidden_size")
@sizes_flag("inter-size", "An expert's width on one GPU.  [default: 256]", "--inter_size")
@sizes_flag("experts", "Experts in the layer.  [default: 256]", "--num_experts")
@sizes_flag("topk", "Experts for each token.  [default: 8]")
@click.option(
    "--shapes",
    multiple=True,
    metavar="FILE|SET",
    help="A table of layers (ours, the old tuner's or aiter's), or a named set. Other flags override it. Repeatable.",
)
@_choice_flag(
    "--quant-type",
    "--quant_type",
    "quant_type",
    choices=QUANTS,
    text="How the weights are stored. Repeatable.  [default: no_quant]",
)
@click.option(
    "--q-size-n", "--q_size_n", "q_size_n", type=_POSITIVE, metavar="N", help="Outputs that share a scale."
)
@click.option(
    "--q-size-k", "--q_size_k", "q_size_k", type=_POSITIVE, metavar="N", help="Inputs that share a scale."
)
@_choice_flag("--activation", choices=("silu", "gelu"), text="Repeatable.  [default: silu]")
@click.option("--gate-only", is_flag=True, help="No up projection.")
@click.option("--weight-first", is_flag=True, help="Apply a route's weight before the activation.")
@_choice_flag(
    "--routing",
    choices=("uniform", "skewed"),
    text="How tokens choose experts. Repeatable.  [default: uniform]",
)
@click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", help="For the routes and tokens.  [default: 0]"
)
@tuned_file_flag
@_example_flag("shard_intermediate_size", _POSITIVE)
@_example_flag("dtype", click.Choice(["fp16", "bf16", "fp8"], case_sensitive=False))
@_example_flag("use_fp8_w8a8", click.BOOL)
@_example_flag("use_int8_w8a16", click.BOOL)
@_example_flag("v", click.BOOL)
@_example_flag("warmup", click.IntRange(0))
@_example_flag("repeat", click.IntRange(0))
@_example_flag("kname", click.BOOL)
@_example_flag("timer", str)
@measuring_flags(("fp32", "fp16", "bf16"))
def command(**flags: Any) -> int:
    """Time a whole expert layer from finished routes: sort, gate and up, activation, down, weighted sum.

    Providers: torch, triton, ort, aiter, ck. `-b PROVIDER,sol=ID` runs one solution.
    The default precision is fp32 on a CPU and bf16 on a GPU.
    The CK-tile example's options work too; its --shard_intermediate_size is twice the inter size.
    """
    from compare.ops.moe.problem import MoeProblem
    from compare.ops.moe.shapes import read_shapes
    from compare.ops.moe.workload import MoeWorkload

    _translate_example_flags(flags)
    shapes = [shape for name in flags["shapes"] for shape in read_shapes(name)]
    shapes = shapes or [vars(MoeProblem.of(case)) for case in tuned_cases(MoeWorkload, flags)]
    choices = {name: flags[name] for name in (*_LAYER_SIZES, "quant_type", "activation", "routing", "tokens")}
    for name in ("q_size_n", "q_size_k", "gate_only", "weight_first", "seed"):
        if flags[name] is not None and flags[name] is not False:
            choices[name] = [flags[name]]
    workload = MoeWorkload(shapes or [{}], choices, must_fit=not (shapes or flags["dry_run"]))
    return measure(workload, with_tuned_backend(flags))


def _translate_example_flags(flags: dict[str, Any]) -> None:
    if doubled := flags["shard_intermediate_size"]:
        if flags["inter_size"]:
            raise InputError("--shard_intermediate_size and --inter-size both set the inter size. Keep one.")
        if doubled % 2:
            raise InputError(
                f"--shard_intermediate_size is twice the inter size, so it must be even, not {doubled}."
            )
        flags["inter_size"] = [doubled // 2]
    if flags["use_fp8_w8a8"] or flags["dtype"] == "fp8":
        flags["quant_type"] += ("f8_w8a8_channel",)
    if flags["use_int8_w8a16"]:
        flags["quant_type"] += ("int8_w8a16",)
    if flags["dtype"] in ("fp16", "bf16"):
        flags[flags["dtype"]] = True
    if idle := [
        f"--{name}" for name in ("v", "warmup", "repeat", "kname", "timer") if flags[name] is not None
    ]:
        click.echo(
            f"compare: {', '.join(idle)}: no effect. Outputs are always checked, --budget sets the timing time, "
            "and kernels.csv names the kernels.",
            err=True,
        )
