"""Whole commands, word for word. COMPARE_TEST_REWRITE=1 rewrites golden/, for a change that is meant."""

import csv
import io
import os
import re
from pathlib import Path

import pytest
from release import observe

GOLDEN = Path(__file__).parent / "golden"
NET = "net.onnx --dim width=8 -b fixed,ms=2,label=base"
# Name -> the command, its exit status and the folder of its tables.
COMMANDS = {
    "model": (
        f"{NET} -b fixed,label=quick -b fixed,error=0.5,label=off -b fixed,fault=fail,label=broken "
        "-b fixed,fault=skip,label=unable --budget 0.05 --out out",
        3,
        "out",
    ),
    "gate": (f"{NET} -b fixed,ms=2.5,label=slow --fail-slower 10 --budget 0.05 --out out", 1, "out"),
    "sweep": (
        "gemm --m 8,16 --n 8,16 --k 8,16,32 -b fixed,ms=2,label=old -b fixed,ms-per-k=0.05,label=new "
        "--budget 0.05 --out out",
        0,
        "out",
    ),
    "report": ("report runs/model", 0, "runs/model"),
    "diff": ("diff before.log after.log --fail-slower 5 --out out", 1, "out"),
    "history": ("history changes --db history.db", 0, None),
}
# What a new run takes from the clock or the machine.
UNSTEADY_COLUMNS = ("host", "rounds", "processes", "roofline_pct", "bound", "floor_ms", "floor_multiple")
UNSTEADY_LINE = re.compile(r"^(Measuring this device|Other work was using|Waiting for|\d+% )")


@pytest.mark.parametrize("name", COMMANDS)
def test_the_terminal_and_the_tables(name, beside, monkeypatch):
    beside(observe.FROZEN / "0.1.0")
    for variable in ("FORCE_COLOR", "TTY_COMPATIBLE", "COLUMNS"):
        monkeypatch.delenv(variable, raising=False)
    command, status, folder = COMMANDS[name]
    done = observe.run_here(command)
    assert done.returncode == status, done.stdout + done.stderr

    parts = {f"compare {command}": done.stdout, "stderr": done.stderr}
    parts |= {file.name: _steady(file) for file in (sorted(Path(folder).glob("*.csv")) if folder else ())}
    lines = (line for title, text in parts.items() for line in (f"==== {title}", *text.splitlines()))
    now = "".join(f"{line.rstrip()}\n" for line in lines if not UNSTEADY_LINE.search(line))
    now = re.sub(r"from \d+ rounds", "from * rounds", now)
    golden = GOLDEN / f"{name}.txt"
    if os.environ.get("COMPARE_TEST_REWRITE"):
        golden.write_text(now, encoding="utf-8")
    assert now == golden.read_text(encoding="utf-8"), (
        "if this is meant, run again with COMPARE_TEST_REWRITE=1"
    )


def _steady(file):
    header, *rows = observe.table(file.read_text())
    text = io.StringIO()
    masked = (
        ["*" if n in UNSTEADY_COLUMNS else cell for n, cell in zip(header, row, strict=True)] for row in rows
    )
    csv.writer(text).writerows([header, *masked])
    return text.getvalue()
