"""The history in other tools' formats. Each function yields its file piece by piece."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from operator import attrgetter
from xml.etree import ElementTree

from compare.analysis.quantities import QUANTITIES, TIME
from compare.history.detection.findings import SeriesReview
from compare.history.output.explanation import Explanation, run_text
from compare.history.records import Series, SeriesKey
from compare.records import Json
from compare.render.csv_files import csv_text
from compare.render.text import printable

HISTORY_COLUMNS = (
    "date", "series", "time_ms", "time_low_ms", "time_high_ms", "rel_error", "status", "label", "commit",
    "run_id", *SeriesKey._fields, "method",
)  # fmt: skip
CHANGE_COLUMNS = ("series", "date", "before_ms", "after_ms", "change_pct", "status")
_RUN_FIELDS = {"date": "date", "label": "label", "commit": "commit", "run_id": "key"}
_BENCHER_TEXT_LIMIT = 64
_NOT_IN_XML = re.compile("[\ufffe\uffff]")


def history_csv(all_series: Sequence[Series]) -> Iterator[str]:
    """Each quantity that a series has gets a column."""
    header = [
        *dict.fromkeys([*HISTORY_COLUMNS, *(n for n in QUANTITIES if any(n in s.values for s in all_series))])
    ]
    yield csv_text([header])
    for series in all_series:
        figures = series.values | {"time_low_ms": series.low_ms, "time_high_ms": series.high_ms}
        columns = {
            # In full, so that importing the export into the same history adds nothing.
            **{
                name: ["" if math.isnan(x) else repr(x) for x in each.tolist()]
                for name, each in figures.items()
            },
            **{name: repeat(text) for name, text in [("series", series.name), *series.key._asdict().items()]},
            **{name: map(attrgetter(field), series.runs) for name, field in _RUN_FIELDS.items()},
            "status": series.statuses,
            "method": series.methods,
        }
        yield csv_text(zip(*(columns.get(name, repeat("")) for name in header), strict=False))


def changes_csv(explanations: Iterable[Explanation]) -> Iterator[str]:
    rows = [fields for fields in map(_change_fields, explanations) if fields["before_ms"]]
    yield csv_text([CHANGE_COLUMNS, *([row[column] for column in CHANGE_COLUMNS] for row in rows)])


def changes_json(explanations: Iterable[Explanation]) -> Iterator[str]:
    yield _json_text({"format": 1, "changes": [_change_fields(explanation) for explanation in explanations]})


def junit(reviews: Sequence[SeriesReview], explain: Callable[..., Explanation]) -> Iterator[str]:
    """A test for each series: a regression that needs attention fails it, and a broken one is an error."""
    suite = ElementTree.Element("testsuite", name="compare history", tests=str(len(reviews)))
    for one in reviews:
        series = one.series
        test = ElementTree.SubElement(
            suite, "testcase", classname=printable(series.key.case), name=printable(series.name)
        )
        if series.times_ms[-1] > 0:
            test.set("time", f"{series.times_ms[-1] / 1000:.9f}")
        explanations = [explain(finding) for finding in reversed(one.findings) if finding.needs_attention]
        if explanations:
            kind = "failure" if explanations[0].finding.change else "error"
            problem = ElementTree.SubElement(test, kind, message=printable(explanations[0].headline))
            problem.text = "\n".join(
                printable(line)
                for explanation in explanations
                for line in (explanation.headline, *explanation.lines)
            )
        elif not series.times_ms[-1] > 0:
            ElementTree.SubElement(test, "skipped", message=printable(series.statuses[-1]))
    for count, kind in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(count, str(len(suite.findall(f"testcase/{kind}"))))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    yield '<?xml version="1.0" encoding="utf-8"?>\n'
    yield _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, "unicode")) + "\n"


def github_action_benchmark(all_series: Sequence[Series]) -> Iterator[str]:
    entries = []
    for series in _timed_in_latest_run(all_series):
        entry = {
            "name": series.name,
            "unit": "ms",
            "value": series.times_ms[-1],
            "extra": run_text(series.runs[-1]),
        }
        half_width = (series.high_ms[-1] - series.low_ms[-1]) / 2
        entries.append(entry | ({"range": f"± {half_width:.3g}"} if math.isfinite(half_width) else {}))
    yield _json_text(entries)


def bencher_v0(all_series: Sequence[Series]) -> Iterator[str]:
    yield _json_text({series.name: _latency(series) for series in _timed_in_latest_run(all_series)})


def bencher_v1(all_series: Sequence[Series]) -> Iterator[str]:
    benchmarks: dict[str, list[Json]] = {}
    for series in _timed_in_latest_run(all_series):
        parameters = {
            name: _shortened(value)
            for name, value in series.key._asdict().items()
            if value and name != "case"
        }
        entry = {**({"parameters": parameters} if parameters else {}), "measures": _latency(series)}
        benchmarks.setdefault(series.key.case, []).append(entry)
    yield _json_text(benchmarks)


def _timed_in_latest_run(all_series: Sequence[Series]) -> list[Series]:
    """An older time would be plotted as today's, so a series that failed is left out."""
    return [series for series in all_series if series.times_ms[-1] > 0]


