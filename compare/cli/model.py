"""`compare model`."""

from typing import Any

import click

from compare.cli.measuring import measure, measuring_flags
from compare.cli.types import SIZES


@click.command()
@click.argument("name")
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
    "--random-weights", is_flag=True, help="Use seeded weights of the same architecture; download nothing."
)
@click.option("--no-mask", is_flag=True, help="Export the model without an attention mask.")
@measuring_flags(("fp32", "fp16", "bf16", "int8"))
def command(
    name: str,
    batches: tuple[tuple[int, ...], ...],
    seq: int | None,
    random_weights: bool,
    no_mask: bool,
    **flags: Any,
) -> int:
    """Compare back ends on the whole model NAME.

    Batch sizes and precisions multiply out into cases. The default precision is fp32 on a CPU and fp16 on a GPU.
    """
    from compare.workloads.model import ModelOptions
    from compare.workloads.workload import ModelWorkload

    options = ModelOptions(seq=seq, random_weights=random_weights, mask=not no_mask)
    return measure(ModelWorkload(name, [batch for given in batches for batch in given], options), flags)
