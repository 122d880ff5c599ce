"""The rows of a tuning run that upstream aiter can load, in its own format."""

from pathlib import Path

from compare.analysis.results import Analysis
from compare.ops.moe.aiter_rows import COLUMNS, KEY, ROW_FACT
from compare.render.csv_files import Row, write_csv

FILE = "aiter_tuned_fmoe.csv"


def aiter_table(analysis: Analysis) -> list[Row]:
    """For each problem, the fastest finalist that ran under a row, unless aiter is faster without one.

    aiter rounds tokens up and refuses a repeated key, so of problems that share one, the largest stands.
    """
    rows: dict[tuple[str, ...], Row] = {}
    for case in sorted(analysis.cases, key=lambda case: int(case.result.case.columns.get("tokens") or 0)):
        timed = [(summary.time.value, summary.measurement) for summary in case.summaries if summary.time]
        timed.sort(key=lambda pair: pair[0])
        time_ms, row = next(
            ((ms, side.facts[ROW_FACT]) for ms, side in timed if ROW_FACT in side.facts), (0, None)
        )
        if row:
            # As text, a ksplit of -1 would be quoted like a formula.
            numbers = {"ksplit": int(row["ksplit"]), "us": 1e3 * time_ms}
            rows[tuple(row[name] for name in KEY)] = row | numbers
    return list(rows.values())


def write_aiter_table(analysis: Analysis, folder: Path) -> None:
    if rows := aiter_table(analysis):
        write_csv(folder / FILE, [*COLUMNS, "us"], rows)
