"""`compare model`."""

from pathlib import Path
from typing import Unpack

import click

from compare.cli.measuring import SharedFlags, agreement_flag, measure, measuring_flags
from compare.cli.model_flags import dim_flag, phase_flags, shape_flag
from compare.cli.types import SIZES
from compare.errors import InputError
from compare.model.phases import DEFAULT_CONTEXT, steps_of


@click.command()
@click.argument("name", metavar="NAME|FILE.onnx|FILE.pt2|FILE.toml|hf:ID")
@click.option(
    "--batch",
    "batches",
    type=SIZES,
    multiple=True,
    metavar="LIST",
    help="Batch sizes, such as 1,64.  [default: 1]",
)
@click.option(
    "--seq",
    type=click.IntRange(min=1),
    metavar="N",
    help="Sequence length.  [default: the model's own; 384 for bert]",
)
@phase_flags
@dim_flag("The size of a named dimension. Repeatable.")
@shape_flag("The whole shape of an input. Repeatable.")
@click.option(
    "--inputs",
    type=click.Path(path_type=Path),
    multiple=True,
    metavar="FILE.npz",
    help="Real inputs, by name: any number of samples. Repeatable.  [default: seeded, valid ones]",
)
@click.option(
    "--text", type=click.Path(path_type=Path), metavar="FILE", help="Real text, a sample on each line."
)
@click.option("--tokenizer", metavar="FOLDER|ID", help="For --text.  [default: the model's own]")
@click.option("--outputs", multiple=True, metavar="NAME", help="Compare only this output. Repeatable.")
@click.option("--check-every-row", is_flag=True, help="Even where the reference is slow.")
@click.option(
    "--random-weights", is_flag=True, help="Use seeded weights of the same architecture; download none."
)
@click.option("--no-mask", is_flag=True, help="Export the model without an attention mask.")
@measuring_flags(("fp32", "fp16", "bf16", "int8"))
@agreement_flag
def command(
    name: str,
    batches: tuple[tuple[int, ...], ...],
    seq: int | None,
    phases: tuple[str, ...],
    contexts: list[int],
    dims: dict[str, int],
    input_shapes: dict[str, list[int]],
    inputs: tuple[Path, ...],
    text: Path | None,
    tokenizer: str | None,
    outputs: tuple[str, ...],
    check_every_row: bool,
    random_weights: bool,
    no_mask: bool,
    **flags: Unpack[SharedFlags],
) -> int:
    """Compare back ends on a whole model: one of the catalogue, a file, or one from the Hugging Face hub.

    Back ends: ort, openvino, torch, migraphx. Batch sizes and precisions multiply out into cases. The default
    precision is fp32 on a CPU and fp16 on a GPU, or that of a file which is already converted or quantized.
    """
    from compare.model.problem import ModelOptions
    from compare.model.workload import ModelWorkload

    if seq and contexts:
        raise InputError("--seq and --context both set the length. Keep one.")
    steps = steps_of(phases, contexts or [seq or DEFAULT_CONTEXT]) if phases or contexts else []
    options = ModelOptions(
        seq,
        random_weights,
        not no_mask,
        dims,
        input_shapes,
        inputs,
        text,
        tokenizer,
        outputs,
        check_every_row,
    )
    sizes = [batch for given in batches for batch in given]
    return measure(ModelWorkload(name, sizes, options, steps=steps), flags)
