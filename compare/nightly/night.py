"""One night: run each entry in a process of its own, record it, and measure again whatever jumped."""

import json
import os
import re
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

from compare.analysis.change_points import CONFIRMING_MEASUREMENTS
from compare.analysis.findings import review
from compare.cache import cache_root
from compare.data import PACKAGE
from compare.errors import InputError
from compare.measure.machine import Machine
from compare.nightly.suite import Entry, Suite
from compare.readers.history_runs import machine_kind, read_run_folder
from compare.render.html import write_whole
from compare.store.history import History
from compare.store.history_records import MISSING, Reading, RunRecord
from compare.store.run_folder import INFO_FILE, is_run_folder, read_info

# Entries run in the suite's folder, where `python -m compare` might find another `compare` or none.
_START = f"import sys; sys.path.insert(0, {str(PACKAGE.parent)!r}); from compare.cli.main import main; main()"
_GATE_STATUSES = (1, 4)
_BAD_INPUT = 2
_SOME_FAILED = 3


def _compare(suite: Suite, arguments: Sequence[str]) -> tuple[int, str]:
    done = subprocess.run(
        [sys.executable, "-P", "-c", _START, *arguments],
        cwd=suite.folder,
        env={**os.environ, "COMPARE_CACHE": str(cache_root())},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    return done.returncode, done.stdout


def _reason(status: int, output: str) -> str:
    if status < 0:
        return f"it was killed by signal {-status}"
    lines = output.strip().splitlines() or [f"it ended with status {status}"]
    return next((line for line in reversed(lines) if line.startswith("compare: ")), lines[-1]).removeprefix(
        "compare: "
    )


def _add_tags(folder: Path, tags: dict[str, str]) -> None:
    """Kept in the run folder, so that importing it into another history gives the same history."""
    info = json.loads((folder / INFO_FILE).read_bytes())
    info["tags"] |= tags
    write_whole(folder / INFO_FILE, [json.dumps(info, indent=2), "\n"])


def check_entries(suite: Suite, entries: Sequence[Entry]) -> None:
    """Have each entry's own command find the faults that only it can, such as an unknown back end."""
    for entry in entries:
        status, output = _compare(suite, [*entry.arguments, "--dry-run"])
        if status == _BAD_INPUT:
            raise InputError(f"{entry.place}: {_reason(status, output)}")


class Night:
    def __init__(
        self, suite: Suite, history: History, folder: Path, tags: dict[str, str], say: Callable[[str], None]
    ) -> None:
        self._suite, self._history, self._folder, self._tags, self._say = suite, history, folder, tags, say
        self._began = time.time()
        self._measured: dict[str, tuple[Entry, Path]] = {}  # by run key
        self.run_keys: set[str] = set()
        self.faults: dict[str, str] = {}  # by entry key: why it did not finish
        self.gates: dict[int, str] = {}  # by exit status: an entry whose own gate tripped

    def measure(self) -> None:
        entries = self._suite.entries
        for number, entry in enumerate(entries, 1):
            self._say(f"[{number}/{len(entries)}] {entry.name}")
            folder = self._folder / f"{number:02}-{re.sub(r'[^A-Za-z0-9_.]+', '-', entry.name)[:60]}"
            status, reason, run_key = self._run(entry, folder)
            if run_key:
                self._measured[run_key] = entry, folder
                self.run_keys.add(run_key)
            # A crash also exits with 1, and a full disk with 3, but neither gets as far as the tables.
            if status not in (0, _SOME_FAILED, *_GATE_STATUSES) or not (folder / "summary.csv").exists():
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
            for run_key, cases in jumped.items():
                entry, folder = self._measured[run_key]
                names = ", ".join(sorted(cases)[:3]) + f" and {len(cases) - 3} more" * (len(cases) > 3)
                self._say(f"{names} jumped: taking measurement {attempt} of {CONFIRMING_MEASUREMENTS}")
                self._run(entry, Path(f"{folder}-again-{attempt}"), sorted(cases), remeasures=run_key)

    def _run(
        self, entry: Entry, folder: Path, cases: Sequence[str] = (), **tags: str
    ) -> tuple[int, str, str]:
        """Returns the exit status, its reason, and the run's key if the run began."""
        flags = [*self._tags.items(), ("out", folder.absolute()), *(("case", case) for case in cases)]
        status, output = _compare(
            self._suite, [*entry.arguments, *(f"--{flag}={value}" for flag, value in flags)]
        )
        Path(f"{folder}.log").write_text(output, encoding="utf-8")
        if not is_run_folder(folder):
            return status, _reason(status, output), ""
        try:
            run_key = read_info(folder).id
            _add_tags(folder, {"suite": self._suite.name, "entry": entry.key, **tags})
            readings = list(read_run_folder(folder))
        except InputError as error:
            return _BAD_INPUT, str(error), ""
        self._history.add(readings)
        return status, _reason(status, output), run_key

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
