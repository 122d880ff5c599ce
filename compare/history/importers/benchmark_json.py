"""Past times from the JSON of Google Benchmark, and from the data.js of github-action-benchmark."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import median

from compare.errors import InputError
from compare.files.dates import DateReader
from compare.files.text import require_unicode
from compare.files.value_types import Text, is_time, type_check
from compare.history.records import Reading, RunRecord, SeriesKey
from compare.logs.logged import MS_PER
from compare.records import Json

START = re.compile(r'^\s*(?:window\.BENCHMARK_DATA\s*=\s*)?(?=\{\s*"\w+"\s*:)', re.MULTILINE)

_MS_PER = MS_PER | {"sec": 1e3, "second": 1e3, "seconds": 1e3, "milliseconds": 1.0, "microseconds": 1e-3}
_MS_PER |= {"min": 6e4, "hr": 3.6e6}  # JMH's
_EACH = r"(?:ops?|iters?|it|iterations?)"
_STATISTIC = re.compile(r"(.*)_(mean|median|stddev|cv|min|max|BigO|RMS)")
_check = type_check(
    dict.fromkeys(("name", "run_name", "unit", "time_unit", "error_message", "id", "host_name"), Text)
    | dict.fromkeys(("value", "real_time"), int | float)
)


def read_benchmark_json(text: str, source: str, say: Callable[[str], None]) -> list[Reading]:
    """`text` starts with the object."""
    try:
        data, end = json.JSONDecoder().raw_decode(require_unicode(text, source))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is cut off or is not valid JSON ({error}). Save it again.") from None
    if "{" in text[end:]:
        raise InputError(f"{source} holds more than one JSON object. Give a file for each.")
    try:
        if "entries" in data:
            return list(_action_readings(data["entries"], source, say))
        if "context" in data and "benchmarks" in data:
            return list(_google_readings(data["context"], data["benchmarks"]))
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(
            f"{source} has a damaged entry: {cause}. Correct it, or save the file again."
        ) from None
    raise InputError(
        f"{source} is JSON, but neither Google Benchmark's nor a data.js. Give one of those, or a CSV."
    )


def _google_readings(context: Json, benchmarks: list[Json]) -> Iterator[Reading]:
    _check(context)
    # Its first versions wrote 2015/03/17-18:40:25.
    started = DateReader(list).seconds(re.sub(r"(/\d\d)-(?=\d\d:)", r"\1 ", context["date"]))
    run = RunRecord(f"google benchmark {started}", started, host=context.get("host_name", ""))
    times: list[tuple[str, str, float]] = []
    errors: dict[str, str] = {}
    for entry in filter(_check, benchmarks):
        name, statistic = (
            _without_statistic(entry["name"]) if "run_type" not in entry else (entry["name"], "")
        )
        name, statistic = entry.get("run_name") or name, entry.get("aggregate_name", statistic)
        if entry.get("error_occurred"):
            errors[name] = entry.get("error_message", "")
        elif not entry.get("skipped") and statistic in ("", "median", "mean"):
            times.append(
                (name, statistic, _time_ms(name, entry["real_time"] * MS_PER[entry.get("time_unit", "ns")]))
            )
    for name, time_ms in _one_time_each(times):
        if name not in errors:
            yield Reading(run, SeriesKey(name), "ok", time_ms)
    yield from (Reading(run, SeriesKey(name), "failed", None, note=note) for name, note in errors.items())


def _action_readings(
    suites: dict[str, list[Json]], source: str, say: Callable[[str], None]
) -> Iterator[Reading]:
    other_units: dict[str, None] = {}
    for position, (suite, entries) in enumerate(suites.items()):
        _check({"name": suite})
        for entry in entries:
            _check(entry["commit"])
            started, commit = DateReader(list).seconds(str(entry["date"])), entry["commit"]["id"]
            run = RunRecord(f"data.js {started} {commit}", started, commit=commit)
            times = []
            for bench in filter(_check, entry["benches"]):
                is_google = entry.get("tool") == "googlecpp"
                name, statistic = _without_statistic(bench["name"]) if is_google else (bench["name"], "")
                if (time_ms := _in_ms(bench["value"], bench["unit"])) is None:
                    other_units[bench["unit"][:20]] = None
                elif bench["value"] and statistic in (
                    "",
                    "median",
                    "mean",
                ):  # a failed benchmark is stored as 0
                    times.append((name, statistic, _time_ms(name, time_ms)))
            # Suites share names. The action appends a new suite, so the first one's series keep theirs.
            for name, time_ms in _one_time_each(times):
                yield Reading(run, SeriesKey(f"{suite}: {name}" if position else name), "ok", time_ms)
    if other_units:
        say(
            f"{source}: results in {', '.join(map(repr, list(other_units)[:5]))} are no times, and are left out."
        )


def _in_ms(value: float, unit: str) -> float | None:
    unit = "".join(unit.split()[:1])  # Go's may be followed by its allocations
    if (time := re.fullmatch(rf"(\w+)(?:/{_EACH})?", unit)) and time[1] in _MS_PER:
        return value * _MS_PER[time[1]]
    if (rate := re.fullmatch(rf"{_EACH}/(\w+)", unit)) and rate[1] in _MS_PER:
        return value and _MS_PER[rate[1]] / value
    return None


def _time_ms(name: str, time_ms: float) -> float:
    if time_ms and not is_time(time_ms):
        raise ValueError(f"{name[:100]} takes {time_ms} ms, but a time is above 0 and under 30 years")
    return time_ms


def _without_statistic(name: str) -> tuple[str, str]:
    return (match[1], match[2]) if (match := _STATISTIC.fullmatch(name)) else (name, "")


def _one_time_each(times: list[tuple[str, str, float]]) -> Iterator[tuple[str, float]]:
    """The median of a benchmark's repetitions; where only statistics were kept, their median or else mean."""
    by_name: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, statistic, time_ms in times:
        if time_ms:  # a loop that the compiler removed
            by_name[name][statistic].append(time_ms)
    return ((name, median(kinds[""] or kinds["median"] or kinds["mean"])) for name, kinds in by_name.items())
