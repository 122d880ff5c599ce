"""`compare topk`."""

from typing import Any

import click

from compare.cli.measuring import measure, measuring_flags
from compare.cli.op_flags import sizes_flag
from compare.errors import InputError


@click.command()
@sizes_flag("rows", "Rows in one call.  [default: 3072; 64 on a CPU]")
@sizes_flag("cols", "The length of a row.  [default: 3072,4096,8192,16384,32768,65536,131072]")
@sizes_flag("k", "Values to keep from each row.  [default: 1,2,4,...,2048]")
@click.option(
    "--shapes",
    multiple=True,
    metavar="FILE|SET",
    help="A table with the columns rows, cols, k, or a named set. Repeatable.",
)
@click.option("--smallest/--largest", default=None, help="Which end to keep.  [default: largest]")
@click.option("--sorted/--unsorted", default=None, help="Ask for results in order.  [default: unsorted]")
@click.option(
    "--data",
    type=click.Choice(
        ["shuffled", "normal", "sorted", "ascending", "descending", "ties", "equal"], case_sensitive=False
    ),
    multiple=True,
    help="What the rows hold; sorted means ascending. Repeatable.  [default: shuffled]",
)
@measuring_flags(("fp32", "fp16", "bf16"))
def command(**flags: Any) -> int:
    """Sweep row-wise top-k, with an exact check of values and indices.

    Providers: torch, triton, ort, aiter. The default precision is fp32.
    """
    from compare.ops.topk import shapes
    from compare.ops.topk.problem import PRECISIONS
    from compare.ops.topk.workload import TopkWorkload

    if not flags["shapes"]:
        chosen = shapes.grid(flags["rows"], flags["cols"], flags["k"])
    elif axis := next((name for name in ("rows", "cols", "k") if flags[name]), None):
        raise InputError(f"--{axis} and --shapes both choose the shapes. Keep one.")
    else:
        overridden = any(flags[name] for name in PRECISIONS)
        chosen = [shape for name in flags["shapes"] for shape in shapes.read_shapes(name, not overridden)]
    order: dict[str, Any] = {} if flags["smallest"] is None else {"largest": not flags["smallest"]}
    order |= {} if flags["sorted"] is None else {"sorted": flags["sorted"]}
    variants = [order | {"data": "ascending" if data == "sorted" else data} for data in flags["data"]] or [
        order
    ]
    return measure(TopkWorkload(chosen, variants), flags)
