"""`compare choose` beside an exhaustive search of the same configurations, each measured by `compare model`.

    python benchmarks/choose_search.py OUT MAX_ERROR hf:sentence-transformers/all-MiniLM-L6-v2 --seq 32 --batch 8

The search goes first, so it pays for every conversion that the two share. Export the model once before.
"""

import csv
import subprocess
import sys
import time
from pathlib import Path

from compare import api


def main(out: Path, max_error: float, model: list[str]) -> None:
    started = time.perf_counter()
    api.run("choose", *model, "--max-error", max_error, out=out / "choose")
    search_s = time.perf_counter() - started
    with (out / "choose/choices.csv").open(newline="") as file:
        tried = list(csv.DictReader(file))
    print(f"choose tried {len(tried)} in {search_s:.0f} s, and took {tried[0]['spec']}", flush=True)

    listing = subprocess.check_output(
        [sys.executable, "-m", "compare", "choose", *model, "--dry-run"], text=True
    )
    specs, times = [row["spec"] for row in csv.DictReader(listing.splitlines())], {}
    started = time.perf_counter()
    for number, spec in enumerate(specs):
        row = api.run("model", *model, "-b", spec, out=out / f"each/{number}").summary.iloc[0]
        print(f"  {spec}: {row.status}, {row.time_ms:.3g} ms, error {row.rel_error:.2g}", flush=True)
        if row.status == "ok" and row.rel_error <= max_error:
            times[spec] = row.time_ms
    whole_s, best = time.perf_counter() - started, min(times, key=times.__getitem__)
    print(
        f"All {len(specs)} took {whole_s:.0f} s, so choose took {search_s / whole_s:.2f} of that. The best is {best}"
    )

    if best != tried[0]["spec"]:
        diff = api.run(
            "model", *model, "-b", best, "-b", tried[0]["spec"], out=out / "side-by-side"
        ).diff.iloc[0]
        print(
            f"The choice has {diff.speedup:.3f}x its speed ({diff.speedup_low:.3f} to {diff.speedup_high:.3f})"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3:])
