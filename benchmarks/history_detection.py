"""Steps found and false alarms, beside Otava and asv, on synthetic nightly series.

    python -m venv ../peers && ../peers/bin/pip install apache-otava asv
    python benchmarks/history_detection.py --peers ../peers/bin/python [--replay] [--real FILE.csv...]

The peers run in their own interpreter because Otava pins numpy. A set is 200 series of 120 nights with 0.5 to
2% correlated noise, in which 3% of nights are 5 to 40% slow. Half of the series hold one step of 4 to 10%.
"""

import argparse
import csv
import json
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np

SERIES, NIGHTS, WITHIN = 200, 120, 2
MIN_CHANGE_PCT = 2.5  # our default
PEER_MIN_CHANGE = 0.03  # a higher bar than ours, which can only spare them false alarms

Found = dict[str, list[list[int]]]  # detector -> for each series, the nights that it names


def synthetic_set(seed: int, correlation: float) -> tuple[list[list[float]], list[int | None]]:
    random = np.random.default_rng(seed)
    all_times, steps = [], []
    for number in range(SERIES):
        logs = random.normal(size=NIGHTS) * random.uniform(0.005, 0.02)
        for night in range(1, NIGHTS):
            logs[night] = correlation * logs[night - 1] + logs[night] * np.sqrt(1 - correlation**2)
        times = 10 * np.exp(logs) * (1 + (random.random(NIGHTS) < 0.03) * random.uniform(0.05, 0.4, NIGHTS))
        step = int(random.integers(15, NIGHTS - 15)) if number % 2 else None
        if step:
            times[step:] *= 1 + random.uniform(0.04, 0.1)
        all_times.append(times.tolist())
        steps.append(step)
    return all_times, steps


def ours(times: list[float]) -> list[int]:
    from compare.history.detection.change_points import find_trend

    return [change.first for change in find_trend(times, MIN_CHANGE_PCT).changes if change.confirmed]


def peers(all_times: list[list[float]]) -> Found:
    from asv.step_detect import detect_regressions, detect_steps
    from otava.analysis import compute_change_points

    otava = (compute_change_points(times, 50, 0.001, PEER_MIN_CHANGE)[0] for times in all_times)
    plateaus = [detect_steps(times) for times in all_times]
    return {
        "Otava": [[int(point.index) for point in points] for points in otava],
        "asv, steps": [
            [new[0] for old, new in pairwise(found) if abs(new[2] / old[2] - 1) > PEER_MIN_CHANGE]
            for found in plateaus
        ],
        "asv, regressions": [
            [regression[1] for regression in detect_regressions(found, PEER_MIN_CHANGE)[2] or ()]
            for found in plateaus
        ],
    }


def detect(all_times: list[list[float]], peer_python: str | None) -> Found:
    found = {"compare": [ours(times) for times in all_times]}
    if peer_python:
        reply = subprocess.check_output(
            [peer_python, __file__, "--as-peer"], input=json.dumps(all_times), text=True
        )
        found |= json.loads(reply)
    return found


def score(named: list[list[int]], steps: list[int | None]) -> tuple[int, int]:
    """A step named more than two nights off counts twice: as missed, and as a false alarm."""
    hits = sum(
        step is not None and any(abs(night - step) <= WITHIN for night in nights)
        for nights, step in zip(named, steps, strict=True)
    )
    return hits, sum(map(len, named)) - hits


def replay(correlation: float) -> str:
    """Judge each series after every night, as `compare nightly` does, but with no re-measuring."""
    all_times, steps = synthetic_set(0, correlation)
    false_alarms, delays = 0, []
    for times, step in zip(all_times, steps, strict=True):
        first_alarm = next((night for night in range(1, NIGHTS + 1) if ours(times[:night])), None)
        if first_alarm and (step is None or first_alarm <= step):
            false_alarms += 1
        elif first_alarm and step:
            delays.append(first_alarm - step)
    return (
        f"{false_alarms} of {SERIES} series ever raised a false alarm; {len(delays)} steps were confirmed, "
        f"after a median of {np.median(delays):.0f} slow nights (90th percentile {np.quantile(delays, 0.9):.0f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--peers", metavar="PYTHON", help="an interpreter that has Otava and asv")
    parser.add_argument("--sets", type=int, default=5, help="how many sets to average")
    parser.add_argument("--correlation", type=float, nargs="+", default=[0.3, 0.5, 0.7])
    parser.add_argument("--real", type=Path, nargs="+", default=[], help="CSV files with a `value` column")
    parser.add_argument("--replay", action="store_true", help="also judge one set night by night")
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_peer:
        json.dump(peers(json.load(sys.stdin)), sys.stdout)
        return
    for correlation in options.correlation if options.sets else ():
        sets = [synthetic_set(seed, correlation) for seed in range(options.sets)]
        results = [(detect(all_times, options.peers), steps) for all_times, steps in sets]
        print(f"Correlation {correlation}: mean (range) of {options.sets} sets")
        for detector in results[0][0]:
            hits, alarms = np.array([score(found[detector], steps) for found, steps in results]).T
            print(
                f"  {detector:17} {hits.mean():5.1f} of 100 steps ({hits.min()} to {hits.max()}), "
                f"{alarms.mean():5.1f} false alarms ({alarms.min()} to {alarms.max()})"
            )
        if options.replay:
            print(f"  night by night: {replay(correlation)}")
    for path in options.real:
        with path.open(newline="", encoding="utf-8") as file:
            times = [float(row["value"]) for row in csv.DictReader(file)]
        print(path.name)
        for detector, (nights,) in detect([times], options.peers).items():
            print(f"  {detector:17} {nights}")


if __name__ == "__main__":
    main()
