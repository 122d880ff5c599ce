"""Wall time and peak memory of `compare history` on 1,000 synthetic series of 1,000 nights.

    python benchmarks/history_scale.py [--series N] [--nights N]

Half of the series hold a step and a tenth drift; all have correlated noise and one-off slow nights.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

import numpy as np


def write_history(path: Path, count: int, nights: int) -> None:
    random = np.random.default_rng(0)
    logs = random.normal(size=(nights, count)) * random.uniform(0.005, 0.02, count)
    for night in range(1, nights):
        logs[night] = 0.4 * logs[night - 1] + logs[night] * np.sqrt(1 - 0.4**2)
    logs += (random.random(logs.shape) < 0.03) * random.uniform(0.05, 0.35, logs.shape)
    night, number = np.arange(nights)[:, None], np.arange(count)
    logs += (
        (number % 2) * (night >= random.integers(15, nights - 15, count)) * random.uniform(0.04, 0.1, count)
    )
    logs += (number % 10 == 0) * 0.1 * night / nights
    with path.open("w", encoding="utf-8") as file:
        file.write("date,series,time_ms\n")
        for days, times in enumerate(np.exp(logs) * random.uniform(0.1, 100, count)):
            day = date(2024, 1, 1) + timedelta(days)
            file.writelines(f"{day},series {at:04},{time_ms:.6g}\n" for at, time_ms in enumerate(times))


def timed(folder: str, *arguments: str) -> None:
    start = time.perf_counter()
    with Path(folder, "output").open("w+") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "compare", "history", *arguments], cwd=folder, stdout=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        lines = len(output.readlines())
    if status:
        sys.exit(f"compare history {arguments[0]} failed")
    print(
        f"{' '.join(arguments):22} {seconds:5.1f} s {usage.ru_maxrss / 1024:5.0f} MB  ({lines} lines printed)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--series", type=int, default=1000)
    parser.add_argument("--nights", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_history(Path(folder, "history.csv"), options.series, options.nights)
        timed(folder, "import", "history.csv")
        timed(folder, "changes", "--csv")
        timed(folder, "report")
        for name in ("compare-history.db", "compare-history.html"):
            print(f"{name}: {Path(folder, name).stat().st_size / 2**20:.0f} MB")


if __name__ == "__main__":
    main()
