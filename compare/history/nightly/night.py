"""One night: run each entry in a process of its own, record it, and measure again whatever jumped."""

import json
import re
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from compare.analysis.gates import Exit, Outcome, gate_outcome, outcome
from compare.analysis.results import FAILURES, Analysis, analyse
from compare.devices.machine import Machine
from compare.errors import InputError
from compare.files.whole import write_whole
from compare.history.database import History
from compare.history.detection.change_points import CONFIRMING_MEASUREMENTS
from compare.history.detection.findings import review
from compare.history.importers.run_folders import apart_tag, machine_kind, readings_of
from compare.history.nightly.commands import Commands, Ending
from compare.history.nightly.suite import Entry, Suite
from compare.history.records import MISSING, REPLACED, Reading, RunRecord, SeriesKey
from compare.privacy import safe_argument
from compare.store.run_reader import INFO_FILE, is_run_folder, read_run


class _Job(NamedTuple):
    entry: Entry
    folder: Path
    announcement: str
    cases: Sequence[str] = ()
    remeasures: str = ""  # the key of the run whose cases it measures again


@dataclass
class EntryResult:
    """All that one run of an entry has to answer for, whatever the history makes of it."""

    entry: Entry
    fault: str = ""  # why it did not finish
    gate: Outcome = field(default=Outcome(Exit.DONE))
    readings: list[Reading] = field(default_factory=list)  # each under the key that it is stored by

    @property
    def failures(self) -> list[Reading]:
        """In a run that timed nothing, a skipped side is one too."""
        is_empty = not any(reading.status == "ok" for reading in self.readings)
        return [reading for reading in self.readings if is_empty or reading.status in FAILURES]


def _without_secrets(name: str) -> str:
    """An entry's name is its command unless it has its own, and becomes the name of a folder."""
    return " ".join(map(safe_argument, name.split(" ")))


def check_entries(commands: Commands, entries: Sequence[Entry]) -> None:
    """Have each entry's own command find the faults that only it can, such as an unknown back end."""
    for entry in entries:
        ending = commands.dry_run(entry.arguments)
        if ending.status == Exit.BAD_INPUT:
            raise InputError(f"{entry.place}: {ending.reason}")


