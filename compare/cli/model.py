"""`compare model`."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from compare.cli.measuring import measure, measuring_flags
from compare.cli.types import SIZES

Value = TypeVar("Value")


def _size(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,18}\s*", text):
        raise ValueError(text)
    return int(text)


def _shape(text: str) -> list[int]:
    sizes = text.strip("[]() ").rstrip(",")
    return [] if sizes == "scalar" else [_size(size) for size in re.split("[xX,\u00d7]", sizes)]


def _by_name(parse: Callable[[str], Value], example: str) -> Callable[..., dict[str, Value]]:
    def read(_context: click.Context, _flag: click.Parameter, texts: tuple[str, ...]) -> dict[str, Value]:
        values: dict[str, Value] = {}
        for text in texts:
            name, _, given = text.rpartition("=")  # a name may hold any character
            try:
                value = parse(given if name else "")
            except ValueError:
                raise click.BadParameter(f"expected something like {example}, not {text!r}.") from None
            if values.setdefault(name, value) != value:
                raise click.BadParameter(f"{name!r} is given twice. Keep one.")
        return values

    return read


@click.command()
@click.argument("name", metavar="NAME|FILE.onnx|FILE.pt2|hf:ID")
@click.option(
    "--batch", "batches", type=SIZES, multiple=True, metavar="N", help="Batch size. Repeatable.  [default: 1]"
)
@click.option(
    "--seq",
    type=click.IntRange(min=1),
    metavar="N",
    help="Sequence length.  [default: the model's own; 384 for bert]",
)
@click.option(
    "--dim",
    "dims",
    multiple=True,
    callback=_by_name(_size, "sequence_length=128"),
    metavar="NAME=N",
    help="The size of a named dimension. Repeatable.",
)
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    callback=_by_name(_shape, "images=1x3x224x224"),
    metavar="INPUT=2x3",
    help="The whole shape of an input. Repeatable.",
)
@click.option(
    "--inputs",
    type=click.Path(path_type=Path),
    metavar="FILE.npz",
    help="Real inputs, by name.  [default: seeded, valid ones]",
)
@click.option(
    "--random-weights", is_flag=True, help="Use seeded weights of the same architecture; download none."
)
@click.option("--no-mask", is_flag=True, help="Export the model without an attention mask.")
@measuring_flags(("fp32", "fp16", "bf16", "int8"))
def command(
    name: str,
    batches: tuple[tuple[int, ...], ...],
    seq: int | None,
    dims: dict[str, int],
    shapes: dict[str, list[int]],
    inputs: Path | None,
    random_weights: bool,
    no_mask: bool,
    **flags: Any,
) -> int:
    """Compare back ends on a whole model: one of the catalogue, a file, or one from the Hugging Face hub.

    Batch sizes and precisions multiply out into cases. The default precision is fp32 on a CPU and fp16 on a GPU,
    or that of a file which is already converted or quantized.
    """
    from compare.workloads.model import ModelOptions
    from compare.workloads.workload import ModelWorkload

    options = ModelOptions(seq, random_weights, not no_mask, dims, shapes, inputs)
    return measure(ModelWorkload(name, [batch for given in batches for batch in given], options), flags)
