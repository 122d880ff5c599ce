"""One night: run each entry in a process of its own, record it, and measure again whatever jumped."""

import json
import re
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from compare.analysis.gates import Exit
from compare.devices.machine import Machine
from compare.errors import InputError
from compare.files.whole import write_whole
from compare.history.database import History
from compare.history.detection.change_points import CONFIRMING_MEASUREMENTS
from compare.history.detection.findings import review
from compare.history.importers.run_folders import machine_kind, read_run_folder
from compare.history.nightly.commands import Commands, Ending
from compare.history.nightly.suite import Entry, Suite
from compare.history.records import MISSING, Reading, RunRecord
from compare.privacy import safe_argument
from compare.store.run_reader import INFO_FILE, is_run_folder, read_info

_GATE_STATUSES = (Exit.GATE_TRIPPED, Exit.UNDECIDED)
_FINISHED = (Exit.DONE, Exit.MEASUREMENT_FAILED, *_GATE_STATUSES)


class _Job(NamedTuple):
    entry: Entry
    folder: Path
    announcement: str
    cases: Sequence[str] = ()
    remeasures: str = ""  # the key of the run whose cases it measures again


def _without_secrets(name: str) -> str:
    """An entry's name is its command unless it has its own, and becomes the name of a folder."""
    return " ".join(map(safe_argument, name.split(" ")))


def _add_tags(folder: Path, tags: dict[str, str]) -> None:
    """Kept in the run folder, so that importing it into another history gives the same history."""
    info = json.loads((folder / INFO_FILE).read_bytes())
    info["tags"] |= tags
    write_whole(folder / INFO_FILE, [json.dumps(info, indent=2), "\n"])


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
        self._measured: dict[str, tuple[Entry, Path]] = {}  # by run key
        self.run_keys: set[str] = set()
        self.faults: dict[str, str] = {}  # by entry key: why it did not finish
        self.gates: dict[int, str] = {}  # by exit status: an entry whose own gate tripped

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
        for (entry, folder, *_), (status, reason, run_key) in self._run(jobs):
            if run_key:
                self._measured[run_key] = entry, folder
                self.run_keys.add(run_key)
            # A crash also exits with 1, and a full disk with 3, but neither gets as far as the tables.
            if status not in _FINISHED or not (folder / "summary.csv").exists():
                self.faults[entry.key] = reason
            elif status in _GATE_STATUSES:
                self.gates[status] = f"{entry.name}: {reason}"
            if status:
                self._say(f"  {reason} (see {folder}.log)")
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
            list(self._run(jobs))

    def _run(self, jobs: Sequence[_Job]) -> Iterator[tuple[_Job, tuple[int, str, str]]]:
        """Each job as it ends, with what `_record` returns."""
        with closing(self._commands.run(map(self._arguments, jobs))) as events:
            for index, ending in events:
                if ending is None:
                    self._say(jobs[index].announcement)
                else:
                    yield jobs[index], self._record(jobs[index], ending)

    def _arguments(self, job: _Job) -> list[str]:
        flags = [*self._tags.items(), ("out", job.folder.absolute()), *(("case", case) for case in job.cases)]
        return [*job.entry.arguments, *(f"--{flag}={value}" for flag, value in flags)]

    def _record(self, job: _Job, ending: Ending) -> tuple[int, str, str]:
        """Returns the exit status, its reason, and the run's key if the run began."""
        Path(f"{job.folder}.log").write_text(ending.output, encoding="utf-8")
        if not is_run_folder(job.folder):
            return ending.status, ending.reason, ""
        tags = {"suite": self._suite.name, "entry": job.entry.key}
        try:
            run_key = read_info(job.folder).id
            _add_tags(job.folder, tags | ({"remeasures": job.remeasures} if job.remeasures else {}))
            readings = list(read_run_folder(job.folder))
        except InputError as error:
            return Exit.BAD_INPUT, str(error), ""
        self._history.add(readings)
        return ending.status, ending.reason, run_key

    def _record_absences(self) -> None:
        """Give a point to each series that the suite used to measure here and tonight did not."""
        machine = Machine().describe()
        host, kind = machine["host"], machine_kind(machine)
        now, night = time.time() // 1, uuid.uuid4().hex
        readings = []
        for key, latest in self._history.expected(self._suite.name, host, kind):
            if latest.key in self.run_keys or latest.started > self._began:  # ours, or a night's beside it
                continue
            label, commit = (self._tags.get(name, "") for name in ("label", "commit"))
            run = RunRecord(
                f"{night} {latest.entry}", now, label, commit, self._suite.name, latest.entry, host, kind
            )
            fault = self.faults.get(latest.entry)
            note = fault or "no entry measured it on this device with this timer"
            readings.append(Reading(run, key, "failed" if fault else MISSING, None, note=note))
        self._history.add(readings)
        self.run_keys |= {reading.run.key for reading in readings}
