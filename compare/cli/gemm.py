"""`compare gemm`."""

from typing import TYPE_CHECKING, Any

import click

from compare.cli.measuring import measure, measuring_flags
from compare.cli.model_flags import dim_flag, shape_flag
from compare.cli.op_flags import sizes_flag
from compare.cli.tuned_flag import tuned_cases, tuned_file_flag, with_tuned_backend
from compare.errors import InputError
from compare.measure.spec import PRECISIONS

if TYPE_CHECKING:
    from compare.ops.gemm.shapes import Shape


@click.command()
@sizes_flag("sizes", "Sizes for m, n and k.  [default: 64,256,384,768,1024,2048,2304,3072]")
@sizes_flag("m", "Rows of A and of the output, in place of --sizes.")
@sizes_flag("n", "Columns of B and of the output, in place of --sizes.")
@sizes_flag("k", "The summed dimension, in place of --sizes.")
@sizes_flag("batch", "Products in one call; with --from-model, the model's batch size.  [default: 1]")
@click.option(
    "--shapes",
    multiple=True,
    metavar="FILE|SET",
    help="A table with the columns m, n, k, or a named set. Repeatable.",
)
@click.option("--from-model", metavar="MODEL", help="The GEMMs of a catalogue model or an ONNX file.")
@click.option(
    "--seq", type=click.IntRange(min=1), metavar="N", help="With --from-model: the sequence length."
)
@dim_flag("With --from-model: a named dimension.")
@shape_flag("With --from-model: an input's shape.")
@click.option(
    "--layout",
    type=click.Choice(["best", "nn", "nt", "tn", "tt"], case_sensitive=False),
    multiple=True,
    help="How A and B are stored; t is transposed, so nt is a linear layer.  [default: each provider's best]",
)
@click.option(
    "--epilogue",
    type=click.Choice(["none", "bias", "gelu", "gelu-tanh"], case_sensitive=False),
    multiple=True,
    help="What follows the product; the GELUs include the bias.  [default: none]",
)
@click.option("--rule", metavar="FILE", help="Score the rule.json of an earlier sweep on these shapes.")
@click.option("--no-profile", is_flag=True, help="Do not list GPU kernels, as under another profiler.")
@tuned_file_flag
@measuring_flags(PRECISIONS)
def command(**flags: Any) -> int:
    """Sweep GEMM shapes, and derive the rule for when the candidate should replace the baseline.

    Providers: torch, triton, ort, migraphx, aiter, ckprofiler, rocblas-bench, hipblaslt-bench.
    The default precision is fp32 on a CPU and fp16 on a GPU.
    """
    from compare.ops.gemm.workload import GemmOptions, GemmWorkload
    from compare.store.rule_file import load_rule

    batches = () if flags["from_model"] else flags["batch"]
    rule = None if flags["rule"] is None else load_rule(flags["rule"])
    options = GemmOptions(batches, flags["layout"], flags["epilogue"], not flags["no_profile"], rule)
    workload = GemmWorkload(shapes_of(flags), options)
    return measure(workload, with_tuned_backend(flags))


def shapes_of(flags: dict[str, Any]) -> "list[Shape]":
    from compare.ops.gemm import shapes

    grid_flags = [name for name in ("sizes", "m", "n", "k") if flags[name]]
    sources = [*grid_flags[:1], *(name for name in ("shapes", "from_model") if flags[name] not in (None, ()))]
    if len(sources) > 1:
        first, second = (f"--{name.replace('_', '-')}" for name in sources[:2])
        raise InputError(f"{first} and {second} both choose the shapes. Keep one.")
    if flags["from_model"] is not None:
        return _model_shapes(flags)
    if flags["seq"] or flags["dims"] or flags["input_shapes"]:
        raise InputError(
            "--seq, --dim and --shape size a model. Add --from-model; for a table of shapes, use --shapes."
        )
    if flags["shapes"]:
        overridden = any(flags[name] for name in PRECISIONS)
        return [shape for name in flags["shapes"] for shape in shapes.read_shapes(name, not overridden)]
    if flags["tuned_file"] is not None and not grid_flags:
        return _tuned_shapes(flags)
    return shapes.grid(*(flags[axis] or flags["sizes"] or shapes.DEFAULT_SIZES for axis in "mnk"))


def _tuned_shapes(flags: dict[str, Any]) -> "list[Shape]":
    from compare.ops.gemm.problem import GemmProblem
    from compare.ops.gemm.shapes import Shape
    from compare.ops.gemm.workload import GemmWorkload

    problems = map(GemmProblem.of, tuned_cases(GemmWorkload, flags))
    return [Shape(p.b, p.m, p.n, p.k, p.precision, p.layout, p.epilogue) for p in problems]


def _model_shapes(flags: dict[str, Any]) -> "list[Shape]":
    from compare.model.problem import ModelOptions
    from compare.ops.gemm.model_gemms import model_shapes
    from compare.render.terminal import new_console, say

    options = ModelOptions(seq=flags["seq"], dims=flags["dims"], shapes=flags["input_shapes"])
    console = new_console(stderr=True)
    return model_shapes(
        flags["from_model"], flags["batch"], options, flags["timeout"], lambda text: say(console, text)
    )
