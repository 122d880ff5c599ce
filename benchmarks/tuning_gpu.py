"""Tunes one model's 18 token counts with empty caches, then challenges three rows with an exhaustive search.

    python benchmarks/tuning_gpu.py --model qwen3-30b-a3b --out tuning

The challenge is a --retune of a copy of the table, so each row's solution is timed in paired rounds beside the
fastest of all solutions. Further flags go to both commands.
"""

import argparse
import csv
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def tune(table: Path, out: Path, flags: list[str], caches: str) -> float:
    command = [sys.executable, "-m", "compare", "tune", "moe", "--tuned-file", str(table), "--out", str(out)]
    environment = {**os.environ, "TRITON_CACHE_DIR": f"{caches}/triton", "COMPARE_CACHE": f"{caches}/compare"}
    started = time.perf_counter()
    subprocess.run([*command, *flags], env=environment, check=True)
    return time.perf_counter() - started


def rows_by_tokens(path: Path) -> dict[str, list[dict[str, str]]]:
    rows: dict[str, list[dict[str, str]]] = {}
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["sol_id"]:
                rows.setdefault(row.get("tokens") or row["token"], []).append(row)
    return rows


def print_gaps(out: Path) -> None:
    table, searched = rows_by_tokens(out / "tuned.csv"), rows_by_tokens(out / "search" / "search.csv")
    every = rows_by_tokens(out / "exhaustive" / "search.csv")
    print("tokens,tried,of,tuned_id,tuned_us,fastest_id,fastest_us,gap_pct")
    for tokens, finalists in rows_by_tokens(out / "exhaustive" / "summary.csv").items():
        times = {
            (row["sol_type"], row["sol_id"]): 1e3 * float(row["time_ms"])
            for row in finalists
            if row["time_ms"]
        }
        tuned, fastest = (
            (table[tokens][0]["sol_type"], table[tokens][0]["sol_id"]),
            min(times, key=times.__getitem__),
        )
        print(
            f"{tokens},{len(searched[tokens])},{len(every[tokens])},{tuned[1]},{times[tuned]:.2f},"
            f"{fastest[1]},{times[fastest]:.2f},{100 * (times[tuned] / times[fastest] - 1):.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", default="qwen3-30b-a3b", help="a named set, or a table")
    parser.add_argument("--checked", default="16,256,4096", help="the token counts to search exhaustively")
    parser.add_argument("--out", type=Path, required=True)
    arguments, more = parser.parse_known_args()
    out, flags = arguments.out, ["--shapes", arguments.model, "--indtype", "bf16", *more]
    with tempfile.TemporaryDirectory() as caches:
        seconds = tune(out / "tuned.csv", out / "search", flags, caches)
        counts = len(rows_by_tokens(out / "tuned.csv"))
        print(f"Tuned {counts} token counts in {seconds:.1f} s, compilation included.", flush=True)
        shutil.copy(out / "tuned.csv", out / "exhaustive.csv")
        # Twice the usual time for each solution, so that the reference is the more careful of the two.
        flags += ["--retune", "--exhaustive", "--tokens", arguments.checked, "--budget", "1"]
        seconds = tune(out / "exhaustive.csv", out / "exhaustive", flags, caches)
        print(
            f"The exhaustive search of {arguments.checked} took {seconds:.1f} s, with the kernels compiled."
        )
    print_gaps(out)


if __name__ == "__main__":
    main()
