"""`compare diff`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import click

from compare.cli.measuring import OutputFlags, agreement_flag, conclude, output_flags
from compare.errors import InputError


@click.command()
@click.argument("files", metavar="A B [C]...", nargs=-1, type=click.Path(path_type=Path, readable=False))
@click.option(
    "--kernels",
    type=click.IntRange(0),
    metavar="N",
    help="List the N largest changes in kernels.  [default: 3]",
)
@output_flags
@agreement_flag
def command(files: tuple[Path, ...], kernels: int | None, **flags: Unpack[OutputFlags]) -> int:
    """Compare saved logs, profiles or run folders. A is the baseline. No GPU is needed.

    Each file is recognised by its content: the output of migraphx-driver perf, rocblas-bench, hipblaslt-bench,
    ckProfiler, trtexec, onnxruntime_perf_test or benchmark_app, an ONNX Runtime or PyTorch profile, the kernels of
    rocprofv3 or nsys stats, perf_summaries.txt, or a run folder.
    Repeats of one command in a file are samples; a verdict needs four on each side.

    One file that holds several commands may be given alone, to compare those.
    """
    from compare.devices.machine import Machine
    from compare.diff.entries import read_entries
    from compare.diff.pairing import pair_files, split_file
    from compare.measure.run import new_run_info
    from compare.store.run_folder import RunFolder

    labels, sides = side_labels(files), [read_entries(file) for file in files]
    if len(sides) == 1:
        labels, sides = split_file(sides[0])
    if len(sides) < 2:
        raise InputError(
            "diff needs two things to compare. Give the baseline's file and then the others: diff A B"
        )
    results = pair_files(labels, sides)
    settings = {"backends": labels, "tolerance_pct": flags["tolerance"], "case_count": len(results)}
    info = new_run_info(settings | ({} if kernels is None else {"kernels_shown": kernels}), Machine())
    with RunFolder.create(flags["out"], info, "diff") as folder:
        for result in results:
            folder.save(result)
    return conclude(folder.path, gates=flags)


def side_labels(files: Sequence[Path]) -> list[str]:
    from compare.measure.registry import unique_label

    labels: list[str] = []
    for file in files:
        stem = file.resolve().name if file.is_dir() else Path(file.name.removesuffix(".gz")).stem
        labels.append(unique_label(stem, labels))
    return labels
