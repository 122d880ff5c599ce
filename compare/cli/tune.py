"""`compare tune moe` and `compare tune gemm`."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import click

from compare.cli import gemm, moe
from compare.cli.measuring import add_flags, measuring_flags
from compare.errors import InputError
from compare.measure.spec import PRECISIONS

_INDTYPES = {"f16": "fp16", "fp16": "fp16", "bf16": "bf16", "f32": "fp32", "fp32": "fp32", "int8": "int8"}
_MOE_FLAGS = (
    "tokens", "hidden_size", "inter_size", "experts", "topk", "quant_type", "q_size_n", "q_size_k", "activation",
    "gate_only", "weight_first", "routing", "seed",
)  # fmt: skip
_GEMM_FLAGS = (
    "sizes", "m", "n", "k", "batch", "from_model", "seq", "dims", "input_shapes", "layout", "epilogue",
)  # fmt: skip
# Every solution that hangs costs one time-out.
_SETTINGS = {"default_map": {"timeout": 300}}


@click.group()
def command() -> None:
    """Search every provider's solutions, and record each problem's fastest in a tuned file."""


def _flags_of(source: click.Command, *names: str) -> list[click.Parameter]:
    return [flag for flag in source.params if flag.name in names]


def _tuning_flags(op: str, output_variable: str | None = None) -> Callable[[Any], Any]:
    flags = [
        click.option(
            "--shapes",
            "--input-file",
            "--input_file",
            "shapes",
            multiple=True,
            metavar="FILE|SET",
            help="A table of problems, or a named set. Other flags override it. Repeatable.",
        ),
        click.option(
            "--tuned-file",
            "--tuned_file",
            "tuned_file",
            envvar=output_variable,
            default=f"tuned_{op}.csv",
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


@command.command("moe", params=_flags_of(moe.command, *_MOE_FLAGS), context_settings=_SETTINGS)
@click.option(
    "--indtype",
    type=click.Choice(list(_INDTYPES), case_sensitive=False),
    help="The input's type; overrides a table's.  [default: f16]",
)
@_tuning_flags("moe", "MOE_TUNE_OUTPUT")
@measuring_flags(("fp32", "fp16", "bf16"))
def tune_moe(**flags: Any) -> int:
    """Tune expert layers. Without --shapes or MOE_TUNE_INPUT, the one that the flags describe.

    Without -b, every provider that can run here is searched.
    """
    from compare.cli.tuning import tune
    from compare.ops.moe.shapes import read_shapes
    from compare.ops.moe.workload import MoeWorkload
    from compare.tuning.workload import MoeTuning

    names = flags["shapes"] or filter(None, [os.environ.get("MOE_TUNE_INPUT")])
    shapes = [shape for name in names for shape in read_shapes(name)]
    layers = [{"precision": "fp16", **shape} for shape in shapes or [{}]]
    choices = {name: _listed(flags[name]) for name in _MOE_FLAGS}
    if flags["indtype"] == "int8":
        _require_int8_activations(
            flags["quant_type"] or [layer.get("quant_type", "no_quant") for layer in layers]
        )
    if flags["indtype"]:
        flags[_INDTYPES[flags["indtype"]].replace("int8", "fp16")] = True
    return tune(MoeTuning, MoeWorkload(layers, choices, must_fit=not (shapes or flags["dry_run"])), flags)


@command.command("gemm", params=_flags_of(gemm.command, *_GEMM_FLAGS), context_settings=_SETTINGS)
@_tuning_flags("gemm")
@measuring_flags(PRECISIONS)
def tune_gemm(**flags: Any) -> int:
    """Tune matrix products. The shapes and their defaults are those of `compare gemm`.

    Without -b, every provider that can run here is searched.
    """
    from compare.cli.tuning import tune
    from compare.ops.gemm.workload import GemmOptions, GemmWorkload
    from compare.tuning.workload import GemmTuning

    options = GemmOptions(() if flags["from_model"] else flags["batch"], flags["layout"], flags["epilogue"])
    shapes = gemm.shapes_of(flags | {"tuned_file": None})
    return tune(GemmTuning, GemmWorkload(shapes, options), flags)


def _listed(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None or value is False else [value]


def _require_int8_activations(quant_types: list[str]) -> None:
    """To the old tuner, int8 is what a quant type rounds fp16 activations to."""
    from compare.ops.moe.quant import QUANTS

    fitting = [name for name, quant in QUANTS.items() if quant.activations == "int8"]
    if others := [name for name in quant_types if name not in fitting]:
        raise InputError(
            f"--indtype int8 does not go with {others[0]}. Add --quant_type with one of {', '.join(fitting)}."
        )
