"""Run folders, as readings for the history."""

import json
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from compare.analysis.quantities import values_of
from compare.analysis.results import Analysis, Summary, analyse
from compare.errors import InputError
from compare.history.records import KernelTime, Reading, RunRecord, SeriesKey
from compare.records import LAUNCHER_FACT, METHOD_FACT, REGIME_FACT, CaseResult, Json, RunInfo
from compare.store.run_reader import INFO_FILE, is_run_folder, read_run

_MACHINE_FACTS = ("system", "cores", "memory_gb")
_MEASUREMENT_FACTS = (
    "model_hash",
    "precision",
    "quantization",
    "int8_gemms",
    "threads",
    "fp32_math",
    "fused_kernels",
    "nodes_by_provider",
    "layout",
)


def run_folders_in(folder: Path) -> list[Path]:
    """The folder itself if it is a run, and otherwise every run below it."""
    if is_run_folder(folder):
        return [folder]
    found = sorted(file.parent for file in folder.rglob(INFO_FILE))
    if not found:
        raise InputError(
            f"{folder} holds no run: there is no {INFO_FILE} in or below it. Give a run's --out."
        )
    return found


def machine_kind(machine: Json) -> str:
    return "; ".join([machine.get("cpu", ""), *sorted({gpu["name"] for gpu in machine.get("gpus", ())})])


def read_run_folder(folder: Path) -> Iterator[Reading]:
    return readings_of(analyse(read_run(folder)), folder)


def apart_tag(key: SeriesKey) -> str:
    """The run's tag that renames this side, where another entry of its suite has the same case and label."""
    return f"series of {key.case} | {key.backend}"


def readings_of(analysis: Analysis, folder: Path) -> Iterator[Reading]:
    info = analysis.info
    try:
        started = datetime.fromisoformat(info.started).timestamp()
    except (TypeError, ValueError):
        raise InputError(
            f"{folder / INFO_FILE} has {info.started!r} as its start. Restore the file."
        ) from None
    run = RunRecord(
        info.id,
        started,
        host=info.machine.get(LAUNCHER_FACT) or info.machine.get("host", ""),
        machine=machine_kind(info.machine),
        folder=str(folder),
        **{tag: info.tags.get(tag, "") for tag in ("label", "commit", "suite", "entry", "remeasures")},
    )
    for case in analysis.cases:
        for summary in case.summaries:
            measurement, time = summary.measurement, summary.time
            if time is None and measurement.status == "ok":
                continue  # a profile without a total
            yield Reading(
                run,
                _series_key(info, case.result, summary),
                measurement.status,
                time.value if time else None,
                time.low if time else None,
                time.high if time else None,
                values_of(measurement),
                "; ".join(measurement.notes),
                _environment(info, case.result, summary),
                _kernel_times(summary),
                str(case.result.facts.get(METHOD_FACT, "")),
            )


def _series_key(info: RunInfo, result: CaseResult, summary: Summary) -> SeriesKey:
    facts = summary.measurement.facts
    device = facts.get("device") or result.device
    if device and device == info.machine.get("cpu"):  # cloud machines of every size share one CPU name
        device = f"{device} x{info.machine.get('cores')}"
    timer = ", ".join(str(facts[key]) for key in ("timer", "cache") if facts.get(key))
    # The run's setting, since a side that was not timed has no regime of its own. The default goes unsaid.
    if timer and (regime := info.settings.get(REGIME_FACT, "rested")) != "rested":
        timer += f", {regime}"
    key = SeriesKey(result.case.name, summary.backend, device, timer)
    return key._replace(backend=info.tags.get(apart_tag(key), key.backend))


def _kernel_times(summary: Summary) -> list[KernelTime]:
    profiles = summary.measurement.profiles
    node_ms: dict[tuple[str, ...], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for kernel in (kernel for profile in profiles for kernel in profile.kernels if kernel.nodes):
        node_ms[kernel.name, kernel.category, kernel.provider][kernel.nodes[0]] += kernel.time_ms / len(
            profiles
        )
    return [
        KernelTime(*name, kernel.calls, kernel.time_ms, dict(sorted(node_ms[name].items())))
        for kernel in summary.kernels
        for name in [(kernel.name, kernel.category, kernel.provider)]
    ]


def _environment(info: RunInfo, result: CaseResult, summary: Summary) -> dict[str, str]:
    """Whatever could differ between two runs of one series, and explain a change in its time."""
    facts = result.facts | summary.measurement.facts
    specs = zip(result.measurements, info.settings.get("backends", ()), strict=False)
    found = {
        **{name: info.machine.get(name) for name in _MACHINE_FACTS},
        "host": result.host or info.machine.get("host"),
        "driver": ", ".join(sorted({gpu.get("driver", "") for gpu in info.machine.get("gpus", ())})),
        **info.versions,
        **facts.get("versions", {}),  # under python=, the worker's own
        **facts.get("switches", {}),
        **{name: facts.get(name) for name in _MEASUREMENT_FACTS},
        "spec": next((spec for measurement, spec in specs if measurement is summary.measurement), None),
    }
    return {
        name: value if isinstance(value, str) else json.dumps(value, sort_keys=True)
        for name, value in found.items()
        if value not in (None, "")
    }
