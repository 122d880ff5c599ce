"""Turn a saved log or run folder into measurements: one for each thing that it timed, repeats pooled."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

from compare.analysis.results import starved_share
from compare.errors import InputError
from compare.files.limits import MAX_CASES
from compare.logs.logged import MOST_PROFILES, LoggedRun
from compare.logs.recognise import KNOWN_FILES, read_runs
from compare.records import CaseResult, Cell, Json, Measurement, Profile, Round
from compare.store import run_folder
from compare.store.run_reader import runs_of_night

MOST_ROUNDS = 1000  # beyond this, neighbouring repeats share a round
# Where a log does not say what ran, times further apart than this are taken to be of different things.
UNNAMED_REPEAT_RATIO = 1.5


@dataclass
class Entry:
    problem: dict[str, Cell]
    variant: str  # tells it from the file's other entries for the same problem
    measurement: Measurement
    case_facts: Json = field(default_factory=dict)  # from a run folder


@dataclass
class _Repeats:
    first: LoggedRun
    totals_ms: list[float] = field(default_factory=list)
    profiles: list[Profile] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)
    left_out: list[LoggedRun] = field(default_factory=list)

    def add(self, run: LoggedRun) -> None:
        if run.total_ms is not None:
            self.totals_ms.append(run.total_ms)
        if run.kernels and len(self.profiles) < MOST_PROFILES:
            self.profiles.append(Profile(len(self.profiles), 0, run.kernels))
        if run.notes and len(self.notes) < 5:
            self.notes.update(dict.fromkeys(run.notes))

    def accepts(self, run: LoggedRun) -> bool:
        if run.identity or run.total_ms is None or self.first.total_ms is None:
            return True
        return 1 / UNNAMED_REPEAT_RATIO <= run.total_ms / self.first.total_ms <= UNNAMED_REPEAT_RATIO

    def entry(self) -> Entry:
        run, notes = self.first, list(self.notes)
        measurement = Measurement(
            "", run.status, run.checked, notes=notes, facts={"tool": run.tool, **run.facts}
        )
        if self.left_out:
            count = len(self.left_out)
            measurement.incomplete.append(
                f"{count} of its {count + len(self.totals_ms)} runs left out: {self.left_out[0].notes[0]}"
            )
        if run.status == "ok":
            # Each repeat was a process of its own.
            size = math.ceil(len(self.totals_ms) / MOST_ROUNDS) or 1
            starts = range(0, len(self.totals_ms), size)
            measurement.rounds = [
                Round(n, 0, self.totals_ms[start : start + size]) for n, start in enumerate(starts)
            ]
            measurement.profiles = self.profiles
        return Entry(run.problem, run.variant, measurement)


def read_entries(path: Path) -> list[Entry]:
    """At least one entry has a time or kernels; otherwise the file is bad input."""
    if path.name in (run_folder.INFO_FILE, run_folder.RECORDS_FILE) and run_folder.is_run_folder(path.parent):
        path = path.parent
    folders = runs_of_night(path) or [path]
    entries = [entry for run in folders for entry in _of_run_folder(run)] if path.is_dir() else _of_log(path)
    if not any(entry.measurement.status in ("ok", "wrong") for entry in entries):
        reasons = [entry.measurement.notes[0] for entry in entries if entry.measurement.notes]
        reason = reasons[0] if reasons else "no case was finished"
        raise InputError(f"{path} holds no timings: {reason}{'' if reason[-1] in '.?!' else '.'}")
    return entries


def _of_run_folder(path: Path) -> list[Entry]:
    if not run_folder.is_run_folder(path):
        raise InputError(f"{path} is a folder with no {run_folder.INFO_FILE}. Give {KNOWN_FILES}.")
    run = run_folder.read_run(path)
    done, planned = len(run.results), run.info.settings.get("case_count", 0)
    cut_short = [f"only {done:,} of its run's {planned:,} cases are finished"] * (done < planned)
    return [
        Entry(
            {"case": result.case.name, **result.case.columns},
            measurement.backend,
            replace(
                measurement,
                facts={"tool": "compare", "backend": measurement.backend, **measurement.facts},
                incomplete=[*measurement.incomplete, *cut_short],
                unlike=[*measurement.unlike, *_starvation(result, measurement)],
            ),
            result.facts,
        )
        for result in run.results
        for measurement in result.measurements
    ]


def _starvation(result: CaseResult, measurement: Measurement) -> list[str]:
    share = starved_share(result, measurement.backend)
    return [f"its threads waited for a core {share:.0%} of the time"] if share else []


def _of_log(path: Path) -> list[Entry]:
    groups: dict[tuple[object, ...], list[_Repeats]] = {}
    in_order: list[_Repeats] = []
    unfinished: list[LoggedRun] = []

    def pool(run: LoggedRun) -> None:
        # Switches are often not logged, but a change of GEMM provider still shows in the kernels.
        fact = run.facts.get
        told_by = (
            fact("gemm_providers"),
            *map(fact, ("settings", "device", "cache", "concurrency")),
            *fact("fell_back", ()),
            *fact("versions", {}).items(),
            *fact("inputs", {}).items(),
        )
        key = (run.tool, run.status, run.identity, run.variant, *run.problem.items(), told_by)
        alike = groups.setdefault(key, [])
        # With neither a command nor a total, nothing shows that two lists of kernels are of one thing.
        is_nameless = not run.identity and run.total_ms is None and run.status == "ok"
        repeats = None if is_nameless else next((repeats for repeats in alike if repeats.accepts(run)), None)
        if repeats is None:
            repeats = _Repeats(run)
            if alike and not is_nameless:
                repeats.notes[
                    "the log does not say what ran, and this time is too unlike an earlier one to be a repeat"
                ] = None
            alike.append(repeats)
            in_order.append(repeats)
            if len(in_order) > MAX_CASES:
                raise InputError(
                    f"{path} holds more different runs than the limit of {MAX_CASES:,} cases. Split it."
                )
        repeats.add(run)

    for run in read_runs(path):
        if run.total_ms is None and run.notes:
            unfinished.append(run)
        else:
            pool(run)
    timed = {
        (repeats.first.tool, repeats.first.identity): repeats for repeats in in_order if repeats.totals_ms
    }
    has_results = bool(in_order) or any(run.status == "ok" for run in unfinished)
    for run in sorted(unfinished, key=lambda run: run.status == "skipped"):
        # A run that stopped early may not have got as far as listing its switches.
        repeats = timed.get((run.tool, run.identity))
        if run.status == "skipped" and has_results:
            continue
        if repeats and run.variant in ("", repeats.first.variant):
            repeats.left_out.append(run)
        else:
            pool(run)
    return [repeats.entry() for repeats in in_order]
