"""`compare --bert` and `compare --gemm`: the matrix and the files of the script that `compare` replaces."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from compare.cli.measuring import conclude, execute
from compare.cli.types import SECONDS, SIZES

if TYPE_CHECKING:
    from compare.measure.run import Options, PlannedRun

_BERT_TIMEOUT_S = 4 * 3600.0  # tuning every GEMM of a model exhaustively can take hours
_GEMM_TIMEOUT_S = 300.0


@click.command(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.option("--bert", is_flag=True, help="BERT at sequence 384: int8 and fp16, batch 1 and 64.")
@click.option("--gemm", is_flag=True, help="512 int8 GEMM shapes.")
@click.option("--model", default="bert", show_default=True, metavar="NAME", help="The model for --bert.")
@click.option("--sizes", type=SIZES, metavar="LIST", help="Other sizes of m, n and k for --gemm.")
@click.option(
    "--out", type=click.Path(path_type=Path), metavar="DIR", help="The run folder; with both, their parent."
)
@click.option("--resume", is_flag=True, help="Finish the run in --out.")
@click.option("--budget", type=SECONDS, metavar="SECONDS", help="How long to time each case.")
@click.option(
    "--timeout", type=SECONDS, metavar="SECONDS", help="Limit for one launch.  [default: 4 h; --gemm 300]"
)
def command(
    bert: bool,
    gemm: bool,
    model: str,
    sizes: tuple[int, ...] | None,
    out: Path | None,
    resume: bool,
    budget: float | None,
    timeout: float | None,
) -> int:
    """CK against rocBLAS through migraphx-driver, as the old script ran it.

    Besides the usual run folder, --bert appends to output.csv and perf_summaries.txt, and --gemm writes
    gemm_results.txt, all in the current folder.
    """
    from compare.analysis.results import analyse
    from compare.measure.run import Options
    from compare.render import legacy_files
    from compare.store.run_folder import is_run_folder, read_run

    def options(part: str, timeout_s: float) -> Options:
        folder = out / part if out and bert and gemm else out
        # A run that was stopped during its first part has not started the second.
        unstarted = bert and part == "gemm" and folder and not is_run_folder(folder)
        return Options(
            out=folder, resume=resume and not unstarted, budget_s=budget, timeout_s=timeout or timeout_s
        )

    legacy_files.require_writable(bert, gemm)
    bert_run = _bert_run(model, options("bert", _BERT_TIMEOUT_S)) if bert else None
    gemm_run = _gemm_run(sizes, options("gemm", _GEMM_TIMEOUT_S)) if gemm else None
    statuses = []
    for run, write in (
        (bert_run, legacy_files.append_bert_files),
        (gemm_run, legacy_files.write_gemm_results),
    ):
        if run:
            folder = execute(run)
            write(analyse(read_run(folder)), folder)
            statuses.append(conclude(folder))
    return max(statuses)


def _bert_run(model: str, options: "Options") -> "PlannedRun":
    from compare.measure.run import PlannedRun
    from compare.model.problem import ModelOptions
    from compare.model.workload import ModelWorkload
    from compare.render.legacy_files import CK, CK_AND_ROCBLAS, ROCBLAS

    sides = {
        ROCBLAS: "rocblas",
        f"{CK_AND_ROCBLAS} unfused": "ck,fuse=off",
        CK_AND_ROCBLAS: "ck",
        f"{CK} unfused": "ck,large-k=on,fuse=off",
        CK: "ck,large-k=on",
    }
    backends = [f"migraphx:{spec},rest=fp16,check=off,label={label}" for label, spec in sides.items()]
    workload = ModelWorkload(model, [1, 64], ModelOptions(seq=384))
    return PlannedRun(workload, replace(options, backends=backends, precisions=["int8", "fp16"]))


def _gemm_run(sizes: tuple[int, ...] | None, options: "Options") -> "PlannedRun":
    from compare.measure.run import PlannedRun
    from compare.ops.gemm.workload import GemmWorkload

    workload = GemmWorkload(GemmWorkload.grid(dict.fromkeys("mnk", sizes or ())))
    return PlannedRun(
        workload, replace(options, backends=["migraphx:rocblas", "migraphx:ck"], precisions=["int8"])
    )
