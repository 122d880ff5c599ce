"""The tables that only a top-k run has: topk.md, and topk_plain.csv for readers of the older benchmark's file."""

from collections.abc import Iterator

from compare.analysis.results import Analysis, CaseAnalysis, Summary
from compare.analysis.sweeps import floor_multiple
from compare.measure.spec import backend_name
from compare.render.csv_files import Row
from compare.render.markdown import literal
from compare.render.text import ratio, significant

_PLAIN_BACKENDS = ("aiter", "torch", "triton")
_PLAIN_SIZES = {"batch_size": "rows", "hiddensize": "cols", "topk": "k"}


def plain_rows(analysis: Analysis) -> Iterator[Row]:
    """A back end that was given twice is shown by its first use."""
    specs = analysis.info.settings.get("backends") or [side.backend for side in analysis.cases[0].summaries]
    names = [backend_name(spec) for spec in specs]
    # The old columns cannot tell such cases apart.
    needs_names = bool(_varying(analysis))
    for case in analysis.cases:
        sides = {name: case.summaries[names.index(name)] for name in _PLAIN_BACKENDS if name in names}
        times = {name: 1e3 * side.time.value for name, side in sides.items() if side.time}
        yield {
            **{old: case.result.case.columns[new] for old, new in _PLAIN_SIZES.items()},
            "error": _error(case),
            **{f"time_us ({name})": times.get(name) for name in _PLAIN_BACKENDS},
            **{
                f"speedup (aiter vs {name})": times[name] / times["aiter"]
                if {name, "aiter"} <= set(times)
                else None
                for name in _PLAIN_BACKENDS[1:]
            },
            **({"case": case.result.case.name} if needs_names else {}),
        }


def _error(case: CaseAnalysis) -> int | None:
    measurements = [summary.measurement for summary in case.summaries]
    if any(measurement.status == "wrong" for measurement in measurements):
        return 1
    checked = [measurement.rel_error == 0 for measurement in measurements if measurement.status == "ok"]
    return 0 if checked and all(checked) else None


def markdown_table(analysis: Analysis) -> str:
    columns = ["rows", "cols", "k", *_varying(analysis)]
    baseline, *candidates = (summary.backend for summary in analysis.cases[0].summaries)
    headings = [*columns, f"{baseline} µs"]
    for name in candidates:
        headings += [f"{name} µs", "speed-up", "time / floor", "verdict"]
    rows = []
    for case in analysis.cases:
        row = [*(str(case.result.case.columns[name]) for name in columns), _microseconds(case.summaries[0])]
        for comparison in case.comparisons:
            speedup, multiple = comparison.speedup, floor_multiple(comparison.candidate)
            row += [
                _microseconds(comparison.candidate),
                ratio(speedup.value) if speedup else "",
                significant(multiple) if multiple else "",
                comparison.verdict,
            ]
        rows.append(row)
    safe_headings = [literal(heading).replace("|", r"\|") for heading in headings]
    return "".join(f"| {' | '.join(row)} |\n" for row in [safe_headings, ["--:"] * len(headings), *rows])


def _microseconds(summary: Summary) -> str:
    return significant(1e3 * summary.time.value) if summary.time else summary.measurement.status


def _varying(analysis: Analysis) -> list[str]:
    return [
        name
        for name in ("precision", "largest", "sorted", "data")
        if len({case.result.case.columns[name] for case in analysis.cases}) > 1
    ]