class Night:
    def __init__(
        self,
        suite: Suite,
        commands: Commands,
        history: History,
        folder: Path,
        tags: dict[str, str],
        say: Callable[[str], None],
    ) -> None:
        self._suite, self._history, self._folder, self._tags, self._say = suite, history, folder, tags, say
        self._commands = commands
        self._began = time.time()
        machine = Machine().describe()
        self._machine: tuple[str, str] = machine["host"], machine_kind(machine)
        self._expected = history.expected(suite.name, *self._machine)
        # An entry's key, by series.
        self._owners = {key: run.entry for key, (run, _) in self._expected.items()}
        self._measured: dict[str, tuple[Entry, Path]] = {}  # by run key
        self.results: list[EntryResult] = []
        self.series: set[SeriesKey] = set()  # those that got a point tonight

    def measure(self) -> None:
        entries = [replace(entry, name=_without_secrets(entry.name)) for entry in self._suite.entries]
        jobs = [
            _Job(
                entry,
                self._folder / f"{number:02}-{re.sub(r'[^A-Za-z0-9_.]+', '-', entry.name)[:60]}",
                f"[{number}/{len(entries)}] {entry.name}",
            )
            for number, entry in enumerate(entries, 1)
        ]
        for job, result in self._run(jobs):
            self.results.append(result)
            self._measured |= {reading.run.key: (job.entry, job.folder) for reading in result.readings}
        self._record_absences()

    def remeasure_jumps(self, min_change_pct: float) -> None:
        tonight = [series for series in self._history.series() if series.runs[-1].key in self._measured]
        jumped: dict[str, set[str]] = {}
        for one in review(tonight, [], min_change_pct):
            if any(not finding.confirmed for finding in one.findings) and one.series.times_ms[-1] > 0:
                jumped.setdefault(one.series.runs[-1].key, set()).add(one.series.key.case)
        # Entries take turns, so that one busy minute is less likely to confirm itself.
        for attempt in range(2, CONFIRMING_MEASUREMENTS + 1):
            jobs = []
            for run_key, cases in jumped.items():
                entry, folder = self._measured[run_key]
                names = ", ".join(sorted(cases)[:3]) + f" and {len(cases) - 3} more" * (len(cases) > 3)
                announcement = f"{names} jumped: taking measurement {attempt} of {CONFIRMING_MEASUREMENTS}"
                jobs.append(
                    _Job(entry, Path(f"{folder}-again-{attempt}"), announcement, sorted(cases), run_key)
                )
            # The first run has answered for the gates, but an output that is wrong only now and then counts.
            self.results += [replace(result, gate=Outcome(Exit.DONE)) for _, result in self._run(jobs)]

    def _run(self, jobs: Sequence[_Job]) -> Iterator[tuple[_Job, EntryResult]]:
        """Each job as it ends."""
        with closing(self._commands.run(map(self._arguments, jobs))) as events:
            for index, ending in events:
                if ending is None:
                    self._say(jobs[index].announcement)
                else:
                    yield jobs[index], self._record(jobs[index], ending)

    def _arguments(self, job: _Job) -> list[str]:
        flags = [*self._tags.items(), ("out", job.folder.absolute()), *(("case", case) for case in job.cases)]
        return [*job.entry.arguments, *(f"--{flag}={value}" for flag, value in flags)]

    def _record(self, job: _Job, ending: Ending) -> EntryResult:
        Path(f"{job.folder}.log").write_text(ending.output, encoding="utf-8")
        if ending.status:
            self._say(f"  {ending.reason} (see {job.folder}.log)")
        if not is_run_folder(job.folder):
            return EntryResult(job.entry, ending.reason)
        try:
            analysis = analyse(read_run(job.folder))
            readings = self._tagged_readings(job, analysis)
        except InputError as error:
            self._say(f"  {error}")
            return EntryResult(job.entry, str(error))
        self._history.add(readings)
        self.series |= {reading.series for reading in readings}
        gate = gate_outcome(analysis, job.entry.gates)
        # A crash also exits with 1, and a full disk with 3. So its records must account for its status.
        is_whole = (job.folder / "summary.csv").exists() and not analysis.unfinished and bool(readings)
        is_explained = ending.status in (Exit.DONE, outcome(analysis, job.entry.gates).status)
        return EntryResult(job.entry, "" if is_whole and is_explained else ending.reason, gate, readings)

    def _tagged_readings(self, job: _Job, analysis: Analysis) -> list[Reading]:
        """The tags are kept in the run folder, so that importing it into another history gives the same one."""

        def readings() -> list[Reading]:
            found = readings_of(analysis, job.folder)
            return [each._replace(series=self._history.series_of(each)) for each in found]

        tags = analysis.info.tags
        tags |= {"suite": self._suite.name, "entry": job.entry.key}
        tags |= {"remeasures": job.remeasures} if job.remeasures else {}
        tags |= self._labels_apart(job.entry, [reading.series for reading in readings()])
        info = json.loads((job.folder / INFO_FILE).read_bytes()) | {"tags": tags}
        write_whole(job.folder / INFO_FILE, [json.dumps(info, indent=2), "\n"])
        found = readings()
        self._owners |= {reading.series: job.entry.key for reading in found}
        return found

    def _labels_apart(self, entry: Entry, keys: Sequence[SeriesKey]) -> dict[str, str]:
        """A series belongs to one entry. Any other with that case and label gets its name added, for good."""
        others = [other for other in self._suite.entries if other.key != entry.key]
        is_unique = all(_without_secrets(other.name) != entry.name for other in others)
        name = entry.name if is_unique else f"{entry.name} {entry.key[:6]}"
        taken, known = {other.key for other in others}, {key[:2] for key in self._owners}
        labels = {key: f"{key.backend} [{name}]" for key in keys}
        return {
            apart_tag(key): label
            for key, label in labels.items()
            if self._owners.get(key) in taken or (key.case, label) in known
        }

    def _record_absences(self) -> None:
        """Give a point to each series that the suite used to measure here and tonight did not."""
        now, night = time.time() // 1, uuid.uuid4().hex
        label, commit = (self._tags.get(name, "") for name in ("label", "commit"))
        faults = {result.entry.key: result.fault for result in self.results}
        new = defaultdict(list)
        for reading in (reading for result in self.results for reading in result.readings):
            if reading.series not in self._expected and reading.time_ms:
                new[reading.series.case].append(reading)
        readings = []
        for key, (latest, method) in self._history.expected(self._suite.name, *self._machine).items():
            if key in self.series or latest.started > self._began:  # ours, or a night's beside it
                continue
            run = RunRecord(
                f"{night} {latest.entry}", now, label, commit, self._suite.name, latest.entry, *self._machine
            )
            if fault := faults.get(latest.entry):
                status, note = "failed", fault
            elif any(_replaces(reading, key, latest, method) for reading in new[key.case]):
                status, note = REPLACED, "it is now measured in another way, as a new series"
            else:
                status, note = MISSING, "no entry measured it on this device with this timer"
            readings.append(Reading(run, key, status, None, note=note, method=method))
        self._history.add(readings)
        self.series |= {reading.series for reading in readings}


def _replaces(new: Reading, old: SeriesKey, latest: RunRecord, method: str) -> bool:
    """Whether it is the old series in another regime, or what the same entry gives since our method changed."""
    timers = {key.timer.removesuffix(", sustained") for key in (new.series, old)}
    is_other_regime = new.series[:3] == old[:3] and len(timers) == 1
    return is_other_regime or (
        new.method != method and (new.run.entry == latest.entry or new.series[:2] == old[:2])
    )
