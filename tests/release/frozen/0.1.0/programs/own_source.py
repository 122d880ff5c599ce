"""A source of saved results, as docs/architecture.md says to write one."""

import sys
from pathlib import Path

from compare.cli.measuring import conclude
from compare.store.records import Case, CaseResult, Measurement, Round, RunInfo
from compare.store.run_folder import RunFolder

settings = {"backends": ["old", "new"], "tolerance_pct": 1.0, "case_count": 1}
info = RunInfo("saved", "2026-01-02T03:04:05+00:00", ["own_source"], {}, {}, settings)
sides = [
    Measurement(label, rounds=[Round(index, 0, [ms + index / 100]) for index in range(6)])
    for label, ms in (("old", 2.0), ("new", 3.0))
]
with RunFolder.create(Path("out"), info, "saved") as folder:
    folder.save(CaseResult(Case("one", "saved"), sides, design="independent"))
sys.exit(conclude(folder.path, fail_slower=5.0, require_decision=True))
