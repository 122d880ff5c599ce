"""`compare model`."""

from typing import Unpack

import click

from compare.cli.measuring import agreement_flag, measure
from compare.cli.model_flags import ModelFlags, model_flags, open_workload


@click.command()
@model_flags
@agreement_flag
def command(**flags: Unpack[ModelFlags]) -> int:
    """Compare back ends on a whole model: one of the catalogue, a file, or one from the Hugging Face hub.

    Back ends: ort, openvino, torch, migraphx. Batch sizes and precisions multiply out into cases. The default
    precision is fp32 on a CPU and fp16 on a GPU, or that of a file which is already converted or quantized.
    """
    from compare.model.workload import ModelWorkload

    return measure(open_workload(ModelWorkload, flags), flags)
