"""Our fused MoE on a GPU: against PyTorch's grouped GEMMs, against the floor, and in 8 and 4 bits against bf16.

    python benchmarks/moe_gpu.py --out FOLDER

It runs `compare moe` into FOLDER/bf16 and FOLDER/quant, unless they are there, and prints Markdown tables.
"""

import argparse
import csv
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean

from compare.ops.moe.quant import QUANTS

MODELS = {
    ("7168", "256"): "deepseek-v3-tp8",
    ("4096", "14336"): "mixtral-8x7b",
    ("2048", "768"): "qwen3-30b-a3b",
}
Row = dict[str, str]


def measured(folder: Path, *flags: str) -> list[Row]:
    if not (folder / "summary.csv").exists():
        shapes = [word for name in MODELS.values() for word in ("--shapes", name)]
        command = [sys.executable, "-m", "compare", "moe", *shapes, "--bf16", *flags, "--out", str(folder)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    with (folder / "summary.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def model_of(row: Row) -> str:
    return MODELS[row["hidden_size"], row["inter_size"]]


def us(row: Row, column: str = "time_ms") -> float:
    return 1e3 * float(row[column])


def print_table(headings: list[str], rows: list[list[str]]) -> None:
    for cells in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(cells)} |")
    print()


def against_torch(folder: Path) -> None:
    """Our whole time, gaps between kernels included, against only the sum of PyTorch's kernels."""
    rows = measured(folder, "--tokens", "1,16,256,4096", "-b", "torch", "-b", "triton")
    table, speedups = [], []
    for peer, ours in zip(rows[::2], rows[1::2], strict=True):
        speedups.append(min(us(peer), us(peer, "kernel_sum_ms")) / us(ours))
        times = (f"{t:,.0f}" for t in (us(peer), us(peer, "kernel_sum_ms"), us(ours), us(ours, "floor_ms")))
        ratios = (f"{ratio:.2f}x" for ratio in (speedups[-1], us(ours) / us(ours, "floor_ms")))
        table.append([model_of(ours), ours["tokens"], *times, *ratios])
    print_table(
        ["Layer", "Tokens", "torch", "its kernels", "triton", "floor", "Speed-up", "Over the floor"], table
    )
    print(f"Geometric mean {geometric_mean(speedups):.2f}x; least {min(speedups):.2f}x.\n")


def against_bf16(folder: Path) -> None:
    types = [word for name in QUANTS for word in ("--quant-type", name)]
    rows = measured(folder, "--tokens", "16", *types, "-b", "triton", "--budget", "0.2")
    times = {(row["quant_type"], model_of(row)): us(row) for row in rows}

    def cell(quant: str, model: str) -> str:
        return f"{times[quant, model]:,.0f} ({times['no_quant', model] / times[quant, model]:.2f}x)"

    table = [[f"`{quant}`", *(cell(quant, model) for model in MODELS.values())] for quant in QUANTS]
    print_table(["16 tokens", *MODELS.values()], table)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True)
    out = parser.parse_args().out
    against_torch(out / "bf16")
    against_bf16(out / "quant")


if __name__ == "__main__":
    main()