def _latency(series: Series) -> Json:
    """In nanoseconds, the unit of Bencher's built-in latency measure."""
    times_ms = {
        "value": series.times_ms[-1],
        "lower_value": series.low_ms[-1],
        "upper_value": series.high_ms[-1],
    }
    return {
        "latency": {
            name: round(time_ms * 1e6, 3)
            for name, time_ms in times_ms.items()
            if math.isfinite(time_ms * 1e6)
        }
    }


def _shortened(text: str) -> str:
    """Within Bencher's limit, and still unlike every other text."""
    encoded = text.encode()
    if len(encoded) <= _BENCHER_TEXT_LIMIT:
        return text
    return f"{encoded[: _BENCHER_TEXT_LIMIT - 9].decode(errors='ignore')}~{hashlib.sha256(encoded).hexdigest()[:8]}"


def _change_fields(explanation: Explanation) -> Json:
    finding, causes = explanation.finding, explanation.causes
    change, runs = finding.change, finding.series.runs
    before, after = map(finding.quantity.value, (change.before, change.after)) if change else (None, None)
    change_of_time = change if finding.quantity is TIME else None

    def run_fields(at: int | None) -> Json | None:
        names = "date", "label", "commit", "folder"
        return None if at is None else {name: getattr(runs[at], name) for name in names}

    return {
        "id": finding.id,
        "series": finding.series.name,
        "kind": change.kind if change else explanation.size,
        "date": runs[finding.settled].date,
        "quantity": finding.quantity.name,
        "direction": finding.direction,
        "before": before,
        "after": after,
        "before_ms": change_of_time and change_of_time.before,
        "after_ms": change_of_time and change_of_time.after,
        "change_pct": change_of_time and round(change_of_time.pct, 2),
        "change_low_pct": change_of_time and round(change_of_time.low_pct, 2),
        "change_high_pct": change_of_time and round(change_of_time.high_pct, 2),
        "status": finding.status,
        "acknowledged": finding.acknowledged,
        "undone": finding.undone,
        "machine_may_be_cause": bool(finding.moved_with),
        "last_good": run_fields(finding.last_good),
        "first_bad": run_fields(finding.first),
        "first_bad_earliest": run_fields(finding.earliest),
        "first_bad_latest": run_fields(finding.shown),
        "kernels": [move._asdict() | {"how": move.how} for move in causes.kernels or ()],
        "differences": [difference._asdict() for difference in causes.differences or ()],
        "reason": causes.failure,
    }


def _json_text(value: object) -> str:
    return json.dumps(value, indent=2, allow_nan=False) + "\n"
